import asyncio
import json
import signal
import subprocess
from collections import Counter

import anyio
import pytest
from toolplait import Engine, Workflows, tool

from tests.store.crash_harness import kill_and_resume, read_effects
from tests.support.cli import TOOLPLAIT, run_cli

LEDGER_TOOLS = """
from tests.store.crash_harness import effect
from toolplait import tool

@tool
async def post(line: str) -> str:
    effect(line)
    return line

@tool(effect="idempotent")
async def mark(line: str) -> str:
    effect(line)
    return line

@tool(effect="read")
async def accounts() -> list[int]:
    return list(range(6))
"""

PAYROLL_WORKFLOW = """
name: payroll
steps:
  batch: {value: =uuid()}
  opened: {call: post, with: {line: '=f"open {batch}"'}}
  ids: {call: accounts}
  paid:
    for: n in ids
    steps:
      fee: {if: =n % 2 == 0, call: post, with: {line: '=f"fee {n} {batch}"'}}
      pay: {call: post, with: {line: '=f"pay {n} {batch}"'}}
    output: =pay
  marked: {for: n in ids, call: mark, with: {line: '=f"mark {n} {batch}"'}}
  mailed: {for: n in ids, parallel: 3, call: post, with: {line: '=f"mail {n} {batch}"'}}
  never: {if: =len(paid) > 6, call: post, with: {line: never}}
  closed: {call: post, with: {line: '=f"close {batch}"'}}
output: {batch: =batch, paid: =paid}
"""


@pytest.mark.timeout(900)
def test_two_hundred_kills_neither_duplicate_nor_lose_writes(tmp_path, store):
    (tmp_path / "toolplait.yaml").write_text(f"python: ledger.py\nworkflows: payroll.yaml\ncode: false\nstore: {store}")
    (tmp_path / "ledger.py").write_text(LEDGER_TOOLS)
    (tmp_path / "payroll.yaml").write_text(PAYROLL_WORKFLOW)
    trials = kill_and_resume(tmp_path, range(200), "payroll", {}, points=44)
    for trial in trials:
        batch = trial["result"]["value"]["batch"]
        effect_counts = Counter(read_effects(tmp_path, trial["seed"]))
        names = ["open", "close", "fee 0", "fee 2", "fee 4"]
        names += [f"{kind} {n}" for kind in ("pay", "mark", "mail") for n in range(6)]
        assert set(effect_counts) == {f"{name} {batch}" for name in names}, trial
        assert [line for line, count in effect_counts.items() if count > 1 and not line.startswith("mark")] == [], trial
        assert trial["result"]["value"]["paid"] == [f"pay {n} {batch}" for n in range(6)]
    assert sum(trial["kills"] for trial in trials) >= 200
    assert 20 < sum(trial["settled"] for trial in trials) < 200


CRASHING_TOOLS = """
import os, signal
from pathlib import Path
from toolplait import tool

@tool
def pay(to: str, die: str = "") -> dict:
    armed = Path("armed").exists()
    if die == "before" and armed:
        os.kill(os.getpid(), signal.SIGKILL)
    with open("paid", "a") as file:
        file.write(to)
    if die == "after" and armed:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"id": to.upper()}
"""

THREE_STEP_WORKFLOW = """
name: three
input: {die: string}
steps:
  a: {call: pay, with: {to: a}}
  b: {call: pay, with: {to: b, die: =die}}
  c: {call: pay, with: {to: c}}
output: {ids: "=[a.id, b.id, c.id]"}
"""


