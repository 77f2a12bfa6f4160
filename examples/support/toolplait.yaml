python: [tools.py]
workflows: [flows]
evals: [evals]

agent:
  instructions: >-
    You work at a shop's support desk. Tools count money in cents; give amounts to people in dollars.
    Name the ids of whatever you create or change.
