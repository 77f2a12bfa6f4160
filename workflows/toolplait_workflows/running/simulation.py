"""Simulate a workflow without side effects, for inline tests and dry runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(slots=True)
class SimulationState:
    """The settings and virtual clock of a simulated run."""

    # Waits return immediately and advance the virtual clock.
    skips_waits: bool = False
    # The fixed Unix timestamp of the clock, which only waits advance.
    start_time: float | None = None
    # Writes and `ask` steps are withheld as if awaiting approval, and subsequent writes are also inspected.
    is_dry_run: bool = False
    skipped_seconds: float = 0.0
    ask_messages: list[str] = field(default_factory=list)

    def get_time(self) -> float:
        return (time.time() if self.start_time is None else self.start_time) + self.skipped_seconds

    @contextmanager
    def activate_simulation(self) -> Iterator[None]:
        """Apply this simulation to every workflow that is called inside the `with` block."""
        token = SIMULATION.set(self)
        try:
            yield
        finally:
            SIMULATION.reset(token)


SIMULATION: ContextVar[SimulationState] = ContextVar("rehearsal", default=SimulationState())  # noqa: B039
