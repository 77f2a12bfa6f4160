"""Calling tools from a program, the same on both backends."""

import asyncio

import anyio
import pytest
from toolplait import Caller
from toolplait.engine.engine import get_runtime

from tests.sandbox.harness import open_harness
from tests.support.waiting import wait_until

PROGRAMS = [
    ("await inc(x=1)", 2),
    ("await inc({'x': 1})", 2),
    ("await inc(1)", 2),
    ("await call_tool('inc', {'x': 1})", 2),
    ("await call_tool(name='inc', arguments={'x': 1})", 2),
    ("await call_tool('i' + 'nc', x=1)", 2),
    ("await call_tool('echo', name='n')", {"name": "n"}),
    ("if await inc(x=1) == 2:\n    return 'early'\n'late'", "early"),
    ("x = 1", None),
    ("", None),
    ("```python\nawait inc(x=1)\n```", 2),
    ("Here it is:\n```py\n  a = 1\n  await inc(x=a)\n```\nDone.", 2),
    ("\n    a = 1\r\n    if a:\r\n        a = 2\r\n    a\n", 2),
    ("text = '''\n```\nfenced\n```\n'''\nlen(text.split())", 3),
    ("r = await find(email='a')\n[r['id'], r.id, r.address.city, r['items'][0].sku]", [7, 7, "Oslo", "a"]),
    ("rs = [await find(email='a')]\n[f'{r.address.city}' for r in rs if r.id]", ["Oslo"]),
    ("[k for k in (await find(email='a')).address]", ["city"]),
    ("r = await find(email='a')\nlen(r.items())", 4),
    ("import asyncio\nawait asyncio.gather(*[inc(x=i) for i in range(300)])", list(range(1, 301))),
    (
        "await asyncio.gather(wait_at_barrier(parties=3), wait_at_barrier(parties=3), wait_at_barrier(parties=3))",
        [3, 3, 3],
    ),
    ("await gather(inc(x=1), inc(x=2))", [2, 3]),
    ("import asyncio\nasync def main():\n    return await inc(x=1)\nasyncio.run(main())", 2),
    ("import asyncio\nasync def main():\n    return await inc(x=a)\na = await inc(x=0)\nasyncio.run(main())", 2),
    ("async def main():\n    return await inc(x=1)\nmain()", 2),
    ("import asyncio\ntask = asyncio.create_task(inc(x=1))\nawait task", 2),
    ("a = inc(x=1)\ninc(x=a)", 3),
    ("def twice(n):\n    return inc(x=inc(x=n))\ntwice(1)", 3),
    (
        "try:\n    await fail()\nexcept ToolError as e:\n    r = [str(e), e.code, e.tool, type(e).__name__]\nr",
        ["no such order", "tool_error", "fail", "ToolError"],
    ),
    ("try:\n    await asyncio.gather(inc(x=1), fail())\nexcept ToolError as e:\n    e.message", "no such order"),
    (
        "rs = await asyncio.gather(inc(x=1), fail(), return_exceptions=True)\n[isinstance(r, ToolError) for r in rs]",
        [False, True],
    ),
    ("try:\n    await call_tool('nope', {})\nexcept Exception as e:\n    e.code", "unknown_tool"),
    ("await echo(from_=1, files_0=2)", {"from": 1, "files[0]": 2}),
    ("await echo(**{'from': 1, 'files[0]': 2})", {"from": 1, "files[0]": 2}),
    ("[list(filter(None, [0, 1])), await filter(name='n')]", [[1], {"name": "n"}]),
    (
        "import datetime\nawait echo(value=[datetime.date(2027, 1, 2), {3}, range(2), (1,)])",
        {"value": ["2027-01-02", [3], [0, 1], [1]]},
    ),
    ("await echo(value=10 ** 30)", {"value": 10**30}),
    ("r = await call_tool_raw('picture', {})\n[r.value, r.text, r.blocks[1]['type']]", ["a cat", "a cat", "image"]),
    ("found = await search_tools('slow_save')\nfound['tools'][0]['name']", "slow_save"),
    ("(await run_code(code='await inc(x=1)'))['result']", 2),
    ("{'keys': {'a': 1}.keys(), 'far': float('inf'), (1, 2): {5}}", {"keys": ["a"], "far": "Infinity", "(1, 2)": [5]}),
]


