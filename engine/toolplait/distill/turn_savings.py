"""Count the model turns that workflows would have saved.

A use of a workflow replaces the recorded call at which it starts. A turn is saved when all its calls are covered by
uses that started at another call. If several uses can start at a call, the one that covers the most calls is applied.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import add, sub

from toolplait.distill.traces import RunTrace, TraceCall


@dataclass(frozen=True, slots=True)
class WorkflowMatch:
    """One match of a workflow in a trace: the first call and the other calls that the workflow replaces."""

    start: TraceCall
    covered_calls: frozenset[TraceCall]
    # Reads that the workflow makes and the run did not.
    extra_reads: int


type UsesByTrace = Mapping[RunTrace, Sequence[WorkflowMatch]]


@dataclass(frozen=True)
class TurnSavings:
    """The turns and program calls that workflows save, and the extra reads that they make."""

    turns: int = 0
    # A program is one turn regardless of its length, so there a workflow saves only the code for these calls.
    program_calls: int = 0
    extra_reads: int = 0
    uses: int = 0

    def __add__(self, other: TurnSavings) -> TurnSavings:
        return TurnSavings(*map(add, vars(self).values(), vars(other).values(), strict=True))

    def __sub__(self, other: TurnSavings) -> TurnSavings:
        return TurnSavings(*map(sub, vars(self).values(), vars(other).values(), strict=True))

    @property
    def sort_key(self) -> tuple[int, int]:
        return self.turns, self.program_calls


def count_turns(traces: Iterable[RunTrace]) -> int:
    """Return the number of turns in `traces` in which the model called a tool."""
    return sum(len({call.turn for call in trace.calls}) for trace in traces)


def compute_savings(trace: RunTrace, uses: Iterable[WorkflowMatch]) -> TurnSavings:
    """Return the turns and calls saved by applying the workflow matches `uses` to `trace`."""
    uses_by_start: dict[TraceCall, list[WorkflowMatch]] = defaultdict(list)
    for use in uses:
        uses_by_start[use.start].append(use)
    covered: set[TraceCall] = set()
    uncovered_counts: Counter[int] = Counter()
    extra_reads = applied_count = 0
    for call in trace.calls:
        uncovered_counts[call.turn] += call not in covered
        if call not in covered and call in uses_by_start:
            best = max(uses_by_start[call], key=lambda use: (len(use.covered_calls - covered), -use.extra_reads))
            if not best.covered_calls <= covered:
                covered |= best.covered_calls
                extra_reads, applied_count = extra_reads + best.extra_reads, applied_count + 1
    turns = sum(remaining == 0 for remaining in uncovered_counts.values())
    return TurnSavings(turns, sum(call.in_program for call in covered), extra_reads, applied_count)


def compute_total_savings(workflows: Iterable[UsesByTrace]) -> TurnSavings:
    """Return the combined savings of `workflows` over all traces."""
    uses_by_trace: dict[RunTrace, list[WorkflowMatch]] = defaultdict(list)
    for uses in workflows:
        for trace, trace_uses in uses.items():
            uses_by_trace[trace] += trace_uses
    return sum((compute_savings(trace, uses) for trace, uses in uses_by_trace.items()), TurnSavings())
