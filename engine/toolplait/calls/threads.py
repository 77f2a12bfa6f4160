"""Threads for sync tools: a quota for each caller, and ordering after a thread that outlived its timeout."""

import asyncio
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from toolplait.calls.concurrency_limits import WeightedSemaphore
from toolplait.core.errors import ToolError

if TYPE_CHECKING:
    from toolplait.calls.context import Context

THREADS_PER_TOOL_AND_CALLER = 40
THREADS_PER_CALLER = 120
THREADS_PER_ENGINE = 1000

type _QuotaKey = tuple[object, ...]

# A quota exists only while it is in use, so the number of callers is not a leak.
_quotas: dict[_QuotaKey, WeightedSemaphore] = {}
abandoned_writes: set[ThreadJob] = set()


class SyncHandler:
    """The handler of a sync function. `bind` converts the arguments and returns the callable to run in a thread."""

    def __init__(self, bind: Callable[..., Callable[[], Any]]) -> None:
        self.bind = bind

    async def __call__(self, arguments: dict[str, Any], context: Context | None = None) -> Any:
        """Run the function in a thread, for a handler that wraps this one. The pipeline uses `ThreadJob` instead."""
        value = await anyio.to_thread.run_sync(self.bind(arguments, context), abandon_on_cancel=True)
        return await value if inspect.isawaitable(value) else value


class ThreadJob:
    """One attempt of a sync tool. A thread cannot be stopped, so the job holds its quota until the function returns."""

    def __init__(self, call: Context, handler: SyncHandler) -> None:
        self.call = call
        self.never_started = False
        self.finished: asyncio.Event | None = None
        self._handler = handler
        self._acquired_keys: list[_QuotaKey] = []
        # The thread and a cancellation race for each lock, which the winner never releases.
        self._start_claim, self._end_claim = Lock(), Lock()

    async def acquire_quota(self) -> None:
        call = self.call
        # By depth, because a tool that waits for a nested call would otherwise deadlock on its own quota.
        runtime_key = (id(call.run.runtime), call.depth)
        for key, capacity in (
            ((*runtime_key, call.caller.id, call.name), THREADS_PER_TOOL_AND_CALLER),
            ((*runtime_key, call.caller.id), THREADS_PER_CALLER),
            (runtime_key, THREADS_PER_ENGINE),
        ):
            slots = _quotas.get(key) or _quotas.setdefault(key, WeightedSemaphore(capacity))
            if not slots.try_acquire_units(1):
                await self._wait_for_slot(key, slots)
            self._acquired_keys.append(key)

    async def _wait_for_slot(self, key: _QuotaKey, slots: WeightedSemaphore) -> None:
        call = self.call
        seconds = min(call.timeout or call.entry.timeout, call.deadline - call.run.read_clock())
        try:
            with anyio.move_on_after(seconds):
                return await slots.acquire_units(1)
        finally:
            if slots.is_idle and _quotas.get(key) is slots:
                del _quotas[key]
        message = f"{call.name} was not called: no thread was free within {max(seconds, 0):.3g} s."
        raise ToolError(message, code="timeout", sent=False)

    def release_quota(self) -> None:
        """Release the acquired quotas, unless an abandoned thread is still running."""
        if self.finished is not None and not self.finished.is_set():
            return
        while self._acquired_keys:
            key = self._acquired_keys.pop()
            _quotas[key].release_units(1)
            if _quotas[key].is_idle:
                del _quotas[key]

    async def run_function(self, arguments: dict[str, Any]) -> Any:
        thread_function = partial(
            self._run_function_in_thread, self._handler.bind(arguments, self.call), asyncio.get_running_loop()
        )
        try:
            # The quota replaces anyio's default limiter, which the whole process shares.
            value = await anyio.to_thread.run_sync(
                thread_function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
            )
        except asyncio.CancelledError:
            self.never_started = self._start_claim.acquire(blocking=False)
            if not self.never_started and self._end_claim.acquire(blocking=False):
                self.finished = asyncio.Event()
                if not self.call.entry.is_read:
                    abandoned_writes.add(self)
            raise
        return await value if inspect.isawaitable(value) else value

    def _run_function_in_thread(self, function: Callable[[], Any], loop: asyncio.AbstractEventLoop) -> Any:
        if not self._start_claim.acquire(blocking=False):
            return None
        try:
            return function()
        finally:
            if not self._end_claim.acquire(blocking=False):
                try:
                    loop.call_soon_threadsafe(self._finish_abandoned_job)
                except RuntimeError:
                    # The loop is closed, so nothing waits.
                    with suppress(RuntimeError):
                        self._finish_abandoned_job()

    def _finish_abandoned_job(self) -> None:
        assert self.finished is not None
        abandoned_writes.discard(self)
        self.finished.set()
        self.release_quota()
        if not self.call.entry.is_read:
            self.call.run.runtime.cache.invalidate_source(self.call.entry.tool.source)


async def wait_for_abandoned_writes(call: Context) -> None:
    """Delay the write `call` until the run's timed-out threads have returned, so that none can overwrite it."""
    run = call.run
    # The tool's timeout alone is insufficient: an undo step often calls the tool that has just timed out.
    seconds = min(
        max(call.timeout or call.entry.timeout, run.runtime.limits.call_timeout), call.deadline - run.read_clock()
    )
    with anyio.move_on_after(seconds):
        while (job := _find_earlier_write(call)) is not None and job.finished is not None:
            await job.finished.wait()
    if (job := _find_earlier_write(call)) is not None:
        message = f"{call.name} was not called: an earlier call to {job.call.name} timed out and is still running."
        raise ToolError(message, code="timeout", sent=False)


def _find_earlier_write(call: Context) -> ThreadJob | None:
    run = call.run
    for job in list(abandoned_writes):
        other_run = job.call.run
        same_key = run.key is not None and (run.key, run.caller.id) == (other_run.key, other_run.caller.id)
        # A call that the thread itself makes would wait for its own caller.
        if (
            other_run.runtime is run.runtime
            and (other_run.id == run.id or same_key)
            and job.call not in call.iter_ancestors()
        ):
            return job
    return None
