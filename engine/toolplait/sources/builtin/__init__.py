"""The built-in tools for searching the catalog and calling a tool by name."""
