"""Tests for `toolplait add`, which converts a Server Card to a config entry."""

import json

import httpx2
import msgspec
import pytest
from starlette.responses import JSONResponse
from toolplait import Engine, ToolError
from toolplait.config.editor import insert_server
from toolplait.sources.mcp.server_cards import ServerCard, ServerConfigEntry, find_cards
from toolplait_common.documents.loader import load_document

from tests.support.cli import run_cli
from tests.upstreams.servers.sdk_server import build
from tests.upstreams.support import serve_app

TOKEN_HEADER = {"name": "Authorization", "value": "Bearer {token}", "variables": {"token": {"isSecret": True}}}


def build_card(url, name="com.example/front-desk", **remote):
    return {"name": name, "version": "1", "remotes": [{"type": "streamable-http", "url": url, **remote}]}


@pytest.fixture(scope="module")
def base_url():
    mcp_app, pages = build().streamable_http_app(), {}

    async def route_request(scope, receive, send):
        await (JSONResponse(pages[scope["path"]]) if scope.get("path") in pages else mcp_app)(scope, receive, send)

    with serve_app(route_request) as server_url:
        linked_entry = {"type": "application/mcp-server-card+json", "url": "/mcp/server-card"}
        pages["/mcp/server-card"] = build_card(f"{server_url}/mcp", headers=[TOKEN_HEADER])
        pages["/.well-known/ai-catalog.json"] = {
            "entries": [{"type": "application/a2a+json", "url": "/a"}, linked_entry]
        }
        inline_entry = {"type": linked_entry["type"], "data": build_card(f"{server_url}/other", "com.example/other")}
        pages["/two.json"] = {"entries": [linked_entry, inline_entry]}
        yield server_url


async def test_added_server_is_callable_and_existing_config_is_preserved(base_url, tmp_path, monkeypatch):
    original_text = "# Ours\ncode: false   # no programs\n"
    (tmp_path / "toolplait.yaml").write_text(original_text)
    assert "Set TOOLPLAIT_MCP_FRONT_DESK_TOKEN" in run_cli("add", base_url, cwd=tmp_path).stdout
    assert json.loads(run_cli("add", base_url, "--json", cwd=tmp_path).stdout)["written"] is False
    assert (tmp_path / "toolplait.yaml").read_text().startswith(original_text)
    monkeypatch.setenv("TOOLPLAIT_MCP_FRONT_DESK_TOKEN", "tok-123456")
    async with Engine.from_config(tmp_path / "toolplait.yaml", store=None) as engine:
        assert (await engine.call("front_desk_headers")).value["authorization"] == "[redacted by toolplait]"


@pytest.mark.parametrize("path", ["/", "/mcp", "/mcp/server-card", "/.well-known/ai-catalog.json"])
async def test_card_is_discovered_from_any_host_url(base_url, path):
    assert [server_card.name for server_card in await find_cards(httpx2.URL(base_url + path))] == [
        "com.example/front-desk"
    ]


def test_ambiguous_and_missing_cards_are_reported(base_url, tmp_path):
    ambiguous_result = run_cli("add", f"{base_url}/two.json", cwd=tmp_path)
    assert (ambiguous_result.returncode, "com.example/other" in ambiguous_result.stderr) == (2, True)
    missing_result = run_cli("add", f"{base_url}/none.json", cwd=tmp_path)
    assert (missing_result.returncode, "no Server Card" in missing_result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "data",
    [
        build_card("https://example.com/mcp?k=${HOME}"),
        build_card("https://example.com/mcp", headers=[{"name": "A", "value": "${HOME}"}]),
        build_card("https://example.com/{a}{b}", variables={"a": {"default": "$"}, "b": {"default": "{HOME}"}}),
        build_card("http://example.com/mcp"),
        build_card("https://localhost/mcp"),
        build_card("https://{host}/mcp", variables={"host": {"default": "localhost"}}),
        {"name": "a/b", "packages": [{"registryType": "npm", "identifier": "x"}]},
    ],
    ids=str,
)
def test_card_cannot_read_variables_target_localhost_or_start_process(data):
    with pytest.raises(ToolError):
        ServerConfigEntry.from_card(msgspec.convert(data, ServerCard), "b", httpx2.URL("https://example.com"))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("t.yaml", ""),
        ("t.yaml", "code: false"),
        ("t.yaml", "mcpServers: {}  # none yet\ncode: false\n"),
        ("t.yaml", "mcpServers:\n  # git: {command: x}\ncode: false\n"),
        ("t.yaml", "mcpServers:\r\n\r\n    # ours\r\n    git:\r\n        command: x\r\n"),
        ("t.yaml", "mcpServers: {git: {command: x}}\n"),
        ("t.json", "{}"),
        ("t.json", '{\n\t"mcpServers": {\n\t\t// ours\n\t\t"git": {"command": "x"}\n\t}\n}'),
        ("t.json", '{"inputs": [], "servers": {}}'),
    ],
)
def test_entry_is_inserted_in_any_layout_and_preserves_comments(file, text):
    settings = {"url": "https://example.com/#a: b"}
    edited = insert_server(text, file, load_document(text, file).data or {}, "new", settings)
    data = load_document(edited, file).data
    assert (data.get("servers") or data["mcpServers"])["new"] == settings
    assert [
        fragment for fragment in ("ours", "none yet", "# git", "\r\n") if (fragment in text) != (fragment in edited)
    ] == []
