# Any call here is a wrong one. These cases show what a mode's tool definitions cost when nothing needs them.
reset: reset_desk

plans:
  - task: What is {cents:number} cents in dollars?
    answer: =f"${cents / 100:,.2f}."
  - task: What is left of ${price:number} after a {percent:number}% discount?
    answer: =f"${price * (100 - percent) / 100:.2f}."
  - task: If ${price:number} is paid in {parts:number} equal parts, how much is each?
    answer: =f"${price / parts:.2f} each."
  - task: Write one line that apologizes to {name} for a late {item}. Do not look anything up.
    answer: =f"Dear {name}, we are sorry that your {item} was late."

cases:
  - name: cents_1
    input: What is 1999 cents in dollars?
    tools: []
    answer: [19.99]
  - name: cents_2
    input: What is 250 cents in dollars?
    tools: []
    answer: [2.50]
  - name: cents_3
    input: What is 104050 cents in dollars?
    tools: []
    answer: [1040.50]
  - name: discount_1
    input: What is left of $80.00 after a 15% discount?
    tools: []
    answer: [68.00]
  - name: discount_2
    input: What is left of $249.90 after a 10% discount?
    tools: []
    answer: [224.91]
  - name: discount_3
    input: What is left of $36.00 after a 25% discount?
    tools: []
    answer: [27.00]
  - name: instalments_1
    input: If $90.00 is paid in 4 equal parts, how much is each?
    tools: []
    answer: [22.50]
  - name: instalments_2
    input: If $127.50 is paid in 3 equal parts, how much is each?
    tools: []
    answer: [42.50]
  - name: apology_1
    input: Write one line that apologizes to Jane Oak for a late tent. Do not look anything up.
    tools: []
    answer: [Jane, tent]
  - name: apology_2
    input: Write one line that apologizes to Kofi Elm for a late kettle. Do not look anything up.
    tools: []
    answer: [Kofi, kettle]
