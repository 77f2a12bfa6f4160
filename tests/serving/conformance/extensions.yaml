# What toolplait is expected to fail of the skills and tasks extensions.
server:
  # It needs a tool that fails with a protocol error. Here even a crash is a result that the model can read.
  - tasks-lifecycle:sep-2663-tasks-get-status-failed
  # It needs a tool that has two questions open at once. A tool's questions are put one at a time.
  - tasks-mrtr-input:tasks-mrtr-partial-fulfillment
  # It needs a tool that only runs as a task. Every tool also answers a client that waits.
  - tasks-required-task-error:sep-2663-server-returns-missing-capability-when-required
