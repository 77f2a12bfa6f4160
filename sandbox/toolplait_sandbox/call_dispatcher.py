"""Host-side execution of a program's tool calls: concurrent, started in request order, and finished before the program
returns.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

import anyio

from toolplait_sandbox.interface import CallFailure, PreparedCall

# After this many calls that completed without suspending, yield to the event loop.
_MAX_BURST_SIZE = 256


class _WakeupFuture(asyncio.Future[None]):
    """A future that can resume its awaiting task synchronously.

    An event loop iteration costs as much as a fast call.
    """

    def add_done_callback(self, resume: Callable[[Any], object], /, *, context: Context | None = None) -> None:
        self._callback, self._callback_context = resume, copy_context() if context is None else context
        super().add_done_callback(resume, context=context)

    def wake_waiter(self) -> None:
        # A task cannot be entered from another task, so in that case the callback is scheduled normally.
        is_synchronous = asyncio.current_task(self.get_loop()) is None and self.remove_done_callback(self._callback)
        self.set_result(None)
        if is_synchronous:
            self._callback_context.run(self._callback, self)


class CallDispatcher:
    """A dispatcher that runs a program's calls on reusable tasks.

    A task continues with the next call if a call completes without suspending; otherwise a new task takes over the
    queue. Gathered calls thus run concurrently without one task each. One idle task is retained for sequential calls.
    """

    def __init__(self, deliver: Callable[[int, bytes | CallFailure], None]) -> None:
        self.pending_count = 0
        self._deliver = deliver
        self._queue: deque[tuple[int, PreparedCall]] = deque()
        self._running: dict[int, tuple[PreparedCall, asyncio.Task[None]]] = {}
        self._dropped_numbers: set[int] = set()
        # The program may drop a write while its result is in transit.
        self._completed_writes: dict[int, PreparedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_scheduled_task = False
        # The future that the idle task awaits.
        self._idle_future: _WakeupFuture | None = None
        self._stopped = False
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._error: Exception | None = None

    def submit_call(self, call_number: int, call: PreparedCall) -> None:
        """Queue `call` until `dispatch_calls`, so that calls that arrive together are answered in one batch."""
        self.pending_count += 1
        self._queue.append((call_number, call))

    def dispatch_calls(self) -> None:
        if self._queue and not self._has_scheduled_task and not self._wake_idle_task():
            self._add_task()

    def drop_call(self, call_number: int) -> None:
        """Handle a call that the program no longer awaits.

        A result is still delivered, which decrements `pending_count`.
        """
        if call_number in self._completed_writes:
            self._completed_writes.pop(call_number).mark_call_abandoned()
        elif call_number in self._running:
            self._cancel_or_abandon_call(*self._running[call_number], interrupted=False)
        else:
            self._dropped_numbers.add(call_number)

    def stop_dispatching_calls(self, interrupted: bool = False) -> None:
        """Clear the queue, and cancel every running call that can be cancelled."""
        self._stopped = True
        self._queue.clear()
        self._wake_idle_task()
        for call, task in self._running.values():
            if not task.cancelling():
                self._cancel_or_abandon_call(call, task, interrupted)

    @staticmethod
    def _cancel_or_abandon_call(call: PreparedCall, task: asyncio.Task[None], interrupted: bool) -> None:
        if call.should_finish(interrupted):
            call.mark_call_abandoned()
        else:
            task.cancel()

    async def finish_calls(self, interrupted: bool) -> None:
        await self._wait_for_tasks(interrupted)
        # A reference cycle with the owner would keep the arguments and results in memory.
        del self._deliver
        if self._error is not None:
            raise self._error

    async def _wait_for_tasks(self, interrupted: bool) -> None:
        self.stop_dispatching_calls(interrupted)
        if not self._tasks:
            return
        try:
            with anyio.CancelScope(shield=interrupted):
                await asyncio.wait(self._tasks)
        except asyncio.CancelledError:
            if not interrupted:
                await self._wait_for_tasks(interrupted=True)
            for task in self._tasks:
                task.cancel()
            raise

    def _wake_idle_task(self) -> bool:
        """Resume the idle task, and return whether an idle task existed."""
        idle, self._idle_future = self._idle_future, None
        if idle is None or idle.done():
            return False
        idle.wake_waiter()
        return True

    def _add_task(self) -> None:
        self._has_scheduled_task = True
        self._tasks.add(self._loop.create_task(self._process_queue(), context=self._context.copy()))

    async def _process_queue(self) -> None:
        self._has_scheduled_task = False
        task = asyncio.current_task()
        assert task is not None
        try:
            burst = _MAX_BURST_SIZE
            while burst and not task.cancelling():
                if not self._queue:
                    if self._stopped or self._idle_future is not None:
                        return
                    self._idle_future = _WakeupFuture(loop=self._loop)
                    await self._idle_future
                    burst = _MAX_BURST_SIZE
                    continue
                burst -= 1
                call_number, call = self._queue.popleft()
                if self._queue and not self._has_scheduled_task:
                    self._add_task()
                answer: bytes | CallFailure = _CANCELLED_FAILURE
                self._running[call_number] = call, task
                try:
                    if call_number not in self._dropped_numbers:
                        answer = await call.execute_call()
                        if call.should_finish(False):
                            self._completed_writes[call_number] = call
                except Exception as error:
                    self._error = error
                finally:
                    self._running.pop(call_number, None)
                    self.pending_count -= 1
                    self._deliver(call_number, answer)
        finally:
            self._tasks.discard(task)


_CANCELLED_FAILURE = CallFailure("timeout", "The call was cancelled.")
