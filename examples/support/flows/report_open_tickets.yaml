name: report_open_tickets
description: Count the open tickets of the customers on a plan, by country. Do not use it for one customer.
input:
  plan: {type: string, enum: [free, plus, business], description: The plan to report on.}
steps:
  countries:
    call: list_customers
    with: {plan: =plan}
    again: {while: =result.next is not None, with: {cursor: =result.next}, max: 100}
    keep: "={c.id: c.country for page in results for c in page.items}"
  owners:
    call: list_tickets
    with: {status: open}
    again: {while: =result.next is not None, with: {cursor: =result.next}, max: 100}
    keep: =[t.customer_id for page in results for t in page.items]
  places:
    value: =[countries[owner] for owner in owners if owner in countries]
output:
  total: =len(places)
  by_country: "={country: places.count(country) for country in sorted(places)}"
tests:
  - input: {plan: plus}
    mock:
      list_customers: {items: [{id: ACC-1, country: Kenya}], next: null}
      list_tickets: {items: [{customer_id: ACC-1}, {customer_id: ACC-2}, {customer_id: ACC-1}], next: null}
    expect: {total: 2, by_country: {Kenya: 2}}
