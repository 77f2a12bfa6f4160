"""Sandboxed programs return the same results as CPython."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.harness import open_harness
from tests.support.paths import get_shared_data_path

PROGRAMS = (Path(__file__).parent / "programs.txt").read_text(encoding="utf-8").split("----\n")


def run_in_unconfined_python(code):
    tree = ast.parse(code)
    last = ast.unparse(tree.body.pop())
    script = f"{ast.unparse(tree)}\n_value = {last}\nimport json\nprint('\\0' + json.dumps(_value))"
    process = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True, check=True)
    stdout, _, value = process.stdout.partition("\0")
    return {"result": json.loads(value), "stdout": stdout}


@pytest.mark.parametrize("code", PROGRAMS, ids=range(len(PROGRAMS)))
async def test_program_result_matches_cpython(cpython, code):
    expected = run_in_unconfined_python(code)
    assert (await cpython.run_code(code)).unwrap() == expected
    # With external data, any attribute may be a key, so the program is compiled differently.
    assert (await cpython.run_code(code, inputs={"unused": 1})).unwrap() == expected


async def test_public_sample_of_programs_runs(cpython):
    for line in get_shared_data_path("programs/programs.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        assert await cpython.get_value(case["code"], inputs={"unused": 1}) == case["expected"], case["name"]


async def test_long_chains_compile(cpython):
    branches = "".join(f"elif n == {n}:\n    {n * 2}\n" for n in range(1, 300))
    assert await cpython.get_value(f"n = {' + '.join('1' * 600)} - 400\nif not n:\n    0\n{branches}") == 400


async def test_runs_share_nothing(cpython):
    code = "import random, json\nseen = hasattr(json.dumps, 'mark')\njson.dumps.mark = 1\n[seen, random.random()]"
    runs = [await cpython.get_value(code) for _ in range(5)]
    assert not any(has_mark for has_mark, _ in runs)
    assert len({number for _, number in runs}) == 5


async def test_local_time_is_the_engines(monkeypatch):
    monkeypatch.setenv("TZ", "EET-2")
    async with open_harness(backend="cpython") as harness:
        code = "[time.mktime((1970, 1, 2, 0, 0, 0, 0, 0, 0)), datetime.datetime.fromtimestamp(0).hour]"
        assert await harness.get_value(code) == [79200, 2]


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("import socket", "Only pure standard modules"),
        ("import os\nos.listdir()", "no files"),
        ("import os\nos.path.exists('notes.txt')", "no files"),
        ("_warm_up", "not defined"),
        ("import subprocess\nsubprocess.run", "Only pure standard modules"),
        ("import numpy\n'it is installed'", "Only pure standard modules"),
        ("from json import tool", "cannot import"),
        ("import random\nrandom._os", "no attribute"),
        ("import sys\nsys.modules", "no attribute"),
        ("from pathlib import Path\nPath('notes.txt').read_text()", "no files"),
        ("().__class__.__mro__[1].__subclasses__()", "not allowed"),
        ("import importlib\nimportlib.import_module('socket')", "Only pure standard modules"),
        ("import builtins\nbuiltins.open", "no attribute"),
        ("import threading\nthreading.Thread", "no files, network, threads"),
        ("import sqlite3\nsqlite3.connect('orders.db')", ":memory:"),
        ("getattr(inc, '__glo' + 'bals__')", "not allowed"),
        ("(x for x in []).gi_frame", "not allowed"),
        ("__import__('socket')", "Only pure standard modules"),
        ("eval('1')", "builtin is unavailable"),
        ("yield 1", "'yield' outside function"),
        ("def f():\n    await inc(x=1)", "async def"),
        ("r = await find(email='a')\nr['address']['citty']", "Did you mean 'city'?"),
        ("r = await find(email='a')\nr.emial", "Did you mean 'email'?"),
        ("await inc(x=1)\nnext(iter([]))", "StopIteration"),
        ("await asyncio.Event().wait()", "can never complete"),
        (
            "async def one(n):\n    await save(text='a')\njobs = [one(n) for n in range(2)]\n1",
            "one(...) was never awaited",
        ),
        ("'\\ud800'", "surrogate"),
        ("import sys\nsys.exit(3)", "SystemExit: 3"),
    ],
)
async def test_error_message_states_the_reason(cpython, code, expected_message):
    error = await cpython.get_error(code)
    assert error.code == "code_error"
    assert expected_message in error.message


async def test_loop_reads_fields_of_both_dicts_and_objects(cpython):
    code = """
class Row:
    a, b = 3, 4
sums = []
for row in [{"a": 1, "b": 2}, Row(), {"a": 5, "b": 6}]:
    sums.append(await inc(x=row.a + row.b))
for row in [types.SimpleNamespace(a={"a": 7})]:
    row = row.a
    sums.append(row.a + row.a)
