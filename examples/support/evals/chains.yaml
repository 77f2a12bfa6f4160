# Each call needs the result of the one before. The last plan is a variant that no workflow covers.
reset: reset_desk

plans:
  - task: What is the email address of the customer who wrote {id}?
    steps:
      ticket: {call: get_ticket, with: {ticket_id: =id}}
      customer: {call: get_customer, with: {customer_id: =ticket.customer_id}}
    answer: =f"It is {customer.email}."
  - task: What did the order in {id} cost, and how much was the card charged for it?
    steps:
      ticket: {call: get_ticket, with: {ticket_id: =id}}
      order: {call: get_order, with: {order_id: =ticket.order_id}}
      charged:
        call: get_payment_history
        with: {customer_id: =ticket.customer_id}
        keep: =sum(p.amount_cents for p in result.payments if p.order_id == ticket.order_id)
    answer: =f"It cost ${order.total_cents / 100:.2f}, and ${charged / 100:.2f} was charged."
  - task: "Summarize {customer}: plan, number of orders, money spent and open tickets."
    steps:
      who: {call: search_customers, with: {query: =customer}, keep: "=result.customers[0]"}
      orders: {call: list_orders, with: {customer_id: =who.id}, keep: =len(result.items)}
      spent:
        call: get_payment_history
        with: {customer_id: =who.id}
        keep: =sum(p.amount_cents if p.kind == "charge" else -p.amount_cents for p in result.payments)
      tickets:
        call: list_tickets
        with: {customer_id: =who.id, status: open}
        keep: =[t.id for t in result.items]
    answer: =f"On {who.plan}, {orders} orders, ${spent / 100:.2f} spent, open {' '.join(tickets)}."
    workflow:
      call: summarize_customer
      with: {customer: =customer}
      answer: >-
        =f"On {result.plan}, {result.orders} orders, ${result.spent_cents / 100:.2f} spent,
        open {' '.join(result.open_tickets)}."
  - task: '{customer} says "{issue}". Refund any duplicate charges, and record it in a billing ticket.'
    steps:
      who: {call: search_customers, with: {query: =customer}, keep: "=result.customers[0]"}
      payments: {call: get_payment_history, with: {customer_id: =who.id}, keep: =result.payments}
      refunds:
        for: p in payments if p.kind == "charge" and any(q.order_id == p.order_id and q.id < p.id for q in payments)
        call: refund_duplicate_charge
        with: {payment_id: =p.id}
        keep: =result.amount_cents
      ticket:
        call: create_ticket
        with:
          customer_id: =who.id
          subject: =issue
          body: =f"Refunded {len(refunds)} duplicate charges."
          team: billing
    answer: =f"Refunded ${sum(refunds) / 100:.2f}, and recorded it in {ticket.id}."
    workflow:
      call: resolve_customer_issue
      with: {customer: =customer, issue: =issue}
      answer: =f"Refunded ${result.refunded_cents / 100:.2f}, and recorded it in {result.ticket_id}."
  - task: Send ${dollars:number} of store credit from {sender} to {recipient}.
    steps:
      payer: {call: search_customers, with: {query: =sender}, keep: "=result.customers[0]"}
      payee: {call: search_customers, with: {query: =recipient}, keep: "=result.customers[0]"}
      transfer:
        call: transfer_funds
        with: {from_id: =payer.id, to_id: =payee.id, amount_cents: =round(dollars * 100)}
    answer: =f"Sent, as {transfer.id}."
    workflow:
      call: send_credit
      with: {sender: =sender, recipient: =recipient, amount_cents: =round(dollars * 100)}
      answer: =f"Sent, as {result.id}."
  - task: "{sender} is leaving. Give all of their store credit to {recipient}."
    steps:
      payer: {call: search_customers, with: {query: =sender}, keep: "=result.customers[0]"}
      payee: {call: search_customers, with: {query: =recipient}, keep: "=result.customers[0]"}
      transfer:
        call: transfer_funds
        with: {from_id: =payer.id, to_id: =payee.id, amount_cents: =payer.balance_cents}
    answer: =f"Moved ${transfer.amount_cents / 100:.2f}, as {transfer.id}."

