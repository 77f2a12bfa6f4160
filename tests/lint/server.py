"""An MCP server that annotates only one of its tools."""

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("notes")


@server.tool()
def list_notes() -> list[str]:
    """List the notes."""
    return []


@server.tool()
def get_or_create_note() -> int:
    """Make sure that today has an entry."""
    return 1


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count_words() -> str:
    """Count words."""
    return "There are no words."


if __name__ == "__main__":
    server.run()
