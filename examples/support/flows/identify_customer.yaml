name: identify_customer
description: Get the one customer with this name or email address, or fail. Do not use it to browse.
input:
  customer: {type: string, description: 'An email address or a full name, such as "Jane Oak".'}
steps:
  found:
    call: search_customers
    with: {query: =customer}
  one_match:
    check: =found.total == 1
    message: =f"{found.total} customers match {customer}. Ask for their email address."
output: =found.customers[0]
tests:
  - input: {customer: Jane Oak}
    mock:
      search_customers: {customers: [{id: ACC-1}], total: 1}
    expect: {id: ACC-1}
