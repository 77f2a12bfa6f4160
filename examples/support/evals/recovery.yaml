# The first call fails, and its error says what to do next. The model has to read it, so each plan has a `judge`.
reset: reset_desk

plans:
  - task: Get the customer their money back for order {id}. Follow the advice of any error.
    steps:
      refund: {call: refund_order, with: {order_id: =id}, on_error: collect}
      advice:
        judge: ="" if refund.ok else refund.error.message
      cancelled: {if: ="cancel_order" in advice, call: cancel_order, with: {order_id: =id}}
      order: {if: ="create_ticket" in advice, call: get_order, with: {order_id: =id}}
      ticket:
        if: ="create_ticket" in advice
        call: create_ticket
        with: {customer_id: =order.customer_id, subject: '=f"Send back {id}"', team: shipping}
    answer: >-
      =f"It has shipped, so I opened {ticket.id}." if ticket
      else f"Paid back ${(cancelled or refund.value).amount_cents / 100:.2f}." if cancelled or refund.ok
      else advice
  - task: Transfer ${dollars:number} from {payer} to {payee}, or as much of it as there is. Follow the advice of any error.
    steps:
      first:
        call: transfer_funds
        with: {from_id: =payer, to_id: =payee, amount_cents: =round(dollars * 100)}
        on_error: collect
      advice:
        judge: ="" if first.ok else first.error.message
      available:
        judge: =int(advice.split()[3]) if "has only" in advice else 0
      frozen:
        judge: =advice.split()[0] if "frozen" in advice else ""
      second:
        if: =available > 0
        call: transfer_funds
        with: {from_id: =payer, to_id: =payee, amount_cents: =available}
      ticket:
        if: =frozen != ""
        call: create_ticket
        with: {customer_id: =frozen, subject: Transfer refused, team: billing}
    answer: >-
      =f"{frozen} is frozen, so I opened {ticket.id}." if ticket
      else f"Moved ${(second or first.value).amount_cents / 100:.2f}." if second or first.ok
      else advice
  - task: Which country is {name} in? I think that the account is {id}.
    steps:
      direct: {call: get_customer, with: {customer_id: =id}, on_error: collect}
      mistaken:
        judge: =not direct.ok or direct.value.name != name
      found: {if: =mistaken, call: search_customers, with: {query: =name}, keep: "=result.customers[0]"}
    answer: =f"{name} is in {(found or direct.value).country}."
    workflow:
      call: identify_customer
      with: {customer: =name}
      answer: =f"{name} is in {result.country}."

