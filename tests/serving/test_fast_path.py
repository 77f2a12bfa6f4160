"""The fast path returns the same responses as the SDK. A null `requestState` routes a request through the SDK."""

import json

import anyio
import pytest
from toolplait import Engine, Reply, tool
from toolplait.serving import http_fast_path

from tests.serving.server_harness import CURRENT_PROTOCOL, connect_stdio, get_text, serve_engine
from tests.serving.test_mcp import create_constant_tool

VERSION = "io.modelcontextprotocol/protocolVersion"
ENVELOPE = {VERSION: CURRENT_PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}
HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": CURRENT_PROTOCOL,
}


def build_post_options(method, params, headers=None):
    routing = {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if "name" in params else {})
    message = {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"_meta": ENVELOPE} | params}
    return {"url": "/mcp", "content": json.dumps(message), "headers": HEADERS | routing | (headers or {})}


async def get_status_and_body(http, method, params, headers):
    response = await http.post(**build_post_options(method, params, headers))
    body = response.json() if "json" in response.headers.get("content-type", "") else {}
    body.get("result", {}).get("_meta", {}).pop("toolplait/run-id", None)
    return response.status_code, body


ADD = {"name": "add", "arguments": {"a": 1}}
REQUESTS = [
    (200, "tools/list", {}, {}),
    (200, "tools/list", {"cursor": "after:nothing"}, {}),
    (200, "tools/call", ADD, {}),
    (200, "tools/call", {"name": "assemble", "arguments": {"part": {"name": "é"}}}, {}),
    (200, "tools/call", {"name": "add"}, {}),
    (200, "tools/call", {"name": "nothing"}, {}),
    (400, "tools/call", ADD, {"Mcp-Name": "pay"}),
    (400, "tools/call", ADD, {"Mcp-Method": "tools/list"}),
    (400, "tools/call", ADD, {"Content-Type": "text/plain"}),
    (406, "tools/call", ADD, {"Accept": "application/json"}),
    (400, "tools/call", ADD | {"_meta": {VERSION: CURRENT_PROTOCOL}}, {}),
    (400, "tools/call", ADD | {"_meta": ENVELOPE | {"progressToken": []}}, {}),
    (400, "tools/call", ADD | {"_meta": ENVELOPE | {"io.modelcontextprotocol/clientInfo": 1}}, {}),
]


async def test_fast_path_http_responses_match_sdk(shop):
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        for status, method, params, headers in REQUESTS:
            fast_response = await get_status_and_body(http, method, params, headers)
            assert fast_response[0] == status, (params, headers)
            assert fast_response == await get_status_and_body(http, method, params | {"requestState": None}, headers)


async def test_endpoint_accepts_trailing_slash(shop):
    async with serve_engine(shop.create_engine()) as server, server.create_http_client() as http:
        assert (await http.post(**build_post_options("tools/call", ADD) | {"url": "/mcp/"})).status_code == 200


async def test_content_blocks_are_normalized_for_strict_clients():
    link = {"type": "resource_link", "uri": "a://B", "name": "b"}
    raw_blocks = [{"type": "text", "text": "a", "annotations": None}, {"text": "a"}, link | {"size": "5"}]
    async with (
        serve_engine(Engine(create_constant_tool("look", Reply(1, raw_blocks)))) as server,
        server.create_http_client() as http,
    ):
        for params in ({}, {"requestState": None}):
            _, body = await get_status_and_body(http, "tools/call", {"name": "look"} | params, {})
            assert body["result"]["content"] == [*[{"type": "text", "text": "a"}] * 2, link | {"size": 5}]


@pytest.mark.parametrize("protocol_version", ["legacy", CURRENT_PROTOCOL])
async def test_a_later_listing_on_stdio_is_the_same_as_the_first(shop, protocol_version):
    async with connect_stdio(shop, protocol_version) as client:
        first, later = [await client.session.list_tools() for _ in range(2)]
        assert first.model_dump(exclude_unset=True) == later.model_dump(exclude_unset=True)
        assert get_text(await client.call_tool("add", {"a": 1})) == "2"


async def test_long_call_sends_keepalive_pings(monkeypatch):
    monkeypatch.setattr(http_fast_path, "_PING_SECONDS", 0.01)
    pinged = anyio.Event()

    @tool(effect="read")
    async def wait() -> str:
        await pinged.wait()
        return "over"

    lines = []
    request = build_post_options("tools/call", {"name": "wait"})
    async with (
        serve_engine(Engine(wait)) as server,
        server.create_http_client() as http,
        http.stream("POST", **request) as response,
    ):
        async for line in response.aiter_lines():
            lines.append(line)
            pinged.set()
    assert (response.headers["content-type"], lines[0]) == ("text/event-stream", ": ping")
    assert json.loads(lines[-2].removeprefix("data: "))["result"]["structuredContent"] == {"result": "over"}
