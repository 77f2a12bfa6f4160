"""The processes that `gateway` and `load` start: upstream servers, and FastMCP proxies for them."""

import asyncio
import json
import os
import sys
from pathlib import Path


def serve_upstream(port=None):
    from mcp.server import MCPServer
    from mcp_types import ToolAnnotations

    server = MCPServer("upstream", log_level="ERROR")
    read = ToolAnnotations(read_only_hint=True)

    @server.tool(annotations=read)
    async def inc(x: int) -> int:
        """The number after x."""
        return x + 1

    @server.tool()
    async def put(x: int) -> int:
        """Stands for a write. It gives x back."""
        return x

    @server.tool(annotations=read)
    async def text(size: int) -> str:
        """That many letters."""
        return "x" * size

    if port is None:
        server.run()
    else:
        server.run("streamable-http", port=int(port))


def serve_api(port):
    """Serve `inc` as a REST service on `port`, with its OpenAPI document."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    number = {"name": "x", "in": "path", "required": True, "schema": {"type": "integer"}}
    operation = {"operationId": "inc", "parameters": [number], "responses": {"200": {"description": "The next."}}}
    document = {"openapi": "3.1.0", "info": {"title": "api", "version": "1"}, "paths": {"/inc/{x}": {"get": operation}}}

    async def inc(request):
        return JSONResponse({"result": request.path_params["x"] + 1})

    async def get_document(_):
        return JSONResponse(document)

    app = Starlette(routes=[Route("/inc/{x:int}", inc), Route("/openapi.json", get_document)])
    uvicorn.run(app, port=int(port), log_level="error")


def serve_bare_upstream(extra_tools_path=None):
    """Serve `inc` and `put` without the SDK, which would use as much CPU as the server under load."""
    schema = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    tools = [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "inc"}} for name in ("inc", "put")
    ]
    tools += json.loads(Path(extra_tools_path).read_text()) if extra_tools_path else []
    # The SDK's client rejects a result without these fields or `resultType`.
    cache_hints = {"ttlMs": 0, "cacheScope": "private"}
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **cache_hints},
        "tools/list": {"tools": tools, **cache_hints},
    }
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        if (result := results.get(request["method"])) is None:
            number = request["params"]["arguments"]["x"] + (request["params"]["name"] == "inc")
            result = {"content": [{"type": "text", "text": str(number)}], "structuredContent": {"result": number}}
        result["resultType"] = "complete"
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


async def serve_fastmcp(role, port_or_url=None):
    """Run FastMCP in `role`. `port_or_url` is the port to listen on, or the URL of an upstream."""
    os.environ["FASTMCP_LOG_LEVEL"] = "ERROR"
    import httpx2
    from fastmcp import Client, FastMCP
    from fastmcp.server import create_proxy

    if role == "openapi":
        async with httpx2.AsyncClient(base_url=port_or_url) as http:
            server = FastMCP.from_openapi((await http.get("/openapi.json")).json(), client=http)
            await server.run_async(show_banner=False, log_level="ERROR")
        return
    local = {"mcpServers": {"up": {"command": sys.executable, "args": [__file__, "upstream"]}}}
    # A proxy over a client that stays connected is FastMCP's fastest documented set-up.
    async with Client(port_or_url if role == "remote" else local) as upstream:
        proxy = create_proxy(upstream)
        if role == "code":
            from fastmcp.experimental.transforms.code_mode import CodeMode

            proxy.add_transform(CodeMode())
        transport_options = (
            {"transport": "http", "host": "127.0.0.1", "port": int(port_or_url)} if role == "http" else {}
        )
        await proxy.run_async(show_banner=False, log_level="ERROR", **transport_options)


if __name__ == "__main__":
    if sys.argv[1] == "upstream":
        serve_upstream(*sys.argv[2:])
    elif sys.argv[1] == "api":
        serve_api(sys.argv[2])
    elif sys.argv[1] == "bare":
        serve_bare_upstream(*sys.argv[2:])
    else:
        asyncio.run(serve_fastmcp(*sys.argv[1:]))
