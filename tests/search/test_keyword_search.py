import json
import threading

import anyio
import pytest
from toolplait import Caller, ConfigError, Engine, ToolError
from toolplait.calls.run import LOCAL_CALLER
from toolplait.engine.engine import get_runtime
from toolplait.search import index
from toolplait_common.json_schema.transforms import strip_annotations
from toolplait_common.json_schema.validation import compile_schema

from tests.search.catalogs import MutableSource, create_numbered_tools, create_tool, get_tool_names, load_real_tools
from tests.support.paths import get_shared_data_path

NESTED = {
    "type": "object",
    "properties": {"to": {"$ref": "#/$defs/Place"}},
    "$defs": {
        "Place": {"properties": {"zip": {"description": "The postcode."}, "near": {"$ref": "#/$defs/Place"}}},
        "Unused": {"description": "A giraffe."},
    },
}
SHOP = [
    create_tool(
        "list_orders", "List a customer's orders. Do not use it for a refund.", {"state": {"enum": ["backordered"]}}
    ),
    create_tool("refund_order", "Give the money back."),
    create_tool("getHTTPStatus", "Ask GitHub whether it is up."),
    create_tool("ship_parcel", "Send goods.", input_schema=NESTED),
    create_tool("turn_on_light", "Switch a lamp."),
    create_tool("turn_off_light", "Switch a lamp."),
    create_tool("pdf_to_docx"),
    create_tool("docx_to_pdf"),
    create_tool("book_table", "Réserver au café."),
    create_tool("get_tickets", "查询火车余票信息"),
]


@pytest.mark.parametrize(
    ("query", "expected_tool"),
    [
        ("please could you refund my order", "refund_order"),
        ("refunding", "refund_order"),
        ("http status", "getHTTPStatus"),
        ("github", "getHTTPStatus"),
        ("backordered", "list_orders"),
        ("postcodes", "ship_parcel"),
        ("turn the light off", "turn_off_light"),
        ("turn the light on", "turn_on_light"),
        ("docx to pdf", "docx_to_pdf"),
        ("pdf to docx", "pdf_to_docx"),
        ("CAFE", "book_table"),
        ("火车票", "get_tickets"),
        ("refnud", "refund_order"),
        ("parc", "ship_parcel"),
        ("refund the order with ship_parcel", "ship_parcel"),
    ],
)
async def test_the_best_match_comes_first(query, expected_tool):
    async with Engine(*SHOP) as engine:
        assert get_tool_names(await engine.search(query))[0] == expected_tool


@pytest.mark.parametrize("query", ["", "  ", "?!", "giraffe", "to the giraffe", "\ud800"])
async def test_a_query_that_matches_nothing_finds_nothing(query):
    async with Engine(*SHOP) as engine:
        assert await engine.search(query) == []


async def test_an_empty_catalog_can_be_searched():
    async with Engine() as engine:
        assert await engine.search("anything") == []


async def test_denied_hidden_builtin_and_forbidden_tools_are_never_found():
    settings = {"get_part_0": {"deny": True}, "get_part_1": {"hidden": True}}
    caller = Caller("ann", ("get_part_[0-2]", "get_part_9"))
    async with Engine(*create_numbered_tools(10), tools=settings) as engine:
        for query in ("part", "get_part_0 get_part_1 get_part_3 search_tools call_tool"):
            assert get_tool_names(await engine.search(query, 2, caller=caller)) == ["get_part_2", "get_part_9"]
        assert get_tool_names(await get_runtime(engine).discovery.find_tools(".", 9, caller, regex=True)) == [
            "get_part_2",
            "get_part_9",
        ]


async def test_a_deprecated_tool_ranks_below_its_replacement_and_names_it():
    tools = [
        create_tool("find_user", "Find a user."),
        create_tool("search_people", "Find a user by name, or by address."),
    ]
    async with Engine(*tools, tools={"find_user": {"deprecated": "search_people"}}) as engine:
        matches = await engine.search("user")
    assert get_tool_names(matches) == ["search_people", "find_user"]
    assert "search_people" in matches[1].description


