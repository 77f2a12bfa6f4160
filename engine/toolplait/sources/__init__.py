"""Tool sources: Python functions, MCP servers, OpenAPI services, workflows, skills and code mode."""
