"""Detection of a model that repeats the same tool calls."""

from collections.abc import Container, Sequence

from toolplait.agent.model import ToolCall, ToolResult
from toolplait.core.json_codec import encode_canonical

# The limit multiplier for repeats that may be intentional: polling, or a write that returns a new result each time.
_REPEAT_LIMIT_MULTIPLIER = 2


class RepeatDetector:
    """Counts the turns that repeat each call since the last new call or new read result.

    A read whose result changes resets the counts, so such a read has no repeat limit.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last_results: dict[bytes, int] = {}
        self._counts: dict[bytes, int] = {}
        self._exhausted_keys: set[bytes] = set()

    def find_repeated_call(self, calls: Sequence[ToolCall]) -> tuple[ToolCall, int] | None:
        """Return `(call, repeat_count)` for a call that would exceed its repeat limit.

        Return None if `calls` includes a new call.
        """
        if not self._exhausted_keys:
            return None
        calls_by_key = {_build_call_key(call): call for call in calls}
        if not calls_by_key.keys() <= self._last_results.keys():
            return None
        return next(
            ((call, self._counts[key]) for key, call in calls_by_key.items() if key in self._exhausted_keys), None
        )

    def record_turn(
        self, calls: Sequence[ToolCall], results: Sequence[ToolResult], write_call_ids: Container[str]
    ) -> str:
        """Count a turn's `calls`, and return a warning for the model or an empty string."""
        calls_by_key = {
            _build_call_key(call): (call, result)
            for call, result in zip(calls, results, strict=True)
            if not call.from_code
        }
        limits = {}
        for key, (call, result) in calls_by_key.items():
            result_hash, previous_hash = hash((result.text, result.images)), self._last_results.get(key)
            self._last_results[key] = result_hash
            if previous_hash == result_hash:
                limits[key] = self._limit * (
                    1 if result.is_error or call.id in write_call_ids else _REPEAT_LIMIT_MULTIPLIER
                )
            elif previous_hash is not None and call.id in write_call_ids:
                limits[key] = self._limit * _REPEAT_LIMIT_MULTIPLIER
        if len(limits) < len(calls_by_key):
            self._counts, self._exhausted_keys = dict.fromkeys(calls_by_key, 1), set()
            return ""
        remaining = {}
        for key, limit in limits.items():
            count = self._counts[key] = self._counts.get(key, 0) + 1
            if count >= limit:
                self._exhausted_keys.add(key)
            if count > 1:
                remaining[calls_by_key[key][0].name] = max(0, limit - count)
        if not remaining:
            return ""
        return (
            f"You have repeated the same call to {', '.join(remaining)}, with the same arguments. "
            f"Unless the task needs "
            f"that, use the result that you have, do something else, or give your answer. Repeats left before the "
            f"task is stopped: {min(remaining.values())}. "
            f"If it needs more, make them all in one turn or in one program."
        )


def _build_call_key(call: ToolCall) -> bytes:
    return encode_canonical((call.name, call.arguments, call.problem))
