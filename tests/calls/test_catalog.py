import pytest
from toolplait import ConfigError, Engine, Tool, tool
from toolplait.calls.source import SourceProblem, ToolSource
from toolplait.core.tool_names import build_upstream_name


async def echo_arguments(arguments):
    return arguments


def build_raw_tool(name, schema=None, **fields):
    return Tool(name=name, handler=echo_arguments, input_schema=schema or {"type": "object"}, **fields)


class UnavailableSource(ToolSource):
    name, name_prefix = "billing", "billing_"

    async def run_source(self, engine, publish):
        publish([], [SourceProblem("billing refused the connection")])


@pytest.mark.parametrize(
    ("source", "tool_name", "name"),
    [
        ("git", "git_log", "git_log"),
        ("time", "convert_time", "time_convert_time"),
        ("git", "github", "git_github"),
        ("my server", "API-get.Page", "my_server_API_get_Page"),
        ("1password", "get", "_1password_get"),
        ("", "class", "class_"),
    ],
)
def test_an_upstream_tool_gets_one_identifier(source, tool_name, name):
    assert build_upstream_name(source, tool_name) == name


def test_long_names_remain_unique_within_64_characters():
    names = {build_upstream_name("s", "x" * 80 + suffix) for suffix in "ab"}
    assert [len(name) for name in names] == [64, 64]


async def test_two_tools_with_one_name_are_an_error_that_names_both():
    with pytest.raises(ConfigError, match=r'"a_b": one from first\.py, and one from second\.py'):
        async with Engine(build_raw_tool("a-b", origin="first.py"), build_raw_tool("a_b", origin="second.py")):
            pass


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"type": "object", "properties": {"a": {"type": "strng"}}},
        {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}},
        {"type": "object", "properties": {"a": {"$ref": "file:///schema.json"}}},
        {"type": "object", "properties": ["a"]},
    ],
)
async def test_an_invalid_schema_is_reported_and_other_tools_load(schema):
    async with Engine(build_raw_tool("broken", schema), build_raw_tool("fine")) as engine:
        assert list(engine.tools) == ["fine"]
        assert [problem.tool for problem in engine.problems] == ["broken"]
        assert "schema is invalid" in (await engine.call("broken")).error.message


async def test_a_pattern_that_matches_nothing_is_an_error_only_while_all_sources_are_up():
    with pytest.raises(ConfigError, match='"refnd" matches no tool; did you mean "refund"'):
        async with Engine(build_raw_tool("refund"), tools={"refnd": {"deny": True}}):
            pass
    async with Engine(UnavailableSource(), tools={"billing_refund": {"deny": True}}) as engine:
        error = (await engine.call("billing_refund")).error
    assert error.code == "unavailable"
    assert "refused the connection" in error.message


async def test_a_pattern_that_no_missing_source_could_match_is_still_an_error():
    with pytest.raises(ConfigError, match='"refnd" matches no tool'):
        async with Engine(build_raw_tool("refund"), UnavailableSource(), tools={"refnd": {"deny": True}}):
            pass


async def test_settings_for_an_exact_name_override_patterns():
    settings = {"look": {"deny": False}, "*": {"deny": True, "effect": "read"}}
    async with Engine(build_raw_tool("look"), build_raw_tool("other"), tools=settings) as engine:
        assert {name: definition.effect for name, definition in engine.tools.items()} == {"look": "read"}


async def test_a_deprecated_tool_names_its_successor_and_each_call_is_logged(caplog):
    async with Engine(build_raw_tool("old", description="Look."), tools={"old": {"deprecated": "new"}}) as engine:
        assert engine.tools["old"].description == "Deprecated: use new instead. Look."
        assert (await engine.call("old")).ok
    assert "old is deprecated" in caplog.text


@pytest.mark.parametrize(
    ("schema", "arguments", "expected_arguments"),
    [
        ({"additionalProperties": True}, {"any": 1}, {"any": 1}),
        ({"patternProperties": {"^x-": {}}}, {"x-a": 1}, {"x-a": 1}),
        ({"patternProperties": {"^x-": {}}}, {"y": 1}, None),
        ({"patternProperties": {r"^\p{L}+$": {}}}, {"y": 1}, {"y": 1}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"n": {}}}}}, {"n": 1}, {"n": 1}),
        ({"anyOf": [{"properties": {"n": {"type": "integer"}}}]}, {"n": None}, {}),
        ({"properties": {"n": {"type": "integer"}}, "required": ["n"]}, {"n": None}, None),
        ({"properties": {"n": {"type": "number"}}}, {"n": float("nan")}, None),
        ({"properties": {"n": {"type": "string"}}}, {"n": "\ud800"}, None),
        ({"properties": {}}, {"n": 1}, None),
        ({"properties": {}}, [1], None),
        ({"$ref": "#/$defs/Two%20Words", "$defs": {"Two Words": {"properties": {"n": {}}}}}, {"n": 1}, {"n": 1}),
    ],
)
async def test_arguments_are_validated_against_the_schema(schema, arguments, expected_arguments):
    async with Engine(build_raw_tool("act", {"type": "object", **schema})) as engine:
        result = await engine.call("act", arguments)
    assert result.value == expected_arguments
    assert result.ok or result.error.code == "invalid_arguments"


async def test_an_exception_in_the_engine_block_propagates_unwrapped():
    with pytest.raises(KeyError):
        async with Engine(tool(lambda: None)):
            raise KeyError


async def test_an_engine_with_no_store_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with Engine(build_raw_tool("act"), tools={"act": {"rate": "5/s"}}) as engine:
        assert (await engine.call("act", key="k")).ok
    assert list(tmp_path.iterdir()) == []
