"""A replacement for `toolplait.core.clock` that tests can advance."""

import time


class AdjustableClock:
    """The system's wall clock plus an offset. Event loop timers and other processes are unaffected."""

    def __init__(self) -> None:
        self._offset = 0.0

    def get_time(self) -> float:
        """Return the adjusted Unix time in seconds."""
        return time.time() + self._offset

    def advance(self, seconds: float) -> None:
        """Add `seconds` to the offset."""
        self._offset += seconds
