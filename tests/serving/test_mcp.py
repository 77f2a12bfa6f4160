"""MCP tools over Streamable HTTP, with the official client in each protocol version."""

from datetime import datetime

import anyio
import pytest
from mcp import MCPError
from mcp_types import ToolListChangedNotification
from pydantic import BaseModel
from toolplait import Engine, Reply, Tool, tool
from toolplait.serving.tool_presentation import UNEXPECTED_RESULT_KEY

from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    ScriptedUser,
    ShopProject,
    get_error_code,
    get_text,
    parametrize_protocols,
    serve_engine,
)

KEY = "toolplait/idempotency-key"
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def create_constant_tool(name, value, schema=None):
    async def return_value(_):
        return value

    return Tool(name=name, handler=return_value, output_schema=schema)


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@parametrize_protocols
async def test_tools_are_listed_with_their_effects_and_called(shop, protocol_version):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(protocol_version) as client:
        tools = {listed_tool.name: listed_tool for listed_tool in (await client.list_tools()).tools}
        added = await client.call_tool("add", {"a": 2, "b": 3})
        total = await client.call_tool("total", {"a": 1, "b": 2, "c": 3})
        parts = await client.call_tool("assemble", {"part": {"name": "a", "parts": [{"name": "b"}]}})
    assert [tools[name].annotations.read_only_hint for name in ("add", "total", "buy")] == [True, True, False]
    assert tools["discard"].annotations.destructive_hint
    assert tools["add"].output_schema["properties"]["result"] == {"type": "integer"}
    assert (get_text(added), added.structured_content) == ("5", {"result": 5})
    assert total.structured_content == {"total": 6}
    assert parts.structured_content == {"result": [{"name": "a", "parts": [{"name": "b", "parts": []}]}]}


@parametrize_protocols
async def test_failures_are_results_with_a_code_and_a_run(tmp_path, protocol_version):
    engine = ShopProject.from_template(
        tmp_path, tools={"discard": {"deny": True}, "add": {"hidden": True}}
    ).create_engine()
    async with serve_engine(engine) as server, server.open_mcp_client(protocol_version) as client:
        failed_result = await client.call_tool("refuse", {"reason": "closed"})
        assert get_text(failed_result) == "tool_error: Refused: closed"
        assert (await engine.store.history.get_run(failed_result.meta["toolplait/run-id"])).via == "mcp"
        assert get_error_code(await client.call_tool("refuse", {"raeson": "x"})) == "invalid_arguments"
        assert get_error_code(await client.call_tool("discard", {"item": "x"})) == "denied"
        assert get_error_code(await client.call_tool("add", {"a": 1})) == "denied"
        unknown = await client.call_tool("reserv", {})
        assert get_error_code(unknown) == "unknown_tool" and '"reserve"' in get_text(unknown)


@parametrize_protocols
async def test_tool_result_always_matches_advertised_schema(protocol_version):
    class Node(BaseModel):
        when: datetime
        next: Node | None = None

    @tool
    def recursive() -> Node:
        return Node(when=datetime(2027, 1, 2))

    closed_schema = {
        "type": "object",
        "properties": {"n": {"type": "integer"}},
        "required": ["n"],
        "additionalProperties": False,
    }
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array", "items": [{"type": "string"}]}
    cases = {
        "null": (None, {"type": "null"}, {"result": None}),
        "list": ([1, None], None, {"result": [1, None]}),
        "nulls_inside": ({"a": None}, None, {"a": None}),
        "own_result_key": ({"result": 1}, None, {"result": 1}),
        "either": ({"n": 1}, {"anyOf": [closed_schema, {"type": "null"}]}, {"result": {"n": 1}}),
        "pair": (["a", 1], pair, {"result": ["a", 1]}),
        "wrong_type": ("one", {"type": "integer"}, {UNEXPECTED_RESULT_KEY: "one"}),
        "wrong_field": ({"m": 1}, closed_schema, {UNEXPECTED_RESULT_KEY: {"m": 1}}),
        "absent_field": ({}, closed_schema, {}),
        "wrong_inside": (
            {"n": "1"},
            closed_schema | {"additionalProperties": True},
            {UNEXPECTED_RESULT_KEY: {"n": "1"}},
        ),
        # An error result, which has no structured content.
        "not_a_number": (float("nan"), {"type": "number"}, None),
        "broken_schema": (1, {"type": "whole"}, {"result": 1}),
        "dangling": (1, {"$ref": "#/$defs/gone"}, {"result": 1}),
        "deep": (build_nested_list(250), None, {UNEXPECTED_RESULT_KEY: "[" * 251 + "]" * 251}),
        "bad_blocks": (Reply(1, [{"type": "text"}]), None, {"result": 1}),
    }
    engine = Engine(
        recursive, *(create_constant_tool(name, value, schema) for name, (value, schema, _) in cases.items())
    )
    async with serve_engine(engine) as server, server.open_mcp_client(protocol_version) as client:
        tools_by_name = {listed_tool.name: listed_tool for listed_tool in (await client.list_tools()).tools}
        for name, (_, _, expected) in cases.items():
            assert (await client.call_tool(name)).structured_content == expected, name
        assert (await client.call_tool("recursive")).structured_content == {"when": "2027-01-02T00:00:00", "next": None}
    assert list(tools_by_name["recursive"].output_schema["properties"]) == ["when", "next"]
    assert list(tools_by_name["pair"].output_schema["properties"]) == ["result"]
    assert "date-time" not in str(tools_by_name["recursive"].output_schema)


