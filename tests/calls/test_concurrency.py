"""Concurrency limits, rate limiting and cancellation."""

import asyncio

import anyio
import pytest
from toolplait import Context, Engine, Tool, tool
from toolplait.calls.concurrency_limits import ConcurrencyLimiter

from tests.support.call_modes import CALL_MODES


def build_limited_tools(limiter, log):
    def build_tool(name, effect):
        async def handle_call(arguments):
            log.append(f"+{name}")
            await anyio.sleep(0.01)
            log.append(f"-{name}")

        return Tool(name=name, handler=handle_call, effect=effect, gate=limiter)

    return build_tool("r", "read"), build_tool("w", "write")


async def test_writes_are_exclusive_and_reads_are_concurrent():
    log = []
    async with Engine(*build_limited_tools(ConcurrencyLimiter("server", exclusive_writes=True), log)) as engine:
        await asyncio.gather(*(engine.call(name) for name in "rrwwr"))
    assert log == ["+r", "+r", "-r", "-r", "+w", "-w", "+w", "-w", "+r", "-r"]


async def test_an_exclusive_source_serves_one_run_at_a_time():
    log = []

    @tool
    async def visit(name: str, context: Context):
        await asyncio.gather(context.call(name), context.call(name))
        await anyio.sleep(0.02)
        await context.call(name)

    async with Engine(visit, *build_limited_tools(ConcurrencyLimiter("browser", exclusive=True), log)) as engine:
        await asyncio.gather(engine.call("visit", {"name": "r"}), engine.call("visit", {"name": "w"}))
    assert log == ["+r", "-r"] * 3 + ["+w", "-w"] * 3


async def test_a_cancelled_waiter_is_removed_from_the_queue():
    log = []
    async with Engine(*build_limited_tools(ConcurrencyLimiter("server", exclusive_writes=True), log)) as engine:
        first, waiter, last = (asyncio.create_task(engine.call(name)) for name in "rwr")
        await asyncio.sleep(0)
        waiter.cancel()
        assert (await first).ok
        assert (await last).ok
    assert "+w" not in log


@pytest.mark.parametrize("call_mode", ["code", "workflow"])
async def test_a_loop_inside_a_composite_is_throttled_and_not_rejected(call_mode):
    @tool(effect="read", rate="2/100ms")
    def look(n: int) -> int:
        return n

    async with CALL_MODES[call_mode].create_engine(look) as engine:
        outcome = await CALL_MODES[call_mode].call_batch(engine, "look", [{"n": n} for n in range(7)])
    assert outcome.values == list(range(7))


async def test_tool_timeout_does_not_suppress_caller_cancellation():
    @tool(effect="read", timeout="10ms")
    async def stubborn():
        try:
            await anyio.sleep_forever()
        finally:
            caller.cancel()

    async with Engine(stubborn) as engine:
        caller = asyncio.create_task(engine.call("stubborn"))
        with pytest.raises(asyncio.CancelledError):
            await caller


async def test_a_timeout_does_not_cancel_the_callers_task():
    @tool(effect="read", timeout="10ms")
    async def slow():
        await anyio.sleep_forever()

    async with Engine(slow) as engine:
        assert (await engine.call("slow")).error.code == "timeout"
        assert asyncio.current_task().cancelling() == 0


async def test_a_cancelled_write_that_then_times_out_is_recorded_as_unknown(tmp_path):
    @tool(timeout="50ms")
    async def charge():
        scope.cancel()
        await anyio.sleep_forever()

    async with Engine(charge, store=tmp_path / "store.db") as engine:
        with anyio.CancelScope() as scope:
            await engine.call("charge")
        (run,) = await engine.store.history.list_runs()
    assert run.status == "outcome_unknown"
