"""Time and memory limits for expressions.

Each value has a size limit, in which a shared child counts once for each occurrence. This keeps every operation short,
so the clock is read only between operations. The total size of all live values is also limited.
"""

import math
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from sys import getsizeof
from time import monotonic, sleep, thread_time
from typing import Any

from toolplait_workflows.language.decoded import get_json_type
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits

MAX_INTEGER_BITS = 4096
# The size of a number, and the overhead of a list or a mapping.
ITEM_SIZE = 8
# The approximate memory of one item, in bytes.
_ITEM_MEMORY = 32
# Values up to this length are not metered: an expression has too few nodes for them to reach a limit.
MAX_UNMETERED_LENGTH = 256
_ACCOUNTING_BATCH_SIZE = 4096
_COMPARISONS_PER_CHARACTER = 64
_CHECK_INTERVAL_SECONDS = 0.001
# Limits for inline evaluation: CPU time, and the items or characters of a single operation.
_MAX_INLINE_SECONDS = 0.01
_MAX_INLINE_LENGTH = 200_000
_TYPE_LABELS = {
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
}


class ExpressionError(ValueError):
    """An expression could not be evaluated with the provided values."""


class LimitError(ExpressionError):
    """An expression exceeded a time or size limit."""


class EvaluationInterruptedError(Exception):
    """An inline evaluation exceeded its budget, or the caller abandoned the evaluation."""


def describe_type(value: object) -> str:
    """Return the type name of `value` for error messages."""
    return "null" if value is None else _TYPE_LABELS.get(get_json_type(value), "a function")


def format_limit_message(subject: str, size: int, setting: str) -> str:
    """Return the message that `subject` would exceed `size` bytes, the value of `limits.<setting>`."""
    return f"{subject} would be over the limit of {size:,} bytes (limits.{setting})"


