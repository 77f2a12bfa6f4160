# What toolplait is expected to fail at this revision. The suite also fails if one of these starts to pass.
server:
  # Logging is deprecated and not offered. The server logs to stderr, and the journal has each call.
  - logging-set-level
  - tools-call-with-logging
  # Sampling is deprecated. An upstream is not lent the client's model.
  - tools-call-sampling
  # Warnings: a stream that breaks is not resumed. A client repeats the call under its idempotency key.
  - server-sse-polling:server-sse-priming-event
  - server-sse-polling:server-sse-retry-field
