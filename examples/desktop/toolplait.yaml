# The `mcpServers` of a desktop client, with workflows on top. NOTES is a git repository of Markdown notes.
mcpServers:
  git: {command: mcp-server-git}
  time: {command: mcp-server-time}
  filesystem: {command: mcp-server-filesystem, args: ["${NOTES}"]}
  memory: {command: mcp-server-memory, env: {MEMORY_FILE_PATH: "${NOTES}/.memory.jsonl"}}
  everything: {command: mcp-server-everything}
workflows: [flows]
tools:
  everything_get_env: {deny: true}
  memory_delete_*: {approve: true}