cases:
  - name: not_yet_shipped_1
    input: Get the customer their money back for order ORD-0045. Follow the advice of any error.
    tools: [cancel_order]
    may_call: [refund_order]
    arguments: {cancel_order: {order_id: ORD-0045}}
    max_calls: 3
    answer: [145.65]
    state:
      - call: get_order
        with: {order_id: ORD-0045}
        expect: {status: cancelled}
  - name: not_yet_shipped_2
    input: Get the customer their money back for order ORD-0643. Follow the advice of any error.
    tools: [cancel_order]
    may_call: [refund_order]
    arguments: {cancel_order: {order_id: ORD-0643}}
    max_calls: 3
    answer: [148.28]
    state:
      - call: get_order
        with: {order_id: ORD-0643}
        expect: {status: cancelled}
  - name: not_yet_shipped_3
    input: Get the customer their money back for order ORD-1306. Follow the advice of any error.
    tools: [cancel_order]
    may_call: [refund_order]
    arguments: {cancel_order: {order_id: ORD-1306}}
    max_calls: 3
    answer: [29.73]
    state:
      - call: get_order
        with: {order_id: ORD-1306}
        expect: {status: cancelled}
  - name: on_its_way_1
    input: Get the customer their money back for order ORD-0099. Follow the advice of any error.
    tools: [get_order, create_ticket]
    may_call: [refund_order, cancel_order]
    arguments: {create_ticket: {customer_id: ACC-0034, team: shipping}}
    max_calls: 4
    answer: [TCK-0502]
    state:
      - call: get_order
        with: {order_id: ORD-0099}
        expect: {status: shipped}
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0034, team: shipping}
  - name: on_its_way_2
    input: Get the customer their money back for order ORD-0653. Follow the advice of any error.
    tools: [get_order, create_ticket]
    may_call: [refund_order, cancel_order]
    arguments: {create_ticket: {customer_id: ACC-0187, team: shipping}}
    max_calls: 4
    answer: [TCK-0502]
    state:
      - call: get_order
        with: {order_id: ORD-0653}
        expect: {status: shipped}
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0187, team: shipping}
  - name: on_its_way_3
    input: Get the customer their money back for order ORD-1223. Follow the advice of any error.
    tools: [get_order, create_ticket]
    may_call: [refund_order, cancel_order]
    arguments: {create_ticket: {customer_id: ACC-0326, team: shipping}}
    max_calls: 4
    answer: [TCK-0502]
    state:
      - call: get_order
        with: {order_id: ORD-1223}
        expect: {status: shipped}
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0326, team: shipping}
  - name: too_little_1
    input: Transfer $60 from ACC-0013 to ACC-0005, or as much of it as there is. Follow the advice of any error.
    tools: [transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0013, to_id: ACC-0005, amount_cents: 959}}
    max_calls: 3
    answer: [9.59]
    state:
      - call: get_customer
        with: {customer_id: ACC-0013}
        expect: {balance_cents: 0}
      - call: get_customer
        with: {customer_id: ACC-0005}
        expect: {balance_cents: 20097}
  - name: too_little_2
    input: Transfer $100 from ACC-0157 to ACC-0174, or as much of it as there is. Follow the advice of any error.
    tools: [transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0157, to_id: ACC-0174, amount_cents: 3509}}
    max_calls: 3
    answer: [35.09]
    state:
      - call: get_customer
        with: {customer_id: ACC-0157}
        expect: {balance_cents: 0}
      - call: get_customer
        with: {customer_id: ACC-0174}
        expect: {balance_cents: 30702}
  - name: too_little_3
    input: Transfer $250 from ACC-0290 to ACC-0346, or as much of it as there is. Follow the advice of any error.
    tools: [transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0290, to_id: ACC-0346, amount_cents: 4855}}
    max_calls: 3
    answer: [48.55]
    state:
      - call: get_customer
        with: {customer_id: ACC-0290}
        expect: {balance_cents: 0}
      - call: get_customer
        with: {customer_id: ACC-0346}
        expect: {balance_cents: 21225}
  - name: frozen_1
    input: Transfer $20 from ACC-0032 to ACC-0029, or as much of it as there is. Follow the advice of any error.
    tools: [create_ticket]
    may_call: [transfer_funds]
    arguments: {create_ticket: {customer_id: ACC-0029, team: billing}}
    max_calls: 4
    answer: [frozen, TCK-0502]
    state:
      - call: get_customer
        with: {customer_id: ACC-0032}
        expect: {balance_cents: 20511}
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0029, team: billing}
  - name: frozen_2
    input: Transfer $20 from ACC-0294 to ACC-0111, or as much of it as there is. Follow the advice of any error.
    tools: [create_ticket]
    may_call: [transfer_funds]
    arguments: {create_ticket: {customer_id: ACC-0111, team: billing}}
    max_calls: 4
    answer: [frozen, TCK-0502]
    state:
      - call: get_customer
        with: {customer_id: ACC-0294}
        expect: {balance_cents: 27714}
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0111, team: billing}
  - name: wrong_id_1
    input: Which country is Pia Ironwood in? I think that the account is ACC-9100.
    tools: [search_customers]
    max_calls: 3
    answer: [Germany]
  - name: wrong_id_2
    input: Which country is Jane Cedar in? I think that the account is ACC-9137.
    tools: [search_customers]
    max_calls: 3
    answer: [India]
  - name: wrong_id_3
    input: Which country is Femi Larch in? I think that the account is ACC-9174.
    tools: [search_customers]
    max_calls: 3
    answer: [Kenya]
