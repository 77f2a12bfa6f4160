"""Tests for HTTP servers: outages, status codes, redirects and authentication."""

import logging
import stat
import subprocess
import sys
import threading
import urllib.request
import webbrowser

import pytest
from starlette.responses import PlainTextResponse, RedirectResponse
from toolplait import MCP, Engine

from tests.support.paths import ROOT
from tests.support.waiting import wait_until
from tests.upstreams.servers.issuer import CLIENT
from tests.upstreams.servers.sdk_server import build
from tests.upstreams.support import reserve_port, run_issuer, serve_app


class MockGateway:
    """A gateway in front of the SDK server that can return queued responses instead of forwarding requests."""

    def __init__(self):
        self.queued_responses = []
        self.requests = []
        self._app = build().streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append(scope)
        responder = (
            self.queued_responses.pop(0) if self.queued_responses and scope.get("method") == "POST" else self._app
        )
        await responder(scope, receive, send)


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_client_reconnects_after_initial_outage_and_restart(protocol):
    with reserve_port() as listener:
        socket_address = listener.getsockname()
        source = MCP("desk", url=f"http://127.0.0.1:{socket_address[1]}/mcp", protocol=protocol)
        async with Engine(source, tools={"desk_echo": {"effect": "write"}}) as engine:
            assert "connection refused" in engine.problems[0].message
            with serve_app(build().streamable_http_app(), listener):
                await wait_until(lambda: "desk_echo" in engine.tools)
                assert (await engine.call("desk_echo", {"text": "one"})).value == "one"
            with reserve_port(socket_address[1]) as second_listener:
                assert (await engine.call("desk_echo", {"text": "lost"})).error.code == "unavailable"
                with serve_app(build().streamable_http_app(), second_listener):
                    assert (await engine.call("desk_echo", {"text": "two"})).value == "two"


@pytest.mark.parametrize("protocol", ["auto", pytest.param("legacy", marks=pytest.mark.full)])
async def test_server_crash_during_write_returns_outcome_unknown(protocol):
    program = "import sys, uvicorn; from tests.upstreams.servers.sdk_server import build; "
    program += "uvicorn.run(build().streamable_http_app(), fd=int(sys.argv[1]), log_level='critical')"
    with reserve_port() as listener:
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = subprocess.Popen(
            [sys.executable, "-c", program, str(listener.fileno())], pass_fds=[listener.fileno()], cwd=ROOT
        )
    try:
        async with Engine(MCP("desk", url=url, protocol=protocol)) as engine:
            assert (await engine.call("desk_die")).error.code == "outcome_unknown"
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize(
    ("status", "headers", "code"),
    [(429, {}, None), (503, {"Retry-After": "0"}, None), (502, {}, "outcome_unknown"), (403, {}, "tool_error")],
)
async def test_write_is_retried_only_after_rejection_status(status, headers, code):
    with serve_app(gateway := MockGateway()) as base_url:
        async with Engine(MCP("desk", url=f"{base_url}/mcp"), tools={"desk_echo": {"effect": "write"}}) as engine:
            gateway.queued_responses.append(PlainTextResponse("Not now.", status, headers))
            error = (await engine.call("desk_echo", {"text": "hi"})).error
    assert (error and error.code) == code
    assert error is None or f"HTTP {status}" in error.message


async def test_write_is_not_restarted_when_elicitation_response_is_rejected():
    def answer_elicitation(_):
        gateway.queued_responses.append(PlainTextResponse("Not now.", 503, {"Retry-After": "0"}))
        elicitations.append(1)
        return {"row": 1}

    elicitations = []
    with serve_app(gateway := MockGateway()) as base_url:
        async with Engine(MCP("desk", url=f"{base_url}/mcp"), approve=answer_elicitation) as engine:
            error = (await engine.call("desk_book", {"guest": "Ada"})).error
    assert (error.code, elicitations) == ("outcome_unknown", [1])


async def test_non_mcp_url_is_reported():
    with serve_app(PlainTextResponse("Nothing here.", 404), lifespan="off") as base_url:
        async with Engine(MCP("desk", url=f"{base_url}/wrong")) as engine:
            assert "no MCP server" in engine.problems[0].message


