name: resolve_customer_issue
description: >-
  Take a billing complaint from start to finish: find the customer, refund any duplicate charges, and open a ticket
  that records it. Do not use it for late or broken orders.
input:
  customer: {type: string, description: 'An email address or a full name, such as "Jane Oak".'}
  issue: {type: string, maxLength: 200, description: 'The complaint in one line, such as "Charged twice".'}
steps:
  who:
    call: identify_customer
    with: {customer: =customer}
  payments:
    call: get_payment_history
    with: {customer_id: =who.id}
    keep: =result.payments
  duplicates:
    value: >-
      =[p.id for p in payments
        if p.kind == "charge"
        and any(q.order_id == p.order_id and q.id < p.id for q in payments)
        and not any(q.refund_of == p.id for q in payments)]
  refunds:
    for: payment_id in duplicates
    call: refund_duplicate_charge
    with: {payment_id: =payment_id}
  ticket:
    call: create_ticket
    with:
      customer_id: =who.id
      subject: =issue
      body: =f"Refunded {len(refunds)} duplicate charges."
      team: billing
output:
  ticket_id: =ticket.id
  refunded_cents: =sum(r.amount_cents for r in refunds)
tests:
  - input: {customer: Jane Oak, issue: Charged twice}
    mock:
      search_customers: {customers: [{id: ACC-1}], total: 1}
      get_payment_history:
        payments:
          - {id: PAY-1, order_id: ORD-1, kind: charge, refund_of: null}
          - {id: PAY-2, order_id: ORD-1, kind: charge, refund_of: null}
      refund_duplicate_charge: {amount_cents: 1250}
      create_ticket: {id: TCK-1}
    expect: {ticket_id: TCK-1, refunded_cents: 1250}
