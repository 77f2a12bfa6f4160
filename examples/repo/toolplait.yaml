# Both servers come from PyPI: pip install mcp-server-git mcp-server-time
mcpServers:
  git: {command: mcp-server-git}
  time: {command: mcp-server-time}
workflows: [flows]
