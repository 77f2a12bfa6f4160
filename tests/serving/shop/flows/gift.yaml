name: gift
description: Ask what to give, and buy it.
steps:
  wish:
    ask: What shall it be?
    form: {item: string}
  bought:
    call: buy
    with: {item: =wish.item}
output: {receipt: =bought.receipt}