async def test_search_reflects_catalog_changes():
    source = MutableSource()
    async with Engine(source) as engine:
        assert await engine.search("refund") == []
        source.publish(SHOP)
        assert get_tool_names(await engine.search("money")) == ["refund_order"]
        source.publish(SHOP[2:])
        assert await engine.search("money") == []


async def test_index_is_built_once_without_blocking_calls(monkeypatch):
    build_started, build_released, builds = threading.Event(), threading.Event(), []
    build = index.KeywordIndex

    def build_blocking_index(documents):
        builds.append(len(documents))
        build_started.set()
        assert build_released.wait(60)
        return build(documents)

    monkeypatch.setattr(index, "KeywordIndex", build_blocking_index)
    async with Engine(*SHOP) as engine, anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(engine.search, "refund")
        await anyio.to_thread.run_sync(build_started.wait)
        assert (await engine.call("refund_order")).ok
        build_released.set()
    assert builds == [len(SHOP)]


async def test_a_regex_finds_names_before_descriptions_and_parameters():
    async with Engine(*SHOP) as engine:
        assert get_tool_names(
            await get_runtime(engine).discovery.find_tools("REFUND", 5, LOCAL_CALLER, regex=True)
        ) == [
            "refund_order",
            "list_orders",
        ]
        assert get_tool_names(
            await get_runtime(engine).discovery.find_tools("post.?code", 5, LOCAL_CALLER, regex=True)
        ) == ["ship_parcel"]
        with pytest.raises(ToolError, match="not a regular expression"):
            await get_runtime(engine).discovery.find_tools("(?=x", 5, LOCAL_CALLER, regex=True)


async def test_regex_with_catastrophic_backtracking_terminates():
    async with Engine(create_tool("say_ah", "a" * 5000 + "!")) as engine:
        assert await get_runtime(engine).discovery.find_tools("^(a+)+$", 5, LOCAL_CALLER, regex=True) == []


def test_unknown_search_method_is_rejected():
    with pytest.raises(ConfigError, match="keyword"):
        Engine(search="semantic")


async def test_each_real_tool_is_found_by_its_name():
    async with Engine(*load_real_tools()) as engine:
        assert len(engine.tools) == 837
        for name in engine.tools:
            assert get_tool_names(await engine.search(name, 1)) == [name]


async def test_name_fully_matched_by_query_outranks_longer_name():
    async with Engine(*load_real_tools()) as engine:
        assert get_tool_names(await engine.search("create jira issue", 1)) == ["atlassian_jira_create_issue"]
        assert get_tool_names(await engine.search("get a jira issue", 1)) == ["atlassian_jira_get_issue"]


async def test_recall_on_public_queries_stays_above_plain_bm25():
    data_directory = get_shared_data_path("toole")
    tools = {
        definition["name"]: create_tool(definition["name"], definition["description"])
        for definition in json.loads((data_directory / "tools.json").read_text())
    }
    cases = [json.loads(line) for line in (data_directory / "queries_dev.jsonl").read_text().splitlines()]
    async with Engine(*tools.values()) as engine:
        hits = [tools[case["relevant"][0]].name in get_tool_names(await engine.search(case["query"])) for case in cases]
    assert sum(hits) / len(hits) > 0.55


def test_stripping_annotations_preserves_constraints():
    schema = NESTED | {"title": "Ship", "$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema["properties"] = NESTED["properties"] | {"title": {"title": "Title", "default": {"title": "x"}}}
    assert strip_annotations(schema) == {
        "type": "object",
        "properties": {"to": {"$ref": "#/$defs/Place"}, "title": {"default": {"title": "x"}}},
        "$defs": {"Place": NESTED["$defs"]["Place"]},
    }


def test_real_schemas_compile_after_stripping_annotations():
    for tool in load_real_tools():
        trimmed = strip_annotations(tool.input_schema)
        compile_schema(trimmed)
        assert trimmed.get("properties", {}).keys() == tool.input_schema.get("properties", {}).keys()
