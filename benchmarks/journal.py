"""A journaled step compared with LangGraph checkpointing to SQLite, on a chain of 100 increment steps."""

import os
import tempfile
import time
import uuid
from itertools import pairwise
from pathlib import Path
from typing import TypedDict

import anyio
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from toolplait import Engine, Workflows, tool

from benchmarks.timing import format_duration, measure_medians, print_comparison

STEP_COUNT = 100


async def add_one(x: int) -> int:
    return x + 1


class CounterState(TypedDict):
    x: int


def write_chain(directory: Path, effect: str) -> None:
    steps = [f"  s{n + 1}: {{call: {effect}, with: {{x: =s{n}}}}}" for n in range(STEP_COUNT)]
    lines = [f"name: {effect}_chain", "input: {s0: integer}", "steps:", *steps, f"output: {{x: =s{STEP_COUNT}}}"]
    (directory / f"{effect}.yaml").write_text("\n".join(lines))


def build_langgraph_runner(saver: AsyncSqliteSaver):
    async def increment_state(state: CounterState) -> CounterState:
        return {"x": await add_one(state["x"])}

    names = [f"s{n}" for n in range(STEP_COUNT)]
    graph = StateGraph(CounterState)
    for name in names:
        graph.add_node(name, increment_state)
    for first, second in pairwise([START, *names, END]):
        graph.add_edge(first, second)
    compiled = graph.compile(checkpointer=saver)

    async def run_chain() -> None:
        config = {"recursion_limit": 2 * STEP_COUNT, "configurable": {"thread_id": uuid.uuid4().hex}}
        assert await compiled.ainvoke({"x": 0}, config, durability="sync") == {"x": STEP_COUNT}

    return run_chain


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        tools = [tool(name=effect, effect=effect)(add_one) for effect in ("read", "write")]
        for step_tool in tools:
            write_chain(directory, step_tool.name)

        def build_toolplait_runner(chain: str):
            async def run_chain() -> None:
                assert (await engine.call(chain, {"s0": 0})).value == {"x": STEP_COUNT}
                # Reads are recorded in batches, and the batch is part of their cost.
                await engine.store.wait_for_backlog()

            return run_chain

        async def run_fsyncs() -> None:
            for _ in range(STEP_COUNT):
                os.pwrite(probe.fileno(), time.time_ns().to_bytes(4096), 0)
                os.fdatasync(probe.fileno())

        async with (
            Engine(*tools, Workflows(directory), store=directory / "store.db") as engine,
            AsyncSqliteSaver.from_conn_string(str(directory / "checkpoints.db")) as saver,
        ):
            with (directory / "probe").open("wb") as probe:
                runners = {
                    "read": build_toolplait_runner("read_chain"),
                    "write": build_toolplait_runner("write_chain"),
                    "fsync": run_fsyncs,
                }
                timings = await measure_medians(runners | {"peer": build_langgraph_runner(saver)}, rounds=31)
    step_seconds = {name: seconds / STEP_COUNT for name, seconds in timings.items()}
    print_comparison(
        [
            ("journalled read step", step_seconds["read"], "LangGraph on SQLite", step_seconds["peer"], 20),
            (
                "journalled write step, with its fsync",
                step_seconds["write"],
                "LangGraph on SQLite",
                step_seconds["peer"],
                3,
            ),
        ]
    )
    print(f"One write and fsync of a page on this disk: {format_duration(step_seconds['fsync'])}")


if __name__ == "__main__":
    anyio.run(main)
