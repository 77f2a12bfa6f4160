name: send_credit
description: Move store credit between two customers, given by name or email address. Do not use it for refunds.
input:
  sender: {type: string, description: 'Who pays: an email address or a full name, such as "Jane Oak".'}
  recipient: {type: string, description: 'Who is paid: an email address or a full name, such as "Ada Elm".'}
  amount_cents: {type: integer, minimum: 1, maximum: 50000, description: "In cents: 2500 is $25."}
steps:
  payer:
    call: identify_customer
    with: {customer: =sender}
  payee:
    call: identify_customer
    with: {customer: =recipient}
  transfer:
    call: transfer_funds
    with: {from_id: =payer.id, to_id: =payee.id, amount_cents: =amount_cents}
output: =transfer
