# The same call for each of many items. The loop makes them all in one turn.
reset: reset_desk

plans:
  - task: Refund every order of {customer} that was {days:number} or more days late, and give the total.
    steps:
      who: {call: search_customers, with: {query: =customer}, keep: "=result.customers[0]"}
      orders: {call: list_orders, with: {customer_id: =who.id, status: delivered}, keep: =result.items}
      refunds:
        for: order in orders if order.days_late >= days
        call: refund_order
        with: {order_id: =order.id}
    answer: =f"Refunded ${sum(r.amount_cents for r in refunds) / 100:.2f} for {' '.join(r.order_id for r in refunds)}."
    workflow:
      call: refund_late_orders
      with: {customer: =customer, days: =days}
      answer: =f"Refunded ${result.refunded_cents / 100:.2f} for {' '.join(result.orders)}."
  # A variant that refund_late_orders does not cover.
  - task: Refund the late orders of {customer}, but only those under ${dollars:number}, and give the total.
    steps:
      who: {call: search_customers, with: {query: =customer}, keep: "=result.customers[0]"}
      orders: {call: list_orders, with: {customer_id: =who.id, status: delivered}, keep: =result.items}
      refunds:
        for: order in orders if order.days_late > 0 and order.total_cents < dollars * 100
        call: refund_order
        with: {order_id: =order.id}
    answer: =f"Refunded ${sum(r.amount_cents for r in refunds) / 100:.2f} for {' '.join(r.order_id for r in refunds)}."
  - task: Cancel all the orders of {customer} that have not shipped.
    steps:
      who: {call: search_customers, with: {query: =customer}, keep: "=result.customers[0]"}
      orders: {call: list_orders, with: {customer_id: =who.id, status: processing}, keep: =result.items}
      cancelled: {for: order in orders, call: cancel_order, with: {order_id: =order.id}, keep: =result.order_id}
    answer: =f"Cancelled {' and '.join(cancelled)}."
  - task: Add up the totals of orders {ids:list}.
    steps:
      totals: {for: id in ids, call: get_order, with: {order_id: =id}, keep: =result.total_cents}
    answer: =f"They come to ${sum(totals) / 100:.2f}."
  - task: Close tickets {ids:list}.
    steps:
      closed: {for: id in ids, call: update_ticket, with: {ticket_id: =id, status: closed}}
    answer: =f"Closed {len(closed)} tickets."
  - task: How much have the {plan} customers in {country} been charged in all?
    steps:
      customers: {call: list_customers, with: {plan: =plan, country: =country}, keep: =result.items}
      charged:
        for: customer in customers
        call: get_payment_history
        with: {customer_id: =customer.id}
        keep: =sum(p.amount_cents for p in result.payments if p.kind == "charge")
    answer: =f"${sum(charged) / 100:.2f}, over {len(customers)} customers."

