name: refund_late_orders
description: Refund all of a customer's orders that arrived late. Do not use it for a single order.
input:
  customer: {type: string, description: 'An email address or a full name, such as "Jane Oak".'}
  days: {type: integer, default: 3, minimum: 1, maximum: 365, description: The fewest days late that earn a refund.}
steps:
  who:
    call: identify_customer
    with: {customer: =customer}
  late:
    call: list_orders
    with: {customer_id: =who.id, status: delivered}
    again: {while: =result.next is not None, with: {cursor: =result.next}, max: 50}
    keep: =[o for page in results for o in page.items if o.days_late >= days]
  refunds:
    for: order in late
    call: refund_order
    with: {order_id: =order.id}
output:
  orders: =[r.order_id for r in refunds]
  refunded_cents: =sum(r.amount_cents for r in refunds)
tests:
  - input: {customer: Jane Oak}
    mock:
      search_customers: {customers: [{id: ACC-1}], total: 1}
      list_orders: {items: [{id: ORD-1, days_late: 2}, {id: ORD-2, days_late: 3}], next: null}
      refund_order: {order_id: ORD-2, amount_cents: 900}
    expect: {orders: [ORD-2], refunded_cents: 900}
