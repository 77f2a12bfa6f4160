"""Host-side accounting of a program's time."""

import asyncio
import time
from collections.abc import Callable

from toolplait_sandbox import errors
from toolplait_sandbox.interface import ProgramFailure, SandboxLimits, ToolBridge

_MIN_CHECK_INTERVAL = 0.01


class TimeAccount:
    """A time budget that is charged by one clock at a time.

    It calls `stop` when the program's timeout or the caller's deadline expires.
    """

    def __init__(self, limits: SandboxLimits, bridge: ToolBridge, stop: Callable[[ProgramFailure], None]) -> None:
        self._limits = limits
        self._bridge = bridge
        self._on_expiry = stop
        self._remaining_seconds = limits.timeout
        self._clock: Callable[[], float] = time.monotonic
        self._clock_start = self._clock()
        self._schedule_check(min(self._remaining_seconds, bridge.get_remaining_seconds()))

    def switch_clock(self, clock: Callable[[], float]) -> None:
        self._remaining_seconds -= max(self._clock() - self._clock_start, 0)
        self._clock, self._clock_start = clock, clock()

    def cancel_timer(self) -> None:
        self._timer.cancel()
        # Break the reference cycle, so that the owner's inputs and result are freed without the cyclic garbage
        # collector.
        del self._on_expiry

    def _schedule_check(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check_deadlines)

    def _check_deadlines(self) -> None:
        self.switch_clock(self._clock)
        if self._remaining_seconds <= 0:
            self._on_expiry(errors.build_timeout_error(self._limits))
        elif (caller_seconds := self._bridge.get_remaining_seconds()) <= 0:
            self._on_expiry(errors.build_deadline_error())
        else:
            self._schedule_check(max(min(self._remaining_seconds, caller_seconds), _MIN_CHECK_INTERVAL))