async def test_credentials_are_sent_and_redacted_in_result_error_log_and_repr(caplog):
    caplog.set_level(logging.DEBUG)
    secrets = ["in-the-query-1", "in-the-login-2", "in/a+header=3"]
    with serve_app(gateway := MockGateway()) as base_url:
        url = base_url.replace("//", f"//me:{secrets[1]}@") + f"/mcp?api_key={secrets[0]}"
        source = MCP("desk", url=url, headers={"X-Api-Key": secrets[2], "X-Tenant": "acme-corp"})
        async with Engine(source) as engine:
            echoed_headers = (await engine.call("desk_headers")).value
            gateway.queued_responses.append(PlainTextResponse(f"Unknown: {' '.join(secrets)}", 401))
            rejected_result = await engine.call("desk_era")
    assert gateway.requests[0]["query_string"] == b"api_key=in-the-query-1"
    assert (b"x-api-key", secrets[2].encode()) in gateway.requests[0]["headers"]
    assert [echoed_headers[name] for name in ("x-api-key", "authorization", "x-tenant")] == [
        *("[redacted by toolplait]", "Basic [redacted by toolplait]", "acme-corp")
    ]
    assert "HTTP 401" in rejected_result.error.message
    client_log_messages = [
        record.getMessage() for record in caplog.records if record.threadName == threading.current_thread().name
    ]
    visible_text = f"{rejected_result!r} {source!r} {vars(source)} {engine.tools} {client_log_messages}"
    assert not [secret for secret in secrets if secret in visible_text]


async def test_a_redirect_to_another_origin_is_not_followed():
    with (
        serve_app(redirect_target := MockGateway()) as target_url,
        serve_app(RedirectResponse(f"{target_url}/mcp"), lifespan="off") as base_url,
    ):
        async with Engine(MCP("desk", url=f"{base_url}/mcp", headers={"X-Api-Key": "key-123456"})) as engine:
            assert "not followed" in engine.problems[0].message
    assert redirect_target.requests == []


async def test_a_bearer_token_is_sent():
    with run_issuer() as issuer, serve_app(issuer.require_token(MockGateway())) as base_url:
        issuer.valid_tokens.add("fixed-token-1")
        valid_source, invalid_source = (
            MCP(name, url=f"{base_url}/mcp", auth={"bearer": f"{name}-token-1"}) for name in ("fixed", "wrong")
        )
        async with Engine(valid_source, invalid_source) as engine:
            assert (await engine.call("fixed_era")).ok
            assert "HTTP 401" in engine.problems[0].message


async def test_client_credentials_token_is_renewed_after_revocation():
    with run_issuer() as issuer, serve_app(issuer.require_token(MockGateway())) as base_url:
        auth = CLIENT | {"issuer": issuer.base_url, "scopes": ["desk"]}
        async with Engine(MCP("desk", url=f"{base_url}/mcp", auth=auth)) as engine:
            assert (await engine.call("desk_headers")).value["authorization"] == "Bearer [redacted by toolplait]"
            issuer.valid_tokens.clear()
            assert (await engine.call("desk_era")).ok
    assert len(issuer.issued_tokens) == 2
    assert issuer.requests[-1]["scope"] == "desk"


async def test_client_secret_is_sent_only_to_configured_issuer():
    with (
        run_issuer() as configured_issuer,
        run_issuer() as advertised_issuer,
        serve_app(advertised_issuer.require_token(MockGateway())) as base_url,
    ):
        async with Engine(
            MCP("desk", url=f"{base_url}/mcp", auth=CLIENT | {"issuer": configured_issuer.base_url})
        ) as engine:
            assert "authentication failed" in engine.problems[0].message
    assert advertised_issuer.requests == []


async def test_browser_login_runs_once_and_token_cache_is_private(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    opened_urls = []
    monkeypatch.setattr(webbrowser, "open", lambda url: (opened_urls.append(url), urllib.request.urlopen(url).close()))
    with run_issuer() as issuer, serve_app(issuer.require_token(MockGateway())) as base_url:
        for _ in range(2):
            async with Engine(MCP("desk", url=f"{base_url}/mcp", auth={"browser": True})) as engine:
                assert (await engine.call("desk_headers")).value["authorization"] == "Bearer [redacted by toolplait]"
    assert len(opened_urls) == 1
    (token_cache_path,) = tmp_path.rglob("*.sqlite3")
    assert stat.S_IMODE(token_cache_path.stat().st_mode) == 0o600
