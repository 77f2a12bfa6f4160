"""Starting, restarting and stopping stdio servers."""

import json
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest
from toolplait import MCP, Caller, ConfigError, Engine

from tests.support.cli import run_cli
from tests.support.waiting import wait_until
from tests.upstreams.support import LOOK, RawServer


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def compute_max_concurrency(events):
    active_count, max_count = 0, 0
    for event in events:
        active_count += ("began" in event) - ("ended" in event)
        max_count = max(max_count, active_count)
    return max_count


async def call_concurrently(engine, name, arguments, call_count):
    async with anyio.create_task_group() as tasks:
        for _ in range(call_count):
            tasks.start_soon(engine.call, name, arguments)


async def test_failed_server_is_reported_with_reason_and_remaining_servers_work(raw_server, tmp_path):
    (tmp_path / "other").mkdir()
    failing_server = RawServer(tmp_path / "other")
    failing_server.set_behavior(fail="the database is locked")
    sources = [
        MCP("gone", command="no-such-program"),
        failing_server.build_source("db"),
        raw_server.build_source("lost", cwd=tmp_path / "no"),
    ]
    async with Engine(*sources, raw_server.build_source()) as engine:
        command_message, crash_message, cwd_message = (
            next(problem.message for problem in engine.problems if source.name in problem.message[:5])
            for source in sources
        )
        assert 'command not found: "no-such-program"' in command_message
        assert "status 1" in crash_message
        assert "RuntimeError: the database is locked" in crash_message
        assert "Traceback" not in crash_message
        assert "is not a directory" in cwd_message
        assert (await engine.call("db_look")).error.code == "unavailable"
        assert (await engine.call("plain_look")).ok
        failing_server.set_behavior()
        await wait_until(lambda: "db_look" in engine.tools)
        assert len(engine.problems) == 2


async def test_servers_start_concurrently(raw_server):
    raw_server.set_behavior(hang=True)

    async def unblock_servers():
        await wait_until(lambda: len(raw_server.read_log("started")) == 3)
        raw_server.set_behavior()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(unblock_servers)
        async with Engine(*(raw_server.build_source(name) for name in "abc")) as engine:
            assert len(engine.tools) == 6


async def test_hung_startup_does_not_block_engine_and_can_complete_later(raw_server):
    raw_server.set_behavior(hang=True)
    async with Engine(raw_server.build_source(start_timeout="300ms")) as engine:
        assert "did not answer within 0.3 s" in engine.problems[0].message
        assert (await engine.call("plain_look")).error.code == "unavailable"
        raw_server.set_behavior()
        await wait_until(lambda: engine.tools)
        assert (await engine.call("plain_look")).ok
    assert not any(is_alive(pids[0]) for pids in raw_server.read_log("started"))


@pytest.mark.parametrize("shutdown_behavior", ["exit", pytest.param("ignore", marks=pytest.mark.full)])
async def test_server_that_fails_protocol_probe_falls_back_to_legacy(raw_server, shutdown_behavior):
    raw_server.set_behavior(unknown=shutdown_behavior)
    async with Engine(raw_server.build_source()) as engine:
        assert (await engine.call("plain_look")).ok


async def test_server_process_is_reused_and_restarted_after_kill(raw_server, caplog):
    async with Engine(raw_server.build_source(), tools={"plain_*": {"retry": 0}}) as engine:
        original_pid = (await engine.call("plain_look")).value["pid"]
        assert (await engine.call("plain_look")).value["pid"] == original_pid
        os.kill(original_pid, signal.SIGKILL)
        await wait_until(lambda: "plain is down" in caplog.text)
        assert "plain_act" in engine.tools
        assert (await engine.call("plain_act")).value["pid"] != original_pid
        assert engine.problems == []


async def test_server_crash_returns_outcome_unknown_for_write_and_retries_read(raw_server):
    async with Engine(raw_server.build_source()) as engine:
        error = (await engine.call("plain_act", {"exit": "out of memory"})).error
        assert error.code == "outcome_unknown"
        assert "status 7" in error.message
        assert len(raw_server.read_log("began")) == 1
        assert (await engine.call("plain_look", {"exit": ""})).error.code == "unavailable"
        assert len(raw_server.read_log("began")) == 4


