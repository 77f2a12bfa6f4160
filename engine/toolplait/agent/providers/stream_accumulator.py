"""Assembly of streamed responses.

The SDK helpers are not used: they complete truncated arguments, which must never be executed.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec

from toolplait.agent.model import IncompleteResponseError, ToolCall, Turn
from toolplait.core.json_codec import decode, to_text

JSONPayload = dict[str, Any]


class StreamAccumulator(ABC):
    """Assembles a turn from stream events in order, or from one complete non-streamed response."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._text: list[str] = []
        # Whether the stream's `[DONE]` terminator was received.
        self.closed = False

    @abstractmethod
    def add_event(self, event: JSONPayload) -> None: ...

    @abstractmethod
    def add_complete_response(self, reply: JSONPayload) -> None: ...

    @abstractmethod
    def build_turn(self) -> Turn:
        """Return the assembled turn. Raise `IncompleteResponseError` if the stream ended early."""

    def _emit_text(self, text: str | None) -> None:
        if text:
            self._text.append(text)
            self._on_text(text)


def build_incomplete_error() -> IncompleteResponseError:
    """Return the error for a stream that ended before the response was complete."""
    return IncompleteResponseError("the reply ended before it was complete")


def extract_error_message(error: Any) -> str:
    """Return the message in the error body `error`, in any of the formats that servers use."""
    while isinstance(error, dict) and (nested := error.get("error") or error.get("message") or error.get("detail")):
        error = nested
    return " ".join(to_text(error).split())


def generate_call_id() -> str:
    """Return a random call id, for servers that omit ids or repeat them."""
    return f"call_{os.urandom(8).hex()}"


def parse_tool_call(call_id: str, name: str, arguments: Any, *, from_code: bool = False) -> ToolCall:
    """Build a `ToolCall` from `arguments`, which is JSON text or a decoded value."""
    problem = None
    if isinstance(arguments, str):
        try:
            arguments = decode(arguments) if arguments.strip() else None
        except (msgspec.DecodeError, RecursionError) as error:
            # The arguments are not quoted: they may contain a secret, which cannot be redacted from malformed JSON.
            problem = f"its arguments are not valid JSON ({error}). Send them again, as one JSON object."
    if problem is None and not isinstance(arguments, dict | None):
        problem = "its arguments must be a JSON object, with a key for each."
    return ToolCall(call_id, name, {} if problem else arguments or {}, problem, from_code)