@pytest.fixture
def run_until_killed(tmp_path, store):
    """Return a function that runs a command until its process is killed and returns the run ID."""
    (tmp_path / "toolplait.yaml").write_text(f"python: dying.py\nworkflows: three.yaml\nstore: {store}")
    (tmp_path / "dying.py").write_text(CRASHING_TOOLS)
    (tmp_path / "three.yaml").write_text(THREE_STEP_WORKFLOW)

    def run_command(*command):
        (tmp_path / "armed").touch()
        assert subprocess.run([TOOLPLAIT, *command], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
        (tmp_path / "armed").unlink()
        (run_record,) = json.loads(run_cli("runs", "--json", cwd=tmp_path).stdout)
        assert run_record["status"] == "interrupted"
        return run_record["id"]

    return run_command


@pytest.mark.parametrize(
    ("crash_point", "resolution_flags"),
    [("before", ["--did-not-happen"]), ("after", ["--happened", "--result", '{"id": "B"}'])],
)
def test_in_flight_write_suspends_run_until_settled(run_until_killed, tmp_path, crash_point, resolution_flags):
    run_id = run_until_killed("call", "three", f"die={crash_point}")
    resume_result = run_cli("resume", run_id, "--json", cwd=tmp_path)
    assert (resume_result.returncode, json.loads(resume_result.stdout)["error"]["code"]) == (1, "outcome_unknown")
    assert f"toolplait settle {run_id}" in run_cli("runs", run_id, cwd=tmp_path).stdout
    (tmp_path / "three.yaml").unlink()
    (tmp_path / "three.yaml").write_text("name: three\nsteps: {a: {value: 1}}")
    settle_result = run_cli("settle", run_id, *resolution_flags, "--json", cwd=tmp_path)
    assert json.loads(settle_result.stdout)["value"] == {"ids": ["A", "B", "C"]}
    assert json.loads(run_cli("resume", run_id, "--json", cwd=tmp_path).stdout) == json.loads(settle_result.stdout)
    assert (tmp_path / "paid").read_text() == "abc"


def test_killed_program_is_reported_with_executed_calls(run_until_killed, tmp_path):
    (tmp_path / "job.py").write_text("await pay(to='a')\nawait pay(to='b', die='after')\nawait pay(to='c')")
    run_id = run_until_killed("code", "job.py")
    resume_result = run_cli("resume", run_id, cwd=tmp_path)
    assert "outcome_unknown" in resume_result.stderr
    assert '{"to":"a"}' in resume_result.stderr
    settle_result = run_cli("settle", run_id, "--happened", "--result", "null", cwd=tmp_path)
    assert settle_result.stderr.startswith("partial: The program")
    assert '"to":"b"' in settle_result.stderr
    assert (tmp_path / "paid").read_text() == "ab"


async def test_only_one_of_several_engines_resumes_a_run(tmp_path, store):
    (tmp_path / "flow.yaml").write_text("name: flow\nsteps:\n  sure: {ask: Go on}\n  paid: {call: pay}")
    payments, all_attempted = [], anyio.Event()

    @tool
    async def pay() -> None:
        payments.append(1)
        await all_attempted.wait()

    def build_engine():
        return Engine(pay, Workflows(tmp_path), store=store)

    async with build_engine() as first_engine, build_engine() as second_engine, build_engine() as third_engine:
        pending_result = await first_engine.call("flow")
        resume_calls = [
            engine.resume(pending_result.run_id, approve=lambda _: True)
            for engine in (first_engine, second_engine, third_engine)
        ]
        completions = asyncio.as_completed(resume_calls)
        assert [(await next(completions)).error.code for _ in range(2)] == ["conflict"] * 2
        all_attempted.set()
        assert (await next(completions)).ok
    assert payments == [1]


async def test_run_with_missing_tool_remains_resumable(tmp_path, store):
    (tmp_path / "flow.yaml").write_text("name: flow\nsteps:\n  sure: {ask: Go on}\n  paid: {call: pay}")
    pay = tool(name="pay")(lambda: None)
    async with Engine(pay, Workflows(tmp_path), store=store) as engine:
        pending_result = await engine.call("flow")
    async with Engine(store=store, approve=lambda _: True) as engine:
        assert (await engine.resume(pending_result.run_id)).error.code == "unavailable"
    async with Engine(pay, store=store, approve=lambda _: True) as engine:
        assert (await engine.resume(pending_result.run_id)).ok