sums
"""
    assert await cpython.get_value(code) == [4, 8, 12, 14]


async def test_tool_can_be_passed_to_thread_pool_or_read_from_globals(cpython):
    code = "with concurrent.futures.ThreadPoolExecutor() as pool:\n    list(pool.map(globals()['inc'], [1, 2]))"
    assert await cpython.get_value(f"import concurrent.futures\n{code}") == [2, 3]


async def test_dynamic_import_returns_the_same_module(cpython):
    assert await cpython.get_value("import json\n__import__('json') is json") is True


async def test_tool_counts_as_a_coroutine_function(cpython):
    code = "[m.iscoroutinefunction(f) for m in (asyncio, inspect) for f in (inc, call_tool, lambda: 1)]"
    assert await cpython.get_value(f"import asyncio, inspect\n{code}") == [True, True, False] * 2


async def test_blocked_import_raises_catchable_import_error(cpython):
    assert await cpython.get_value("try:\n    import socket\n    'yes'\nexcept ImportError:\n    'no'") == "no"


async def test_session_keeps_an_import_for_its_next_program(cpython):
    await cpython.get_value("import os, subprocess\nfrom math import pi\n1", session="imports")
    assert await cpython.get_value("[os.path.basename('a/b'), int(pi)]", session="imports") == ["b", 3]


async def test_exit_with_zero_is_no_failure_and_drops_no_call(cpython):
    code = "asyncio.create_task(save(text='last'))\nawait asyncio.sleep(0)\nsys.exit(0)"
    assert (await cpython.run_code(code)).value == {"result": None, "stdout": ""}
    assert "last" in cpython.writes


@pytest.mark.parametrize("failure", ["ast.literal_eval('{')", "getattr(inc, '__glo' + 'bals__')"])
async def test_failure_after_write_does_not_report_that_nothing_ran(cpython, failure):
    error = await cpython.get_error(f"await save(text='a')\n{failure}")
    assert error.code == "partial"
    assert "Nothing was run" not in error.message


async def test_unawaited_coroutine_from_earlier_program_is_reported(cpython):
    await cpython.get_value("async def store():\n    await save(text='b')", session="earlier")
    assert "store(...) was never awaited" in (await cpython.get_error("job = store()", session="earlier")).message


async def test_unawaited_task_runs_and_its_failure_is_reported(cpython):
    result = await cpython.run_code("asyncio.create_task(save(text='late'))\nasyncio.create_task(fail())\n1")
    assert "late" in cpython.writes
    assert "never awaited, and failed with ToolError: no such order" in result.value["stdout"]


async def test_failed_gather_makes_no_more_calls(cpython):
    code = """
async def two_steps():
    await pause(seconds=5)
    await save(text="unwanted")
try:
    await asyncio.gather(two_steps(), fail())
except ToolError:
    "stopped"
"""
    value = (await cpython.run_code(code)).value
    assert (value["result"], "unwanted" in cpython.writes) == ("stopped", False)
    assert "failed gather" in value["stdout"]


async def test_unawaited_gather_runs_and_its_failure_is_reported(cpython):
    result = await cpython.run_code("asyncio.gather(fail(), save(text='gathered'))\n1")
    assert "gathered" in cpython.writes
    assert "a gather was never awaited, and failed" in result.value["stdout"]


async def test_task_pending_at_exit_is_reported(cpython):
    result = await cpython.run_code("async def later():\n    await asyncio.sleep(9)\nasyncio.create_task(later())\n1")
    assert "later(...) was still waiting" in result.value["stdout"]


async def test_program_can_time_out_a_slow_read(cpython):
    code = "try:\n    await asyncio.wait_for(pause(seconds=50), 0.01)\nexcept TimeoutError:\n    await inc(x=1)"
    assert await cpython.get_value(code) == 2


async def test_cancelled_in_flight_write_is_reported(cpython):
    code = """
job = asyncio.create_task(slow_save(text="anyway"))
with contextlib.suppress(ToolError):
    await fail_after_write_start()
job.cancel()
await asyncio.sleep(0)
await wait_at_barrier(parties=1)
"nothing was saved"
"""
    stdout = (await cpython.run_code(code)).value["stdout"]
    assert "anyway" in cpython.writes
    assert stdout == '[the program stopped waiting, but this had begun: slow_save {"text":"anyway"} -> ok]\n'


async def test_task_group_failure_keeps_the_tools_code(cpython):
    error = await cpython.get_error("async with asyncio.TaskGroup() as group:\n    group.create_task(wipe())")
    assert error.code == "denied"


async def test_failed_program_leaves_no_task_for_the_next_one(cpython):
    code = "async def later():\n  try:\n    await asyncio.sleep(0.01)\n  finally:\n    await save(text='ghost')\n"
    await cpython.get_error(f"{code}asyncio.create_task(later())\nawait asyncio.sleep(0)\n1 / 0", session="s")
    assert await cpython.get_value("await asyncio.sleep(0.05)\n1", session="s") == 1
    assert "ghost" not in cpython.writes


async def test_large_values_round_trip(cpython):
    assert await cpython.get_value("len((await echo(value='é' * 3_000_000)).value)") == 3_000_000
