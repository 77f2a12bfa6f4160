import json
import threading
import weakref

import pytest
from toolplait import Caller, CodeMode, ConfigError, Engine, tool
from toolplait.agent.model import ModelToolDefinitions
from toolplait.agent.providers.openai_chat import ChatCompletionsProvider
from toolplait.calls.source import ToolSource
from toolplait.engine.engine import get_runtime
from toolplait.search import index

from tests.agent.endpoint import RawResponse, ScriptedReply, build_call_reply
from tests.agent.support_tools import build_agent, run_task

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class MutableSource(ToolSource):
    name = "changing"

    def __init__(self, *tools):
        self._initial_tools = tools

    async def run_source(self, engine, publish):
        self.publish = publish
        publish(self._initial_tools)


@pytest.fixture
def filler_tools(support_tools):
    return [support_tools.build_raw_tool(f"filler_{n}", description=f"Does chore {n}.") for n in range(1000)]


@pytest.fixture
def weather_tool(support_tools):
    return support_tools.build_raw_tool("get_weather", CITY, description="The forecast for a city.", effect="read")


def assert_append_only(endpoint):
    for previous_body, next_body in zip(endpoint.raw, endpoint.raw[1:], strict=False):
        assert next_body.startswith(previous_body.removesuffix(b"]}"))


async def test_anthropic_gets_deferred_tools_that_a_search_loads(claude, support_tools, filler_tools, weather_tool):
    search = build_call_reply("search_tools", query="forecast")
    claude.queue_replies(
        search, build_call_reply("get_weather", city="Oslo"), build_call_reply("search_tools", query="zebra"), "Rain."
    )
    assert (await run_task(claude, [*filler_tools, weather_tool], mode="auto")).ok
    tools = claude.get_tools()
    assert [name for name in tools if not tools[name].get("defer_loading")] == ["search_tools", "call_tool"]
    assert len(tools) == 1003
    assert claude.get_tool_results()[0] == [{"type": "tool_reference", "tool_name": "get_weather"}]
    assert json.loads(claude.get_tool_results()[2])["tools"] == []
    assert support_tools.calls == [("get_weather", {"city": "Oslo"})]
    assert_append_only(claude)


async def test_already_loaded_search_hit_is_reported_with_the_references(
    claude, support_tools, filler_tools, weather_tool
):
    claude.queue_replies(build_call_reply("search_tools", query="forecast"), "Rain.")
    await run_task(
        claude,
        [*filler_tools, weather_tool, support_tools.build_raw_tool("plan_by_forecast", kind="workflow")],
        mode="auto",
    )
    assert claude.get_tool_results()[0] == [{"type": "tool_reference", "tool_name": "get_weather"}]
    assert "which you have already: plan_by_forecast" in claude.get_user_text()


async def test_large_catalog_is_indexed_during_the_first_turn(local, filler_tools, monkeypatch):
    index_built, build_index = threading.Event(), index.KeywordIndex
    monkeypatch.setattr(index, "KeywordIndex", lambda documents: index_built.set() or build_index(documents))
    local.queue_replies(ScriptedReply("No search was needed.", resume_event=index_built))
    assert (await run_task(local, filler_tools, mode="auto")).ok
    assert index_built.is_set()


async def test_code_mode_is_rejected_for_a_caller_without_run_code(local, weather_tool):
    async with Engine(weather_tool, CodeMode()) as engine:
        with pytest.raises(ConfigError, match="needs run_code"):
            await build_agent(local, engine, mode="code").run("Go.", caller=Caller("ann", ("get_weather",)))


async def test_without_deferral_search_results_are_appended_and_called_through_call_tool(
    endpoint, support_tools, filler_tools, weather_tool
):
    relayed = build_call_reply("call_tool", name="get_weather", arguments={"city": "Oslo"})
    endpoint.queue_replies(
        build_call_reply("search_tools", query="forecast"),
        build_call_reply("get_weather", city="Rome"),
        relayed,
        "Rain.",
    )
    assert (
        await run_task(
            endpoint, [*filler_tools, weather_tool], mode="auto", defer_tools=False, require_tool="get_weather"
        )
    ).ok
    assert list(endpoint.get_tools()) == ["search_tools", "call_tool"]
    assert json.loads(endpoint.get_tool_results()[0])["tools"][0]["input_schema"] == CITY
    assert endpoint.get_tool_results()[1].endswith("Call it through call_tool.")
    assert support_tools.calls == [("get_weather", {"city": "Oslo"})]
    assert_append_only(endpoint)


async def test_relayed_calls_are_ordered_by_the_target_tools_effect(local, support_tools, filler_tools):
    calls = [("pay", {"amount": 500}), ("pay", {"amount": 1}), ("look_up", {"name": "J"})]
    local.queue_replies(
        ScriptedReply(calls=[("call_tool", {"name": name, "arguments": arguments}) for name, arguments in calls]), "No."
    )
    await run_task(local, [*filler_tools, *support_tools.tools], mode="auto")
    assert support_tools.calls == [("look_up", "J")]


