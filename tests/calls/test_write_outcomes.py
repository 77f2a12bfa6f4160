"""A write's outcome after a lost connection, a cancellation or a timeout, and the key that deduplicates it."""

import asyncio
import http.client
import itertools
import sqlite3
import threading
import urllib.error

import anyio
import httpx2
import psycopg
import pytest
from toolplait import Caller, Context, Engine, ToolError, Workflows, tool
from toolplait.calls import threads


def create_error(package, name, **attributes):
    return type(name, (Exception,), {"__module__": f"{package}.errors", **attributes})()


def chain_error(error, cause):
    error.__cause__ = cause
    return error


async def call_failing_tool(error, effect):
    attempts = []

    @tool(effect=effect, retry=1)
    async def send() -> None:
        attempts.append(1)
        raise error

    async with Engine(send) as engine:
        return (await engine.call("send")).error.code, len(attempts)


@pytest.mark.parametrize(
    "error",
    [
        httpx2.ReadError("reset"),
        httpx2.ConnectError("refused"),
        httpx2.RemoteProtocolError("disconnected"),
        http.client.IncompleteRead(b""),
        urllib.error.URLError(TimeoutError()),
        psycopg.OperationalError("server closed the connection"),
        psycopg.errors.AdminShutdown(),
        create_error("sqlalchemy", "DBAPIError", connection_invalidated=True),
        create_error("urllib3", "ProtocolError"),
        create_error("acme", "APIConnectionError"),
        create_error("acme", "RequestTimedOut"),
        create_error("acme", "StatusError", status_code=504),
        chain_error(RuntimeError(), httpx2.ReadTimeout("late")),
        ExceptionGroup("", [KeyError(), ExceptionGroup("", [ConnectionResetError()])]),
    ],
    ids=repr,
)
async def test_a_connection_error_is_unknown_for_a_write_and_transient_for_a_read(error):
    assert await call_failing_tool(error, "write") == ("outcome_unknown", 1)
    assert await call_failing_tool(error, "read") == ("unavailable", 2)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (httpx2.UnsupportedProtocol("ftp"), "internal"),
        (psycopg.errors.DeadlockDetected(), "internal"),
        (sqlite3.OperationalError("no such table"), "internal"),
        (create_error("acme", "InvalidTimeout"), "internal"),
        (chain_error(ToolError("Failed."), TimeoutError()), "outcome_unknown"),
        (chain_error(ToolError("Not charged.", sent=False), TimeoutError()), "tool_error"),
    ],
    ids=repr,
)
async def test_other_errors_of_a_write_are_classified(error, code):
    assert await call_failing_tool(error, "write") == (code, 1)


async def test_the_exception_that_the_caller_is_handling_is_not_the_tools():
    try:
        raise TimeoutError
    except TimeoutError:
        async with Engine(tool(name="send")(fail_with_key_error)) as engine:
            assert (await engine.call("send")).error.code == "internal"


async def fail_with_key_error():
    raise KeyError


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("native", [False, True])
async def test_a_cancelled_write_finishes_and_is_recorded(tmp_path, native, fails):
    scope = anyio.CancelScope()

    @tool
    async def transfer() -> None:
        for _ in range(3):
            (caller if native else scope).cancel()
            await asyncio.sleep(0.01)
        if fails:
            raise ToolError("No funds.")

    async def call_transfer():
        with scope:
            await engine.call("transfer")

    async with Engine(transfer, store=tmp_path / "store.db") as engine:
        caller = asyncio.create_task(call_transfer())
        await asyncio.wait([caller])
        (run,) = await engine.store.history.list_runs()
    assert caller.cancelled() if native else scope.cancelled_caught
    assert run.status == ("failed" if fails else "ok")