@parametrize_protocols
async def test_a_tools_own_blocks_arrive_unchanged(protocol_version):
    async with (
        serve_engine(Engine(create_constant_tool("look", Reply("", [IMAGE])))) as server,
        server.open_mcp_client(protocol_version) as client,
    ):
        result = await client.call_tool("look")
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in result.content] == [IMAGE]
    assert result.structured_content is None


@parametrize_protocols
async def test_long_tool_list_is_paginated(protocol_version):
    engine = Engine(*(create_constant_tool(f"tool_{n}", n) for n in range(25)))
    async with (
        serve_engine(engine, page_size=10, mode="loop") as server,
        server.open_mcp_client(protocol_version) as client,
    ):
        pages = [await client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        with pytest.raises(MCPError, match="List again"):
            await client.list_tools(cursor="made up")
    assert [len(page.tools) for page in pages] == [10, 10, 5]
    assert [listed_tool.name for page in pages for listed_tool in page.tools] == list(engine.tools)


async def test_a_mode_limits_what_is_listed_and_what_is_called(shop):
    async with serve_engine(shop.create_engine(), mode="workflow") as server, server.open_mcp_client() as client:
        assert {listed_tool.name for listed_tool in (await client.list_tools()).tools} == {"buy", "gift", "total"}
        assert get_error_code(await client.call_tool("reserve", {"item": "x"})) == "unknown_tool"
        assert get_error_code(await client.call_tool("call_tool", {"name": "reserve"})) == "unknown_tool"
    assert shop.read_effects() == []


async def test_a_tool_behind_search_can_be_relayed_or_named():
    async with (
        serve_engine(Engine(*(create_constant_tool(f"tool_{n}", n) for n in range(40)))) as server,
        server.open_mcp_client() as client,
    ):
        assert {listed_tool.name for listed_tool in (await client.list_tools()).tools} == {"search_tools", "call_tool"}
        assert get_text(await client.call_tool("call_tool", {"name": "tool_7"})) == "7"
        assert get_text(await client.call_tool("tool_7")) == "7"


@parametrize_protocols
async def test_one_idempotency_key_produces_one_effect(shop, protocol_version):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(protocol_version) as client:
        first, second = [await client.call_tool("reserve", {"item": "a"}, meta={KEY: "k"}) for _ in range(2)]
        assert get_error_code(await client.call_tool("reserve", {"item": "b"}, meta={KEY: "k"})) == "conflict"
        assert get_error_code(await client.call_tool("reserve", {"item": "b"}, meta={KEY: 7})) == "invalid_arguments"
    assert first == second and first.structured_content == {"reserved": "a"}
    assert shop.read_effects() == ["reserve a"]


@parametrize_protocols
@pytest.mark.parametrize("requires_approval", [False, True])
async def test_progress_reaches_the_client_and_cancelling_reaches_the_tool(shop, protocol_version, requires_approval):
    reports = []

    async def on_progress(*report):
        reports.append(report)
        scope.cancel()

    # Cancellation lets a write finish.
    engine = Engine.from_config(shop.config_path, tools={"slow": {"effect": "read"}})
    async with (
        serve_engine(engine) as server,
        server.open_mcp_client(protocol_version, user=ScriptedUser() if requires_approval else None) as client,
    ):
        with anyio.CancelScope() as scope:
            await client.call_tool("slow", progress_callback=on_progress)
        await shop.wait_for_effect("cancelled")
    assert reports == [(1, 2, "half way")]


async def test_clients_of_both_protocols_are_notified_of_new_workflow(shop):
    notified = anyio.Event()

    async def on_message(message):
        if isinstance(message, ToolListChangedNotification):
            notified.set()

    async def rewrite_workflow_repeatedly():
        # A client cannot detect when the file watcher or its own event stream has started.
        flow = (shop.directory / "flows/total.yaml").read_text().replace("name: total", "name: fresh")
        for version in range(1000):
            (shop.directory / "flows/fresh.yaml").write_text(flow.replace("three numbers", f"version {version}"))
            await anyio.sleep(0.5)

    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client("legacy", message_handler=on_message) as legacy_client,
        server.open_mcp_client(CURRENT_PROTOCOL) as current_client,
        current_client.listen(tools_list_changed=True) as changes,
        anyio.create_task_group() as tasks,
    ):
        assert legacy_client.server_capabilities.tools.list_changed
        tasks.start_soon(rewrite_workflow_repeatedly)
        await anext(aiter(changes))
        await notified.wait()
        tasks.cancel_scope.cancel()
        assert "fresh" in [listed_tool.name for listed_tool in (await legacy_client.list_tools()).tools]
