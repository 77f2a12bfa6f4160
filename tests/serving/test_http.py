"""HTTP server security defaults, discovery and shutdown."""

import os
import signal
import stat
from pathlib import Path

import anyio
import httpx2
import pytest
from fastapi import FastAPI
from toolplait import Caller, ConfigError, Engine
from toolplait.serving.app import HTTPApp

from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    OPERATOR_TOKEN,
    TOKEN,
    RunningServer,
    ScriptedUser,
    ShopProject,
    get_error_code,
    get_text,
    host_app,
    serve_engine,
    start_http_server,
)
from tests.support.cli import run_cli

PRIVATE_ROUTES = [
    *[(method, "/mcp") for method in ("POST", "GET", "DELETE")],
    ("POST", "/tools/add"),
    ("POST", "/tools/none"),
    ("GET", "/openapi.json"),
    ("GET", "/runs/1"),
    ("GET", "/approvals"),
    ("POST", "/approvals/1"),
]
PUBLIC_ROUTES = [("GET", path) for path in ("/health", "/mcp/server-card", "/.well-known/ai-catalog.json")]
ALL_ROUTES = [*PRIVATE_ROUTES, *PUBLIC_ROUTES, ("GET", "/nowhere")]


async def get_status_codes(http, routes, **options):
    return {(await http.request(method, path, **options)).status_code for method, path in routes}


def create_asgi_client(app, base_url="http://127.0.0.1", **options):
    """Return a client that calls `app` without a socket, so that a request can have any client address."""
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app, **options), base_url=base_url)


async def test_every_private_route_needs_the_token(shop):
    async with (
        serve_engine(shop.create_engine()) as server,
        RunningServer(server.url, None).create_http_client() as http,
    ):
        for header in ({}, *({"Authorization": value} for value in ("Bearer wrong", "Bearer", TOKEN, b"Bearer \xff"))):
            assert await get_status_codes(http, PRIVATE_ROUTES, headers=header) == {401}
        assert (await http.post("/mcp")).headers["WWW-Authenticate"].startswith("Bearer ")
        assert await get_status_codes(http, PUBLIC_ROUTES) == {200}


@pytest.mark.parametrize("auth", [True, False])
async def test_host_origin_and_size_are_checked_on_every_route(tmp_path, auth):
    async def generate_chunks():
        for _ in range(3):
            yield b" " * 500

    engine = ShopProject.from_template(tmp_path, limits={"request_size": 1000}).create_engine()
    async with serve_engine(engine, auth=auth) as server, server.create_http_client() as http:
        port = server.url.rpartition(":")[2]
        for host in ("elsewhere.example", f"localhost.elsewhere.example:{port}", "localhost@elsewhere.example"):
            assert await get_status_codes(http, ALL_ROUTES, headers={"Host": host}) == {421}
        for origin in ("https://elsewhere.example", "null", "http://localhost:1", f"{server.url}.elsewhere.example"):
            assert await get_status_codes(http, ALL_ROUTES, headers={"Origin": origin}) == {403}
        assert await get_status_codes(http, ALL_ROUTES, content=b" " * 1001) == {413}
        for route in ALL_ROUTES:
            assert await get_status_codes(http, [route], content=generate_chunks()) == {413}
        valid_headers = {"Host": f"localhost:{port}", "Origin": server.url}
        assert (await http.post("/tools/add", json={"a": 1}, headers=valid_headers)).json()["value"] == 2


async def test_wildcard_bind_accepts_only_configured_hosts():
    settings = {"host": "0.0.0.0", "url": "https://tools.example/mcp", "origins": "https://app.example"}
    app = HTTPApp(Engine(), token=TOKEN, **settings)
    async with app.lifespan(), create_asgi_client(app, "http://192.0.2.1") as http:
        assert await get_status_codes(http, PUBLIC_ROUTES) == {200}
        assert await get_status_codes(http, PUBLIC_ROUTES, headers={"Host": "tools.example"}) == {200}
        assert await get_status_codes(http, ALL_ROUTES, headers={"Host": "elsewhere.example"}) == {421}
        assert (await http.get("/mcp/server-card")).json()["remotes"][0]["url"] == "https://tools.example/mcp"
        preflight_headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
        assert (await http.options("/mcp", headers=preflight_headers)).headers[
            "Access-Control-Allow-Origin"
        ] == preflight_headers["Origin"]


async def test_disabled_auth_serves_only_loopback_and_forbids_approvals():
    with pytest.raises(ConfigError, match="loopback only"):
        HTTPApp(Engine(), auth=False, url="https://tools.example")
    app = HTTPApp(Engine(), auth=False)
    async with (
        app.lifespan(),
        create_asgi_client(app) as loopback_client,
        create_asgi_client(app, client=("192.0.2.1", 1)) as remote_client,
    ):
        assert (await loopback_client.get("/openapi.json")).status_code == 200
        assert (await loopback_client.get("/approvals")).status_code == 403
        assert await get_status_codes(remote_client, PRIVATE_ROUTES) == {403}


