"""Hung servers, busy servers, and requests that a server never read."""

import sys

import anyio
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from toolplait import MCP, Engine
from toolplait.sources.mcp import watchdog

from tests.support.waiting import wait_until
from tests.upstreams.support import ACT, LOOK, SERVERS, call_with_timeout, serve_app

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a writer drain its pipe.")


@pytest.fixture
def log_path(tmp_path):
    (path := tmp_path / "calls.log").touch()
    return path


@pytest.fixture
async def engine(log_path):
    arguments = ["-S", str(SERVERS / "sequential.py"), str(log_path)]
    async with Engine(MCP("server", command=sys.executable, args=arguments, concurrency=4)) as started_engine:
        yield started_engine


@pytest.fixture
def short_probe_timeout(monkeypatch):
    monkeypatch.setattr(watchdog, "_MIN_PROBE_TIMEOUT", 0.5)


async def test_hung_process_is_reported_and_restarted(short_probe_timeout, engine, log_path, tmp_path):
    original = (await engine.call("server_look")).value
    result = await call_with_timeout(0.5, engine, "server_act", {"wait_for": str(tmp_path / "never")})
    assert result.error.code == "outcome_unknown"
    await wait_until(lambda: any("stopped responding" in problem.message for problem in engine.problems))
    assert (await engine.call("server_look")).value != original
    assert engine.problems == []
    assert log_path.read_text().split() == ["look", "act", "look"]


@linux_only
@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_busy_server_is_not_restarted_and_never_runs_cancelled_write(
    short_probe_timeout, engine, log_path, tmp_path, size
):
    original, release_path, results = (await engine.call("server_look")).value, tmp_path / "release", []

    async def call_slow_tool():
        results.append(await engine.call("server_look", {"wait_for": str(release_path)}))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call_slow_tool)
        await wait_until(lambda: log_path.read_text().count("look") == 2)
        # Including retries, this call takes longer than the probe timeout.
        assert (await call_with_timeout(0.3, engine, "server_act", {"text": "x" * size})).error.code == "timeout"
        assert engine.problems == []
        release_path.touch()
    assert results[0].value == (await engine.call("server_look")).value == original
    assert "act" not in log_path.read_text()


@linux_only
async def test_write_that_a_crashed_process_never_read_is_sent_again(engine, log_path, tmp_path):
    release_path = tmp_path / "release"

    async def release_after_write_is_sent():
        await anyio.wait_all_tasks_blocked()
        release_path.touch()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(engine.call, "server_act", {"wait_for": str(release_path), "exit": True})
        await wait_until(log_path.read_text)
        tasks.start_soon(release_after_write_is_sent)
        assert (await engine.call("server_act")).ok
    assert log_path.read_text().split() == ["act", "act"]


async def test_hung_http_server_is_reported_and_reconnected(short_probe_timeout):
    state = {"hung": False, "session_count": 0}

    async def handle_request(scope, receive, send):
        request = Request(scope, receive)
        message = await request.json() if request.method == "POST" else {}
        await wait_until(lambda: not state["hung"], timeout=180)
        state["session_count"] += message.get("method") == "initialize"
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": [LOOK, ACT], "content": []}
        if "id" in message:
            response = JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})
            response.headers["mcp-session-id"] = str(state["session_count"])
        else:
            response = Response(status_code=202 if message else 405)
        await response(scope, receive, send)

    with serve_app(handle_request, lifespan="off") as base_url:
        async with Engine(MCP("server", url=base_url, protocol="legacy")) as engine:
            state["hung"] = True
            assert (await call_with_timeout(0.3, engine, "server_act", {})).error.code == "outcome_unknown"
            await wait_until(lambda: engine.problems)
            state["hung"] = False
            assert (await engine.call("server_look")).ok
            assert (engine.problems, state["session_count"]) == ([], 2)
