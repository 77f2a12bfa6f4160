"""Kill a process at a seeded point of a workflow, resume the run, and count the side effects of the tools.

One process imports the engine and forks a child for each seed, because starting Python hundreds of times would take
minutes. The project directory contains a `toolplait.yaml` whose tools call `effect`.
"""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from toolplait import Engine
from toolplait.config.config import load_config
from toolplait.store.records import UNFINISHED_STATUSES

from tests.support.paths import ROOT

_crash_plan = None


def _check_crash_point():
    """At the crash point, kill the process immediately or after a delay that expires inside the engine or the store."""
    if _crash_plan is not None:
        _crash_plan["points"] -= 1
        if _crash_plan["points"] == 0:
            if _crash_plan["delay"]:
                asyncio.get_running_loop().run_in_executor(None, _kill_process, _crash_plan["delay"])
            else:
                _kill_process(0)


def _kill_process(delay):
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGKILL)


def effect(line):
    """Append `line` to the effects file, with a crash point before and after the write."""
    _check_crash_point()
    with Path(os.environ["EFFECTS"]).open("a") as file:
        file.write(f"{line}\n")
    _check_crash_point()


def read_effects(directory, seed):
    file = Path(directory) / f"effects-{seed}"
    return file.read_text().splitlines() if file.exists() else []


def kill_and_resume(directory, seeds, tool, arguments, points):
    """Return, for each seed, the kill count, whether a call was settled manually, and the final result.

    A child is killed at one of its first `points` crash points (two per effect). Half of the resuming processes are
    killed too. A write with an unknown outcome is settled as applied if its `line` argument is in the effects file.
    """
    job = json.dumps({"tool": tool, "arguments": arguments, "points": points, "seeds": list(seeds)})
    command = [sys.executable, "-c", "from tests.store.crash_harness import main; main()", str(directory), job]
    process_result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert process_result.returncode == 0, process_result.stderr
    return [json.loads(line) for line in process_result.stdout.splitlines()]


async def _run_to_completion(config, job, seed):
    async with Engine.from_config(config, approve=lambda _: True) as engine:
        for run in await engine.store.history.list_runs(1):
            if run.session == str(seed):
                result = await engine.resume(run.id)
                break
        else:
            result = await engine.call(job["tool"], job["arguments"], session=str(seed))
        while (await engine.store.history.get_run(result.run_id)).status in UNFINISHED_STATUSES:
            unsettled_calls = await engine.store.recovery.list_unsettled_calls(result.run_id)
            assert unsettled_calls, result
            for call in unsettled_calls:
                line = call.arguments["line"]
                was_applied = line in read_effects(config.directory, seed)
                await engine.store.recovery.settle_call(result.run_id, call.step, happened=was_applied, result=line)
                (config.directory / f"settled-{seed}").touch()
            result = await engine.resume(result.run_id)
        (config.directory / f"result-{seed}").write_text(json.dumps(result.to_dict()))


def _run_in_child(config, job, seed, crash_plan):
    """Run `job` in a forked child and return True if the child was killed."""
    global _crash_plan
    if child_pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"seed {seed} ended with {status}"
        return status != 0
    try:
        _crash_plan = crash_plan
        os.environ["EFFECTS"] = str(config.directory / f"effects-{seed}")
        asyncio.run(_run_to_completion(config, job, seed))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    config, job = load_config(Path(sys.argv[1]) / "toolplait.yaml"), json.loads(sys.argv[2])

    async def preload_modules():
        async with Engine.from_config(config, store=None):
            pass

    asyncio.run(preload_modules())
    for seed in job["seeds"]:
        rng = random.Random(seed)
        kill_count = 0
        for points in [job["points"], job["points"] // 3 + 1][: rng.randint(1, 2)]:
            crash_plan = {"points": rng.randint(1, points), "delay": rng.choice([0, rng.uniform(0, 0.002)])}
            kill_count += _run_in_child(config, job, seed, crash_plan)
        _run_in_child(config, job, seed, None)
        result = json.loads((config.directory / f"result-{seed}").read_text())
        was_settled = (config.directory / f"settled-{seed}").exists()
        print(json.dumps({"seed": seed, "kills": kill_count, "settled": was_settled, "result": result}), flush=True)
