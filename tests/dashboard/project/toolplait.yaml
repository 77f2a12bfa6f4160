python: [tools.py]
workflows: [flows]
tools:
  guarded_pay: {approve: true}
