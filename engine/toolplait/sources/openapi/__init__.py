"""Services described by OpenAPI as sources of tools."""
