"""Generate a workflow from runs of one task, validate it, and verify it against each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from toolplait.core.formatting import format_count
from toolplait.distill.candidate_builder import build_candidate
from toolplait.distill.replay import compile_workflow, replay_workflow
from toolplait.distill.stored_traces import load_traces
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_index import index_traces
from toolplait.distill.traces import DistillError, RunTrace
from toolplait.distill.turn_savings import count_turns
from toolplait.distill.workflow_writer import GenerationOptions, generate_workflow

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine


@dataclass(frozen=True, slots=True)
class DistillResult:
    """A workflow generated from recorded runs, with the results of replaying it.

    Attributes:
        name: The name of the workflow.
        text: The workflow as YAML.
        notes: Remarks for the reviewer, such as which calls were omitted.
        runs: The number of input runs.
        replayed: The number of runs that the workflow reproduced.
        calls: The number of recorded calls that the workflow reproduced.
        extra_reads: The number of reads that the workflow makes and the runs did not.
        turns: The number of model turns with tool calls in the reproduced runs.
    """

    name: str
    text: str
    notes: list[str]
    runs: int
    # The number of runs that the workflow reproduced. The counts below cover only those.
    replayed: int
    calls: int
    extra_reads: int
    turns: int

    @property
    def summary(self) -> str:
        """A one-line summary of the replayed runs, the reproduced calls and the saved turns."""
        extra = f", and {self.extra_reads} more reads" if self.extra_reads else ""
        runs = f"{self.replayed} of {format_count(self.runs, 'run')}"
        turns = f"{format_count(self.turns, 'turn')} with tool calls would have been {self.replayed}"
        return f"Replayed on {runs}: it makes {self.calls} of the recorded calls{extra}; {turns}."


async def distill_runs(engine: Engine, run_ids: Sequence[str], style: GenerationOptions | None = None) -> DistillResult:
    """Generate a workflow from recorded runs of one task, without calling any tool.

    Args:
        engine: The engine whose history and catalog are read.
        run_ids: The ids of successful agent or program runs.
        style: The generation options. By default, no tests are generated.

    Returns:
        The workflow, with review notes and replay counts.

    Raises:
        DistillError: If no workflow can be generated from the runs.
        ConfigError: If a run id is unknown, or the requested name is in use.
    """
    traces = await load_traces(engine.store.history, run_ids)
    return await distill_traces(traces, TraceToolResolver(traces, engine), style or GenerationOptions())


async def distill_traces(
    traces: Sequence[RunTrace], tools: TraceToolResolver, style: GenerationOptions
) -> DistillResult:
    """Generate a workflow from `traces` and verify it by replay.

    Raise `DistillError` if no workflow reproduces `traces`.
    """
    if not traces:
        raise DistillError("Specify at least one run.")
    candidate, notes = await anyio.to_thread.run_sync(
        lambda: build_candidate(index_traces(traces, tools, style.constants))
    )
    if denied := [step.tool for step in candidate.workflow_ir if tools.is_denied(step.tool)]:
        raise DistillError(f"These runs call {denied[0]}, which the config now denies, so the workflow could not run.")
    generated = generate_workflow(candidate, tools, style)
    program = compile_workflow(generated.name, generated.text, tools)
    notes += generated.notes
    replayed, calls, extra_reads = [], 0, 0
    for match in candidate.matches:
        trace = match.indexed_trace.trace
        replay_result = await replay_workflow(program, generated.build_arguments(match), match, tools)
        missed = [
            trace.calls[position].tool
            for position in match.indexed_trace.list_writes_between(0, match.end)
            if position not in replay_result.matched
        ]
        if differing := replay_result.unexpected_writes or (replay_result.error is None and missed):
            raise DistillError(f"No workflow was found that calls {differing[0]} exactly as run {trace.label} did.")
        if replay_result.error is not None:
            # A read that is not in the trace has no recorded result. Any other failure would also occur in a real run.
            if not replay_result.extra_reads:
                raise DistillError(f"No workflow was found that reproduces run {trace.label}. {replay_result.error}")
            notes.append(f"Run {trace.label} could not be replayed. {replay_result.error}")
            continue
        replayed.append(trace)
        calls, extra_reads = calls + len(replay_result.matched), extra_reads + replay_result.extra_reads
        if style.tests:
            generated.add_test(match, replay_result)
    if not replayed:
        raise DistillError(f"No workflow was found that reproduces these runs. {notes[-1]}")
    counts = len(traces), len(replayed), calls, extra_reads, count_turns(replayed)
    return DistillResult(generated.name, generated.text, notes, *counts)
