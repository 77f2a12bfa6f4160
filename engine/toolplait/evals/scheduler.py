"""Schedule trials. A case that can write runs alone after its reset; other cases run concurrently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import anyio

from toolplait.core.errors import ConfigError
from toolplait.evals.case_runner import CaseRunner, EvalAbortedError, ModelUnavailableError, TrialJob
from toolplait.evals.trials import TrialResult
from toolplait.evals.write_policy import can_write

# After this many consecutive model failures, the error is not considered transient.
_MAX_CONSECUTIVE_ERRORS = 3


@dataclass(slots=True)
class TrialScheduler:
    """Runs jobs in batches. `on_finished` receives each trial immediately, so that finished trials are retained after
    an interruption.
    """

    concurrency: int
    on_finished: Callable[[TrialResult], None]
    # Why the run was aborted, and the model errors of individual trials.
    stop_reason: str | None = None
    errors: list[str] = field(default_factory=list)
    _consecutive_errors: int = 0

    async def run_jobs(self, runner: CaseRunner, jobs: Sequence[TrialJob]) -> None:
        for batch in _iter_batches(jobs, runner.allow_writes):
            self.stop_reason = self.stop_reason or runner.budget.rejection_reason
            if self.stop_reason:
                return
            try:
                await runner.reset_state(batch[0].entry.case)
            except EvalAbortedError as reason:
                self.stop_reason = str(reason)
                return
            pending = iter(batch)
            async with anyio.create_task_group() as group:
                for _ in batch[: self.concurrency]:
                    group.start_soon(self._run_worker, runner, pending)

    async def _run_worker(self, runner: CaseRunner, pending: Iterator[TrialJob]) -> None:
        for job in pending:
            if self.stop_reason:
                return
            try:
                self.on_finished(await runner.run_trial(job))
                self._consecutive_errors = 0
            except (EvalAbortedError, ConfigError) as reason:
                self.stop_reason = str(reason)
            except ModelUnavailableError as reason:
                self.errors.append(f"{job.entry.id} ({job.mode}): {reason}")
                self._consecutive_errors += 1
                if self._consecutive_errors >= _MAX_CONSECUTIVE_ERRORS:
                    self.stop_reason = f"The model failed {self._consecutive_errors} times in a row: {reason}"


def _iter_batches(jobs: Sequence[TrialJob], allow_writes: bool) -> Iterator[list[TrialJob]]:
    """Yield batches of `jobs`. Adjacent jobs that cannot write and have the same reset form one batch."""
    runs = groupby(jobs, lambda job: None if can_write(job.entry.case, allow_writes) else job.entry.case.reset)
    for shared_reset, adjacent_jobs in runs:
        yield from ([job] for job in adjacent_jobs) if shared_reset is None else [list(adjacent_jobs)]
