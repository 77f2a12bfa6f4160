"""A program that exceeds a limit fails with a specific error, and the next run succeeds."""

import asyncio
import gc
import weakref

import anyio
import pytest
from toolplait import Caller, CodeMode, ConfigError, Context, Engine, tool
from toolplait_sandbox.concurrency_slots import ConcurrencySlots

from tests.sandbox.harness import SandboxHarness, open_harness
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
async def short_timeout_harness(backend):
    async with open_harness(backend=backend, timeout=0.5) as harness:
        yield harness


@pytest.fixture(scope="module")
async def low_limit_harness(backend):
    limits = {"memory": "32MB", "max_calls": 5, "max_output": 10_000, "max_source": 20_000}
    async with open_harness(backend=backend, **limits) as harness:
        yield harness


@pytest.mark.parametrize(
    "code",
    [
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "10 ** 10 ** 8 % 7",
        "sum(range(10 ** 13))",
        "import time\ntime.sleep(100)",
        "await asyncio.sleep(100)",
        "async def spin():\n    await inc(x=1)\n    while True: pass\nawait asyncio.gather(pause(seconds=50), spin())",
    ],
)
async def test_program_is_stopped_at_timeout(short_timeout_harness, code):
    error = await short_timeout_harness.get_error(f"print('begun')\n{code}")
    assert error.code in ("timeout", "limit_exceeded") if "**" in code else error.code == "timeout"
    assert "begun" in error.message
    assert "pause" not in error.message or "cancelled" in error.message
    assert await short_timeout_harness.get_value("await inc(x=1)") == 2


async def test_tool_wait_is_excluded_from_timeout(short_timeout_harness):
    assert await short_timeout_harness.get_value("await pause(seconds=0.7)") == 0.7


async def test_approval_wait_is_excluded_from_timeout(backend):
    async def approve_after_delay(approval):
        await asyncio.sleep(0.7)
        return True

    code = CodeMode(backend=backend, timeout=0.5)
    async with Engine(
        *SandboxHarness().create_tools(), code, tools={"save": {"approve": True}}, approve=approve_after_delay
    ) as engine:
        result = await engine.call("run_code", {"code": "await save(text='a')"})
    assert result.unwrap()["result"] == "a"


async def test_killed_session_reports_lost_state_and_restarts(short_timeout_harness):
    assert (
        "variables are gone"
        in (await short_timeout_harness.get_error("kept = 1\nwhile True: pass", session="s")).message
    )
    assert await short_timeout_harness.get_value("2", session="s") == 2


@pytest.mark.parametrize(
    ("code", "error_code", "expected_message"),
    [
        ("'x' * 10 ** 9", "limit_exceeded", "code.memory"),
        ("rows = []\nwhile True:\n    rows.append([str(len(rows))] * 10)", "limit_exceeded", "code.memory"),
        ("while True:\n    print('flood')", "limit_exceeded", "code.max_output"),
        ("print('x' * 20_000)", "limit_exceeded", "code.max_output"),
        ("'x' * 20_000", "limit_exceeded", "code.max_output"),
        ("print('x' * 6000)\n'x' * 6000", "limit_exceeded", "code.max_output"),
        (
            "while True:\n    try:\n        await inc(x=1)\n    except Exception: pass",
            "limit_exceeded",
            "code.max_calls",
        ),
        ("await asyncio.gather(*[inc(x=i) for i in range(6)])", "limit_exceeded", "code.max_calls"),
        ("1\n" * 10_001, "limit_exceeded", "code.max_source"),
        ("def down():\n    down()\ndown()", "code_error", "RecursionError"),
        ("a = []\na.append(a)\na", "code_error", "RecursionError"),
        ("(" * 5000 + ")" * 5000, "code_error", "SyntaxError"),
        ("1\0", "code_error", "null"),
    ],
    ids=lambda value: value[:30],
)
async def test_excessive_resource_use_is_rejected(low_limit_harness, code, error_code, expected_message):
    error = await low_limit_harness.get_error(code)
    assert error.code == error_code, error.message
    assert expected_message in error.message
    assert len(error.message) < 10_000
    assert await low_limit_harness.get_value("await inc(x=1)") == 2


