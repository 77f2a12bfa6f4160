"""Servers for the catalog: MCP over stdio and HTTP, and REST."""