class ResourceMeter:
    """Tracks the CPU time and memory of one evaluation. CPU time makes the outcome independent of machine load."""

    __slots__ = (
        "_allocated_size",
        "_collected_size",
        "_inline",
        "_next_check_time",
        "_start_time",
        "abandoned",
        "limits",
    )

    def __init__(self, limits: WorkflowLimits, *, inline: bool = False) -> None:
        self.limits = limits
        self.abandoned = False
        self._inline = inline
        self._next_check_time = monotonic() + _CHECK_INTERVAL_SECONDS
        self._start_time = 0.0
        # The size of the allocated values and, separately, of the items in lists that are still being collected.
        self._allocated_size = self._collected_size = 0

    def check_time(self) -> None:
        if monotonic() < self._next_check_time:
            return
        now = thread_time()
        self._start_time = self._start_time or now
        if now - self._start_time > (seconds := self.limits.expression_time):
            raise LimitError(f"it takes more than the limit of {seconds:g} s (limits.expression_time)")
        if self.abandoned or (self._inline and now - self._start_time > _MAX_INLINE_SECONDS):
            raise EvaluationInterruptedError
        if not self._inline:
            # Release the GIL. Otherwise the event loop waits up to the 5 ms switch interval after each system call.
            sleep(0)
        self._next_check_time = monotonic() + _CHECK_INTERVAL_SECONDS

    def check_operation_length(self, length: float) -> None:
        """Check the limits before an uninterruptible operation on `length` items or characters."""
        if self._inline and length > _MAX_INLINE_LENGTH:
            raise EvaluationInterruptedError
        self.check_time()

    def iterate_items[T](self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, checking the time limit. Each iteration releases its uncollected allocations."""
        initial_size = self._allocated_size
        for item in items:
            if monotonic() > self._next_check_time:
                self.check_time()
            self._allocated_size = initial_size
            yield item

    def check_size(self, size: float) -> None:
        if size > self.limits.value_size:
            raise LimitError(format_limit_message("the value", self.limits.value_size, "value_size"))

    def add_allocation(self, size: int) -> None:
        self._allocated_size += size
        if self._allocated_size + self._collected_size > self.limits.held_size:
            raise LimitError(
                format_limit_message("the expression's values together", self.limits.held_size, "held_size")
            )
        self.check_time()

    def estimate_size(self, value: Any, size_cache: dict[int, int]) -> int:
        """Estimate the JSON size of `value`.

        `size_cache` maps container IDs to sizes; those containers must stay alive.
        """
        if type(value) is str:
            return len(value) + 2
        if not isinstance(value, (list, dict)):
            return ITEM_SIZE
        if (size := size_cache.get(id(value))) is None:
            if len(value) > MAX_UNMETERED_LENGTH or not len(size_cache) % MAX_UNMETERED_LENGTH:
                self.check_operation_length(len(value))
            size = ITEM_SIZE
            for item in value if isinstance(value, list) else (*value, *value.values()):
                kind = type(item)
                size += (
                    len(item) + 2 if kind is str else ITEM_SIZE if kind is int else self.estimate_size(item, size_cache)
                )
            size_cache[id(value)] = size
        return size

    def collect_items[T](self, items: Iterable[T]) -> list[T]:
        """Return `items` as a list, raising `LimitError` as soon as the list exceeds a size limit."""
        collected, size, accounted_size = [], 0, 0
        size_cache: dict[int, int] = {}
        for item in items:
            size += ITEM_SIZE if type(item) is int else self.estimate_size(item, size_cache)
            if size - accounted_size > _ACCOUNTING_BATCH_SIZE:
                self.check_size(size)
                self._collected_size += size - accounted_size
                accounted_size = size
                self.add_allocation(0)
            collected.append(item)
        if size > self.limits.value_size:
            self.check_size(size)
        self._collected_size -= accounted_size
        self._allocated_size += accounted_size
        return collected


METER: ContextVar[ResourceMeter | None] = ContextVar("meter", default=None)


def get_meter() -> ResourceMeter:
    """Return the meter of the current evaluation, or a new meter if a library function is called from Python."""
    return METER.get() or ResourceMeter(DEFAULT_LIMITS)


def iterate_metered_items[T](items: Iterable[T]) -> Iterator[T]:
    """Iterate over `items` under the current meter."""
    return get_meter().iterate_items(items)


def collect_metered_items[T](items: Iterable[T]) -> list[T]:
    """Collect `items` into a list under the current meter."""
    return get_meter().collect_items(items)


def check_allocation(size: float) -> None:
    """Check the limits before allocating a value of `size` bytes."""
    if size > MAX_UNMETERED_LENGTH:
        get_meter().check_size(size)
        get_meter().check_operation_length(size / ITEM_SIZE)


def track_allocation[T](value: T) -> T:
    """Add the shallow size of the newly allocated `value` to the current meter and return `value`."""
    if isinstance(value, (str, list, dict)) and len(value) > MAX_UNMETERED_LENGTH:
        meter = get_meter()
        meter.check_size(len(value) if type(value) is str else len(value) * ITEM_SIZE)
        meter.add_allocation(getsizeof(value) if type(value) is str else len(value) * _ITEM_MEMORY)
    return value


def check_value_size[T](value: T) -> T:
    """Return `value`, or raise `LimitError` if its total size exceeds `limits.value_size`."""
    meter = get_meter()
    meter.check_size(meter.estimate_size(value, {}))
    return value


def check_comparison_count(text: str, substring: str | None) -> None:
    """Limit stripping and reverse searches, which can compare each character of `text` with all of `substring`."""
    if (
        substring is not None
        and len(text) * len(substring) > _COMPARISONS_PER_CHARACTER * get_meter().limits.value_size
    ):
        raise LimitError(
            f"searching for a substring of {len(substring):,} characters in {len(text):,} could take too long"
        )


def check_bit_length(bits: float) -> None:
    """Raise `LimitError` if `bits` exceeds `MAX_INTEGER_BITS`."""
    if bits > MAX_INTEGER_BITS:
        raise LimitError(f"the number would be over the limit of {MAX_INTEGER_BITS:,} bits")


def require_finite_number[T](number: T) -> T:
    """Return `number`, or raise `ExpressionError` if `number` is complex, infinite or NaN."""
    if type(number) is complex or (isinstance(number, float) and not math.isfinite(number)):
        raise ExpressionError("the result is not a valid JSON number")
    return number
