"""Workflows compared with graph engines on the same workload, and their scaling.

Validation, policy and timeouts are enabled.
"""

import asyncio
import gc
import json
import operator
import random
import tempfile
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path
from typing import Annotated, TypedDict

import agent_framework as agents
import pydantic_graph
from langgraph import graph as langgraph
from langgraph.types import Send
from toolplait import Engine, Workflows, tool
from toolplait.cli.output import print_table
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.source import restore_tools

from benchmarks.timing import format_duration, measure_medians, print_comparison

STEP_COUNT, ITEM_COUNT, GRAPH_COUNT = 100, 1000, 5
FAN_OUT = "input: {n: integer}\nsteps: {each: {for: x in range(n), call: inc, with: {x: =x}}}"


async def inc(x: int) -> int:
    return x + 1


async def nap(seconds: float, after: list[int]) -> int:
    await asyncio.sleep(seconds)
    return 0


def build_chain_yaml(length):
    steps = [f"  s{n + 1}:\n    call: inc\n    with: {{x: =s{n}}}" for n in range(length)]
    return "\n".join(["input: {s0: integer}", "steps:", *steps])


def generate_sleep_graph(seed):
    """Return a random graph of 40 reads, and the duration of its critical path."""
    rng, steps, end_times = random.Random(seed), {}, {}
    for number in range(40):
        dependencies = rng.sample(list(end_times), min(len(end_times), rng.randint(0, 3)))
        seconds = rng.uniform(0.02, 0.25)
        steps[f"s{number}"] = {
            "call": "nap",
            "with": {"seconds": seconds, "after": [f"={name}" for name in dependencies]},
        }
        end_times[f"s{number}"] = seconds + max((end_times[name] for name in dependencies), default=0)
    return json.dumps({"steps": steps, "output": [f"={name}" for name in steps]}), max(end_times.values())


def build_checked_runner(expected, run):
    async def run_and_check():
        assert await run() == expected

    return run_and_check


def build_pydantic_graph_runners():
    async def run_step(context):
        return await inc(context.inputs)

    chain_graph = pydantic_graph.GraphBuilder(input_type=int, output_type=int)
    nodes = [chain_graph.step(run_step, node_id=f"s{number}") for number in range(STEP_COUNT)]
    for source, target in pairwise([chain_graph.start_node, *nodes, chain_graph.end_node]):
        chain_graph.add(chain_graph.edge_from(source).to(target))
    fan_out_graph = pydantic_graph.GraphBuilder(input_type=list[int], output_type=list[int])
    map_node, join_node = (
        fan_out_graph.step(run_step),
        fan_out_graph.join(pydantic_graph.reduce_list_append, initial_factory=list),
    )
    fan_out_graph.add(fan_out_graph.edge_from(fan_out_graph.start_node).map().to(map_node))
    for source, target in pairwise([map_node, join_node, fan_out_graph.end_node]):
        fan_out_graph.add(fan_out_graph.edge_from(source).to(target))
    chain_graph, fan_out_graph = chain_graph.build(), fan_out_graph.build()

    async def run_fan_out():
        return sorted(await fan_out_graph.run(inputs=list(range(ITEM_COUNT))))

    return lambda: chain_graph.run(inputs=0), run_fan_out


def build_langgraph_runners():
    class CounterState(TypedDict):
        x: int

    class FanOutState(TypedDict):
        values: Annotated[list, operator.add]

    async def run_step(state):
        return {"x": await inc(state["x"])}

    async def process_item(x):
        return {"values": [await inc(x)]}

    chain_graph = langgraph.StateGraph(CounterState).add_sequence(
        [(f"s{number}", run_step) for number in range(STEP_COUNT)]
    )
    chain_graph = chain_graph.set_entry_point("s0").compile()
    fan_out_graph = langgraph.StateGraph(FanOutState).add_node("item", process_item)
    fan_out_graph = fan_out_graph.add_conditional_edges(
        langgraph.START, lambda _: [Send("item", x) for x in range(ITEM_COUNT)]
    ).compile()

    async def run_chain():
        return (await chain_graph.ainvoke({"x": 0}, {"recursion_limit": 2 * STEP_COUNT}))["x"]

    async def run_fan_out():
        return (await fan_out_graph.ainvoke({"values": []}))["values"]

    return run_chain, run_fan_out


