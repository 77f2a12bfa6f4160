# One round of calls. A program adds work here and saves no turn.
reset: reset_desk

plans:
  - task: ["What is the status of order {id}?", "Where is order {id}?"]
    steps:
      order: {call: get_order, with: {order_id: =id}}
    answer: =f"{id} is {order.status}."
  - task: How much was order {id}, and what was in it?
    steps:
      order: {call: get_order, with: {order_id: =id}}
    answer: =f"A {order.item}, for ${order.total_cents / 100:.2f}."
  - task: Which plan is {customer} on?
    steps:
      found: {call: search_customers, with: {query: =customer}}
    answer: =f"{customer} is on {found.customers[0].plan}."
    workflow:
      call: identify_customer
      with: {customer: =customer}
      answer: =f"{customer} is on {result.plan}."
  - task: How much store credit does {id} have?
    steps:
      customer: {call: get_customer, with: {customer_id: =id}}
    answer: =f"{customer.name} has ${customer.balance_cents / 100:.2f}."
  - task: Which cost more, {one} or {other}, and by how much?
    steps:
      first: {call: get_order, with: {order_id: =one}}
      second: {call: get_order, with: {order_id: =other}}
      gap: {value: =first.total_cents - second.total_cents}
    answer: =f"{one if gap > 0 else other}, by ${abs(gap) / 100:.2f}."
  - task: Open a {priority} priority ticket for {id} with the subject "{subject}".
    steps:
      ticket: {call: create_ticket, with: {customer_id: =id, subject: =subject, priority: =priority}}
    answer: =f"Opened {ticket.id}."

cases:
  - name: order_status_1
    input: What is the status of order ORD-0004?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-0004}}
    max_calls: 1
    answer: [delivered]
  - name: order_status_2
    input: Where is order ORD-0526?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-0526}}
    max_calls: 1
    answer: [shipped]
  - name: order_status_3
    input: What is the status of order ORD-0954?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-0954}}
    max_calls: 1
    answer: [processing]
  - name: order_status_4
    input: Where is order ORD-1351?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-1351}}
    max_calls: 1
    answer: [shipped]
  - name: order_total_1
    input: How much was order ORD-0012, and what was in it?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-0012}}
    max_calls: 1
    answer: [215.33, keyboard]
  - name: order_total_2
    input: How much was order ORD-0639, and what was in it?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-0639}}
    max_calls: 1
    answer: [83.59, keyboard]
  - name: order_total_3
    input: How much was order ORD-1266, and what was in it?
    tools: [get_order]
    arguments: {get_order: {order_id: ORD-1266}}
    max_calls: 1
    answer: [75.18, kettle]
  - name: customer_plan_1
    input: Which plan is Yuki Rowan on?
    tools: [search_customers]
    max_calls: 2
    answer: [free]
  - name: customer_plan_2
    input: Which plan is ada.elm@example.com on?
    tools: [search_customers]
    max_calls: 2
    answer: [free]
  - name: customer_plan_3
    input: Which plan is Gus Nutmeg on?
    tools: [search_customers]
    max_calls: 2
    answer: [free]
  - name: customer_plan_4
    input: Which plan is yuki.willow@example.com on?
    tools: [search_customers]
    max_calls: 2
    answer: [business]
  - name: balance_1
    input: How much store credit does ACC-0041 have?
    tools: [get_customer]
    arguments: {get_customer: {customer_id: ACC-0041}}
    max_calls: 1
    answer: [3.48]
  - name: balance_2
    input: How much store credit does ACC-0207 have?
    tools: [get_customer]
    arguments: {get_customer: {customer_id: ACC-0207}}
    max_calls: 1
    answer: [204.52]
  - name: balance_3
    input: How much store credit does ACC-0374 have?
    tools: [get_customer]
    arguments: {get_customer: {customer_id: ACC-0374}}
    max_calls: 1
    answer: [213.93]
  - name: dearer_order_1
    input: Which cost more, ORD-0071 or ORD-0334, and by how much?
    tools: [get_order]
    arguments: {get_order: [{order_id: ORD-0071}, {order_id: ORD-0334}]}
    max_calls: 2
    answer: [ORD-0334, 94.17]
  - name: dearer_order_2
    input: Which cost more, ORD-1011 or ORD-1274, and by how much?
    tools: [get_order]
    arguments: {get_order: [{order_id: ORD-1011}, {order_id: ORD-1274}]}
    max_calls: 2
    answer: [ORD-1274, 64.01]
  - name: open_ticket_1
    input: Open a high priority ticket for ACC-0091 with the subject "Cannot sign in".
    tools: [create_ticket]
    arguments: {create_ticket: {customer_id: ACC-0091, priority: high}}
    max_calls: 3
    answer: [TCK-0502]
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0091, subject: Cannot sign in, priority: high}
  - name: open_ticket_2
    input: Open a high priority ticket for ACC-0341 with the subject "Wrong invoice address".
    tools: [create_ticket]
    arguments: {create_ticket: {customer_id: ACC-0341, priority: high}}
    max_calls: 3
    answer: [TCK-0502]
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0341, subject: Wrong invoice address, priority: high}
