"""Search for tools in a catalog that is too large to list."""
