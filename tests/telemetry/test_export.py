"""Subprocesses that export over OTLP, configured by the standard environment variables."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import anyio
import httpx2
import pytest

from tests.agent.endpoint import ModelEndpoint, build_call_reply
from tests.support.cli import TOOLPLAIT, run_cli
from tests.support.waiting import wait_until
from tests.telemetry.collector import OTLPCollector, get_env_without_otel

TOOLS = """
from toolplait import tool

@tool(effect="read")
def stock(item: str) -> dict:
    "Count an item."
    return {"left": 3}
"""
FLOW = "name: restock\nsteps:\n  seen: {call: depot_stock, with: {item: nails}}\noutput: {left: =seen.left}\n"
TRACE_ID, PARENT_SPAN_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def collector():
    with OTLPCollector() as running:
        yield running


def write_project(directory, **config):
    directory.mkdir(exist_ok=True)
    (directory / "tools.py").write_text(TOOLS)
    (directory / "flow.yaml").write_text(FLOW)
    (directory / "toolplait.yaml").write_text(json.dumps(config or {"python": "tools.py", "code": False}))
    return directory


@contextmanager
def start_http_upstream(directory, collector):
    command = [TOOLPLAIT, "serve", "--http", "--port", "0", "--no-auth"]
    env = collector.env | {"OTEL_SERVICE_NAME": "depot"}
    with subprocess.Popen(command, cwd=write_project(directory), env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[3].removesuffix("/mcp")
        finally:
            server.terminate()


def test_one_trace_covers_agent_program_workflow_and_upstream(tmp_path, collector):
    depot = {
        "command": TOOLPLAIT,
        "args": ["-c", str(write_project(tmp_path / "depot") / "toolplait.yaml"), "serve"],
        "env": collector.settings | {"OTEL_SERVICE_NAME": "depot"},
    }
    with ModelEndpoint("anthropic") as model:
        model.queue_replies(build_call_reply("run_code", code="await restock()"), "Three are left.")
        config = {"model": model.model, "agent": {"base_url": model.url}, "workflows": "flow.yaml"}
        write_project(tmp_path, mcpServers={"depot": depot}, **config)
        env = collector.env | {"ANTHROPIC_API_KEY": "key-for-the-loopback-model"}
        process = run_cli("agent", "Count the nails", "--json", cwd=tmp_path, env=env)
    assert process.returncode == 0, process.stderr
    anyio.run(wait_until, lambda: collector.find_spans("tools/call stock"))

    (leaf,) = collector.find_spans("execute_tool stock")
    assert leaf.service == "depot"
    assert collector.get_span_path(leaf) == [
        *("invoke_agent agent", "execute_tool run_code", "invoke_workflow restock", "execute_tool depot_stock"),
        *("tools/call stock", "execute_tool stock"),
    ]
    operations = [span for span in collector.spans if "gen_ai.operation.name" in span.attributes]
    chat = f"chat {model.model.partition(':')[2]}"
    assert sorted(span.name for span in operations) == [
        *(chat, chat, "execute_tool depot_stock", "execute_tool run_code", "execute_tool stock"),
        *("invoke_agent agent", "invoke_workflow restock"),
    ]
    assert [span.name for span in collector.spans if "gen_ai.usage.input_tokens" in span.attributes] == [chat, chat]
    assert collector.find_spans("execute_tool depot_stock")[0].attributes["mcp.method.name"] == "tools/call"
    assert collector.find_spans("execute_tool run_code")[0].attributes["gen_ai.tool.call.id"]
    assert "nails" not in repr(collector.spans)
    assert not any("traceparent" in map(str.lower, headers) for headers in model.headers)

    stored = json.loads(run_cli("runs", json.loads(process.stdout)["run_id"], "--json", cwd=tmp_path).stdout)
    assert {(call["trace_id"], call["span_id"], call["parent_span_id"] or "") for call in stored["calls"]} == {
        (span.trace_id, span.id, span.parent) for span in operations if span.service == "toolplait"
    }
    tokens = collector.metrics["toolplait", "gen_ai.client.token.usage"]
    assert {labels["gen_ai.token.type"]: point.count for labels, point in tokens} == {"input": 2, "output": 2}
    assert sum(point.count for _, point in collector.metrics["toolplait", "gen_ai.client.operation.duration"]) == 6
    assert [point.count for _, point in collector.metrics["toolplait", "mcp.client.operation.duration"]] == [1]


def test_a_trace_crosses_http_in_both_directions(tmp_path, collector):
    with start_http_upstream(tmp_path / "depot", collector) as url:
        headers = {"traceparent": f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01"}
        assert httpx2.post(f"{url}/tools/stock", json={"item": "nails"}, headers=headers).status_code == 200
        rest = {"spec": f"{url}/openapi.json", "base_url": url, "include": ["*stock*"]}
        write_project(tmp_path, mcpServers={"depot": {"url": f"{url}/mcp"}}, openapi={"rest": rest}, code=False)
        for name in ("depot_stock", "rest_stock"):
            process = run_cli("call", name, "item=nails", cwd=tmp_path, env=collector.env)
            assert process.returncode == 0, process.stderr
    direct, over_mcp, over_rest = collector.find_spans("execute_tool stock")
    assert (direct.trace_id, collector.find_spans("POST /tools/{name}")[0].parent) == (TRACE_ID, PARENT_SPAN_ID)
    assert collector.get_span_path(direct) == ["POST /tools/{name}", "execute_tool stock"]
    assert [name for name in collector.get_span_path(over_mcp) if not name.startswith("MCP send")] == [
        *("execute_tool depot_stock", "tools/call stock", "execute_tool stock")
    ]
    assert collector.get_span_path(over_rest) == ["execute_tool rest_stock", "POST /tools/{name}", "execute_tool stock"]
    server_durations = collector.metrics["depot", "mcp.server.operation.duration"]
    assert [point.count for labels, point in server_durations if labels["mcp.method.name"] == "tools/call"] == [1]


@pytest.mark.parametrize("settings", [{}, {"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "true"}])
def test_with_tracing_off_nothing_of_opentelemetry_is_loaded(tmp_path, settings):
    script = """
