"""The turns that distilled workflows save on held-out runs, and how mining scales.

Usage: `python -m benchmarks.distill [TRACES.jsonl]`

Runs with the same `task_id` are trials of one task, and stay on one side of each split. The tasks are halved at random,
and each half is measured with the workflows of the other, so every run is measured once per split.

A turn is saved when the workflow, started instead of an earlier recorded call, makes all of that turn's calls with the
same arguments and no write in between. Its inputs come from the recorded calls; an input that first appeared in an
earlier result of the workflow does not count. The strict metric also excludes each use that reads an input from any
call but its first, and each call that follows one that the workflow did not make.
"""

import asyncio
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from toolplait.cli.output import print_table
from toolplait.distill.mining import MinedWorkflow, mine_workflows
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.traces import RunTrace, read_traces
from toolplait.distill.turn_savings import TurnSavings, UsesByTrace, compute_total_savings, count_turns
from toolplait.distill.workflow_writer import GenerationOptions

TRACES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tau-airline-traces" / "traces.jsonl"
SPLIT_COUNT = 10
TARGET_SAVING_RATIO = 0.2


@dataclass
class SplitMeasurement:
    """The turn savings measured on one split of the tasks."""

    turns: int = 0
    saving: TurnSavings = field(default_factory=TurnSavings)
    strict: TurnSavings = field(default_factory=TurnSavings)
    max_workflow_count: int = 0
    tools: set[str] = field(default_factory=set)


def read_tasks(path: Path) -> list[list[RunTrace]]:
    lines = path.read_bytes().split(b"\n")
    tasks = defaultdict(list)
    for trace in read_traces(path):
        tasks[json.loads(lines[int(trace.label) - 1]).get("task_id", trace.label)].append(trace)
    return list(tasks.values())


async def measure_held_out_savings(tasks: list[list[RunTrace]], seed: int) -> SplitMeasurement:
    shuffled = random.Random(seed).sample(tasks, len(tasks))
    halves = [[trace for task in shuffled[side::2] for trace in task] for side in (0, 1)]
    measurement = SplitMeasurement()
    for training_traces, test_traces in (halves, halves[::-1]):
        workflows = await mine_workflows(training_traces, TraceToolResolver(training_traces), GenerationOptions())
        tools = TraceToolResolver(training_traces + test_traces)
        uses = [await workflow.find_uses(test_traces, tools) for workflow in workflows]
        measurement.turns += count_turns(test_traces)
        measurement.saving += compute_total_savings(uses)
        measurement.strict += compute_total_savings(map(_filter_strict_uses, workflows, uses, strict=True))
        measurement.max_workflow_count = max(measurement.max_workflow_count, len(workflows))
        measurement.tools |= {step.tool for workflow in workflows for step in workflow.candidate.workflow_ir}
    return measurement


def _filter_strict_uses(mined: MinedWorkflow, uses: UsesByTrace) -> UsesByTrace:
    if any(workflow_input.step for workflow_input in mined.generated.inputs.names):
        return {}
    strict = defaultdict(list)
    for trace, trace_uses in uses.items():
        for use in trace_uses:
            contiguous_calls = frozenset(
                takewhile(use.covered_calls.__contains__, trace.calls[trace.calls.index(use.start) + 1 :])
            )
            extra_reads = use.extra_reads + len(use.covered_calls - contiguous_calls)
            strict[trace].append(replace(use, covered_calls=contiguous_calls, extra_reads=extra_reads))
    return strict


async def main(path: Path) -> None:
    tasks = read_tasks(path)
    splits = [await measure_held_out_savings(tasks, seed) for seed in range(SPLIT_COUNT)]
    turns = splits[0].turns
    print(
        f"{sum(map(len, tasks))} runs of {len(tasks)} tasks, {turns} turns with tool calls, {SPLIT_COUNT} splits "
        f"by task"
    )
    rows = []
    for name, savings in (("all", [split.saving for split in splits]), ("strict", [split.strict for split in splits])):
        ratios = [saving.turns / turns for saving in savings]
        extra_reads = statistics.mean(saving.extra_reads for saving in savings)
        percentages = (
            f"{ratio:.1%}" for ratio in (statistics.mean(ratios), min(ratios), max(ratios), TARGET_SAVING_RATIO)
        )
        rows.append([name, *percentages, f"{extra_reads:.0f}", max(split.max_workflow_count for split in splits)])
    print_table(["count", "turns saved", "worst", "best", "target", "extra reads", "workflows"], rows)
    print()
    rows = []
    for copies in (1, 10, 100):
        traces = [trace for _ in range(copies) for trace in read_traces(path)]
        started = time.process_time()
        await mine_workflows(traces, TraceToolResolver(traces), GenerationOptions())
        seconds, calls = time.process_time() - started, sum(len(trace.calls) for trace in traces)
        rows.append([len(traces), calls, f"{seconds:.2f} s", f"{seconds / calls * 1e6:.0f} us"])
    print_table(["runs", "calls", "CPU to mine", "for each call"], rows)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else TRACES))
