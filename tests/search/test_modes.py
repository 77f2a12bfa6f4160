import pytest
from toolplait import Caller, CodeMode, ConfigError, Engine
from toolplait.agent.schemas import function_schemas
from toolplait.core.json_codec import encode
from toolplait.modes import MODES, get_callable_tools, get_mode_tools

from tests.search.catalogs import create_numbered_tools, create_tool, load_real_tools


def create_workflow_tools(count):
    return [create_tool(f"do_job_{index}", kind="workflow", source="workflows") for index in range(count)]


@pytest.mark.parametrize(
    ("mode", "expected_tools"),
    [
        ("loop", ["get_part_0"]),
        ("workflow", ["do_job_0"]),
        ("code", ["run_code", "search_tools"]),
        ("auto", ["do_job_0", "get_part_0", "run_code", "search_tools"]),
    ],
)
async def test_each_mode_shows_its_tools(mode, expected_tools):
    async with Engine(*create_numbered_tools(1), *create_workflow_tools(1), CodeMode()) as engine:
        assert list(get_mode_tools(engine, mode)) == list(get_callable_tools(engine, mode)) == expected_tools


async def test_auto_mode_lists_workflows_and_search_above_thirty_tools():
    async with Engine(*create_numbered_tools(29), *create_workflow_tools(1)) as engine:
        assert len(get_mode_tools(engine, "auto")) == 30
    async with Engine(*create_numbered_tools(30), *create_workflow_tools(1)) as engine:
        listed_tools = get_mode_tools(engine, "auto")
        assert list(listed_tools) == ["do_job_0", "search_tools", "call_tool"]
        assert "python (30)" in listed_tools["search_tools"].description
        assert get_callable_tools(engine, "auto").keys() == {*engine.tools, "search_tools", "call_tool"}


async def test_a_thousand_workflows_are_searched_for_too():
    async with Engine(*create_numbered_tools(3), *create_workflow_tools(1000), CodeMode()) as engine:
        listed_tools = get_mode_tools(engine, "auto")
        assert list(listed_tools) == ["run_code", "search_tools", "call_tool"]
        assert "workflows (1000)" in listed_tools["search_tools"].description


async def test_run_code_includes_signatures_only_within_tool_limit():
    for tools, has_signatures in ((create_numbered_tools(30), True), (create_numbered_tools(31), False)):
        async with Engine(*tools, CodeMode()) as engine:
            assert ("get_part_0(" in get_mode_tools(engine, "code")["run_code"].description) is has_signatures


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("count", [3, 40])
async def test_no_mode_mentions_a_tool_that_the_caller_cannot_use(mode, count):
    secret = [create_tool(f"get_secret_{index}", source="secrets") for index in range(3)]
    settings = {"get_secret_0": {"deny": True}, "get_secret_1": {"hidden": True}}
    caller = Caller("ann", ("get_part_*", "run_code", "get_secret_[01]"))
    async with Engine(*create_numbered_tools(count), *secret, CodeMode(), tools=settings) as engine:
        tools = get_callable_tools(engine, mode, caller).values()
    assert not any("secret" in tool.name + tool.description for tool in tools)


async def test_without_call_tool_auto_lists_everything():
    async with Engine(*create_numbered_tools(40), tools={"call_tool": {"deny": True}}) as engine:
        assert get_mode_tools(engine, "auto").keys() == engine.tools.keys()


async def test_unavailable_mode_error_states_the_reason():
    async with Engine() as engine:
        with pytest.raises(ConfigError, match="CodeMode"):
            get_mode_tools(engine, "code")
        with pytest.raises(ConfigError, match="auto, loop"):
            get_mode_tools(engine, "lop")


@pytest.mark.parametrize("mode", ["auto", "code"])
async def test_the_real_definitions_take_under_six_kilobytes(mode):
    async with Engine(*load_real_tools(), CodeMode()) as engine:
        assert len(encode(function_schemas(list(get_mode_tools(engine, mode).values()), "anthropic"))) < 6000


async def test_user_tool_named_run_code_is_not_treated_as_sandbox():
    async with Engine(create_tool("run_code", "Run it on the build server.")) as engine:
        assert [tool.description for tool in get_mode_tools(engine, "auto").values()] == ["Run it on the build server."]
        with pytest.raises(ConfigError, match="needs the sandbox"):
            get_mode_tools(engine, "code")