async def test_unsent_write_returns_timeout_not_outcome_unknown(raw_server):
    async with Engine(raw_server.build_source(), tools={"plain_act": {"timeout": 0.3}}) as engine:
        raw_server.set_behavior(hang=True)
        os.kill(raw_server.read_log("started")[0][0], signal.SIGKILL)
        await wait_until(lambda: engine.problems)
        assert (await engine.call("plain_act")).error.code == "timeout"
        assert raw_server.read_log("began") == []


async def test_writes_are_serialized_and_reads_are_concurrent(raw_server, tmp_path):
    async with Engine(raw_server.build_source()) as engine:
        await call_concurrently(engine, "plain_act", {"sleep": 0.02}, 4)
        assert compute_max_concurrency(raw_server.read_log()) == 1
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call_concurrently, engine, "plain_look", {"wait_for": str(tmp_path / "go")}, 4)
            await wait_until(lambda: compute_max_concurrency(raw_server.read_log()) == 4)
            (tmp_path / "go").touch()


async def test_concurrency_setting_limits_concurrent_writes(raw_server, tmp_path):
    async with Engine(raw_server.build_source(concurrency=2)) as engine, anyio.create_task_group() as tasks:
        tasks.start_soon(call_concurrently, engine, "plain_act", {"wait_for": str(tmp_path / "go")}, 5)
        await wait_until(lambda: compute_max_concurrency(raw_server.read_log()) == 2)
        (tmp_path / "go").touch()
    assert compute_max_concurrency(raw_server.read_log()) == 2


async def test_calls_to_an_exclusive_server_never_overlap(raw_server):
    async with Engine(raw_server.build_source(exclusive=True)) as engine:
        await call_concurrently(engine, "plain_look", {"sleep": 0.02}, 4)
    assert compute_max_concurrency(raw_server.read_log()) == 1


async def test_elicitation_on_shared_pipe_is_routed_to_originating_caller(raw_server, tmp_path):
    prompted_callers = []

    async def call_tool(caller, arguments):
        await engine.call(
            "plain_look", arguments, caller=Caller(caller), approve=lambda _: not prompted_callers.append(caller)
        )

    async with Engine(raw_server.build_source()) as engine, anyio.create_task_group() as tasks:
        tasks.start_soon(call_tool, "bystander", {"wait_for": str(tmp_path / "go"), "sleep": 0.1})
        await wait_until(lambda: raw_server.read_log("began"))
        tasks.start_soon(call_tool, "asker", {"ask": {"mode": "url", "message": "Pay.", "url": "https://pay.example"}})
        await wait_until(lambda: raw_server.read_log("ended"))
        (tmp_path / "go").touch()
    assert prompted_callers == ["asker"]


