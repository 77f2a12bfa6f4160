"""Document loading, JSON Schema, durations and suggestions, shared by all toolplait packages."""
