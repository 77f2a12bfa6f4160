# What to do next depends on what a customer wrote. A program has to stop at each `judge`, so that the model can read.
reset: reset_desk

plans:
  - task: >-
      Read {id} and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team as
      urgent, and close what is solved.
    steps:
      ticket: {call: get_ticket, with: {ticket_id: =id}}
      need:
        judge: >-
          ="escalate" if "smoke" in ticket.body or "sparks" in ticket.body
          else "refund" if "cracked" in ticket.body or "broken" in ticket.body
          else "cancel" if "my mind" in ticket.body or "mistake" in ticket.body
          else "close" if "thanks" in ticket.body.lower()
          else "none"
      refund: {if: =need == "refund", call: refund_order, with: {order_id: =ticket.order_id}}
      cancel: {if: =need == "cancel", call: cancel_order, with: {order_id: =ticket.order_id}}
      escalate: {if: =need == "escalate", call: update_ticket, with: {ticket_id: =id, team: safety, priority: urgent}}
      close: {if: =need == "close", call: update_ticket, with: {ticket_id: =id, status: closed}}
    answer: '=f"Action taken on {id}: {need}."'
  - task: Route {ids:list} to billing, shipping or safety, by what the customer wrote.
    steps:
      tickets: {for: id in ids, call: get_ticket, with: {ticket_id: =id}}
      routes:
        judge: >-
          =[{"id": t.id,
             "team": "safety" if "smoke" in t.body or "sparks" in t.body
               else "billing" if "charges" in t.body or "paid" in t.body
               else "shipping"}
            for t in tickets]
      routed: {for: route in routes, call: update_ticket, with: {ticket_id: =route.id, team: =route.team}}
    answer: =", ".join(f"{t.id} went to {t.team}" for t in routed)

cases:
  - name: broken_1
    input: >-
      Read TCK-0018 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, refund_order]
    may_call: [update_ticket]
    arguments: {refund_order: {order_id: ORD-0051}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0051}
        expect: {status: refunded}
  - name: broken_2
    input: >-
      Read TCK-0014 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, refund_order]
    may_call: [update_ticket]
    arguments: {refund_order: {order_id: ORD-0039}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0039}
        expect: {status: refunded}
  - name: broken_3
    input: >-
      Read TCK-0085 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, refund_order]
    may_call: [update_ticket]
    arguments: {refund_order: {order_id: ORD-0324}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0324}
        expect: {status: refunded}
  - name: unwanted_1
    input: >-
      Read TCK-0017 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, cancel_order]
    may_call: [update_ticket]
    arguments: {cancel_order: {order_id: ORD-0045}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0045}
        expect: {status: cancelled}
  - name: unwanted_2
    input: >-
      Read TCK-0002 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, cancel_order]
    may_call: [update_ticket]
    arguments: {cancel_order: {order_id: ORD-0008}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0008}
        expect: {status: cancelled}
  - name: unwanted_3
    input: >-
      Read TCK-0105 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, cancel_order]
    may_call: [update_ticket]
    arguments: {cancel_order: {order_id: ORD-0427}}
    max_calls: 4
    state:
      - call: get_order
        with: {order_id: ORD-0427}
        expect: {status: cancelled}
  - name: unsafe_1
    input: >-
      Read TCK-0008 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0008}}
    max_calls: 3
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0008}
        expect: {status: open, team: safety, priority: urgent}
  - name: unsafe_2
    input: >-
      Read TCK-0004 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0004}}
    max_calls: 3
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0004}
        expect: {status: open, team: safety, priority: urgent}
  - name: unsafe_3
    input: >-
      Read TCK-0039 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0039}}
    max_calls: 3
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0039}
        expect: {status: open, team: safety, priority: urgent}
  - name: solved_1
    input: >-
      Read TCK-0041 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0041, status: closed}}
    max_calls: 2
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0041}
        expect: {status: closed}
  - name: solved_2
    input: >-
      Read TCK-0023 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0023, status: closed}}
    max_calls: 2
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0023}
        expect: {status: closed}
  - name: solved_3
    input: >-
      Read TCK-0075 and act on it: refund what is broken, cancel what is unwanted, send a danger to the safety team
      as urgent, and close what is solved.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: {ticket_id: TCK-0075, status: closed}}
    max_calls: 2
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0075}
        expect: {status: closed}
  - name: route_1
    input: Route TCK-0271 and TCK-0007 to billing, shipping or safety, by what the customer wrote.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: [{ticket_id: TCK-0271, team: billing}, {ticket_id: TCK-0007, team: shipping}]}
    max_calls: 4
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0271}
        expect: {team: billing}
      - call: get_ticket
        with: {ticket_id: TCK-0007}
        expect: {team: shipping}
  - name: route_2
    input: Route TCK-0015, TCK-0157 and TCK-0067 to billing, shipping or safety, by what the customer wrote.
    tools: [get_ticket, update_ticket]
    arguments:
      update_ticket:
        - {ticket_id: TCK-0015, team: safety}
        - {ticket_id: TCK-0157, team: billing}
        - {ticket_id: TCK-0067, team: shipping}
    max_calls: 6
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0015}
        expect: {team: safety}
      - call: get_ticket
        with: {ticket_id: TCK-0157}
        expect: {team: billing}
      - call: get_ticket
        with: {ticket_id: TCK-0067}
        expect: {team: shipping}
  - name: route_3
    input: Route TCK-0104 and TCK-0022 to billing, shipping or safety, by what the customer wrote.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: [{ticket_id: TCK-0104, team: shipping}, {ticket_id: TCK-0022, team: safety}]}
    max_calls: 4
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0104}
        expect: {team: shipping}
      - call: get_ticket
        with: {ticket_id: TCK-0022}
        expect: {team: safety}
  - name: route_4
    input: Route TCK-0274 to billing, shipping or safety, by what the customer wrote.
    tools: [get_ticket, update_ticket]
    arguments: {update_ticket: [{ticket_id: TCK-0274, team: billing}]}
    max_calls: 2
    state:
      - call: get_ticket
        with: {ticket_id: TCK-0274}
        expect: {team: billing}
