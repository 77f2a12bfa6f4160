"""Counters for a tool or a mode. They are additive, so any interval is the sum of a few periods."""

import math
from collections.abc import Iterable

import msgspec

# Latencies are kept in bins that each span 4.4%, so a percentile is within 2.2% of the true one.
_BINS_PER_DOUBLING = 16
_MIN_LATENCY_SECONDS = 1e-6


class CallCounters(msgspec.Struct, array_like=True, gc=False):
    """The counters of one tool or mode in one period.

    For a mode, `ok`, `failed` and the latencies describe entire runs, and a task is a run. For a composite, a task is
    one call of it. For a leaf tool, a task is a run that called it.
    """

    kind: str = "tool"
    calls: int = 0
    # A cancelled or pending call counts as neither `ok` nor `failed`.
    ok: int = 0
    failed: int = 0
    invalid: int = 0
    tasks: int = 0
    # Calls to leaf tools in those tasks.
    task_calls: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost: float = 0
    # Turns of a model whose price is not known, and so is missing from `cost`.
    unpriced: int = 0
    latencies: dict[int, int] = msgspec.field(default_factory=dict)
    # Exact, so that the p99 of a few calls is never on the wrong side of a threshold.
    longest: float = 0

    def record_outcome(self, ok: bool, seconds: float) -> None:
        if ok:
            self.ok += 1
        else:
            self.failed += 1
        if seconds > self.longest:
            self.longest = seconds
        bin_index = math.floor(math.log2(max(seconds, _MIN_LATENCY_SECONDS)) * _BINS_PER_DOUBLING)
        self.latencies[bin_index] = self.latencies.get(bin_index, 0) + 1

    def add_counters(self, counters: CallCounters) -> None:
        if counters.kind != "tool":
            self.kind = counters.kind
        self.calls += counters.calls
        self.ok += counters.ok
        self.failed += counters.failed
        self.invalid += counters.invalid
        self.tasks += counters.tasks
        self.task_calls += counters.task_calls
        self.input_tokens += counters.input_tokens
        self.output_tokens += counters.output_tokens
        self.cost += counters.cost
        self.unpriced += counters.unpriced
        if counters.longest > self.longest:
            self.longest = counters.longest
        latencies = self.latencies
        for bin_index, count in counters.latencies.items():
            latencies[bin_index] = latencies.get(bin_index, 0) + count

    @property
    def finished_count(self) -> int:
        return self.ok + self.failed

    @property
    def success_rate(self) -> float | None:
        return self.ok / self.finished_count if self.finished_count else None

    @property
    def invalid_rate(self) -> float | None:
        return self.invalid / self.calls if self.calls else None

    @property
    def calls_per_task(self) -> float | None:
        return self.task_calls / self.tasks if self.tasks else None

    @property
    def tokens(self) -> float:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost(self) -> float | None:
        """The cost, or None if no turn had a price. None differs from a cost of zero."""
        return None if self.unpriced and not self.cost else self.cost

    @property
    def p50(self) -> float | None:
        return self._compute_percentile(50)

    @property
    def p99(self) -> float | None:
        return self._compute_percentile(99)

    def _compute_percentile(self, percent: int) -> float | None:
        remaining_count = math.ceil(self.finished_count * percent / 100)
        if 0 < remaining_count == self.finished_count:
            return self.longest
        for bin_index in sorted(self.latencies):
            remaining_count -= self.latencies[bin_index]
            if remaining_count <= 0:
                return min(math.exp2((bin_index + 0.5) / _BINS_PER_DOUBLING), self.longest)
        return None


def sum_counters(all_counters: Iterable[CallCounters]) -> CallCounters:
    """Return the sum of `all_counters`."""
    result = CallCounters()
    for counters in all_counters:
        result.add_counters(counters)
    return result


decode_counters = msgspec.json.Decoder(CallCounters).decode