@pytest.mark.parametrize(("code", "expected"), PROGRAMS)
async def test_program_returns_expected_value(harness, code, expected):
    assert await harness.get_value(code) == expected


async def test_inputs_are_data_and_stdout_is_captured(harness):
    result = await harness.run_code(
        "def show():\n    print(order.id, note)\nshow()", inputs={"order": {"id": 3}, "note": "1+1"}
    )
    assert result.value == {"result": None, "stdout": "3 1+1\n"}


@pytest.mark.parametrize(
    ("code", "error_code", "expected_message"),
    [
        ("await save(text='a')\nawait fnd(email='a')", "unknown_tool", 'did you mean "find"'),
        ("await save(text='a')\nawait call_tool('fnd', {})", "unknown_tool", 'did you mean "find"'),
        ("await save(text='a')\nawait asyncio.gather(fnd(email='a'))", "code_error", 'did you mean "find"'),
        ("await save(text='a')\nx = (", "code_error", "line 2"),
        ("await save(text='a')\nlen.__self__", "code_error", "not allowed"),
        ("call = save(text='a')\nawait inc(x=1)", "code_error", "never awaited"),
        ("calls = [save(text=t) for t in 'ab']\nawait inc(x=1)", "code_error", "never awaited"),
        ("await inc(x=1)\nr = find(email='a')\nr['id']", "code_error", "await tool"),
        ("r = await find(email='a')\nfor item in r.items:\n    pass", "code_error", '["items"]'),
        ("r = await find(email='a')\nbool(r.items)", "code_error", '["items"]'),
        ("async def main():\n    await save(text='a')\nmain()\n1", "code_error", "never awaited"),
        ("await find('a', 3)", "invalid_arguments", "by keyword"),
        ("await find(emial='a')", "invalid_arguments", 'did you mean "email"'),
        ("await echo(value=float('nan'))", "code_error", "must be JSON"),
        ("await wipe()", "denied", "denied"),
        ("await hidden_write()", "denied", "can only be called by workflows"),
        ("await fail()", "tool_error", "no such order"),
        ("raise ToolError('mine')", "code_error", "mine"),
        ("open('notes.txt')", "code_error", "no files"),
    ],
)
async def test_program_error_is_explained_and_writes_nothing(harness, code, error_code, expected_message):
    error = await harness.get_error(code)
    assert (error.code, harness.writes) == (error_code, [])
    assert expected_message in error.message


async def test_statement_that_only_calls_a_tool_is_made_without_await(harness):
    assert await harness.get_value("save(text='a')\nawait save(text='b')") == "b"
    assert harness.writes == ["a", "b"]


async def test_failure_shows_lines_hint_output_and_calls(harness):
    code = "def last(rows):\n    return rows[5]\n\nprint('so far')\nawait save(text='kept')\nawait inc(x=1)\nlast([])"
    error = await harness.get_error(code)
    assert error.code == "partial"
    for fragment in (
        "IndexError",
        "line 7: last([])",
        "line 2, in last: return rows[5]",
        "Hint:",
        "so far",
        'inc {"x":1}',
    ):
        assert fragment in error.message
    assert '- save {"text":"kept"}' in error.message
    assert "toolplait_sandbox" not in error.message


async def test_hints_name_no_tool_that_the_caller_cannot_use(harness):
    restricted_caller = Caller("narrow", ("inc", "run_code"))
    for code in ("await wip()", "await backstag()", "await sav(text='a')"):
        assert "did you mean" not in (await harness.get_error(code, caller=restricted_caller)).message
    assert (await harness.get_error("await save(text='a')", caller=restricted_caller)).code == "denied"


