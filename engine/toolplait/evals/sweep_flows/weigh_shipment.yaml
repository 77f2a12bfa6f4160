name: weigh_shipment
description: Give the weight in grams of all the parcels of a shipment. Do not use it for a manifest.
input:
  shipment: {type: integer, description: Its number.}
steps:
  codes:
    call: list_shipment
    with: {shipment: =shipment}
  parcels:
    for: code in codes
    call: get_parcel
    with: {code: =code}
output: =sum(parcel.grams for parcel in parcels)