def build_agent_framework_runner():
    class IncrementExecutor(agents.Executor):
        @agents.handler
        async def handle_value(self, x: int, context: agents.WorkflowContext[int, int]) -> None:
            emit = context.yield_output if x == STEP_COUNT - 1 else context.send_message
            await emit(await inc(x))

    executors = [IncrementExecutor(id=f"s{number}") for number in range(STEP_COUNT)]
    flow = (
        agents.WorkflowBuilder(start_executor=executors[0], max_iterations=2 * STEP_COUNT).add_chain(executors).build()
    )

    async def run_chain():
        return (await flow.run(0)).get_outputs()[0]

    return run_chain


async def compare_with_peers(engine):
    async def call_workflow(name, **arguments):
        return (await engine.call(name, arguments)).unwrap()

    chains = {"toolplait": lambda: call_workflow("chain", s0=0), "Agent Framework": build_agent_framework_runner()}
    fans = {"toolplait": lambda: call_workflow("fan_out", n=ITEM_COUNT)}
    chains["pydantic-graph"], fans["pydantic-graph"] = build_pydantic_graph_runners()
    chains["LangGraph"], fans["LangGraph"] = build_langgraph_runners()
    rows = []
    for label, runners, size, expected, target in [
        (f"step of a chain of {STEP_COUNT}", chains, STEP_COUNT, STEP_COUNT, 10),
        (f"item of a fan-out of {ITEM_COUNT:,}", fans, ITEM_COUNT, list(range(1, ITEM_COUNT + 1)), 20),
    ]:
        timings = await measure_medians(
            {name: build_checked_runner(expected, run) for name, run in runners.items()}, rounds=15
        )
        toolplait_seconds = timings.pop("toolplait") / size
        rows += [(label, toolplait_seconds, peer, seconds / size, target) for peer, seconds in timings.items()]
    print_comparison(rows)


async def measure_scaling(engine, critical_paths):
    overheads = []
    for name, critical_path in critical_paths.items():
        start = time.perf_counter()
        (await engine.call(name)).unwrap()
        overheads.append((time.perf_counter() - start) / critical_path - 1)
    rows = [("sleeping reads, over the critical path", f"{max(overheads):.1%} at worst", "5%", max(overheads) <= 0.05)]

    async def run_loop(size):
        (await engine.call("fan_out", {"n": size})).unwrap()

    async def check_chain(length):
        restore_tools({"chain.yaml": build_chain_yaml(length)}, get_runtime(engine))

    for operation, unit, work, base_size in [
        ("a for", "item", run_loop, 10_000),
        ("checking a file", "step", check_chain, 100),
    ]:
        timings = await measure_medians(
            {size: lambda size=size, work=work: work(size) for size in (base_size, 10 * base_size)}, rounds=3
        )
        small_seconds, large_seconds = (seconds / size for size, seconds in timings.items())
        label = f"{operation}, per {unit}, at {base_size:,} and {10 * base_size:,}"
        rows.append(
            (
                label,
                f"{format_duration(small_seconds)}, {format_duration(large_seconds)}",
                "linear",
                large_seconds < 1.5 * small_seconds,
            )
        )
    tracemalloc.start()
    await run_loop(100_000)
    peak = tracemalloc.get_traced_memory()[1] / 100_000
    tracemalloc.stop()
    # An item and its result are an integer and a pointer each, and the result is also encoded and decoded once.
    rows.append(("a for of 100,000, peak memory per item", f"{peak:.0f} bytes", "its values only", peak < 150))
    print_table(("work", "toolplait", "target", ""), [(*row[:3], "met" if row[3] else "MISSED") for row in rows])


async def main():
    graphs = {f"graph{seed}": generate_sleep_graph(seed) for seed in range(GRAPH_COUNT)}
    files = {"chain": build_chain_yaml(STEP_COUNT), "fan_out": FAN_OUT} | {
        name: text for name, (text, _) in graphs.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, f"{name}.yaml").write_text(text)
        async with Engine(tool(effect="read")(inc), tool(effect="read")(nap), Workflows(directory)) as engine:
            await compare_with_peers(engine)
            print()
            # A full collection would traverse every object that the peers loaded, and inflate the timing of the larger
            # size.
            gc.collect()
            gc.freeze()
            await measure_scaling(engine, {name: seconds for name, (_, seconds) in graphs.items()})


if __name__ == "__main__":
    asyncio.run(main())
