openapi:
  library:
    spec: ${LIBRARY_URL:-http://127.0.0.1:8000}/openapi.json
tools:
  # Only the evals call it.
  library_reset: {hidden: true}
workflows: [flows]
evals: [evals.yaml]
