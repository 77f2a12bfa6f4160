import pytest
from toolplait import ConfigError, Engine
from toolplait.config.config import load_config

TOOLS = "from toolplait import tool\n\n@tool(effect='read')\ndef hello() -> str:\n    return {!r}\n"


def write_file(directory, text, name="toolplait.yaml"):
    directory.mkdir(exist_ok=True)
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pyton: [a.py]", r'yaml:1:\d+: unknown key "pyton"; did you mean "python"'),
        ("tools:\n  a:\n    aprove: true", r'yaml:3:\d+: tools.a: unknown key "aprove"; did you mean "approve"'),
        ("tools:\n  a: {rate: fast}", r"yaml:2:\d+: tools.a.rate: 'fast' is not a rate; write it like 10/s"),
        ("tools:\n  a: {timeout: 3 parsecs}", r"yaml:2:\d+: tools.a.timeout: .* write it like 500ms"),
        ("tools:\n  a: {effect: reed}", r"tools.a.effect: should be 'read', 'idempotent' or 'write', not 'reed'"),
        ("model: 12345678", r"model: should be a valid string, not a number or a boolean; put it in quotes$"),
        ("tools: [a]", r"yaml:1:\d+: tools: should be a mapping, not a list"),
        ("code: {timout: 3s}", r'code: unknown key "timout"; did you mean "timeout"'),
        ("mcpServers:\n  git: {comand: uvx}", r'yaml:2:\d+: mcpServers.git: unknown key "comand"; did you mean'),
        ("model: ${NO_SUCH_VARIABLE}", r"yaml:1:\d+: model: the environment variable NO_SUCH_VARIABLE is not set"),
        ("model: a\nmodel: b", r"yaml:2:1: .*model"),
        ("tools:\n\ta: {}", r"yaml:2:\d+: .*tab"),
        ("- a", r"should be a mapping"),
        ("python: [gone.py]", r"there is no file .*gone\.py"),
        ("python: [no_such_module]", r"No module named 'no_such_module'"),
        ("store: mysql://user:hunter2@db/x", r'^store: "mysql://" is not a supported scheme(?!.*hunter2)'),
    ],
)
def test_config_error_includes_location_and_hint(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        Engine.from_config(write_file(tmp_path, text))


@pytest.mark.parametrize(
    ("source", "message"), [("x = 1\ndef (", r"broken\.py:2:"), ("\n\n1 / 0", r"broken\.py:3: .*ZeroDivisionError")]
)
def test_a_python_file_that_does_not_load_is_named_with_its_line(tmp_path, source, message):
    write_file(tmp_path, source, "broken.py")
    with pytest.raises(ConfigError, match=message):
        Engine.from_config(write_file(tmp_path, "python: broken.py"))


def test_environment_variable_value_is_not_parsed_as_yaml(tmp_path, monkeypatch):
    monkeypatch.setenv("ODD", "a: [b] # ${HOME}")
    monkeypatch.setenv("CALLS", "7")
    config = load_config(
        write_file(tmp_path, "model: ${ODD} ${UNSET_ONE:-else} $${ODD} $5\nlimits:\n  calls: ${CALLS}")
    )
    assert config.model == "a: [b] # ${HOME} else ${ODD} $5"
    assert config.limits.calls == 7


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfmodel: m\r\nworkflows: [flows]\r\n",
        "---\n# A comment\nmodel: 'm'\nworkflows:\n- flows\ntools:\n  # a: {deny: true}\n",
        '{"model": "m", "workflows": "flows"}',
    ],
)
def test_equivalent_file_formats_load_the_same_config(tmp_path, text):
    config = load_config(write_file(tmp_path, text))
    assert (config.model, config.workflows) == ("m", (tmp_path / "flows",))
    assert config.store == str(tmp_path / ".toolplait" / "store.db")


async def test_two_projects_may_each_have_a_tools_file(tmp_path):
    for name in ("one", "two"):
        write_file(tmp_path / name, TOOLS.format(name), "tools.py")
        async with Engine.from_config(write_file(tmp_path / name, "python: [tools.py]\ncode: false")) as engine:
            assert list(engine.tools) == ["hello"]
            assert (await engine.call("hello")).value == name


async def test_a_tool_that_two_files_share_is_one_tool(tmp_path):
    write_file(tmp_path, TOOLS.format("hi"), "greetings.py")
    write_file(tmp_path, "from greetings import hello", "more_greetings.py")
    async with Engine.from_config(write_file(tmp_path, "python: [greetings.py, more_greetings]")) as engine:
        assert list(engine.tools) == ["hello", "run_code"]