cases:
  - name: ticket_owner_1
    input: What is the email address of the customer who wrote TCK-0010?
    tools: [get_ticket, get_customer]
    arguments: {get_customer: {customer_id: ACC-0007}}
    max_calls: 2
    answer: [zane.kapok@example.com]
  - name: ticket_owner_2
    input: What is the email address of the customer who wrote TCK-0177?
    tools: [get_ticket, get_customer]
    arguments: {get_customer: {customer_id: ACC-0198}}
    max_calls: 2
    answer: [milo.alder@example.com]
  - name: ticket_owner_3
    input: What is the email address of the customer who wrote TCK-0344?
    tools: [get_ticket, get_customer]
    arguments: {get_customer: {customer_id: ACC-0363}}
    max_calls: 2
    answer: [ada.larch@example.com]
  - name: ticket_charges_1
    input: What did the order in TCK-0027 cost, and how much was the card charged for it?
    tools: [get_ticket, get_order, get_payment_history]
    arguments: {get_order: {order_id: ORD-0101}}
    max_calls: 3
    answer: [194.20, 388.40]
  - name: ticket_charges_2
    input: What did the order in TCK-0051 cost, and how much was the card charged for it?
    tools: [get_ticket, get_order, get_payment_history]
    arguments: {get_order: {order_id: ORD-0198}}
    max_calls: 3
    answer: [48.82]
  - name: ticket_charges_3
    input: What did the order in TCK-0161 cost, and how much was the card charged for it?
    tools: [get_ticket, get_order, get_payment_history]
    arguments: {get_order: {order_id: ORD-0628}}
    max_calls: 3
    answer: [131.86, 263.72]
  - name: summary_1
    input: "Summarize kofi.kapok@example.com: plan, number of orders, money spent and open tickets."
    tools: [search_customers, list_orders, get_payment_history, list_tickets]
    arguments: {get_payment_history: {customer_id: ACC-0005}}
    max_calls: 5
    answer: [free, 3, 398.18, TCK-0007]
  - name: summary_2
    input: "Summarize Cleo Oak: plan, number of orders, money spent and open tickets."
    tools: [search_customers, list_orders, get_payment_history, list_tickets]
    arguments: {get_payment_history: {customer_id: ACC-0152}}
    max_calls: 5
    answer: [free, 2, 382.96, TCK-0137]
  - name: summary_3
    input: "Summarize pia.juniper@example.com: plan, number of orders, money spent and open tickets."
    tools: [search_customers, list_orders, get_payment_history, list_tickets]
    arguments: {get_payment_history: {customer_id: ACC-0279}}
    max_calls: 5
    answer: [plus, 5, 958.54, TCK-0258, TCK-0259]
  - name: summary_4
    input: "Summarize Uma Juniper: plan, number of orders, money spent and open tickets."
    tools: [search_customers, list_orders, get_payment_history, list_tickets]
    arguments: {get_payment_history: {customer_id: ACC-0399}}
    max_calls: 5
    answer: [plus, 1, 63.87, TCK-0390]
  - name: charged_twice_1
    input: >-
      cleo.poplar@example.com says "Charged twice". Refund any duplicate charges, and record it in a billing ticket.
    tools: [search_customers, get_payment_history, refund_duplicate_charge, create_ticket]
    arguments: {refund_duplicate_charge: [{payment_id: PAY-0139}], create_ticket: {customer_id: ACC-0044}}
    max_calls: 6
    answer: [55.00, TCK-0502]
    state:
      - call: get_payment_history
        with: {customer_id: ACC-0044}
        check: =[p.refund_of for p in result.payments if p.refund_of] == ["PAY-0139"]
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0044, team: billing}
  - name: charged_twice_2
    input: Tara Oak says "Charged twice". Refund any duplicate charges, and record it in a billing ticket.
    tools: [search_customers, get_payment_history, refund_duplicate_charge, create_ticket]
    arguments: {refund_duplicate_charge: [{payment_id: PAY-0771}], create_ticket: {customer_id: ACC-0208}}
    max_calls: 6
    answer: [16.82, TCK-0502]
    state:
      - call: get_payment_history
        with: {customer_id: ACC-0208}
        check: =[p.refund_of for p in result.payments if p.refund_of] == ["PAY-0771"]
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0208, team: billing}
  - name: charged_twice_3
    input: >-
      rosa.rowan@example.com says "Charged twice". Refund any duplicate charges, and record it in a billing ticket.
    tools: [search_customers, get_payment_history, refund_duplicate_charge, create_ticket]
    arguments: {refund_duplicate_charge: [{payment_id: PAY-1428}], create_ticket: {customer_id: ACC-0377}}
    max_calls: 6
    answer: [161.99, TCK-0502]
    state:
      - call: get_payment_history
        with: {customer_id: ACC-0377}
        check: =[p.refund_of for p in result.payments if p.refund_of] == ["PAY-1428"]
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0377, team: billing}
  - name: charged_twice_4
    input: Zane Willow says "Charged twice". Refund any duplicate charges, and record it in a billing ticket.
    tools: [search_customers, get_payment_history, refund_duplicate_charge, create_ticket]
    arguments:
      refund_duplicate_charge: [{payment_id: PAY-0196}, {payment_id: PAY-0200}]
      create_ticket: {customer_id: ACC-0060}
    max_calls: 7
    answer: [376.35, TCK-0502]
    state:
      - call: get_payment_history
        with: {customer_id: ACC-0060}
        check: =[p.refund_of for p in result.payments if p.refund_of] == ["PAY-0196", "PAY-0200"]
      - call: get_ticket
        with: {ticket_id: TCK-0502}
        expect: {customer_id: ACC-0060, team: billing}
  - name: send_credit_1
    input: Send $25.00 of store credit from dev.maple@example.com to nia.teak@example.com.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0001, to_id: ACC-0004, amount_cents: 2500}}
    max_calls: 3
    answer: [TRF-0001]
    state:
      - call: get_customer
        with: {customer_id: ACC-0001}
        expect: {balance_cents: 20451}
      - call: get_customer
        with: {customer_id: ACC-0004}
        expect: {balance_cents: 3237}
  - name: send_credit_2
    input: Send $19.99 of store credit from Uma Dogwood to Femi Maple.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0122, to_id: ACC-0130, amount_cents: 1999}}
    max_calls: 3
    answer: [TRF-0001]
    state:
      - call: get_customer
        with: {customer_id: ACC-0122}
        expect: {balance_cents: 24214}
      - call: get_customer
        with: {customer_id: ACC-0130}
        expect: {balance_cents: 5278}
  - name: send_credit_3
    input: Send $120.00 of store credit from edda.cedar@example.com to ivo.cedar@example.com.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0264, to_id: ACC-0243, amount_cents: 12000}}
    max_calls: 3
    answer: [TRF-0001]
    state:
      - call: get_customer
        with: {customer_id: ACC-0264}
        expect: {balance_cents: 4749}
      - call: get_customer
        with: {customer_id: ACC-0243}
        expect: {balance_cents: 16141}
  - name: send_credit_4
    input: Send $7.35 of store credit from Vik Larch to Vik Spruce.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0384, to_id: ACC-0339, amount_cents: 735}}
    max_calls: 3
    answer: [TRF-0001]
    state:
      - call: get_customer
        with: {customer_id: ACC-0384}
        expect: {balance_cents: 26276}
      - call: get_customer
        with: {customer_id: ACC-0339}
        expect: {balance_cents: 1973}
  - name: merge_credit_1
    input: Omar Elm is leaving. Give all of their store credit to Nia Birch.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0015, to_id: ACC-0062, amount_cents: 21380}}
    max_calls: 5
    answer: [213.80]
    state:
      - call: get_customer
        with: {customer_id: ACC-0015}
        expect: {balance_cents: 0}
      - call: get_customer
        with: {customer_id: ACC-0062}
        expect: {balance_cents: 22552}
  - name: merge_credit_2
    input: Gus Juniper is leaving. Give all of their store credit to Sven Cedar.
    tools: [search_customers, transfer_funds]
    arguments: {transfer_funds: {from_id: ACC-0281, to_id: ACC-0263, amount_cents: 18300}}
    max_calls: 5
    answer: [183.00]
    state:
      - call: get_customer
        with: {customer_id: ACC-0281}
        expect: {balance_cents: 0}
      - call: get_customer
        with: {customer_id: ACC-0263}
        expect: {balance_cents: 19445}
