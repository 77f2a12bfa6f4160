name: buy
description: Reserve an item, then pay for it.
input: {item: string}
steps:
  held:
    call: reserve
    with: {item: =item}
  paid:
    call: pay
    with: {amount: 5}
output: {receipt: =paid}
