import pytest
from toolplait import Caller, CodeMode, Engine, Reply, ToolError

from tests.search.catalogs import create_numbered_tools, create_tool, load_real_tools

REFUND = create_tool("refund_order", "Give the money back.", {"order_id": {"type": "string", "title": "Order Id"}})


async def test_a_hit_has_the_schema_that_call_tool_needs():
    async with Engine(REFUND) as engine:
        assert list(engine.tools) == ["refund_order"]
        search_result = await engine.call("search_tools", {"query": "money"})
        call_result = await engine.call("call_tool", {"name": "refund_order", "arguments": {"order_id": "7"}})
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    assert search_result.value == {
        "tools": [{"name": "refund_order", "description": REFUND.description, "input_schema": schema}]
    }
    assert call_result.value == {"order_id": "7"}


async def test_a_hit_has_a_signature_in_code_mode_and_in_a_program():
    async with Engine(REFUND, CodeMode()) as engine:
        direct = await engine.call("search_tools", {"query": "money"}, mode="code")
        nested_result = await engine.call("run_code", {"code": "await search_tools(query='money')"})
    [hit] = direct.value["tools"]
    assert hit.keys() == {"name", "signature"}
    assert "refund_order(" in hit["signature"] and "order_id" in hit["signature"]
    assert nested_result.value["result"] == direct.value


async def test_result_reports_empty_and_truncated_matches():
    async with Engine(*create_numbered_tools(6)) as engine:
        empty_result = await engine.call("search_tools", {"query": "giraffe"})
        truncated_result = await engine.call("search_tools", {"query": "^get_", "regex": True})
        complete_result = await engine.call("search_tools", {"query": "^get_", "regex": True, "limit": 6})
        invalid_result = await engine.call("search_tools", {"query": "(", "regex": True})
    assert empty_result.value["tools"] == [] and "other words" in empty_result.value["note"]
    assert len(truncated_result.value["tools"]) == 5 and "More tools match" in truncated_result.value["note"]
    assert "note" not in complete_result.value
    assert invalid_result.error.code == "invalid_arguments"


async def test_large_results_are_summarized_and_name_query_returns_full_schema():
    async with Engine(*load_real_tools()) as engine:
        result = await engine.call("search_tools", {"query": "jira issue", "limit": 30})
        summarized_names = [hit["name"] for hit in result.value["tools"] if "input_schema" not in hit]
        by_name = await engine.call("search_tools", {"query": summarized_names[0]})
    assert len(result.json) < 18_000 and "summarised" in result.value["note"]
    assert by_name.value["tools"][0]["name"] == summarized_names[0] and "input_schema" in by_name.value["tools"][0]


async def test_call_tool_forwards_blocks_and_errors_unchanged():
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}

    async def return_image(arguments):
        return Reply({"width": 1}, [image])

    async def raise_tool_error(arguments):
        raise ToolError("No such order.")

    async with Engine(
        create_tool("draw_chart", handler=return_image), create_tool("get_order", handler=raise_tool_error)
    ) as engine:
        image_result = await engine.call("call_tool", {"name": "draw_chart"})
        failed = await engine.call("call_tool", {"name": "get_order"})
    assert (image_result.value, image_result.blocks) == ({"width": 1}, [image])
    assert (failed.error.code, failed.error.message) == ("tool_error", "No such order.")


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ({"name": "get_part_0"}, "denied"),
        ({"name": "get_part_1"}, "denied"),
        ({"name": "get_part_2"}, "approval_required"),
        ({"name": "refund_order"}, "denied"),
        ({"name": "get_part_3", "arguments": {"colour": "red"}}, "invalid_arguments"),
        ({"name": "get_prat_3"}, "unknown_tool"),
    ],
)
async def test_call_tool_runs_the_full_call_pipeline(call, code):
    settings = {"get_part_0": {"deny": True}, "get_part_1": {"hidden": True}, "get_part_2": {"approve": True}}
    async with Engine(REFUND, *create_numbered_tools(4), tools=settings) as engine:
        result = await engine.call("call_tool", call, caller=Caller("ann", ("get_*",)))
    assert result.error.code == code
