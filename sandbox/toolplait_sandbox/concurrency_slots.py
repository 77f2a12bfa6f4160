"""Fair allocation of concurrency slots for programs, so that no caller can starve the others."""

import asyncio
from collections import Counter

import anyio


class ConcurrencySlots:
    """A semaphore that grants a caller a slot only while the caller holds fewer slots than are free.

    One caller thus gets at most half of the slots, the next at most half of the remaining slots, and the last slot is
    granted only to a caller that holds no slot.
    """

    def __init__(self, count: int) -> None:
        self._free_count = count
        self.acquired_counts: Counter[str] = Counter()
        self._waiters: dict[str, dict[asyncio.Event, None]] = {}

    async def acquire_slot(self, caller: str, timeout: float) -> bool:
        """Acquire a slot for `caller`. Return False if no slot is granted within `timeout` seconds."""
        if self.acquired_counts[caller] < self._free_count:
            self._assign_slot(caller)
            return True
        event, acquired = asyncio.Event(), False
        self._waiters.setdefault(caller, {})[event] = None
        try:
            with anyio.move_on_after(timeout):
                acquired = await event.wait()
        finally:
            if not event.is_set():
                self._remove_waiter(caller, event)
            elif not acquired:
                self.release_slot(caller)
        return acquired

    def release_slot(self, caller: str) -> None:
        self._free_count += 1
        self.acquired_counts[caller] -= 1
        if not self.acquired_counts[caller]:
            del self.acquired_counts[caller]
        while (
            self._waiters
            and self.acquired_counts[next_caller := min(self._waiters, key=self.acquired_counts.__getitem__)]
            < self._free_count
        ):
            event = next(iter(self._waiters[next_caller]))
            self._remove_waiter(next_caller, event)
            self._assign_slot(next_caller)
            event.set()

    def _assign_slot(self, caller: str) -> None:
        self._free_count -= 1
        self.acquired_counts[caller] += 1

    def _remove_waiter(self, caller: str, event: asyncio.Event) -> None:
        """Remove `event` and move the other waiters of `caller` to the back, so that callers with equal counts are
        served round-robin.
        """
        queue = self._waiters.pop(caller)
        del queue[event]
        if queue:
            self._waiters[caller] = queue
