"""Tests for the conversion of responses to results, including responses that violate the protocol."""

import json

import pytest
from toolplait import Engine

from tests.support.paths import get_shared_data_path
from tests.upstreams.support import ACT, ANY_ARGUMENTS, LOOK, RawServer

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


def build_text_block(content):
    return {"type": "text", "text": content}


def build_resource_block(content):
    return {"type": "resource", "resource": {"uri": "file:///a", "text": content}}


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    async with Engine(
        RawServer(tmp_path_factory.mktemp("plain")).build_source(), limits={"result_size": "100KB"}
    ) as engine:
        yield engine


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"content": [build_text_block("123")]}, "123"),
        ({"content": [build_text_block("true")]}, "true"),
        ({"content": [build_text_block('"quoted"')]}, '"quoted"'),
        ({"content": [build_text_block('\n {"a": 12345678901234567890123}')]}, {"a": 12345678901234567890123}),
        ({"content": [build_text_block("[1]")]}, [1]),
        ({"content": [build_text_block("[FILE] a.txt")]}, "[FILE] a.txt"),
        ({"content": [build_text_block("[" * 20_000)]}, "[" * 20_000),
        ({"content": [build_text_block("one"), IMAGE, build_text_block("two")]}, "one\ntwo"),
        ({"content": [build_text_block("prose")], "structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": [build_text_block("prose")], "structuredContent": {}}, {}),
        ({"content": [], "structuredContent": {"result": None}}, None),
        ({"content": [], "structuredContent": {"result": '{"a": 1}'}}, {"a": 1}),
        ({"content": [], "structuredContent": {"result": "7"}}, "7"),
        ({"structuredContent": {"result": 1, "more": 2}}, {"result": 1, "more": 2}),
        ({"content": [build_text_block('{"result": 1}')]}, {"result": 1}),
        ({"content": [build_text_block("Downloaded."), build_resource_block('{"a": 1}')]}, {"a": 1}),
        (
            {"content": [build_text_block("Two files."), build_resource_block("a"), build_resource_block("b")]},
            "Two files.",
        ),
        ({"content": [build_text_block('{"error": null}')]}, {"error": None}),
        ({"content": [build_text_block('{"error": "x", "rows": []}')]}, {"error": "x", "rows": []}),
        ({"content": []}, ""),
    ],
    ids=lambda case: json.dumps(case)[:60],
)
async def test_value_is_decoded_and_blocks_are_preserved(engine, result, value):
    actual = await engine.call("plain_look", {"result": result})
    assert (actual.error, actual.value) == (None, value)
    if result.get("content"):
        assert actual.blocks == result["content"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"result": {"content": [build_text_block("No such row.")], "isError": True}}, "No such row."),
        ({"result": {"content": [], "structuredContent": {"why": "late"}, "isError": True}}, '{"why":"late"}'),
        ({"result": {"content": [build_text_block('{"error": "Quota used up."}')]}}, "Quota used up."),
        ({"error": {"code": -32602, "message": "Bad date", "data": {"field": "day"}}}, 'Bad date ({"field":"day"})'),
    ],
)
async def test_every_failure_format_returns_tool_error(engine, arguments, expected_message):
    error = (await engine.call("plain_act", arguments)).error
    assert (error.code, error.message) == ("tool_error", expected_message)


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ('{"content": [{"type": "text", "text": "cut \\ud83d"}]}', "cut \ufffd"),
        ('{"content": [{"type": "text", "text": "caf\xe9"}]}', "caf\ufffd"),
        ('{"structuredContent": {"mean": NaN}}', {"mean": "NaN"}),
    ],
)
async def test_nonstandard_json_response_is_decoded(engine, result, value):
    line = f'{{"jsonrpc": "2.0", "id": ID, "result": {result}}}\r'
    assert (await engine.call("plain_look", {"line": line})).value == value


@pytest.mark.parametrize(
    "arguments",
    [
        {"line": '{"jsonrpc":"2.0","id":ID,"result":{"content":'},
        {"line": '{"jsonrpc":"2.0","id":ID,"result":5}'},
        {"result": {"content": "words"}},
        {"result": {"content": [{"type": "text"}]}},
        {"size": 200_000},
        {"size": 2_000_000},
    ],
)
async def test_write_with_invalid_response_warns_against_retry(engine, arguments):
    result = await engine.call("plain_act", arguments)
    assert result.error.code == ("limit_exceeded" if "size" in arguments else "tool_error")
    assert "do not call it again" in result.error.message
    assert (await engine.call("plain_look")).ok


