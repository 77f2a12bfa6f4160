"""Programs run through `run_code`, compared with Monty called directly.

Each run uses a new worker or Monty session, starts 10 ms after the previous one, and has unique source. toolplait's
timings include the call pipeline, with validation, for the program and for each call that it makes. An argument sets
the number of back-to-back runs, after which processes, descriptors and memory are measured again.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

import psutil
from pydantic_monty import AsyncMonty
from toolplait import CodeMode, Engine, tool
from toolplait.cli.output import print_table

from benchmarks.timing import measure_medians, print_comparison

_DELAY_SECONDS = 0.01
_DEFAULT_RUN_COUNT = 1000
_ORDERS = [
    {"id": n, "shop": f"shop-{n % 7}", "total": n * 37 % 900, "items": ["pen", "ink"], "memo": f"sale number {n}"}
    for n in range(20_000)
]
_AGGREGATION_PROGRAM = """
orders = await list_orders()
by_shop = {}
for floor in (0, 100, 200, 300, 400):
    for order in orders:
        if order["total"] >= floor and "sale" in order["memo"]:
            by_shop[order["shop"]] = by_shop.get(order["shop"], 0) + order["total"] * len(order["items"])
max(by_shop.values()) + SERIAL
"""
# The label, the program, the round count and the target speedup.
_PROGRAMS = [
    ("tiny", "SERIAL + 1", 101, None),
    ("3 calls", "a = await double(n=SERIAL)\nb = await double(n=a)\nawait double(n=b)", 101, None),
    ("200 calls in a row", "total = 0\nfor n in range(200):\n    total += await double(n=n)\ntotal + SERIAL", 41, None),
    (
        "200 calls gathered",
        "import asyncio\nsum(await asyncio.gather(*[double(n=n) for n in range(200)])) + SERIAL",
        41,
        None,
    ),
    ("20,000 rows", "len(await list_orders()) + SERIAL", 15, 3.0),
    ("crunch 100,000 rows", _AGGREGATION_PROGRAM, 15, 3.0),
]
_LOOPS = {
    "loop over dicts": """
def work():
    rows, total = [{"a": n, "b": str(n)} for n in range(1000)], 0
    for _ in range(500):
        for row in rows:
            if row["b"].endswith("7"):
                total += row["a"]
    return total
""",
    "loop over objects": """
class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y
def work():
    points, total = [Point(n, n % 9) for n in range(1000)], 0
    for _ in range(500):
        for point in points:
            total += point.x * point.y
    return total
""",
}
_serials = count()


async def double(n: int) -> int:
    return n * 2


async def list_orders() -> list[dict[str, Any]]:
    return _ORDERS


ProgramRunner = Callable[[str], Awaitable[Any]]


def _build_unique_run(run: ProgramRunner, template: str) -> Callable[[], Awaitable[object]]:
    return lambda: run(template.replace("SERIAL", str(next(_serials))))


async def _compare_runners(run_toolplait: ProgramRunner, run_monty: ProgramRunner) -> None:
    rows = []
    for label, program, rounds, target in _PROGRAMS:
        fixed_program = program.replace("SERIAL", "0")
        assert await run_toolplait(fixed_program) == await run_monty(fixed_program)
        timings = await measure_medians(
            {"ours": _build_unique_run(run_toolplait, program), "monty": _build_unique_run(run_monty, program)},
            rounds,
            _DELAY_SECONDS,
        )
        rows.append((label, timings["ours"], "Monty", timings["monty"], target))
    means = [statistics.geometric_mean(row[column] for row in rows) for column in (1, 3)]
    rows.append(("geometric mean", means[0], "Monty", means[1], 2.0))
    for label, loop in _LOOPS.items():
        # With a tool call, as in a real program, any attribute may be a key of a result.
        program = f"{loop}\nawait double(n=SERIAL)\nwork()"
        timings = await measure_medians(
            {
                "ours": _build_unique_run(run_toolplait, program),
                "plain": _build_unique_run(_run_unconfined, f"{loop}\nwork()"),
            },
            15,
            _DELAY_SECONDS,
        )
        rows.append((label, timings["ours"], "plain CPython", timings["plain"], round(1 / 1.3, 2)))
    print_comparison(rows)


async def _run_unconfined(source: str) -> None:
    exec(source, {})


async def _measure_throughput(run: ProgramRunner, runs: int) -> str:
    run_once, start = _build_unique_run(run, "SERIAL + 1"), time.perf_counter()
    for _ in range(runs):
        await run_once()
    return f"{runs / (time.perf_counter() - start):,.0f}"


async def _measure_resources(label: str) -> tuple[str, int, int, str]:
    await asyncio.sleep(0.5)
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    memory = sum(process.memory_info().rss for process in processes)
    return label, len(processes), sum(process.num_fds() for process in processes[:2]), f"{memory / 1e6:.1f} MB"


async def main(runs: int = _DEFAULT_RUN_COUNT) -> None:
    async with Engine(tool(double, effect="read"), tool(list_orders, effect="read"), CodeMode()) as engine:

        async def run_toolplait(source: str) -> Any:
            return (await engine.call("run_code", {"code": source})).unwrap()["result"]

        async with AsyncMonty() as pool:

            async def run_monty(source: str) -> Any:
                async with pool.checkout() as session:
                    return await session.feed_run(
                        source, external_lookup={"double": double, "list_orders": list_orders}
                    )

            await _compare_runners(run_toolplait, run_monty)
            monty_rate = await _measure_throughput(run_monty, 2000)
        before = await _measure_resources("before")
        print(
            f"\nBack to back, runs a second: "
            f"toolplait {await _measure_throughput(run_toolplait, runs)}, Monty {monty_rate}\n"
        )
        after = await _measure_resources(f"after {runs:,} runs")
        print_table(("", "processes", "descriptors", "memory"), [before, after])


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
