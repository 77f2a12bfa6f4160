"""Tests for loading the config files of desktop clients."""

import json

import pytest
from toolplait import ConfigError, Engine
from toolplait.config.config import load_config

from tests.support.cli import TOOLPLAIT, run_cli


def write_config(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data, indent="\t"))
    return path


async def test_claude_desktop_config_runs_unmodified(raw_server, tmp_path):
    entry = raw_server.entry | {"args": [*raw_server.entry["args"], "--port", 8080], "env": {"DEBUG": True, "LEVEL": 3}}
    servers = {"My Files - work": entry, "old": {"disabled": True, "command": "${NOT_SET}"}}
    path = write_config(tmp_path / "claude_desktop_config.json", {"globalShortcut": "", "mcpServers": servers})
    async with Engine.from_config(path, store=None) as engine:
        process_info = (await engine.call("My_Files___work_look")).value
        assert engine.problems == []
    assert (process_info["argv"], process_info["env"]["DEBUG"], process_info["env"]["LEVEL"]) == (
        ["--port", "8080"],
        "true",
        "3",
    )
    assert process_info["cwd"] == str(tmp_path)


async def test_disabled_entry_for_removed_tool_does_not_affect_enabled_tools(raw_server, tmp_path):
    servers = {"plain": raw_server.entry | {"disabledTools": ["act", "long_gone"]}}
    async with Engine.from_config(write_config(tmp_path / "mcp.json", {"mcpServers": servers}), store=None) as engine:
        assert (await engine.call("plain_look")).ok
        assert (await engine.call("plain_act")).error.code == "unknown_tool"


def test_vs_code_variables_are_substituted(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "typed-in")
    text = """{
      // Shared with the team
      "inputs": [{"type": "promptString", "id": "api-key", "password": true}],
      "servers": {
        "files": {"type": "stdio", "command": "npx", "args": ["${workspaceFolder}/src"], "gallery": true,
                  "envFile": "${workspaceFolder}/.env", "env": {"A": "${input:api-key}", "B": "${env:API_KEY}"}},
      },
    }"""
    server = load_config(write_config(tmp_path / ".vscode" / "mcp.json", text)).mcp_servers["files"]
    assert (server.args, server.env) == ((f"{tmp_path}/src",), {"A": "typed-in", "B": "typed-in"})
    assert (server.cwd, server.env_file) == (tmp_path, tmp_path / ".env")


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"serverUrl": "http://127.0.0.1:9/mcp"}, {"url": "http://127.0.0.1:9/mcp", "auth": None}),
        ({"httpUrl": "http://127.0.0.1:9/mcp", "trust": True, "timeout": 5000}, {"url": "http://127.0.0.1:9/mcp"}),
        ({"type": "sse", "url": "http://127.0.0.1:9/sse", "env": {"A": "b"}}, {"type": "sse", "env": {}}),
        (
            {"type": "streamableHttp", "url": "https://example.com", "headers": {"A": "b"}},
            {"type": "http", "auth": None},
        ),
        ({"command": "x", "autoApprove": ["a"], "alwaysAllow": [], "transportType": "stdio"}, {"command": "x"}),
        ({"command": "x", "disabledTools": ["drop"], "env": None, "disabled": False}, {"disabled_tools": ("drop",)}),
        ({"command": "npx -y 'my server'"}, {"command": "npx", "args": ("-y", "my server")}),
        ({"command": "x", "enabled": False}, {"disabled": True}),
        ({"command": "x", "type": "local", "tools": ["*"], "description": "Mine"}, {"type": None}),
    ],
    ids=str,
)
def test_client_specific_keys_are_parsed_or_ignored(tmp_path, entry, expected):
    server = load_config(write_config(tmp_path / "mcp.json", {"mcpServers": {"s": entry}})).mcp_servers["s"]
    assert {key: getattr(server, key) for key in expected} == expected


def test_remote_server_without_credentials_defaults_to_browser_auth(tmp_path):
    path = write_config(tmp_path / "mcp.json", {"mcpServers": {"s": {"url": "https://example.com/mcp"}}})
    assert load_config(path).mcp_servers["s"].auth.browser


def test_unrelated_client_settings_are_ignored(tmp_path):
    data = {
        "theme": "dark",
        "model": {"name": "m"},
        "tools": {"sandbox": True},
        "mcp": {"servers": {"s": {"command": "x"}}},
    }
    config = load_config(write_config(tmp_path / "settings.json", data))
    assert (list(config.mcp_servers), config.model, config.tools) == (["s"], None, {})


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ({"mcpServers": {"s": {"comand": "x"}}}, r'mcp.json:\d+:\d+: .*did you mean "command"'),
        ({"mcpservers": {"s": {"command": "x"}}}, 'did you mean "mcpServers"'),
        ({"mcpServers": {}, "tool": {"a": {"deny": True}}}, 'did you mean "tools"'),
        ({"mcpServers": {"s": "npx server"}}, "should be a mapping"),
        ({"mcpServers": ["s"]}, "should be a mapping"),
    ],
)
def test_invalid_client_config_raises_config_error(tmp_path, data, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(write_config(tmp_path / "mcp.json", data))


@pytest.mark.parametrize(
    "argv",
    [
        ["toolplait", "-c", "FILE", "serve"],
        ["/opt/venv/bin/toolplait", "serve", "--config", "FILE"],
        ["uvx", "toolplait@latest", "--config=FILE", "serve"],
        ["uvx", "--from", "git+https://example.com/toolplait", "toolplait", "-cFILE", "serve"],
        ["python3", "-m", "toolplait", "-c", "./mcp.json", "serve"],
        ["sh", "-c", "exec toolplait -c 'FILE' serve"],
        ["toolplait", "-c", "~/link.json", "serve"],
        ["toolplait", "-c", "${HOME}/mcp.json", "serve"],
    ],
    ids=" ".join,
)
def test_the_entry_that_starts_toolplait_on_this_file_is_skipped(tmp_path, monkeypatch, argv):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "mcp.json"
    (tmp_path / "link.json").symlink_to(path)
    command, *args = (argument.replace("FILE", str(path)) for argument in argv)
    team_entry = {"command": "toolplait", "args": ["-c", "team.yaml", "serve"]}
    write_config(path, {"mcpServers": {"self": {"command": command, "args": args}, "team": team_entry}})
    assert list(load_config(path).mcp_servers) == ["team"]


def test_mutually_recursive_server_startup_is_rejected(tmp_path):
    for name, peer_name in ("ab", "ba"):
        entry = {"command": TOOLPLAIT, "args": ["-c", f"{peer_name}.json", "serve"]}
        write_config(tmp_path / f"{name}.json", {"mcpServers": {peer_name: entry}, "code": False})
    process_result = run_cli("-c", "a.json", "-v", "tools", cwd=tmp_path)
    assert "started by one of its own servers" in process_result.stderr


def test_yaml_number_is_passed_to_server_verbatim(tmp_path):
    text = "mcpServers:\n  s: {command: uvx, args: [--python, 3.10], env: {PIN: 0042}, headers: }"
    server = load_config(write_config(tmp_path / "toolplait.yaml", text)).mcp_servers["s"]
    assert (server.args, server.env) == (("--python", "3.10"), {"PIN": "0042"})
