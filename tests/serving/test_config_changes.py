"""A running server reloads its config file."""

import json

from tests.serving.server_harness import (
    ScriptedUser,
    connect_stdio,
    get_error_code,
    get_text,
    parametrize_protocols,
    serve_engine,
)


def update_config(shop, **keys):
    shop.config_path.write_text(json.dumps(json.loads(shop.config_path.read_text()) | keys))


@parametrize_protocols
async def test_new_tool_settings_apply_over_stdio(shop, protocol_version):
    async with connect_stdio(shop, protocol_version, user=ScriptedUser("decline")) as client:
        assert get_error_code(await client.call_tool("reserve", {"item": "hat"})) is None
        update_config(shop, tools={"reserve": {"approve": True}, "discard": {"deny": True}})
        assert "discard" not in [tool.name for tool in (await client.list_tools()).tools]
        assert get_error_code(await client.call_tool("reserve", {"item": "cap"})) == "denied"
    assert shop.read_effects() == ["reserve hat"]


async def test_changed_access_rules_reject_mcp_and_rest_calls(shop):
    jwt = {"issuer": "http://127.0.0.1", "audience": "tools", "scopes": {"shop": "*"}}
    update_config(shop, serve={"jwt": jwt})
    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client() as client,
        server.create_http_client() as http,
    ):
        update_config(shop, serve={"jwt": jwt, "description": "No access rule."})
        assert get_error_code(await client.call_tool("reserve", {"item": "hat"})) is None
        update_config(shop, serve={"jwt": jwt | {"scopes": {"shop": "pay"}}})
        assert f"`serve.jwt` in {shop.config_path}" in get_text(await client.call_tool("reserve", {"item": "cap"}))
        assert (await http.post("/tools/reserve", json={"item": "cap"})).status_code == 503
        assert (await http.get("/health")).json()["status"] == "degraded"
    assert shop.read_effects() == ["reserve hat"]
