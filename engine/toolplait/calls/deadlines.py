"""One timer for the timeouts of all calls. A timer per call would cost more than the rest of the pipeline."""

import asyncio
import math
from time import monotonic
from typing import TYPE_CHECKING, Any

from toolplait.core.errors import ToolError

if TYPE_CHECKING:
    from toolplait.calls.context import Context

# Minimum seconds between sweeps, since each sweep scans every call in flight.
_MIN_SWEEP_INTERVAL = 0.005


class DeadlineScheduler:
    """Cancels the task of each call whose timeout has expired."""

    # Set as the engine opens: looking it up for each call would cost a system call.
    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        self._watched: dict[Context, tuple[asyncio.Task[Any], float, float, int]] = {}
        # For each call that was cancelled here: its timeout, and how many cancellations its task had before.
        self._expired: dict[Context, tuple[float, int]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next_sweep = math.inf

    def register_call(self, call: Context) -> asyncio.Task[Any]:
        """Schedule cancellation of the current task at the timeout of `call`.

        Raise `ToolError` if the deadline of `call` has passed.
        """
        monotonic_time = monotonic()
        now = call.run.read_clock() if call.run.has_waited else monotonic_time
        seconds = call.timeout or call.entry.timeout
        if now + seconds > call.deadline:
            if now >= call.deadline:
                message = f"{call.name} was not called: its deadline had passed."
                raise ToolError(message, code="timeout", sent=False)
            if call.entry.is_read:
                seconds = call.deadline - now
        task = asyncio.current_task(self.loop)
        assert task is not None
        self._watched[call] = (task, now + seconds, seconds, task.cancelling())
        if monotonic_time + seconds < self._next_sweep:
            self._schedule_sweep(seconds)
        return task

    def check_call_expiry(self, call: Context, task: asyncio.Task[Any], *, sent: bool = True) -> None:
        """Raise `ToolError` with code `timeout` if `call` expired, unless `task` has another cancellation request."""
        if call in self._expired:
            seconds, cancelling = self._expired[call]
            if task.cancelling() <= cancelling + 1:
                event = "did not respond" if sent else "did not start"
                raise ToolError(f"{call.name} {event} within {seconds:.3g} s.", code="timeout", sent=sent) from None

    def unregister_call(self, call: Context, task: asyncio.Task[Any]) -> None:
        if self._watched.pop(call, None) is None:
            del self._expired[call]
            task.uncancel()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._next_sweep = None, math.inf

    def _schedule_sweep(self, seconds: float) -> None:
        self.close()
        self._next_sweep = monotonic() + seconds
        self._timer = self.loop.call_later(seconds, self._cancel_expired_calls)

    def _cancel_expired_calls(self) -> None:
        self.close()
        min_remaining = math.inf
        for call, (task, expires, seconds, cancelling) in list(self._watched.items()):
            remaining_seconds = expires - call.run.read_clock()
            if remaining_seconds > 0:
                min_remaining = min(min_remaining, remaining_seconds)
            else:
                del self._watched[call]
                self._expired[call] = (seconds, cancelling)
                task.cancel()
        if self._watched:
            self._schedule_sweep(max(min_remaining, _MIN_SWEEP_INTERVAL))
