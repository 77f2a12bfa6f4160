"""Tools with no output schema, on the Python SDK."""

import json

from mcp.server import MCPServer

server = MCPServer("typed")


@server.tool()
def read_file(path: str):
    return bytes.fromhex(path).decode()


@server.tool()
def list_users(count: int) -> list:
    return [{"id": index, "roles": []} for index in range(count)]


@server.tool()
def list_tags(count: int) -> list:
    return [f"tag {index}" for index in range(count)]


@server.tool()
def search_users():
    return json.dumps({"users": [], "next": None})


@server.tool()
def echo(hex_text: str):
    return bytes.fromhex(hex_text).decode()


server.run()
