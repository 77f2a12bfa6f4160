"""Tests for tools and servers that a client config file disables."""

import json

import pytest
from toolplait import ConfigError, Engine
from toolplait.config.config import load_config


def write_config(path, entry, settings=None):
    path.write_text(json.dumps({"mcpServers": {"s": {"command": "x"} | entry}, "theme": "dark"} | (settings or {})))
    return path


def list_enabled_tools(path):
    server = load_config(path).mcp_servers["s"]
    return [
        name
        for name in ("look", "act")
        if not server.disabled and server.is_tool_enabled(name) and server.is_tool_selected(name)
    ]


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        *(({key: ["look"]}, {}) for key in ("tools", "includeTools", "enabled_tools", "allowedTools")),
        *(({key: ["act"]}, {}) for key in ("disabledTools", "excludeTools", "disabled_tools", "blockedTools")),
        ({"disabledTools": ["a*"], "disabled_tools": ["removed"]}, {}),
        ({"excludeTools": ["act"], "exclude": ["other"]}, {}),
        ({"tools": ["*"], "enabledTools": ["look"]}, {}),
        ({"tools": {"act": False}}, {}),
        *(
            ({"disabledTools": [name, "m*"]}, {})
            for name in ("mcp__s__act", "mcp__*__act", "mcp_s_act", "s__act", "@s/act", "s.act", "Mcp(s:act)")
        ),
        ({"excludeTools": ["mcp__s__act"]}, {}),
        ({"tools": {"mcp__s__act": False}}, {}),
        ({"allowedTools": ["mcp__s__look"]}, {}),
        ({}, {"amp.tools.disable": ["builtin:Bash", "mcp__s__act"]}),
        ({"tools": {"exclude": ["act"]}}, {}),
        *(({}, {"permissions": {"deny": [rule]}}) for rule in ("mcp__s__act", "mcp__*__act", "Mcp(s:act)")),
        ({}, {"excludeTools": ["act"]}),
        ({}, {"tools": {"exclude": ["s__act"]}}),
        ({}, {"tools": {"s_act": False}}),
        ({}, {"tools": ["fs_read", "@s/look"]}),
        ({}, {"permission": {"*": "deny", "s_look": "allow"}}),
    ],
    ids=str,
)
def test_disabled_tool_is_excluded(tmp_path, entry, settings):
    assert list_enabled_tools(write_config(tmp_path / "mcp.json", entry, settings)) == ["look"]


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        *((entry, {}) for entry in ({"tools": []}, {"includeTools": []}, {"isActive": False})),
        *((entry, {}) for entry in ({"disabledTools": ["mcp__s"]}, {"status": "disabled"})),
        *(({}, {"permissions": {"deny": [rule]}}) for rule in ("mcp__s", "mcp__s__*", "mcp__*", "*")),
        ({}, {"disabledMcpjsonServers": ["s"]}),
        ({}, {"deniedMcpServers": [{"serverName": "s"}]}),
        ({}, {"mcp": {"allowed": ["other"]}}),
        ({}, {"mcp": {"excluded": ["s"]}}),
        ({}, {"tools": {"s*": False}}),
        ({}, {"chat.mcp.access": "none"}),
    ],
    ids=str,
)
def test_disabled_server_is_not_started(tmp_path, entry, settings):
    assert load_config(write_config(tmp_path / "mcp.json", entry, settings)).mcp_servers["s"].disabled


def test_unrelated_settings_disable_nothing(tmp_path):
    settings = {
        "permissions": {"deny": ["Bash(rm:*)", "mcp__other", "mcp__s2__act"], "allow": ["mcp__s__look"]},
        "enabledMcpjsonServers": ["s"],
        "amp.permissions": [{"tool": "Bash", "action": "reject"}],
        "files.exclude": {"*.pyc": True},
        "tools": {"sandbox": False, "other*": False},
    }
    path = write_config(tmp_path / "mcp.json", {"alwaysAllow": ["look"], "disabledTools": []}, settings)
    assert list_enabled_tools(path) == ["look", "act"]


@pytest.mark.parametrize(
    ("entry", "settings", "key"),
    [
        ({"toolFilter": {"rejected": ["act"]}}, {}, "s.toolFilter"),
        ({"disabledTool": ["act"]}, {}, "s.disabledTool"),
        ({"tools": 3}, {}, "s.tools"),
        ({"disabledTools": {"act": True}}, {}, "s.disabledTools"),
        ({"enabled": "false"}, {}, "s.enabled"),
        ({"disabledTools": ["act(path:*)"]}, {}, "s.disabledTools"),
        ({}, {"client.tools.disable": ["act"]}, "client.tools.disable"),
        ({}, {"client.blocklist": ["mcp__s__act"]}, "client.blocklist"),
        ({}, {"amp.permissions": [{"tool": "mcp__s__*", "action": "reject"}]}, "amp.permissions"),
        ({}, {"blockedMcpServers": ["s"]}, "blockedMcpServers"),
        ({}, {"deniedMcpServers": [{"serverCommand": ["x"]}]}, "deniedMcpServers"),
        ({}, {"permissions": {"deny": ["mcp__s__act(path:*)"]}}, "permissions.deny"),
        ({}, {"tools": {"sandbox": True, "s_act": {"deny": True}}}, "tools.s_act"),
    ],
    ids=str,
)
def test_malformed_restriction_is_an_error(tmp_path, entry, settings, key):
    with pytest.raises(ConfigError, match=f'mcp.json: "{key}"'):
        load_config(write_config(tmp_path / "mcp.json", entry, settings))


async def test_claude_code_settings_apply_to_the_project_file(raw_server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude" / "settings.local.json").write_text('{"permissions": {"deny": ["mcp__s__act"]}}')
    async with Engine.from_config(write_config(tmp_path / ".mcp.json", raw_server.entry), store=None) as engine:
        assert (await engine.call("s_look")).ok
        assert (await engine.call("s_act")).error.code == "unknown_tool"
