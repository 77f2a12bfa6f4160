"""Route the tool calls of a sandboxed program through the call pipeline."""

from asyncio import CancelledError
from collections import deque
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from toolplait_sandbox.interface import SOURCE_TEXT_KEY, CallFailure, DecodedResult
from toolplait_sandbox.language.arguments import ArgumentBinder
from toolplait_sandbox.stubs import collect_parameters

from toolplait.calls.catalog_entry import CatalogEntry
from toolplait.calls.context import Context
from toolplait.calls.pipeline import execute_call
from toolplait.calls.source_text import decode_marked_values
from toolplait.core.json_codec import encode

_MAX_RECENT_CALLS = 10
_parameter_cache: WeakKeyDictionary[CatalogEntry, ArgumentBinder] = WeakKeyDictionary()


class CallBridge:
    """Routes the tool calls of one sandboxed program to the catalog, and records each call."""

    def __init__(self, program: Context) -> None:
        self.program = program
        # Call counts by tool name, and the most recent calls with their outcomes.
        self.call_counts: dict[str, int] = {}
        self.recent_calls: deque[tuple[Context, str]] = deque(maxlen=_MAX_RECENT_CALLS)
        # Writes that were executed after the program stopped awaiting them.
        self.abandoned: dict[_BridgedCall, None] = {}

    def __contains__(self, name: str) -> bool:
        """Return whether the tool `name` exists, even if the caller is not allowed to use the tool, so that the call
        fails with `denied`.
        """
        return name in self.program.run.entries

    def prepare_call(self, name: str, positional: Sequence[Any], arguments: dict[str, Any], raw: bool) -> _BridgedCall:
        if SOURCE_TEXT_KEY in arguments:
            positional, arguments = decode_marked_values([list(positional), arguments])
        return _BridgedCall(self, name, positional, arguments, raw)

    def record_call(self, call: Context, outcome: str) -> None:
        self.call_counts[call.name] = self.call_counts.get(call.name, 0) + 1
        self.recent_calls.append((call, outcome))

    def get_remaining_seconds(self) -> float:
        return self.program.deadline - self.program.run.read_clock()


class _BridgedCall:
    """One pending tool call of a sandboxed program."""

    __slots__ = ("_arguments", "_call_bridge", "_name", "_positional", "_raw", "context", "outcome")

    def __init__(
        self, call_bridge: CallBridge, name: str, positional: Sequence[Any], arguments: dict[str, Any], raw: bool
    ) -> None:
        self._call_bridge = call_bridge
        self._name = name
        self._positional = positional
        self._arguments = arguments
        self._raw = raw
        self.context: Context | None = None
        self.outcome = "cancelled"

    async def execute_call(self) -> bytes | CallFailure:
        call_bridge, name, arguments = self._call_bridge, self._name, self._arguments
        if (entry := call_bridge.program.run.entries.get(name)) is not None:
            try:
                arguments = (_parameter_cache.get(entry) or _cache_parameters(entry)).bind_arguments(
                    self._positional, arguments
                )
            except ValueError as error:
                return CallFailure("invalid_arguments", f"Invalid arguments for {name}: {error}.")
        self.context = call = call_bridge.program.create_child(name, arguments)
        try:
            result = await execute_call(call)
        except CancelledError:
            if call.attempts:
                call_bridge.record_call(call, "cancelled")
            raise
        self.outcome = "ok" if result.error is None else result.error.code
        call_bridge.record_call(call, self.outcome)
        if result.error is not None:
            return CallFailure(result.error.code, result.error.message, result.error.retry_after)
        if self._raw:
            return b'{"value":%b,"text":%b,"blocks":%b}' % (result.json, encode(result.text), encode(result.blocks))
        return DecodedResult.from_json(result.json, result.source_text)

    def should_finish(self, interrupted: bool) -> bool:
        """Return whether the call must not be cancelled: a started write, or a workflow, whose undo steps would be
        skipped.
        """
        call = self.context
        if call is None or not call.attempts or call.entry.is_read or call.entry.tool.kind == "program":
            return False
        return not (interrupted and call.entry.is_composite)

    def mark_call_abandoned(self) -> None:
        self._call_bridge.abandoned[self] = None


def _cache_parameters(entry: CatalogEntry) -> ArgumentBinder:
    parameters = _parameter_cache[entry] = ArgumentBinder(*collect_parameters(entry.tool.input_schema))
    return parameters
