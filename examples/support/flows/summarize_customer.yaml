name: summarize_customer
description: Give a customer's plan, number of orders, net spending and open tickets. Do not use it for one order.
input:
  customer: {type: string, description: 'An email address or a full name, such as "Jane Oak".'}
steps:
  who:
    call: identify_customer
    with: {customer: =customer}
  # These three reads need only `who`, so they run at the same time.
  orders:
    call: list_orders
    with: {customer_id: =who.id}
    again: {while: =result.next is not None, with: {cursor: =result.next}, max: 50}
    keep: =sum(len(page.items) for page in results)
  payments:
    call: get_payment_history
    with: {customer_id: =who.id}
    keep: =result.payments
  tickets:
    call: list_tickets
    with: {customer_id: =who.id, status: open}
    again: {while: =result.next is not None, with: {cursor: =result.next}, max: 50}
    keep: =[t.id for page in results for t in page.items]
output:
  plan: =who.plan
  orders: =orders
  spent_cents: =sum(p.amount_cents if p.kind == "charge" else -p.amount_cents for p in payments)
  open_tickets: =tickets
tests:
  - input: {customer: Jane Oak}
    mock:
      search_customers: {customers: [{id: ACC-1, plan: plus}], total: 1}
      list_orders: {items: [{id: ORD-1}, {id: ORD-2}], next: null}
      get_payment_history:
        payments: [{kind: charge, amount_cents: 900}, {kind: charge, amount_cents: 500}, {kind: refund, amount_cents: 500}]
      list_tickets: {items: [{id: TCK-1}], next: null}
    expect: {plan: plus, orders: 2, spent_cents: 900, open_tickets: [TCK-1]}
