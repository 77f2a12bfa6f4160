"""A server on the official SDK, for the current and legacy protocols.

Run it for stdio, or serve `build().streamable_http_app()`.
"""

import os
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

READ = ToolAnnotations(read_only_hint=True)


class Customer(BaseModel):
    id: int
    name: str


class Seat(BaseModel):
    row: int


def elicit_seat(guest: str) -> Elicit[Seat]:
    return Elicit(f"Which row for {guest}?", Seat)


def build():
    server = MCPServer("desk", instructions="Be kind.", log_level="CRITICAL")
    events = []

    @server.tool(annotations=READ)
    def era(ctx: Context) -> str:
        return ctx.protocol_version

    @server.tool(annotations=READ)
    def customers() -> list[Customer]:
        """List the customers."""
        return [Customer(id=1, name="Jane")]

    @server.tool(annotations=READ)
    def echo(text: str, times: int = 1) -> str:
        return text * times

    @server.tool(annotations=READ)
    def in_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool(annotations=READ)
    def headers(ctx: Context) -> dict[str, str]:
        return dict(ctx.headers or {})

    @server.tool()
    def refuse() -> str:
        raise ToolError("The account is closed.")

    @server.tool(annotations=READ)
    async def count(to: int, ctx: Context) -> int:
        for number in range(1, to + 1):
            await ctx.report_progress(number, to, f"at {number}")
        return to

    @server.tool()
    async def hang(tag: str) -> str:
        events.append(f"began {tag}")
        try:
            await anyio.sleep_forever()
        finally:
            events.append(f"cancelled {tag}")

    @server.tool(annotations=READ)
    def seen() -> list[str]:
        return events

    @server.tool()
    def book(guest: str, seat: Annotated[ElicitationResult[Seat], Resolve(elicit_seat)]) -> str:
        return f"{guest} in row {seat.data.row}" if seat.action == "accept" else seat.action

    @server.tool()
    async def grow(name: str, ctx: Context) -> None:
        server.add_tool(lambda: "new", name=name)
        await ctx.notify_tools_changed()
        if ctx.protocol_version < "2026":
            await ctx.session.send_tool_list_changed()

    @server.tool()
    async def touch(ctx: Context) -> None:
        await ctx.notify_resource_updated("desk://rules")

    @server.tool()
    def die() -> None:
        os._exit(3)

    @server.resource("desk://rules")
    def rules() -> str:
        return "No refunds."

    @server.prompt()
    def greet(name: str) -> str:
        return f"Greet {name}."

    return server


if __name__ == "__main__":
    build().run()
