"""The execution state of one running workflow."""

import math
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Any

import anyio

from toolplait_workflows.expressions import Scope
from toolplait_workflows.language.dates import EvaluationContext
from toolplait_workflows.limits import WorkflowLimits
from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.host import HostContext, HostWrite
from toolplait_workflows.running.progress import ProgressReporter
from toolplait_workflows.running.simulation import SIMULATION

StepRunner = Callable[[Scope, "ExecutionScope", str], Awaitable[Any]]
"""Runs a step, or a part of one, at an address and returns its value."""

# The minimum timeout of each `undo` and `finally` step. A longer step timeout takes precedence.
CLEANUP_SECONDS = 600.0
# The maximum time that non-blocking steps run before yielding to the event loop.
_TIME_SLICE_SECONDS = 0.02


class WorkflowExecution:
    """The state shared by all steps of one workflow call."""

    def __init__(self, context: HostContext, limits: WorkflowLimits) -> None:
        self.context = context
        self.limits = limits
        self.simulation = SIMULATION.get()
        self.progress: ProgressReporter | None = None
        self.time_slice_end = monotonic() + _TIME_SLICE_SECONDS
        self.failed = False

    async def yield_control(self) -> None:
        await anyio.lowlevel.checkpoint()
        self.time_slice_end = monotonic() + _TIME_SLICE_SECONDS

    def build_context_factory(self, address: str) -> Callable[[], EvaluationContext]:
        """Return a factory of evaluation contexts for `address` that replays its times and seeds after a resume."""
        counter = count(1)

        def create_evaluation_context() -> EvaluationContext:
            name = f"{address}@{next(counter)}"
            if (time_and_seed := self.context.get_recorded_value(name)) is None:
                time_and_seed = [self.simulation.get_time(), os.urandom(16).hex()]
                self.context.record_value(name, time_and_seed)
            return EvaluationContext(*time_and_seed)

        return create_evaluation_context


@dataclass(slots=True)
class UndoLog:
    """The completed writes and their undo callbacks, in completion order."""

    writes: list[HostWrite] = field(default_factory=list)
    undos: list[Callable[[], Awaitable[None]]] = field(default_factory=list)


class ExecutionScope:
    """The deadline, retry count and undo log of a sequence of steps.

    A `halted` scope starts no new calls but still replays journaled calls, so that a resumed run finds every write to
    undo.
    """

    __slots__ = (
        "_branches",
        "_sleep_scopes",
        "cleanup",
        "context",
        "deadline",
        "execution",
        "halted",
        "replaying",
        "retries",
        "secrets",
        "skipped",
        "undo_log",
    )

    def __init__(self, execution: WorkflowExecution, deadline: float, undo_log: UndoLog, cleanup: bool = False) -> None:
        self.execution = execution
        self.context = execution.context
        self.secrets = execution.context.run.secrets
        self.deadline = deadline
        self.undo_log = undo_log
        self.cleanup = cleanup
        self.halted = self.replaying = False
        # The retry count for calls that do not set `retry`.
        self.retries: int | None = None
        # The seconds of waiting that the simulation had skipped when the deadline was set.
        self.skipped = execution.simulation.skipped_seconds
        self._branches: set[ExecutionScope] = set()
        self._sleep_scopes: set[anyio.CancelScope] = set()

    @classmethod
    def create_cleanup_scope(cls, execution: WorkflowExecution, timeout: float | None) -> ExecutionScope:
        return cls(execution, execution.context.run.read_clock() + max(CLEANUP_SECONDS, timeout or 0), UndoLog(), True)

    @property
    def remaining_seconds(self) -> float:
        return (
            self.deadline - self.context.run.read_clock() - (self.execution.simulation.skipped_seconds - self.skipped)
        )

    @property
    def expression_timeout(self) -> float:
        # The replay of a failed run has to reach every write that needs an undo.
        return math.inf if self.replaying else self.remaining_seconds

    @contextmanager
    def open_child_scope(
        self, timeout: float | None = None, undo_log: UndoLog | None = None
    ) -> Iterator[ExecutionScope]:
        """Yield a child scope that can halt independently and also halts when this scope does."""
        child_scope = ExecutionScope(self.execution, self.deadline, undo_log or self.undo_log, self.cleanup)
        child_scope.halted, child_scope.replaying, child_scope.retries = self.halted, self.replaying, self.retries
        if timeout is not None and timeout < self.remaining_seconds:
            child_scope.deadline = self.context.run.read_clock() + timeout
        else:
            child_scope.skipped = self.skipped
        self._branches.add(child_scope)
        try:
            yield child_scope
        finally:
            self._branches.remove(child_scope)

    def halt_execution(self) -> None:
        self.halted = True
        for sleep_scope in self._sleep_scopes:
            sleep_scope.cancel()
        for child_scope in self._branches:
            child_scope.halt_execution()

    def raise_if_halted(self, already_started: object) -> None:
        if self.halted and not already_started:
            raise StepFailedError("conflict", "It was not run, since another step had failed.", stopped=True)

    async def yield_and_check_deadline(self) -> None:
        await self.execution.yield_control()
        if self.remaining_seconds <= 0 and not self.halted:
            raise StepFailedError("timeout", "The timeout expired.")

    async def wait_seconds(self, seconds: float, address: str) -> None:
        """Sleep for `seconds`. A resumed run sleeps only for the remaining time."""
        context, simulation = self.context, self.execution.simulation
        if context.get_recorded_value(f"{address}:waited"):
            return
        self.raise_if_halted(False)
        if (end_time := context.get_recorded_value(f"{address}:until")) is None:
            context.record_value(f"{address}:until", simulation.get_time() + seconds)
        else:
            seconds = min(seconds, max(end_time - simulation.get_time(), 0))
        if seconds > (remaining_seconds := self.remaining_seconds):
            reason = (
                f"Waiting {seconds:g} s more would exceed the timeout, of which {max(remaining_seconds, 0):.3g} s are "
                f"left."
            )
            raise StepFailedError("timeout", reason)
        if simulation.skips_waits:
            simulation.skipped_seconds += seconds
            return
        with anyio.CancelScope() as sleep_scope:
            self._sleep_scopes.add(sleep_scope)
            try:
                await anyio.sleep(seconds)
            finally:
                self._sleep_scopes.remove(sleep_scope)
        self.raise_if_halted(False)
        context.record_value(f"{address}:waited", True)


def copy_slots(scope: Scope, slots: frozenset[str]) -> Scope:
    """Return a copy of `scope` limited to `slots`, for concurrent or deferred evaluation."""
    return {slot: scope[slot] for slot in slots if slot in scope}
