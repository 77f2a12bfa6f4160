"""Run indexed jobs concurrently, with the same outcome as sequential execution."""

import math
from collections.abc import Awaitable, Callable, Sequence
from heapq import heappop, heappush
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from toolplait_workflows.running.errors import StepFailedError
from toolplait_workflows.running.execution_state import ExecutionScope

type JobRunner = Callable[[int], Awaitable[None]]


class JobQueue(Protocol):
    """A queue of job indexes."""

    def pop_ready_job(self) -> int | None:
        """Remove and return the lowest ready job index, or None if no job is ready."""

    def has_ready_job(self) -> bool: ...

    def mark_job_finished(self, index: int) -> None: ...


class SequentialQueue:
    """A queue of independent jobs in index order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._next_index = 0

    def pop_ready_job(self) -> int | None:
        index = self._next_index
        self._next_index += 1
        return index if index < self._size else None

    def has_ready_job(self) -> bool:
        return self._next_index < self._size

    def mark_job_finished(self, index: int) -> None:
        pass


class DependencyQueue:
    """A queue in which job `n` has `dependency_counts[n]` dependencies and is a dependency of `dependents[n]`."""

    def __init__(self, dependency_counts: Sequence[int], dependents: Sequence[Sequence[int]]) -> None:
        self._dependency_counts = list(dependency_counts)
        self._dependents = dependents
        self._ready = [index for index, count in enumerate(dependency_counts) if not count]

    def pop_ready_job(self) -> int | None:
        return heappop(self._ready) if self._ready else None

    def has_ready_job(self) -> bool:
        return bool(self._ready)

    def mark_job_finished(self, index: int) -> None:
        for dependent in self._dependents[index]:
            self._dependency_counts[dependent] -= 1
            if not self._dependency_counts[dependent]:
                heappush(self._ready, dependent)


class WorkerPool:
    """Workers that consume a job queue. A new worker starts only when all existing workers are blocked.

    When a read fails, earlier jobs continue, because their failure would take precedence, and later jobs are cancelled.
    Jobs that `must_finish` are never cancelled: the execution scope halts, and in-flight jobs are awaited.
    """

    def __init__(
        self,
        execution_scope: ExecutionScope,
        queue: JobQueue,
        create_worker: Callable[[], JobRunner],
        size: int,
        must_finish: bool,
    ) -> None:
        self.max_index = math.inf
        self._execution_scope = execution_scope
        self._queue = queue
        self._create_worker = create_worker
        self._free_slots = size
        self._must_finish = must_finish
        self._is_starting_worker = False
        self._active_jobs: dict[anyio.CancelScope, int] = {}
        self._failure: tuple[tuple[bool, bool, int], StepFailedError] | None = None

    async def run_jobs(self) -> None:
        async with anyio.create_task_group() as tasks:
            self._start_worker(tasks)
        if self._failure is not None:
            raise self._failure[1]

    def _start_worker(self, tasks: TaskGroup) -> None:
        self._is_starting_worker = True
        self._free_slots -= 1
        tasks.start_soon(self._run_worker, tasks)

    async def _run_worker(self, tasks: TaskGroup) -> None:
        self._is_starting_worker = False
        queue, active_jobs, run_job = self._queue, self._active_jobs, self._create_worker()
        with anyio.CancelScope() as scope:
            while (index := queue.pop_ready_job()) is not None and index <= self.max_index:
                if self._free_slots and not self._is_starting_worker and queue.has_ready_job():
                    self._start_worker(tasks)
                active_jobs[scope] = index
                try:
                    await run_job(index)
                except StepFailedError as failure:
                    self._record_failure(index, failure)
                else:
                    queue.mark_job_finished(index)
                if self._failure is not None and scope.cancel_called:
                    break
        active_jobs.pop(scope, None)
        self._free_slots += 1

    def _record_failure(self, index: int, failure: StepFailedError) -> None:
        # A suspension takes precedence over other failures, because a run that waits for a user cannot be undone yet.
        rank = (not (self._must_finish and failure.is_suspension), failure.stopped, index)
        if self._failure is None or rank < self._failure[0]:
            self._failure = (rank, failure)
        if not self._must_finish:
            self.max_index = min(self.max_index, index)
            for scope, job_index in self._active_jobs.items():
                if job_index > index:
                    scope.cancel()
        elif not failure.is_suspension:
            self._execution_scope.halt_execution()
        elif not self._execution_scope.execution.simulation.is_dry_run:
            self.max_index = -1
