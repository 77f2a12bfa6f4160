"""Concurrency limits for the calls to a tool or a source."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio

from toolplait.core.errors import ToolError

if TYPE_CHECKING:
    from toolplait.calls.context import Context

type ReleaseCallback = Callable[[], None]
"""Called after the call ends, to release its slot."""

_UNLIMITED = 1 << 30


class WeightedSemaphore:
    """A FIFO semaphore from which a waiter can acquire several units."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._queue: deque[tuple[int, anyio.Event]] = deque()

    @property
    def is_idle(self) -> bool:
        return self._free == self._capacity and not self._queue

    def try_acquire_units(self, units: int) -> bool:
        if self._queue or units > self._free:
            return False
        self._free -= units
        return True

    async def acquire_units(self, units: int) -> None:
        waiter = (units, anyio.Event())
        self._queue.append(waiter)
        self.release_units(0)
        try:
            await waiter[1].wait()
        except BaseException:
            if not waiter[1].is_set():
                self._queue.remove(waiter)
                units = 0
            self.release_units(units)
            raise

    def release_units(self, units: int) -> None:
        self._free += units
        while self._queue and self._queue[0][0] <= self._free:
            requested_units, granted_event = self._queue.popleft()
            self._free -= requested_units
            granted_event.set()


class ConcurrencyLimiter:
    """Allows at most `concurrency` concurrent calls.

    With `exclusive_writes`, no call overlaps a write. With `exclusive`, calls never overlap, and the first run that
    makes a call holds the limiter until that run ends.
    """

    def __init__(
        self, name: str, concurrency: int | None = None, *, exclusive_writes: bool = False, exclusive: bool = False
    ) -> None:
        self._name = name
        self._capacity = 1 if exclusive else concurrency or _UNLIMITED
        self._slots = WeightedSemaphore(self._capacity)
        self._exclusive_writes = exclusive_writes
        self._run_lock = WeightedSemaphore(1) if exclusive else None
        # For each run that is waiting for exclusive access, the event that its other calls wait on.
        self._pending_runs: dict[str, anyio.Event] = {}

    async def acquire_slot(self, call: Context) -> ReleaseCallback:
        # A tool that calls itself would otherwise wait for its own slot.
        if any(self in ancestor.entry.limiters for ancestor in call.iter_ancestors()):
            return lambda: None
        if self._run_lock is not None:
            await self._acquire_exclusive_lock(call, self._run_lock)
        units = self._capacity if self._exclusive_writes and not call.entry.is_read else 1
        if not self._slots.try_acquire_units(units):
            await self._wait_for_slots(call, self._slots, units, call.deadline - call.run.read_clock())
        return partial(self._slots.release_units, units)

    async def _acquire_exclusive_lock(self, call: Context, run_lock: WeightedSemaphore) -> None:
        run = call.run
        while run.id in self._pending_runs:
            await self._pending_runs[run.id].wait()
        if self in run.exclusive_limiters:
            return
        self._pending_runs[run.id] = anyio.Event()
        try:
            # Bounded by a timeout, since two runs can deadlock.
            await self._wait_for_slots(
                call, run_lock, 1, min(call.timeout or call.entry.timeout, call.deadline - run.read_clock())
            )
            run.exclusive_limiters.append(self)
        finally:
            self._pending_runs.pop(run.id).set()

    def release_exclusive_lock(self) -> None:
        assert self._run_lock is not None
        self._run_lock.release_units(1)

    async def _wait_for_slots(self, call: Context, slots: WeightedSemaphore, units: int, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            return await slots.acquire_units(units)
        message = f"{call.name} was not called: {self._name} was still busy after {max(seconds, 0):.3g} s."
        raise ToolError(message, code="timeout", sent=False)