async def test_server_receives_configured_and_allowlisted_environment_variables(raw_server, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ours")
    (tmp_path / ".env").write_text("A=from file\nB='also'\n")
    async with Engine(
        raw_server.build_source(env={"B": 8080, "C": True, "HOME": None}, env_file=tmp_path / ".env")
    ) as engine:
        env = (await engine.call("plain_look")).value["env"]
    assert [env.get(name) for name in ("A", "B", "C", "HOME", "ANTHROPIC_API_KEY")] == [
        *("from file", "8080", "true", None, None)
    ]
    assert env["PATH"] == os.environ["PATH"]


async def test_shutdown_kills_processes_that_ignore_eof_and_sigterm(raw_server):
    raw_server.set_behavior(stubborn=True)
    descriptor_count = psutil.Process().num_fds()
    async with Engine(raw_server.build_source()):
        (pids,) = raw_server.read_log("started")
        assert all(map(is_alive, pids))
    assert not any(map(is_alive, pids))
    assert psutil.Process().num_fds() == descriptor_count


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a process to its parent")
async def test_server_exits_and_restarts_when_supervisor_is_killed(raw_server, caplog):
    async with Engine(raw_server.build_source()) as engine:
        original_pid = (await engine.call("plain_look")).value["pid"]
        psutil.Process(original_pid).parent().kill()
        await wait_until(lambda: not is_alive(original_pid))
        assert (await engine.call("plain_act")).ok


async def test_no_process_outlives_an_engine_that_is_killed(raw_server):
    raw_server.set_behavior(stubborn=True)
    program = f"""
import asyncio, os, toolplait
async def main():
    async with toolplait.Engine(toolplait.MCP("plain", **{json.dumps(raw_server.entry)})):
        os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    (pids,) = raw_server.read_log("started")
    await wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({}, "either command"),
        ({"command": "x", "url": "https://example.com"}, "either command"),
        ({"comand": "x"}, 'did you mean "command"'),
        ({"command": "x", "args": "-y server"}, "args: should be a list"),
        ({"url": "example.com/mcp"}, "starts with http"),
        ({"url": "https://example.com", "env": {"A": "b"}}, "env cannot be combined with url"),
        ({"url": "https://example.com", "headers": {"X-Key": "one\ntwo"}}, "one line"),
        ({"url": "https://example.com", "auth": {"client_id": "a", "client_secret": "b"}}, "needs issuer"),
    ],
)
def test_invalid_settings_raise_config_error(settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        MCP("x", **settings)


async def test_cli_elicitation_is_stored_and_answered_on_next_call(raw_server, tmp_path):
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"mcpServers": {"plain": raw_server.entry}, "code": False}))
    cli_arguments = ["call", "plain_act", "--json", "--args", json.dumps({"ask": {"message": "Sure?"}})]
    first_result = json.loads(run_cli(*cli_arguments, cwd=tmp_path).stdout)
    assert first_result["error"]["code"] == "approval_required"
    async with Engine(store=tmp_path / ".toolplait" / "store.db") as engine:
        await engine.answer(*await engine.store.approvals.pending(), True)
    assert json.loads(run_cli(*cli_arguments, cwd=tmp_path).stdout)["value"]["result"] == {
        "action": "accept",
        "content": {},
    }


@pytest.mark.parametrize(
    ("argv", "program", "starts_the_other"),
    [
        (["call", "plain_look"], "", False),
        (["call", "run_code", "code=await plain_look()"], "", False),
        (["call", "run_code", "--args", '{"code": "await plain_look()"}'], "", False),
        (["call", "run_code", "code=await call_tool_raw('plain' + '_look')"], "", True),
        (["code", "program.py"], "await plain_look()", False),
        (["code", "program.py"], "async def look():\n    return await plain_look()\nawait look()", False),
        (["code", "program.py"], "await gather(plain_look(), plain_look())", False),
        (["code", "program.py"], "[]", True),
        (["code", "program.py"], "await call_tool_raw('plain' + '_look')", True),
    ],
)
def test_command_starts_only_reachable_servers(raw_server, tmp_path, argv, program, starts_the_other):
    servers = {"plain": raw_server.entry, "other": {"command": "touch", "args": ["started"]}}
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "program.py").write_text(program)
    assert run_cli(*argv, cwd=tmp_path).returncode == 0
    assert (tmp_path / "started").exists() == starts_the_other


@pytest.mark.parametrize("argv", [["look"], ["run_code", "code=await look()"]])
def test_a_misspelt_name_is_compared_with_the_tools_of_every_server(raw_server, tmp_path, argv):
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"mcpServers": {"plain": raw_server.entry}}))
    assert 'did you mean "plain_look"?' in run_cli("call", *argv, cwd=tmp_path).stderr


def test_a_secret_sent_to_a_misspelt_tool_of_another_server_is_not_stored(raw_server, tmp_path):
    schema = {"type": "object", "properties": {"password": {"type": "string", "format": "password"}}}
    raw_server.set_behavior(tools=[LOOK | {"inputSchema": schema}])
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"mcpServers": {"plain": raw_server.entry}}))
    assert run_cli("call", "sign_in", "user=the-user", "password=the-secret", cwd=tmp_path).returncode == 1
    stored = b"".join(file.read_bytes() for file in (tmp_path / ".toolplait").glob("store.db*"))
    assert (b"the-user" in stored, b"the-secret" in stored) == (True, False)