async def test_write_in_flight_finishes_and_queued_ones_never_start(harness):
    running = asyncio.create_task(
        harness.run_code("await asyncio.gather(*[slow_save(text=t) for t in 'abc'], fail_after_write_start())")
    )
    await harness.failure_raised.wait()
    # The program has ended once the writes queued behind the first have left the concurrency limiter.
    limiter = get_runtime(harness.engine).catalog.entries["slow_save"].limiters[0]
    await anyio.wait_all_tasks_blocked()
    await wait_until(lambda: not limiter._slots._queue)
    harness.release.set()
    error = (await running).error
    assert (error.code, harness.writes) == ("partial", ["a"])
    assert '- slow_save {"text":"a"}' in error.message
    assert '"b"' not in error.message


async def test_cancelled_run_lets_its_write_finish(harness):
    running = asyncio.create_task(harness.run_code("await slow_save(text='a')\nawait save(text='b')"))
    await harness.write_started.wait()
    running.cancel()
    await anyio.wait_all_tasks_blocked()
    harness.release.set()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert harness.writes == ["a"]
    assert await harness.get_value("1") == 1


async def test_programs_cannot_nest_without_bound(harness):
    code = "await run_code(code=again, inputs={'again': again})"
    assert (await harness.get_error(code, inputs={"again": code})).code == "limit_exceeded"


async def test_session_variables_are_scoped_to_caller(harness):
    await harness.get_value("async def up(n):\n    return await inc(x=n)\nkept = await up(1)", session="s")
    assert (await harness.get_error("kept += 1\n1 / 0", session="s")).code == "code_error"
    assert await harness.get_value("await up(kept)", session="s") == 4
    assert "kept" in (await harness.get_error("kept")).message
    assert "started empty" in (await harness.get_error("kept", session="s", caller=Caller("other"))).message


async def test_programs_in_one_session_run_sequentially(harness):
    await harness.get_value("n = 0", session="turns")
    await asyncio.gather(*(harness.get_value("n = await inc(x=n)", session="turns") for _ in range(5)))
    assert await harness.get_value("n", session="turns") == 5
    assert (await harness.get_error("await run_code(code='1', session='turns')", session="turns")).code == "conflict"


async def test_sessions_are_capped_and_expire(backend):
    async with open_harness(backend=backend, max_sessions=1, session_expiry=1) as harness:
        await harness.get_value("kept = 1", session="a")
        error = await harness.get_error("1", session="b")
        assert (error.code, '"a"' in error.message) == ("limit_exceeded", True)

        async def run_when_admitted(code, session):
            result = await harness.run_code(code, session=session)
            return None if result.error and result.error.code == "limit_exceeded" else result

        result = await wait_until(lambda: run_when_admitted("1", "b"))
        assert result.ok
        result = await wait_until(lambda: run_when_admitted("kept", "a"))
        assert "expired" in result.error.message


async def test_description_and_status_name_the_backend(harness, backend):
    status = await harness.code.get_status()
    assert (status["ok"], status["backend"]) == (True, backend)
    assert backend in harness.engine.tools["run_code"].description.lower()


async def test_unused_standard_module_import_is_ignored(harness):
    code = "import os, json, subprocess\nfrom concurrent.futures import ThreadPoolExecutor\njson.dumps(await inc(x=1))"
    assert await harness.get_value(code) == "2"


@pytest.mark.parametrize("name", ["email", "time"])
async def test_undefined_variable_is_not_resolved_as_a_module(harness, name):
    error = await harness.get_error(f"await save(text=f'Dear {{{name}}}')")
    assert "NameError" in error.message
    assert not harness.writes


@pytest.mark.parametrize(
    "line", ["job = both()", "asyncio.create_task(both())", "asyncio.create_task(both())\nawait asyncio.sleep(0)"]
)
async def test_user_defined_coroutine_runs_or_is_reported(harness, line):
    code = f"import asyncio\nasync def both():\n    await save(text='a')\n    await save(text='b')\n{line}\n1"
    result = await harness.run_code(code)
    assert harness.writes == ["a", "b"] or "both(...) was" in result.text


@pytest.mark.parametrize("code", ["import heapq\nheapq.nlargest(1, [1])", "def f():\n    yield 1"])
async def test_monty_unsupported_feature_error_includes_dialect_hint(code):
    async with open_harness(backend="monty") as harness:
        assert "Hint: It is Monty" in (await harness.get_error(code)).message
