name: survey
input:
  times: {type: integer, default: 3}
steps:
  left: {call: echo, with: {text: left}}
  many: {for: n in range(times), call: echo, with: {text: =str(n)}}
  never: {if: =times < 0, call: pay, with: {cents: 2}}
  paid: {call: pay, with: {cents: 3}, undo: {call: pay, with: {cents: -3}}}
  sure: {check: =len(many) > len(left.text), message: Too few.}
  last: {call: pay, with: {cents: 4}}
