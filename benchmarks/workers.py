"""Detached runs on one and two workers compared with DBOS steps: three writes per run, on a local Postgres."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dbos import DBOS, DBOSClient
from toolplait import Engine, tool
from toolplait.cli.output import print_table

from benchmarks.timing import format_duration
from tests.support.postgres import run_server

RUN_COUNT, SINGLE_RUN_COUNT, CONCURRENCY = 600, 40, 32
FLOW = """
name: three
input: {x: integer}
steps:
  a: {call: add_one, with: {x: =x}}
  b: {call: add_one, with: {x: =a}}
  c: {call: add_one, with: {x: =b}}
output: {x: =c}
"""


@tool
async def add_one(x: int) -> int:
    return x + 1


async def run_dbos_worker(url: str, name: str) -> None:
    DBOS(config={"name": "peer", "system_database_url": url, "application_version": "1", "executor_id": name,
                 "log_level": "WARNING"})  # fmt: skip
    step = DBOS.step(name="add_one")(add_one.function)

    @DBOS.workflow(name="three")
    async def run_three_steps(x: int) -> int:
        return await step(await step(await step(x)))

    DBOS.launch()
    await DBOS.register_queue_async("runs", worker_concurrency=CONCURRENCY, polling_interval_sec=0.02)
    print("ready", file=sys.stderr, flush=True)
    await asyncio.Event().wait()


@contextmanager
def start_workers(commands: list[list[str]]):
    with ExitStack() as stack:
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            assert any("ready" in line for line in process.stderr)
        yield


async def measure_queue(submit, wait) -> tuple[float, float]:
    """Return runs per second, from the first submission to the last result, and one run's latency on an idle queue."""
    latencies = []
    for n in range(SINGLE_RUN_COUNT):
        start = time.perf_counter()
        await wait(await submit(n), n)
        latencies.append(time.perf_counter() - start)
        await asyncio.sleep(0.007 * (n % 5))
    start = time.perf_counter()
    handles = []
    for first in range(0, RUN_COUNT, 10):
        handles += await asyncio.gather(*(submit(n) for n in range(first, first + 10)))
    for n, handle in enumerate(handles):
        await wait(handle, n)
    return RUN_COUNT / (time.perf_counter() - start), statistics.median(latencies)


async def measure_toolplait(url: str, worker_count: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory) / "toolplait.yaml"
        config.write_text(f"python: benchmarks.workers\nworkflows: three.yaml\ncode: false\nstore: {url}")
        config.with_name("three.yaml").write_text(FLOW)
        with start_workers([[sys.executable, "-m", "toolplait", "-c", str(config), "worker"]] * worker_count):
            async with Engine.from_config(config) as engine:

                async def submit_run(n: int) -> str:
                    return (await engine.call("three", {"x": n}, detach=True)).run_id

                async def wait_for_run(run_id: str, n: int) -> None:
                    while (run := await engine.store.history.get_run(run_id)).ended is None:
                        await asyncio.sleep(0.005)
                    assert run.status == "ok"

                rate, latency = await measure_queue(submit_run, wait_for_run)
                start = time.perf_counter()
                for n in range(SINGLE_RUN_COUNT):
                    assert (await engine.call("three", {"x": n})).value == {"x": n + 3}
                return rate, latency, (time.perf_counter() - start) / SINGLE_RUN_COUNT


async def measure_dbos(url: str, worker_count: int) -> tuple[float, float]:
    with start_workers([[sys.executable, "-m", "benchmarks.workers", url, f"worker-{n}"] for n in range(worker_count)]):
        client = await asyncio.to_thread(DBOSClient, system_database_url=url, application_name="peer")

        async def submit_run(n: int):
            return await client.enqueue_async({"queue_name": "runs", "workflow_name": "three", "app_version": "1"}, n)

        async def wait_for_run(handle, n: int) -> None:
            assert await handle.get_result(polling_interval_sec=0.005) == n + 3

        try:
            return await measure_queue(submit_run, wait_for_run)
        finally:
            client.destroy()


async def main() -> None:
    rows = []
    with run_server() as server:
        for worker_count in (1, 2):
            rate, latency, direct = await measure_toolplait(server.create_database(), worker_count)
            peer_rate, peer_latency = await measure_dbos(server.create_database(), worker_count)
            rates = (f"{rate:.0f}", f"{peer_rate:.0f}", f"{rate / peer_rate:.2f}x")
            rows.append(
                (
                    worker_count,
                    *rates,
                    format_duration(latency),
                    format_duration(peer_latency),
                    format_duration(latency - direct),
                )
            )
    print_table(("workers", "runs/s", "DBOS runs/s", "ratio", "one run", "DBOS one run", "added by detaching"), rows)


if __name__ == "__main__":
    asyncio.run(run_dbos_worker(*sys.argv[1:]) if sys.argv[1:] else main())
