"""Validate a generated workflow, and replay it against a trace instead of the tools."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from toolplait_workflows.linking import link_workflows
from toolplait_workflows.parsing.workflow import parse_workflow
from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.simulation import SimulationState
from toolplait_workflows.running.workflow import WorkflowProgram

from toolplait.core.redaction import SecretTracker
from toolplait.core.results import Result, ToolFailure
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_index import CallKey, build_call_key
from toolplait.distill.trace_matching import TraceMatch
from toolplait.distill.traces import DistillError, TraceCall


def compile_workflow(name: str, text: str, tools: TraceToolResolver) -> WorkflowProgram:
    """Parse and link the workflow `text`. Raise `DistillError` if the workflow is incompatible with `tools`."""
    (linked,) = link_workflows([parse_workflow(text, f"{name}.yaml")], tools)
    if not linked.is_runnable:
        diagnostics = "".join(f"\n{diagnostic}" for diagnostic in linked.diagnostics)
        raise DistillError(
            f"The calls in these runs do not match the current tool definitions. Record new runs.{diagnostics}"
        )
    return linked.program


@dataclass(slots=True)
class ReplayResult:
    """The output and the calls of one workflow replay."""

    output: Any = None
    error: str | None = None
    # The positions of the recorded calls that the workflow reproduced.
    matched: set[int] = field(default_factory=set)
    # Each call of the workflow, with its result.
    calls: list[TraceCall] = field(default_factory=list)
    extra_reads: int = 0
    unexpected_writes: list[str] = field(default_factory=list)


async def replay_workflow(
    program: WorkflowProgram, inputs: dict[str, Any], match: TraceMatch, tools: TraceToolResolver
) -> ReplayResult:
    """Run `program` with `inputs`, serving its calls from the trace of `match`."""
    recording = _ReplayHost(match, tools)
    try:
        with SimulationState(skips_waits=True).activate_simulation():
            recording.result.output = await program.run_workflow(inputs, recording)
    except StepFailedError as failure:
        recording.result.error = failure.message
    return recording.result


class _ReplayHost:
    """A workflow host that serves calls from a trace. A call that is not in the trace returns a failed `Result`."""

    deadline = math.inf
    parent = None
    reports_progress = False
    is_handing_off = False

    def __init__(self, match: TraceMatch, tools: TraceToolResolver) -> None:
        self.run = self
        self.secrets = SecretTracker()
        self.result = ReplayResult()
        self._match, self._tools, self._calls = match, tools, match.indexed_trace.trace.calls
        self._matched_calls = {
            call for call_groups in match.step_calls for call_group in call_groups.values() for call in call_group.calls
        }
        self._pending_positions: dict[CallKey, Iterator[int]] = {}
        self._last_calls: dict[CallKey, TraceCall] = {}

    def _iter_positions(self, key: CallKey) -> Iterator[int]:
        """Yield the positions of the calls with `key`: matches of the workflow IR first, failed calls last."""
        match = self._match
        positions = match.indexed_trace.iter_positions(key, match.start, match.end)
        yield from sorted(
            positions,
            key=lambda position: (
                self._calls[position] not in self._matched_calls,
                self._calls[position].error is not None,
            ),
        )

    async def call(self, name: str, arguments: Any, **_: Any) -> Result:
        key, is_read = build_call_key(name, arguments), self._tools.is_read(name)
        position = next(self._pending_positions.setdefault(key, self._iter_positions(key)), None)
        if position is not None and (is_read or self._calls[position].error is None):
            self.result.matched.add(position)
            self._last_calls[key] = self._calls[position]
        elif is_read:
            self.result.extra_reads += 1
        else:
            self.result.unexpected_writes.append(name)
            self._last_calls.pop(key, None)
        if (call := self._last_calls.get(key)) is None:
            call = TraceCall(name, arguments, None, "The run did not make this call.", 0)
        self.result.calls.append(call)
        return Result("", call.result, error=None if call.error is None else ToolFailure("tool_error", call.error))

    async def ask(self, message: str, **_: Any) -> Result:
        return Result("", error=ToolFailure("denied", "A replay has no approver for an ask step."))

    async def progress(self, done: float, total: float | None, message: str | None) -> None:
        pass

    def read_clock(self) -> float:
        return time.monotonic()

    def record_value(self, name: str, value: Any) -> None:
        pass

    def get_recorded_value(self, name: str) -> None:
        return None

    def has_started_step(self, step: str) -> bool:
        return False