cases:
  - name: refund_late_1
    input: Refund every order of zane.willow@example.com that was 3 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0195}, {order_id: ORD-0197}, {order_id: ORD-0198}]}
    max_calls: 6
    answer: [328.31]
    state:
      - call: list_orders
        with: {customer_id: ACC-0060, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0195", "ORD-0197", "ORD-0198"]
  - name: refund_late_2
    input: Refund every order of Jane Teak that was 5 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0500}, {order_id: ORD-0504}]}
    max_calls: 5
    answer: [345.66]
    state:
      - call: list_orders
        with: {customer_id: ACC-0141, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0500", "ORD-0504"]
  - name: refund_late_3
    input: Refund every order of femi.cedar@example.com that was 1 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0838}, {order_id: ORD-0839}, {order_id: ORD-0841}]}
    max_calls: 6
    answer: [476.55]
    state:
      - call: list_orders
        with: {customer_id: ACC-0232, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0838", "ORD-0839", "ORD-0841"]
  - name: refund_late_4
    input: Refund every order of Vik Maple that was 7 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0961}, {order_id: ORD-0966}]}
    max_calls: 5
    answer: [82.41]
    state:
      - call: list_orders
        with: {customer_id: ACC-0262, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0961", "ORD-0966"]
  - name: refund_late_5
    input: Refund every order of nia.nutmeg@example.com that was 2 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-1189}, {order_id: ORD-1192}, {order_id: ORD-1195}]}
    max_calls: 6
    answer: [369.41]
    state:
      - call: list_orders
        with: {customer_id: ACC-0319, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-1189", "ORD-1192", "ORD-1195"]
  - name: refund_late_6
    input: Refund every order of Rosa Cedar that was 4 or more days late, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-1474}, {order_id: ORD-1475}, {order_id: ORD-1476}]}
    max_calls: 6
    answer: [565.08]
    state:
      - call: list_orders
        with: {customer_id: ACC-0394, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-1474", "ORD-1475", "ORD-1476"]
  - name: refund_small_late_1
    input: Refund the late orders of Sven Alder, but only those under $120, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0250}, {order_id: ORD-0256}, {order_id: ORD-0258}]}
    max_calls: 6
    answer: [207.25]
    state:
      - call: list_orders
        with: {customer_id: ACC-0076, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0250", "ORD-0256", "ORD-0258"]
  - name: refund_small_late_2
    input: Refund the late orders of Gus Ironwood, but only those under $120, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-0888}, {order_id: ORD-0893}, {order_id: ORD-0894}]}
    max_calls: 6
    answer: [195.36]
    state:
      - call: list_orders
        with: {customer_id: ACC-0245, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-0888", "ORD-0893", "ORD-0894"]
  - name: refund_small_late_3
    input: Refund the late orders of Bao Willow, but only those under $120, and give the total.
    tools: [search_customers, list_orders, refund_order]
    arguments: {refund_order: [{order_id: ORD-1461}, {order_id: ORD-1467}]}
    max_calls: 5
    answer: [126.99]
    state:
      - call: list_orders
        with: {customer_id: ACC-0393, status: refunded}
        check: =[o.id for o in result.items] == ["ORD-1461", "ORD-1467"]
  - name: cancel_all_1
    input: Cancel all the orders of nia.fir@example.com that have not shipped.
    tools: [search_customers, list_orders, cancel_order]
    arguments: {cancel_order: [{order_id: ORD-0044}, {order_id: ORD-0045}]}
    max_calls: 5
    answer: [ORD-0044, ORD-0045]
    state:
      - call: list_orders
        with: {customer_id: ACC-0013, status: cancelled}
        check: =[o.id for o in result.items] == ["ORD-0044", "ORD-0045"]
  - name: cancel_all_2
    input: Cancel all the orders of yuki.teak@example.com that have not shipped.
    tools: [search_customers, list_orders, cancel_order]
    arguments: {cancel_order: [{order_id: ORD-0706}, {order_id: ORD-0709}]}
    max_calls: 5
    answer: [ORD-0706, ORD-0709]
    state:
      - call: list_orders
        with: {customer_id: ACC-0200, status: cancelled}
        check: =[o.id for o in result.items] == ["ORD-0706", "ORD-0709"]
  - name: cancel_all_3
    input: Cancel all the orders of edda.fir@example.com that have not shipped.
    tools: [search_customers, list_orders, cancel_order]
    arguments: {cancel_order: [{order_id: ORD-1303}, {order_id: ORD-1304}]}
    max_calls: 5
    answer: [ORD-1303, ORD-1304]
    state:
      - call: list_orders
        with: {customer_id: ACC-0347, status: cancelled}
        check: =[o.id for o in result.items] == ["ORD-1303", "ORD-1304"]
  - name: add_up_3
    input: Add up the totals of orders ORD-0002, ORD-0629 and ORD-1256.
    tools: [get_order]
    max_calls: 3
    answer: [588.39]
  - name: add_up_8
    input: >-
      Add up the totals of orders ORD-0019, ORD-0254, ORD-0489, ORD-0724, ORD-0959, ORD-1194, ORD-1429 and ORD-1664.
    tools: [get_order]
    max_calls: 8
    answer: [1066.22]
  - name: add_up_16
    input: >-
      Add up the totals of orders ORD-0036, ORD-0153, ORD-0271, ORD-0388, ORD-0506, ORD-0623, ORD-0741, ORD-0858,
      ORD-0976, ORD-1094, ORD-1211, ORD-1329, ORD-1446, ORD-1564, ORD-1681 and ORD-1799.
    tools: [get_order]
    max_calls: 16
    answer: [1937.38]
  - name: add_up_24
    input: >-
      Add up the totals of orders ORD-0053, ORD-0131, ORD-0209, ORD-0288, ORD-0366, ORD-0444, ORD-0523, ORD-0601,
      ORD-0680, ORD-0758, ORD-0836, ORD-0915, ORD-0993, ORD-1071, ORD-1150, ORD-1228, ORD-1307, ORD-1385, ORD-1463,
      ORD-1542, ORD-1620, ORD-1698, ORD-1777 and ORD-1855.
    tools: [get_order]
    max_calls: 24
    answer: [3512.75]
  - name: close_2
    input: Close tickets TCK-0009, TCK-0263.
    tools: [update_ticket]
    arguments: {update_ticket: [{ticket_id: TCK-0009, status: closed}, {ticket_id: TCK-0263, status: closed}]}
    max_calls: 2
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0009}
        expect: {status: closed}
      - call: get_ticket
        with: {ticket_id: TCK-0263}
        expect: {status: closed}
  - name: close_4
    input: Close tickets TCK-0012, TCK-0139, TCK-0265, TCK-0390.
    tools: [update_ticket]
    arguments:
      update_ticket:
        - {ticket_id: TCK-0012, status: closed}
        - {ticket_id: TCK-0139, status: closed}
        - {ticket_id: TCK-0265, status: closed}
        - {ticket_id: TCK-0390, status: closed}
    max_calls: 4
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0012}
        expect: {status: closed}
      - call: get_ticket
        with: {ticket_id: TCK-0139}
        expect: {status: closed}
      - call: get_ticket
        with: {ticket_id: TCK-0265}
        expect: {status: closed}
      - call: get_ticket
        with: {ticket_id: TCK-0390}
        expect: {status: closed}
  - name: group_spending_1
    input: How much have the business customers in Kenya been charged in all?
    tools: [list_customers, get_payment_history]
    arguments: {list_customers: {plan: business, country: Kenya}}
    max_calls: 10
    answer: [5511.82]
  - name: group_spending_2
    input: How much have the business customers in Japan been charged in all?
    tools: [list_customers, get_payment_history]
    arguments: {list_customers: {plan: business, country: Japan}}
    max_calls: 7
    answer: [1714.00]