def test_tokens_are_generated_once_with_private_permissions(shop, monkeypatch):
    first, second = (HTTPApp(shop.create_engine()).credentials for _ in range(2))
    assert first.token == second.token != first.operator == second.operator
    file = shop.directory / ".toolplait/token"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and len(file.read_text()) > 40
    assert sorted(os.listdir(file.parent)) == [".gitignore", "token"]  # noqa: PTH208
    operator_token_path = Path(first.operator.location)
    assert (
        operator_token_path.is_relative_to(os.environ["XDG_STATE_HOME"])
        and stat.S_IMODE(operator_token_path.stat().st_mode) == 0o600
    )
    assert (
        HTTPApp(ShopProject.from_template(shop.directory / "other").create_engine()).credentials.operator.value
        != first.operator.value
    )
    file.chmod(0o644)
    with pytest.raises(ConfigError, match="other users can read"):
        HTTPApp(shop.create_engine())
    monkeypatch.setenv("TOOLPLAIT_TOKEN", first.operator.value)
    with pytest.raises(ConfigError, match="they could approve"):
        HTTPApp(shop.create_engine())


def test_an_engine_with_no_config_is_not_served_without_a_token():
    with pytest.raises(ConfigError, match="needs a token"):
        HTTPApp(Engine())


async def test_catalog_links_to_server_card_and_card_links_to_server(shop):
    async with (
        serve_engine(shop.create_engine(), name="shop") as server,
        RunningServer(server.url, None).create_http_client() as http,
    ):
        (entry,) = (await http.get("/.well-known/ai-catalog.json")).json()["entries"]
        response = await http.get(entry["url"])
        assert (await http.get("/health")).json() == {"status": "ok"}
    (remote,) = response.json()["remotes"]
    assert response.headers["Content-Type"] == entry["type"] == "application/mcp-server-card+json"
    assert (response.json()["name"], remote["url"]) == ("localhost/shop", f"{server.url}/mcp")
    assert {CURRENT_PROTOCOL, "2024-11-05"} <= set(remote["supportedProtocolVersions"])
    assert TOKEN not in response.text


@pytest.mark.full
async def test_another_project_adds_the_server_from_its_card(shop, tmp_path_factory):
    other_project = tmp_path_factory.mktemp("other")
    (other_project / "toolplait.yaml").write_text("code: false\n")
    async with serve_engine(shop.create_engine(), name="shop") as server:
        process = await anyio.to_thread.run_sync(lambda: run_cli("add", server.url, cwd=other_project))
    assert process.returncode == 0, process.stderr
    assert f"{server.url}/mcp" in (other_project / "toolplait.yaml").read_text()


async def test_the_app_mounts_in_fastapi_with_the_hosts_own_authentication(shop):
    async def identify_caller(request):
        return Caller("ada", ("add",)) if request.headers.get("authorization") == "Bearer ada" else None

    app = HTTPApp(shop.create_engine(), auth=identify_caller, operator_token=OPERATOR_TOKEN)
    api = FastAPI(lifespan=app.lifespan)
    api.mount("/inner", app)
    async with host_app(api) as host_server:
        server = RunningServer(f"{host_server.url}/inner", "ada")
        async with server.create_http_client() as http, server.create_http_client("eve") as unknown_client:
            assert "lifespan" in (await http.get("/health")).text
            async with api.router.lifespan_context(api):
                assert (await http.post("/tools/add", json={"a": 1})).json()["value"] == 2
                assert (await unknown_client.post("/tools/add", json={"a": 1})).status_code == 401
                assert (await http.get("/openapi.json")).json()["servers"] == [{"url": server.url}]
                for protocol in ("legacy", CURRENT_PROTOCOL):
                    async with server.open_mcp_client(protocol) as client:
                        assert get_text(await client.call_tool("add", {"a": 2})) == "3"


async def test_sigterm_drains_calls_of_every_kind(shop):
    results = []

    async def call_slow(client):
        results.append(get_text(await client.call_tool("slow")))

    async def post_slow(http):
        results.append((await http.post("/tools/slow")).json()["value"])

    async def wait_forever(*_):
        await anyio.sleep_forever()

    async def call_buy(client):
        results.append(get_error_code(await client.call_tool("buy", {"item": "hat"})))

    async with start_http_server(shop, token=None) as server:
        server.token = (shop.directory / ".toolplait/token").read_text().strip()
        async with (
            server.open_mcp_client("legacy", user=wait_forever) as legacy_client,
            server.open_mcp_client(CURRENT_PROTOCOL, user=ScriptedUser()) as current_client,
            server.create_http_client() as http,
            anyio.create_task_group() as tasks,
        ):
            await legacy_client.list_tools(), await current_client.list_tools()
            for send_call, client in (
                (call_slow, legacy_client),
                (call_slow, current_client),
                (post_slow, http),
                (call_buy, legacy_client),
            ):
                tasks.start_soon(send_call, client)
            await shop.wait_for_effect("begun", 3), await shop.wait_for_effect("reserve hat")
            server.process.send_signal(signal.SIGTERM)
            while (await http.get("/health")).status_code == 200:
                pass
            assert (await http.post("/tools/add", json={"a": 1})).status_code == 503
            assert get_error_code(await current_client.call_tool("add", {"a": 1})) == "unavailable"
            shop.release_slow_tool()
        assert await server.process.wait() == 0
    assert sorted(results) == ["approval_required", "done", "done", "done"]


async def test_port_in_use_is_reported(shop):
    async with serve_engine(Engine()) as server:
        process = run_cli("serve", "--http", "--port", server.url.rpartition(":")[2], cwd=shop.directory)
    assert process.returncode == 2 and "already in use" in process.stderr