async def test_a_cancelled_workflow_starts_no_more_writes_and_resumes_after_the_completed_write(tmp_path):
    written = []

    @tool
    async def append(number: int) -> None:
        scope.cancel()
        await asyncio.sleep(0.01)
        written.append(number)

    (tmp_path / "flows").mkdir()
    steps = "steps:\n  a: {call: append, with: {number: 1}}\n  b: {call: append, with: {number: 2}}\n"
    (tmp_path / "flows" / "both.yaml").write_text(steps)
    async with Engine(append, Workflows(tmp_path / "flows"), store=tmp_path / "store.db") as engine:
        with anyio.CancelScope() as scope:
            await engine.call("both")
        assert written == [1]
        (run,) = await engine.store.history.list_runs()
        (await engine.resume(run.id)).unwrap()
    assert written == [1, 2]


async def test_a_cancelled_write_stops_waiting_for_an_answer():
    @tool
    async def confirm(context: Context) -> None:
        await context.ask("Continue?")

    async def cancel_and_block(approval):
        scope.cancel()
        await anyio.sleep_forever()

    async with Engine(confirm, approve=cancel_and_block) as engine:
        with anyio.CancelScope() as scope:
            await engine.call("confirm")
    assert scope.cancelled_caught


async def test_a_retry_waits_for_the_thread_that_timed_out():
    events, attempt_numbers, release = [], itertools.count(1), threading.Event()

    @tool(effect="idempotent", timeout="200ms", retry=1)
    def set_status() -> None:
        number = next(attempt_numbers)
        if number == 1:
            # Returns early only if the retry overlaps it.
            release.wait(0.8)
        events.append(number)
        release.set()

    async with Engine(set_status) as engine:
        (await engine.call("set_status")).unwrap()
    assert events == [1, 2]


async def test_a_write_is_rejected_while_a_timed_out_thread_of_its_run_is_active():
    release = threading.Event()

    @tool(effect="idempotent", timeout="200ms")
    def hang() -> None:
        release.wait(60)

    @tool(timeout="60s")
    async def deploy(context: Context) -> str:
        await context.call("hang")
        return (await context.call("hang")).text

    async with Engine(hang, deploy, limits={"call_timeout": "200ms"}) as engine:
        result = await engine.call("deploy")
        release.set()
    assert "an earlier call to hang timed out and is still running" in result.text


async def test_a_full_thread_quota_affects_one_caller_and_is_no_unknown_outcome(monkeypatch):
    monkeypatch.setattr(threads, "THREADS_PER_CALLER", 1)
    started, release = threading.Event(), threading.Event()

    @tool(effect="read")
    def block() -> None:
        started.set()
        release.wait(60)

    async with Engine(block, tool(name="write", timeout="500ms")(lambda: None)) as engine:
        blocked = asyncio.create_task(engine.call("block", caller=Caller("ada")))
        await asyncio.to_thread(started.wait, 60)
        queued = await engine.call("write", caller=Caller("ada"))
        other_caller_result = await engine.call("write", caller=Caller("bob"))
        release.set()
        await blocked
        assert (await engine.call("write", caller=Caller("ada"))).ok
    assert (queued.error.code, queued.writes, other_caller_result.ok) == ("timeout", (), True)


async def test_each_caller_key_and_step_has_a_different_downstream_key():
    keys = []

    @tool
    async def pay(context: Context) -> None:
        keys.append(context.key)
        if context.depth == 0:
            await context.call("pay")

    async with Engine(pay) as engine:
        run_id = (await engine.call("pay")).run_id
        for caller, key in itertools.product(["local", "a", "a:k", "a/1"], ["k", "k/1", "a:k", "k:k", "k%2F1", run_id]):
            await engine.call("pay", key=key, caller=Caller(caller))
    assert len(set(keys)) == len(keys) == 50


@pytest.mark.parametrize("suppress_context", [False, True])
@pytest.mark.parametrize(("sent", "expected"), [(True, "outcome_unknown"), (False, "tool_error")])
async def test_a_tool_error_raised_while_handling_a_timeout_is_unknown_unless_unsent(suppress_context, sent, expected):
    error = ToolError("The payment API timed out.", sent=sent)
    error.__context__, error.__suppress_context__ = TimeoutError(), suppress_context
    assert await call_failing_tool(error, "write") == (expected, 1)
