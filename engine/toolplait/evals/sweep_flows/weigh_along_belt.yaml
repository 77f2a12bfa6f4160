name: weigh_along_belt
description: Give the weight in grams of the parcel at a position on the belt. Do not use it for a shipment.
input:
  start: {type: string, description: The code of the parcel that counts as the first.}
  position: {type: integer, minimum: 1, maximum: 100, description: 1 is that parcel itself.}
steps:
  grams:
    call: get_parcel
    with: {code: =start}
    again: {while: =len(results) < position, with: {code: =result.next}, max: 100}
    keep: =results[-1].grams
output: =grams
