"""Type-check a workflow against the schemas of its tools."""