import asyncio, sys
from toolplait import Engine
from toolplait.engine.engine import get_runtime

async def main():
    async with Engine.from_config() as engine:
        assert (await engine.call("stock", {"item": "nails"})).ok
        print(get_runtime(engine).observers, [name for name in sys.modules if "opentelemetry" in name])

asyncio.run(main())
"""
    env = get_env_without_otel() | settings
    assert subprocess.check_output([sys.executable, "-c", script], cwd=write_project(tmp_path), env=env) == b"[] []\n"


def test_console_exporter_does_not_write_to_stdout(tmp_path):
    env = get_env_without_otel() | {"OTEL_TRACES_EXPORTER": "console,nowhere"}
    process = run_cli("call", "stock", "item=nails", cwd=write_project(tmp_path), env=env)
    assert json.loads(process.stdout) == {"left": 3}
    assert "execute_tool stock" in process.stderr
    assert '"nowhere", which is not installed' in process.stderr


def test_call_succeeds_without_sdk_and_prints_install_hint(tmp_path):
    script = "import runpy, sys; sys.modules['opentelemetry.sdk'] = None; runpy.run_module('toolplait', {}, '__main__')"
    command = [sys.executable, "-c", script, "call", "stock", "item=nails"]
    env = get_env_without_otel() | {"OTEL_TRACES_EXPORTER": "console"}
    process = subprocess.run(command, cwd=write_project(tmp_path), env=env, capture_output=True, text=True, check=True)
    assert 'pip install ".[otel]"' in process.stderr


def test_a_collector_that_never_answers_does_not_fail_the_call(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = get_env_without_otel() | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        process = run_cli("call", "stock", "item=nails", cwd=write_project(tmp_path), env=env)
    assert process.returncode == 0
    assert "the last telemetry may be lost" in process.stderr


@pytest.mark.full
def test_a_slow_collector_gets_every_span_of_a_wide_loop(tmp_path, collector):
    collector.delay = 0.4
    (tmp_path / "tools.py").write_text(TOOLS.replace("def stock", "async def stock"))
    (tmp_path / "toolplait.yaml").write_text("python: [tools.py]\nworkflows: [wide.yaml]\n")
    step = "{for: n in range(6000), call: stock, with: {item: a}}"
    (tmp_path / "wide.yaml").write_text(f"name: wide\nsteps:\n  each: {step}\n")
    assert run_cli("call", "wide", cwd=tmp_path, env=collector.env).returncode == 0
    assert len(collector.find_spans("execute_tool stock")) == 6000
