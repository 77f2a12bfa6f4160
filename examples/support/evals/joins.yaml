# Hundreds of rows, a page at a time, for an answer of one line. In the loop every page enters the model's context.
reset: reset_desk

plans:
  - task: How many open tickets do customers on the {plan} plan have, in all and in {country}?
    steps:
      countries:
        call: list_customers
        with: {plan: =plan}
        again: &every_page {while: =result.next is not None, with: {cursor: =result.next}}
        keep: "={c.id: c.country for page in results for c in page.items}"
      owners:
        call: list_tickets
        with: {status: open}
        again: *every_page
        keep: =[t.customer_id for page in results for t in page.items]
      found:
        value: =[countries[owner] for owner in owners if owner in countries]
    answer: =f"{len(found)} in all, and {found.count(country)} in {country}."
    workflow:
      call: report_open_tickets
      with: {plan: =plan}
      answer: =f"{result.total} in all, and {result.by_country.get(country, 0)} in {country}."
  - task: What are the {status} orders of customers in {country} worth?
    steps:
      ids:
        call: list_customers
        with: {country: =country}
        again: *every_page
        keep: =[c.id for page in results for c in page.items]
      orders:
        call: list_orders
        with: {status: =status}
        again: *every_page
        keep: =[o for page in results for o in page.items]
    answer: =f"${sum(o.total_cents for o in orders if o.customer_id in ids) / 100:.2f}."
  - task: Which customer in {country} has had the most days of delay, over all their orders?
    steps:
      customers:
        call: list_customers
        with: {country: =country}
        again: *every_page
        keep: =[c for page in results for c in page.items]
      late:
        call: list_orders
        with: {status: delivered}
        again: *every_page
        keep: =[o for page in results for o in page.items if o.days_late > 0]
      days:
        value: =[sum(o.days_late for o in late if o.customer_id == c.id) for c in customers]
    answer: =f"{customers[days.index(max(days))].name}, with {max(days)} days."
  - task: How many open tickets are about orders that are still {status}?
    steps:
      tickets:
        call: list_tickets
        with: {status: open}
        again: *every_page
        keep: =[t for page in results for t in page.items]
      ids:
        call: list_orders
        with: {status: =status}
        again: *every_page
        keep: =[o.id for page in results for o in page.items]
    answer: =f"{len([t for t in tickets if t.order_id in ids])} tickets."
  - task: How much store credit is held in {status} accounts?
    steps:
      cents:
        call: list_customers
        again: *every_page
        keep: =sum(c.balance_cents for page in results for c in page.items if c.status == status)
    answer: =f"${cents / 100:.2f}."

cases:
  - name: open_tickets_free
    input: How many open tickets do customers on the free plan have, in all and in Kenya?
    tools: [list_customers, list_tickets]
    arguments: {list_tickets: {status: open}}
    max_calls: 8
    answer: [194, 35]
  - name: open_tickets_plus
    input: How many open tickets do customers on the plus plan have, in all and in Kenya?
    tools: [list_customers, list_tickets]
    arguments: {list_tickets: {status: open}}
    max_calls: 8
    answer: [83, 15]
  - name: open_tickets_business
    input: How many open tickets do customers on the business plan have, in all and in Kenya?
    tools: [list_customers, list_tickets]
    arguments: {list_tickets: {status: open}}
    max_calls: 8
    answer: [29, 7]
  - name: processing_value_brazil
    input: What are the processing orders of customers in Brazil worth?
    tools: [list_customers, list_orders]
    arguments: {list_orders: {status: processing}}
    max_calls: 7
    answer: [3064.98]
  - name: shipped_value_canada
    input: What are the shipped orders of customers in Canada worth?
    tools: [list_customers, list_orders]
    arguments: {list_orders: {status: shipped}}
    max_calls: 7
    answer: [4050.34]
  - name: delivered_value_india
    input: What are the delivered orders of customers in India worth?
    tools: [list_customers, list_orders]
    arguments: {list_orders: {status: delivered}}
    max_calls: 18
    answer: [32246.61]
  - name: processing_value_japan
    input: What are the processing orders of customers in Japan worth?
    tools: [list_customers, list_orders]
    arguments: {list_orders: {status: processing}}
    max_calls: 7
    answer: [2836.44]
  - name: delivered_value_germany
    input: What are the delivered orders of customers in Germany worth?
    tools: [list_customers, list_orders]
    arguments: {list_orders: {status: delivered}}
    max_calls: 18
    answer: [33429.49]
  - name: longest_wait_kenya
    input: Which customer in Kenya has had the most days of delay, over all their orders?
    tools: [list_customers, list_orders]
    max_calls: 22
    answer: [Sven Alder, 30]
  - name: longest_wait_canada
    input: Which customer in Canada has had the most days of delay, over all their orders?
    tools: [list_customers, list_orders]
    max_calls: 22
    answer: [Milo Willow, 35]
  - name: longest_wait_germany
    input: Which customer in Germany has had the most days of delay, over all their orders?
    tools: [list_customers, list_orders]
    max_calls: 22
    answer: [Bao Elm, 29]
  - name: tickets_on_processing
    input: How many open tickets are about orders that are still processing?
    tools: [list_tickets, list_orders]
    arguments: {list_tickets: {status: open}}
    max_calls: 6
    answer: [34]
  - name: tickets_on_shipped
    input: How many open tickets are about orders that are still shipped?
    tools: [list_tickets, list_orders]
    arguments: {list_tickets: {status: open}}
    max_calls: 6
    answer: [29]
  - name: frozen_credit
    input: How much store credit is held in frozen accounts?
    tools: [list_customers]
    max_calls: 5
    answer: [1225.57]
