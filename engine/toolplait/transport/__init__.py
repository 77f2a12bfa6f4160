"""JSON-RPC framing, pipes, the HTTP client and upstream credentials."""
