"""Enforce the size limit on the values that a `for`, an `again` or a block accumulates."""

from typing import Any

import msgspec

from toolplait_workflows.language.resource_limits import ExpressionError, LimitError, format_limit_message

_encode = msgspec.json.Encoder().encode


class SizeAccumulator:
    """Sums the sizes of values and raises `LimitError` when the total exceeds a limit."""

    __slots__ = ("_hint", "_limit", "_size", "_subject")

    def __init__(self, subject: str, limit: int, hint: str = 'make each smaller with "keep"') -> None:
        self._subject = subject
        self._limit = limit
        self._hint = hint
        self._size = 0

    def add_value_size(self, value: Any) -> Any:
        """Add the size of `value` to the total and return `value`.

        Each value is already bounded, so JSON encoding is used to measure the size.
        """
        try:
            self._size += len(value) if type(value) is str else len(_encode(value))
        except (ValueError, TypeError, RecursionError) as error:
            raise ExpressionError(f"the value cannot be written as JSON: {error}") from None
        if self._size > self._limit:
            raise LimitError(
                f"{format_limit_message(f'{self._subject} together', self._limit, 'held_size')}; {self._hint}"
            )
        return value