async def test_exactly_the_allowed_calls_are_made(low_limit_harness):
    error = await low_limit_harness.get_error("for n in range(9):\n    await save(text=str(n))")
    assert (error.code, low_limit_harness.writes) == ("partial", list("01234"))


async def test_infinite_loop_does_not_block_other_programs(harness):
    looping_task = asyncio.create_task(harness.run_code("await wait_at_barrier(parties=1)\nwhile True: pass"))
    await harness.release.wait()
    assert await asyncio.gather(*(harness.get_value(f"await inc(x={n})") for n in range(5))) == [1, 2, 3, 4, 5]
    assert not looping_task.done()
    looping_task.cancel()
    await asyncio.wait([looping_task])


async def test_programs_over_limit_are_queued_and_nested_programs_do_not_deadlock(backend):
    async with open_harness(backend=backend, max_programs=1) as harness:
        code = "(await run_code(code='await inc(x=1)')).result"
        assert await asyncio.gather(*(harness.get_value(code) for _ in range(3))) == [2, 2, 2]


async def test_gathered_nested_programs_are_queued(backend):
    async with open_harness(backend=backend, max_programs=2) as harness:
        code = "[r.result for r in await gather(*[run_code(code=f'await inc(x={n})') for n in range(4)])]"
        assert await harness.get_value(code) == [1, 2, 3, 4]
        error = await harness.get_error("""await run_code(code='await run_code(code="1")')""")
        assert (error.code, "code.max_programs" in error.message) == ("limit_exceeded", True)


async def test_non_identifier_input_name_is_rejected(low_limit_harness):
    assert (await low_limit_harness.get_error("1", inputs={"a-b": 1})).code == "invalid_arguments"


@pytest.mark.parametrize("settings", [{"timeout": 0}, {"memory": 5}, {"backend": "docker"}, {"timout": 3}])
def test_invalid_setting_error_names_the_key(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        CodeMode(**settings)


async def test_decoded_arguments_count_toward_memory_limit(low_limit_harness):
    error = await low_limit_harness.get_error("await save(text=[{}] * 300_000)")
    assert (error.code, "code.memory" in error.message) == ("limit_exceeded", True)


async def test_oversized_arguments_are_rejected(harness):
    assert "over the limit" in (await harness.get_error("await save(text='x' * 17_000_000)")).message
    assert not harness.writes


async def test_one_caller_cannot_acquire_every_slot(backend):
    async with open_harness(backend=backend, max_programs=4, timeout=600) as harness:
        blocked_tasks = [
            asyncio.create_task(harness.get_value("await wait_at_barrier(parties=99)", caller=Caller("greedy")))
            for _ in range(6)
        ]
        with anyio.fail_after(30):
            await wait_until(lambda: harness.arrival_count >= 2)
            assert await harness.get_value("await inc(x=1)", caller=Caller("modest")) == 2
        assert harness.arrival_count == 2
        harness.release.set()
        assert await asyncio.gather(*blocked_tasks) == [99] * 6


async def test_slots_are_granted_round_robin_and_cancellation_leaks_none():
    slots, order = ConcurrencySlots(1), []

    async def use_slot(caller):
        assert await slots.acquire_slot(caller, 30)
        order.append(caller)
        slots.release_slot(caller)

    assert await slots.acquire_slot("a", 0)
    assert not await slots.acquire_slot("b", 0)
    cancelled_task, *remaining_tasks = (asyncio.create_task(use_slot(caller)) for caller in "caaabb")
    await anyio.wait_all_tasks_blocked()
    slots.release_slot("a")
    cancelled_task.cancel()
    await asyncio.gather(*remaining_tasks)
    assert "".join(order) == "ababa"
    assert await slots.acquire_slot("d", 0)


async def test_finished_run_is_freed_without_the_collector():
    runs = []

    async def note(call: Context) -> None:
        runs.append(weakref.ref(call.parent))

    async with Engine(tool(note), CodeMode(backend="cpython")) as engine:
        gc.disable()
        try:
            for _ in range(3):
                (await engine.call("run_code", {"code": "await note()"})).unwrap()
            assert runs[0]() is None
        finally:
            gc.enable()
