"""Tests that the result type depends on the tool, and that a decoded result retains its source text."""

import sys

import pytest
from toolplait import MCP, CodeMode, Engine, Workflows, tool
from toolplait.sources.result_types import is_content_reader

from tests.upstreams.support import SERVERS

PRETTY_TEXT = '{\n  "price": 1.10,\n  "tags": ["\\u00e9"]\n}\n'
COMPACT_TEXT = '{"price":1.1,"tags":["a"]}'
WORKFLOW = """
input: {hex_text: string}
steps:
  data: {call: typed_echo, with: {hex_text: =hex_text}}
  saved: {call: save, with: {content: =data, parts: [=data]}}
  kept: {call: keep, with: {data: =data}}
  again: {call: save, with: {content: =data}}
output: '=[saved, again, f"{data}", str(data), "" + data, data.replace("~", ""), data.price, kept, type_of(data)]'
"""
PROGRAM = """
data = await typed_echo(hex_text=%r)
saved, kept = await save(content=data, parts=[data]), await keep(data=data)
[saved, await save(content=data), f"{data}", str(data), "" + data, data.replace("~", ""), data.price, kept, "object"]
"""


@tool
def save(content: str | None, parts: list[str] | None = None) -> str | None:
    assert all(part == content for part in parts or ())
    return content


@tool
def keep(data: dict) -> list:
    return list(data)


def build_source(name="typed"):
    return MCP(name, command=sys.executable, args=[str(SERVERS / "typed_results.py")])


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flows")
    (directory / "use_as_text.yaml").write_text(WORKFLOW)
    (directory / "gated.yaml").write_text(WORKFLOW.replace("output:", "  gate: {ask: Continue}\noutput:"))
    (directory / "loop.yaml").write_text(
        "steps:\n  users: {call: typed_list_users, with: {count: 2}}\n  ids: {for: user in users, value: =user.id}\n"
    )
    sources = build_source(), save, keep, Workflows(directory), CodeMode()
    store = tmp_path_factory.mktemp("store") / "runs.db"
    async with Engine(*sources, tools={"typed_echo": {"effect": "read", "cache": True}}, store=store) as engine:
        yield engine


@pytest.mark.parametrize("text", [PRETTY_TEXT, '{"error": "Missing"}', "[]", "plain"])
async def test_file_result_is_text_regardless_of_content(engine, text):
    assert (await engine.call("typed_read_file", {"path": text.encode().hex()})).unwrap() == text


@pytest.mark.parametrize("count", [0, 1, 2])
async def test_one_block_per_item_is_a_list(engine, count):
    users = (await engine.call("typed_list_users", {"count": count})).value
    assert users == [{"id": index, "roles": []} for index in range(count)]
    assert (await engine.call("typed_list_tags", {"count": count})).value == ["tag 0", "tag 1"][:count]


async def test_a_page_of_results_is_not_wrapped(engine):
    assert (await engine.call("typed_search_users")).value == {"users": [], "next": None}


async def test_a_workflow_loops_over_a_list_of_blocks(engine):
    assert (await engine.call("loop")).unwrap() == [0, 1]


@pytest.mark.parametrize("text", [PRETTY_TEXT, COMPACT_TEXT])
async def test_decoded_value_used_as_text_returns_source_text(engine, text):
    expected = [*[text] * 6, 1.1, ["price", "tags"], "object"]
    arguments = {"hex_text": text.encode().hex()}
    assert (await engine.call("use_as_text", arguments)).unwrap() == expected
    # The following calls are served from the cache.
    assert (await engine.call("run_code", {"code": PROGRAM % text.encode().hex()})).unwrap()["result"] == expected
    pending_result = await engine.call("gated", arguments)
    assert pending_result.error.code == "approval_required"
    assert (await engine.resume(pending_result.run_id, approve=lambda _: True)).unwrap() == expected


async def test_mutated_value_does_not_return_stale_text(engine):
    code = f"data = await typed_echo({PRETTY_TEXT.encode().hex()!r})\ndata['tags'].clear()\n"
    assert (await engine.call("run_code", {"code": code + "str(data)"})).value["result"] == "{'price': 1.1, 'tags': []}"
    assert (await engine.call("run_code", {"code": code + "await save(data)"})).error.code == "invalid_arguments"


async def test_the_result_setting_overrides_the_inferred_type():
    settings = {"typed_echo": "text", "typed_read_file": "json", "typed_search_users": "list"}
    async with Engine(build_source(), tools={name: {"result": value} for name, value in settings.items()}) as engine:
        assert (await engine.call("typed_echo", {"hex_text": b"[1]".hex()})).value == "[1]"
        assert (await engine.call("typed_read_file", {"path": b"12".hex()})).value == 12
        assert "result: json" in (await engine.call("typed_read_file", {"path": b"no".hex()})).error.message
        assert (await engine.call("typed_search_users")).value == [{"users": [], "next": None}]


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        ("fetch", "url", True),
        ("readFile", "name", True),
        ("get_file_contents", "path", True),
        ("cat", "file_path", True),
        ("read_file_lines", "name", True),
        ("read_lines", "path", True),
        ("get_order_lines", "order_id", False),
        ("get_page", "url", True),
        ("get_page", "page_id", False),
        ("get_file_info", "path", False),
        ("write_file", "path", False),
        ("fetch_json", "url", False),
        ("directory_tree", "path", False),
    ],
)
def test_content_tools_are_recognized(name, argument, expected):
    assert is_content_reader(name, "", [argument]) is expected
