name: total
description: Add three numbers.
input: {a: integer, b: integer, c: integer}
steps:
  first:
    call: add
    with: {a: =a, b: =b}
  second:
    call: add
    with: {a: =first, b: =c}
output: {total: =second}