async def test_tools_added_changed_or_removed_mid_task_arrive_by_appending(
    endpoint, support_tools, filler_tools, weather_tool
):
    source = MutableSource(weather_tool, support_tools.build_raw_tool("old_job"))
    updated_schema = {"type": "object", "properties": {"code": {"type": "integer"}}}

    @tool
    async def upgrade() -> None:
        source.publish(
            [
                support_tools.build_raw_tool("get_weather", updated_schema, description="The forecast."),
                support_tools.build_raw_tool("get_tides"),
            ]
        )

    endpoint.queue_replies(
        ScriptedReply(calls=[("call_tool", {"name": "upgrade"})], thinking="Upgrade first."),
        ScriptedReply(calls=[("search_tools", {"query": "forecast"}), ("search_tools", {"query": "tides"})]),
        build_call_reply("call_tool", name="get_weather", arguments={"code": 7}),
        build_call_reply("call_tool", name="get_tides"),
        build_call_reply("call_tool", name="old_job"),
        "Done.",
    )
    assert (await run_task(endpoint, [*filler_tools, upgrade, source], mode="auto")).ok
    assert "gone: old_job" in endpoint.get_user_text(1)
    assert "new or have changed: get_weather, get_tides" in endpoint.get_user_text(1)
    assert endpoint.get_user_text(2) == ""
    assert json.loads(endpoint.get_tool_results()[1])["tools"][0]["input_schema"] == updated_schema
    assert support_tools.calls == [("get_weather", {"code": 7}), ("get_tides", {})]
    assert endpoint.get_tool_results()[-1].startswith("unknown_tool")
    assert_append_only(endpoint)


async def test_tool_added_to_a_small_catalog_is_described_in_the_next_prompt(endpoint, support_tools, weather_tool):
    source = MutableSource()
    endpoint.queue_replies("Hello.", build_call_reply("get_weather", city="Oslo"), "Rain.")
    async with Engine(source, *support_tools.tools) as engine:
        agent = build_agent(endpoint, engine)
        first = await agent.run("Hi.")
        source.publish([weather_tool])
        await agent.run("Weather?", conversation=first.conversation, require_tool="get_weather")
    assert '"description":"The forecast for a city."' in endpoint.get_user_text(1)
    assert support_tools.calls == [("get_weather", {"city": "Oslo"})]
    assert_append_only(endpoint)


async def test_denied_and_hidden_tools_are_not_sent_even_deferred(claude, filler_tools):
    claude.queue_replies("Hello.")
    async with Engine(*filler_tools, tools={"filler_1": {"deny": True}, "filler_2": {"hidden": True}}) as engine:
        await build_agent(claude, engine, mode="auto").run("Hi.")
    assert {"filler_1", "filler_2", "filler_3"} & claude.get_tools().keys() == {"filler_3"}


async def test_loop_mode_above_openai_tool_limit_fails_before_sending(local, support_tools, monkeypatch):
    monkeypatch.setattr(ChatCompletionsProvider, "vendor_host", "127.0.0.1")
    tools = [support_tools.build_raw_tool(f"get_item_{n}") for n in range(129)]
    run = await run_task(local, tools)
    assert (run.stop, local.raw) == ("too_many_tools", [])
    assert "129 tools" in run.error.message and "limit is 128" in run.error.message and "auto" in run.error.message
    local.queue_replies("Fine.", "Fine.")
    assert (await run_task(local, tools[:128])).ok
    assert (await run_task(local, tools, mode="auto")).ok


async def test_third_party_server_has_no_tool_limit_and_its_rejection_is_explained(gpt, support_tools):
    gpt.queue_replies(
        RawResponse({"error": {"message": "Invalid 'tools': array too long. Expected a maximum length 128."}}, 400)
    )
    run = await run_task(gpt, [support_tools.build_raw_tool(f"get_item_{n}") for n in range(129)])
    assert (run.stop, len(gpt.get_tools())) == ("too_many_tools", 129)
    assert "maximum length 128" in run.error.message and "Use mode auto" in run.error.message


async def test_conversations_share_their_definitions_until_the_catalog_or_the_caller_differs(claude, support_tools):
    async with Engine(*(support_tools.build_raw_tool(f"get_item_{n}") for n in range(40))) as engine:
        agent = build_agent(claude, engine, mode="auto")
        first, second = (agent.conversation(Caller(name)).transcript.tools for name in ("ann", "bo"))
        assert first is second and "get_item_2" in first.by_name
        assert "get_item_2" not in agent.conversation(Caller("cy", ("get_item_1*",))).transcript.tools.by_name
        get_runtime(engine).catalog.publish_tools(
            get_runtime(engine).sources[0], [support_tools.build_raw_tool("get_other")]
        )
        assert "get_other" in agent.conversation().transcript.tools.by_name


def test_shared_definitions_cache_is_bounded_across_system_prompts():
    tools = ModelToolDefinitions()
    references = [weakref.ref(tools.get_cached_value(f"You serve user {user}.", set)) for user in range(100)]
    assert 0 < sum(reference() is not None for reference in references) <= 16
