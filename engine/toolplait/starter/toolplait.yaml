python: [tools.py]
workflows: [flows]
evals: [evals.yaml]

# With no model, `bench` and `eval` use scripted, a mock model that needs no key.
# model: anthropic:claude-sonnet-5-6

# Put your MCP servers in the same catalog:
# mcpServers:
#   git: {command: uvx, args: [mcp-server-git]}
