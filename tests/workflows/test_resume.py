import re
from collections import Counter

import anyio
from toolplait_workflows.running.simulation import SimulationState

from tests.store.crash_harness import kill_and_resume, read_effects
from tests.workflows.harness import open_workflow_engine

TOOLS = """
import asyncio, random
from toolplait import ToolError, tool
from tests.store.crash_harness import effect

@tool
async def act(line: str, fail: bool = False) -> str:
    await asyncio.sleep(random.random() / 500)
    if fail:
        raise ToolError("refused")
    effect(line)
    return line

@tool(effect="read")
async def page(at: int = 0) -> dict:
    return {"items": [at * 2, at * 2 + 1], "next": at + 1 if at < 1 else None}
"""

ALL_STEP_TYPES_WORKFLOW = """
input: {fail: boolean}
x-undo: &undo {call: act, with: {line: '=f"undo {result}"'}}
steps:
  mark: {value: '=f"{uuid()}@{now()}"'}
  numbers:
    call: page
    again: {while: =result.next is not None, with: {at: =result.next}}
    keep: =flatten([each.items for each in results])
  polled: {call: page, again: {while: =result.next is not None, with: {at: =result.next}, every: 1ms}}
  enough: {check: =len(numbers) == 4}
  opened: {call: act, with: {line: '=f"open {mark}"'}, undo: *undo}
  paused: {wait: 2ms}
  size: {ask: How many, form: {n: {type: integer, default: 1}}}
  branch: {if: =size.n > 1, value: 0, otherwise: {call: act, with: {line: '=f"branch {mark}"'}, undo: *undo}}
  caught:
    on_error: collect
    steps:
      before: {call: act, with: {line: '=f"caught {mark}"'}, undo: *undo}
      too_long: {wait: 2h}
  nested: {call: inner, with: {mark: =mark}}
  both:
    parallel: true
    steps:
      left: {call: act, with: {line: '=f"left {mark}"'}, undo: *undo}
      right: {call: act, with: {line: '=f"right {mark}"'}}
    keep: =result
    undo: {for: 'side in ["left", "right"]', call: act, with: {line: '=f"undo {side} {mark}"'}}
  items:
    for: n in numbers
    parallel: 3
    steps:
      first: {call: act, with: {line: '=f"first{n} {mark}"'}, undo: *undo}
      second: {call: act, with: {line: '=f"second{n} {mark}"', fail: =fail and n == 1}, undo: *undo}
output: =mark
finally:
  closed: {call: act, with: {line: '=f"close {mark}"'}}
"""
NESTED_WORKFLOW = """
input: {mark: string}
steps: {a: {call: act, with: {line: '=f"inner {mark}"'}, undo: {call: act, with: {line: '=f"undo {result}"'}}}}
"""
COMMON_EFFECTS = {"open", "branch", "caught", "inner", "left", "right"}


def run_crash_trials(directory, seeds, fail, points):
    (directory / "toolplait.yaml").write_text("python: acts.py\nworkflows: [job.yaml, inner.yaml]\ncode: false")
    for name, text in {"acts.py": TOOLS, "job.yaml": ALL_STEP_TYPES_WORKFLOW, "inner.yaml": NESTED_WORKFLOW}.items():
        (directory / name).write_text(text)
    trials = kill_and_resume(directory, seeds, "job", {"fail": fail}, points)
    assert sum(trial["kills"] for trial in trials) >= len(trials) * 0.8
    for trial in trials:
        lines = read_effects(directory, trial["seed"])
        assert max(Counter(lines).values()) == 1, trial
        assert len({line.split()[-1] for line in lines}) == 1, "now() and uuid() must be unchanged after a resume"
        yield trial["result"], [line.rpartition(" ")[0] for line in lines]


def test_every_step_type_resumes_after_kill(tmp_path):
    for result, lines in run_crash_trials(tmp_path, range(10), fail=False, points=30):
        assert result["ok"], result
        assert set(lines) == COMMON_EFFECTS | {f"{prefix}{n}" for prefix in ("first", "second") for n in range(4)} | {
            "close"
        }


def test_run_killed_during_failure_or_undo_undoes_each_write_once(tmp_path):
    for result, lines in run_crash_trials(tmp_path, range(20), fail=True, points=42):
        assert result["error"]["code"] == "tool_error", result
        assert re.search(r'Step "items\[1\].second"', result["error"]["message"])
        midpoint = len(lines) // 2
        assert lines[-1] == "close"
        assert set(lines[:midpoint]) >= COMMON_EFFECTS
        assert set(lines[midpoint:-1]) == {f"undo {line}" for line in lines[:midpoint]}, lines


async def test_resumed_run_waits_remaining_duration_and_uses_original_definition(tmp_path):
    text = """
    steps:
      a: {call: put, with: {x: 1}}
      committed: {call: get, with: {sets: began}}
      b: {wait: 30m}
      c: {call: put, with: {x: old}}
    """
    engine_options = {"store": tmp_path / "store.db"}
    async with (
        open_workflow_engine(tmp_path, flow=text, engine=engine_options) as (engine, harness),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(engine.call, "flow")
        await harness.get_event("began").wait()
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    async with open_workflow_engine(
        tmp_path, flow="steps: {c: {call: put, with: {x: new}}}", engine=engine_options
    ) as (engine, harness):
        with SimulationState(skipped_seconds=30 * 60).activate_simulation(), anyio.fail_after(60):
            await engine.resume((await engine.store.history.list_runs(1))[0].id)
    assert harness.log == ["old"]


async def test_resuming_cancelled_run_after_finally_runs_only_undo(tmp_path):
    text = """
    steps:
      a: {call: put, with: {x: 1}, undo: {call: put, with: {x: -1}}}
      b: {call: get, with: {sets: began, needs: resumed}}
      c: {call: put, with: {x: 2}}
    finally: {d: {call: put, with: {x: end}}}
    """
    async with open_workflow_engine(tmp_path, flow=text, engine={"store": tmp_path / "store.db"}) as (engine, harness):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(engine.call, "flow")
            await harness.get_event("began").wait()
            tasks.cancel_scope.cancel()
        harness.get_event("resumed").set()
        result = await engine.resume((await engine.store.history.list_runs(1))[0].id)
    assert ("cancelled" in result.error.message, harness.log) == (True, [1, "end", -1])
