"""The servers that `fast_paths` starts: the same handlers and tools, with or without the fast path.

Usage: `fast_path_servers.py fast|stock [PORT]`. Without PORT, the transport is stdio.
"""

import asyncio
import sys

from mcp.server.stdio import stdio_server
from toolplait import Engine, tool
from toolplait.cli.process import tune_memory_for_serving
from toolplait.config.serve import ServeSection
from toolplait.serving.fast_path import FAST_PATH_PARAMS
from toolplait.serving.http import serve_http
from toolplait.serving.server import CatalogServer
from toolplait.serving.service import ToolService
from toolplait.serving.stdio import serve_stdio


@tool(name="inc", effect="read")
async def increment_number(x: int) -> int:
    """Return `x + 1`."""
    return x + 1


async def serve_sdk_stdio(service: ToolService) -> None:
    """Serve `service` through the SDK's stdio transport and dispatcher."""
    server = CatalogServer(service)
    async with service.engine, stdio_server() as (read_stream, write_stream):
        await server.start_serving()
        tune_memory_for_serving()
        await server.run(read_stream, write_stream, server.create_initialization_options())


async def run_server(variant: str, port: str | None = None) -> None:
    """Run the `variant` server, "fast" or "stock", on HTTP `port`, or on stdio if `port` is None."""
    engine = Engine(increment_number)
    if port is not None:
        if variant == "stock":
            # With no eligible methods, the middleware forwards every request to the SDK.
            FAST_PATH_PARAMS.clear()
        await serve_http(engine, ServeSection(port=int(port)), tune_memory_for_serving, auth=True)
    elif variant == "stock":
        await serve_sdk_stdio(ToolService(engine, ServeSection()))
    else:
        await serve_stdio(
            ToolService(engine, ServeSection()), sys.stdin.fileno(), sys.stdout.fileno(), tune_memory_for_serving
        )


if __name__ == "__main__":
    asyncio.run(run_server(*sys.argv[1:]))