async def test_every_page_is_listed_and_invalid_tool_does_not_affect_valid_tools(raw_server):
    valid_tools = [{**LOOK, "name": f"tool-{number}"} for number in range(7)]
    invalid_tools = [{"name": "typo", "inputSchema": {"properties": {"a": {"type": "text"}}}}, {"inputSchema": {}}, 5]
    raw_server.set_behavior(
        tools=[*invalid_tools, {"name": "bare", "outputSchema": {"type": 5}, "annotations": []}, *valid_tools], page=2
    )
    async with Engine(raw_server.build_source()) as engine:
        assert list(engine.tools) == ["plain_bare", *(f"plain_tool_{number}" for number in range(7))]
        assert len(engine.problems) == 3
        assert "schema is invalid" in (await engine.call("plain_typo")).error.message
        assert (await engine.call("plain_tool_6")).ok


async def test_infinite_pagination_is_reported(raw_server):
    raw_server.set_behavior(listing={"nextCursor": "0"})
    async with Engine(raw_server.build_source()) as engine:
        assert "does not end" in engine.problems[0].message


async def test_annotations_set_the_effect_and_the_config_overrides_them(raw_server):
    hints = {"put": {"idempotentHint": True}, "search": {"destructiveHint": True}, "odd": {"readOnlyHint": "yes"}}
    raw_server.set_behavior(
        tools=[
            LOOK,
            ACT,
            *({**ACT, "name": name, "annotations": tool_annotations} for name, tool_annotations in hints.items()),
        ]
    )
    async with Engine(raw_server.build_source(prefix=""), tools={"search": {"effect": "read"}}) as engine:
        effects = {name: tool.effect for name, tool in engine.tools.items()}
        assert effects == {"look": "read", "act": "write", "put": "idempotent", "search": "read", "odd": "write"}
        assert engine.tools["act"].annotations == {}


async def test_include_and_exclude_accept_upstream_or_prefixed_name(raw_server):
    raw_server.set_behavior(
        tools=[{"name": name, "inputSchema": ANY_ARGUMENTS} for name in ("get-a", "get-b", "put-a")]
    )
    async with Engine(raw_server.build_source(include="get-*", exclude=["plain_get_b"])) as engine:
        assert list(engine.tools) == ["plain_get_a"]
        assert engine.problems == []


async def test_misspelled_exclude_disables_only_tools_of_that_server(raw_server):
    sources = (
        raw_server.build_source(include=["*", "gone"], exclude="atc"),
        raw_server.build_source("other", include=["look", "gone"]),
    )
    async with Engine(*sources, tools={"plain_look": {"approve": True}}) as engine:
        assert list(engine.tools) == ["other_look"]
        error = (await engine.call("plain_act")).error
        assert any('other: include: "gone" matches nothing' in problem.message for problem in engine.problems)
    assert error.code == "unavailable"
    assert 'exclude: "atc" matches nothing that it offers; did you mean "act"' in error.message
    assert raw_server.read_log("began") == []


async def test_renamed_excluded_tool_remains_excluded(raw_server):
    async with Engine(raw_server.build_source(exclude="act")) as engine:
        raw_server.set_behavior(tools=[LOOK, ACT | {"name": "perform"}])
        await engine.call("plain_look", {"announce": True})
        assert (await engine.call("plain_look")).ok
        assert list(engine.tools) == ["plain_look"]
        assert '"act" matches nothing' in engine.problems[0].message

        raw_server.set_behavior(tools=[LOOK, ACT, ACT | {"name": "new"}])
        await engine.call("plain_look", {"announce": True})
        assert (await engine.call("plain_look")).ok
        assert (list(engine.tools), engine.problems) == (["plain_look", "plain_new"], [])


async def test_the_published_tools_of_real_servers_all_load(raw_server):
    tools = json.loads((get_shared_data_path("mcp-tools") / "tools.json").read_text())
    raw_server.set_behavior(tools=[{**tool, "name": f"{tool['server']}.{tool['name']}"} for tool in tools], page=100)
    async with Engine(raw_server.build_source()) as engine:
        assert engine.problems == []
        assert len(engine.tools) == len(tools)
        assert not any(tool.output_schema == {"type": "string"} for tool in engine.tools.values())
