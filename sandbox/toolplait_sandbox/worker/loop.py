"""The event loop for a program's `asyncio`, which handles timers and call results from the host.

The standard loop needs descriptors that a worker cannot open. It is also not reentrant, which `asyncio.run` requires in
a program that awaits at its top level.
"""

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from itertools import count
from typing import Any

from toolplait_sandbox.worker.channel import HostChannel

# Gathered calls are sent in batches of this size, so that the host starts some while the rest are encoded.
_BATCH_SIZE = 50
_MAX_POLL_TIMEOUT = 3600.0


class _CallbackHandle:
    """A scheduled callback, with the interface of `asyncio.Handle`."""

    __slots__ = ("arguments", "callback", "context", "is_call_request")

    def __init__(self, callback: Callable[..., object], arguments: tuple[Any, ...], context: Context | None) -> None:
        self.callback: Callable[..., object] | None = callback
        self.arguments = arguments
        self.context = copy_context() if context is None else context
        self.is_call_request = False

    def cancel(self) -> None:
        self.callback = None

    def cancelled(self) -> bool:
        return self.callback is None


class WorkerEventLoop:
    """A reentrant event loop. It is always considered running, so tasks can be created anywhere."""

    def __init__(self, channel: HostChannel, receive_result: Callable[[], None]) -> None:
        # The futures of the pending calls, by call number.
        self.pending_calls: dict[int, asyncio.Future[Any]] = {}
        # The coroutines of unstarted calls, each with its tool name and call site.
        self.unstarted_calls: dict[Coroutine[Any, Any, Any], Any] = {}
        self.tasks: list[asyncio.Task[Any]] = []
        # Each failed `gather`, with its tasks that were unfinished when it failed.
        self.failed_gathers: list[tuple[asyncio.Future[Any], list[asyncio.Future[Any]]]] = []
        self._channel = channel
        self._receive_result = receive_result
        self._ready: deque[_CallbackHandle] = deque()
        self._timers: list[tuple[float, int, _CallbackHandle]] = []
        self._timer_sequence = count()
        self._prune_threshold = 1024
        self.time = time.monotonic

    @property
    def is_idle(self) -> bool:
        """Whether nothing else can run while the current task waits."""
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        return not (self._ready or self.pending_calls or self._timers)

    def call_soon(
        self, callback: Callable[..., object], *arguments: Any, context: Context | None = None
    ) -> _CallbackHandle:
        handle = _CallbackHandle(callback, arguments, context)
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Callable[..., object], *arguments: Any, context: Context | None = None
    ) -> _CallbackHandle:
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def call_at(
        self, when: float, callback: Callable[..., object], *arguments: Any, context: Context | None = None
    ) -> _CallbackHandle:
        handle = _CallbackHandle(callback, arguments, context)
        heapq.heappush(self._timers, (when, next(self._timer_sequence), handle))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)  # type: ignore[arg-type]

    def create_task(self, coroutine: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=self, **options)  # type: ignore[arg-type]
        if coroutine in self.unstarted_calls:
            self._ready[-1].is_call_request = True
        if len(self.tasks) >= self._prune_threshold:
            self.tasks = [
                tracked_task
                for tracked_task in self.tasks
                if not tracked_task.done() or has_unretrieved_exception(tracked_task)
            ]
            self._prune_threshold = 1024 + 2 * len(self.tasks)
        self.tasks.append(task)
        return task

    def gather(self, *awaitables: Awaitable[Any], return_exceptions: bool = False) -> asyncio.Future[Any]:
        gather_future = asyncio.gather(*awaitables, return_exceptions=return_exceptions)
        if awaitables and not return_exceptions:
            gather_future.add_done_callback(self._record_failed_gather)
        return gather_future

    def _record_failed_gather(self, gather_future: Any) -> None:
        if has_unretrieved_exception(gather_future):
            self.failed_gathers.append(
                (gather_future, [child for child in gather_future._children if not child.done()])
            )

    def run_in_executor(self, executor: object, function: Callable[..., Any], *arguments: Any) -> asyncio.Task[Any]:
        """Run `function` in a task, because a worker has no threads."""

        async def call_function() -> Any:
            return function(*arguments)

        return self.create_task(call_function())

    def run_until_complete(self, awaitable: Awaitable[Any]) -> Any:
        future = asyncio.ensure_future(awaitable, loop=self)  # type: ignore[call-overload]
        parent_task = asyncio.current_task(self)  # type: ignore[arg-type]
        if parent_task is not None:
            asyncio.tasks._leave_task(self, parent_task)  # type: ignore[arg-type]
        try:
            while not future.done():
                self._run_iteration()
        finally:
            if parent_task is not None:
                asyncio.tasks._enter_task(self, parent_task)  # type: ignore[arg-type]
        return future.result()

    def run_until_idle(self, max_idle_iterations: int = 100) -> None:
        """Run until no call is pending and no callback is ready, or for `max_idle_iterations` iterations without a
        pending call.
        """
        while self.pending_calls or (self._ready and max_idle_iterations):
            max_idle_iterations -= not self.pending_calls
            self._run_iteration()

    def _run_iteration(self) -> None:
        ready, channel = self._ready, self._channel
        if self.pending_calls or self._timers or not ready:
            self._wait_for_events()
        for _ in range(len(ready)):
            # A nested loop run by one of these callbacks may have emptied the queue.
            if not ready:
                break
            handle = ready.popleft()
            if channel.send_buffer and (not handle.is_call_request or len(channel.send_buffer) >= _BATCH_SIZE):
                channel.flush_output()
            if handle.callback is not None:
                handle.context.run(handle.callback, *handle.arguments)
        if channel.send_buffer:
            channel.flush_output()

    def _wait_for_events(self) -> None:
        timers, channel = self._timers, self._channel
        if self.is_idle:
            raise RuntimeError("Deadlock: the program awaits a future that can never complete.")
        if channel.send_buffer:
            channel.flush_output()
        if self._ready:
            has_result = bool(self.pending_calls) and channel.poll_input(0)
        else:
            has_result = not timers or channel.poll_input(min(max(timers[0][0] - self.time(), 0), _MAX_POLL_TIMEOUT))
        while has_result:
            self._receive_result()
            has_result = channel.has_buffered_input and bool(self.pending_calls)
        while timers and timers[0][0] <= self.time():
            self._ready.append(heapq.heappop(timers)[2])

    def clear_state(self) -> None:
        self._ready.clear()
        self._timers.clear()
        self.pending_calls.clear()
        self.tasks.clear()
        self.failed_gathers.clear()

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def close(self) -> None:
        """Do nothing. Programs close the loop that they requested, but the worker has only this loop."""

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Do nothing. Unretrieved task exceptions are reported when the program ends, not at garbage collection."""


def has_unretrieved_exception(task: asyncio.Future[Any]) -> bool:
    """Return whether `task` failed with an exception that was never retrieved."""
    return bool(task._log_traceback)
