"""The durable record of runs, calls, idempotency keys and approvals."""
