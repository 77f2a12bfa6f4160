name: weigh_heaviest
description: Give the weight in grams of the heaviest parcel on a manifest. Do not use it for a shipment.
input:
  manifest: {type: integer, description: Its number.}
steps:
  rows:
    call: read_manifest
    with: {manifest: =manifest}
output: =max(row.grams for row in rows)
