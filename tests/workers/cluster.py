"""A test project whose writes are appended to a file, and its worker processes."""

import signal
import subprocess
from collections import Counter
from contextlib import ExitStack

from toolplait import Engine

from tests.support.cli import TOOLPLAIT
from tests.support.waiting import wait_until

TOOLS = """
import asyncio, os
from pathlib import Path
from toolplait import tool

HERE = Path(__file__).parent

@tool
async def post(line: str, hold: str = "") -> str:
    await asyncio.sleep(0.005)
    with (HERE / "effects").open("a") as file:
        file.write(f"{line} {os.getpid()}\\n")
    while hold and not (HERE / hold).exists():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.005)
    return line

@tool(effect="read")
async def look(n: int) -> int:
    await asyncio.sleep(0.03)
    return n
"""

ORDER_WORKFLOW = """
name: order
input:
  n: integer
  hold: {type: string, default: ""}
  ask: {type: boolean, default: false}
steps:
  first: {call: post, with: {line: '=f"{n}a"', hold: =hold}}
  sure: {if: =ask, ask: Go on}
  seen: {call: look, with: {n: =n}}
  second: {call: post, with: {line: '=f"{seen}b"'}}
  again: {call: look, with: {n: =n}}
  third: {call: post, with: {line: '=f"{again}c"'}}
output: {last: =third}
"""


class WorkerCluster(ExitStack):
    def __init__(self, directory, store):
        super().__init__()
        self.directory = directory
        (directory / "cluster_tools.py").write_text(TOOLS)
        (directory / "order.yaml").write_text(ORDER_WORKFLOW)
        (directory / "effects").touch()
        (directory / "toolplait.yaml").write_text(
            f"python: cluster_tools.py\nworkflows: order.yaml\ncode: false\nstore: {store}\nlimits: {{lease: 4s}}\n"
        )

    def build_engine(self):
        return Engine.from_config(self.directory / "toolplait.yaml")

    async def start_worker(self):
        log_path = self.directory / f"worker-{len(list(self.directory.glob('worker-*')))}.log"
        with log_path.open("w") as file:
            process = self.enter_context(subprocess.Popen([TOOLPLAIT, "worker"], cwd=self.directory, stderr=file))
        self.callback(process.send_signal, signal.SIGKILL)
        await wait_until(lambda: "is ready" in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()
        return process

    def count_effects(self, worker=None):
        lines = [line.split() for line in (self.directory / "effects").read_text().splitlines()]
        return Counter(line for line, pid in lines if worker is None or int(pid) == worker.pid)


async def wait_for_final_status(engine, run_id):
    """Return the run `run_id` once it is no longer queued, running or interrupted."""
    return await engine.store.history.wait_for(run_id, ("queued", "running", "interrupted"))
