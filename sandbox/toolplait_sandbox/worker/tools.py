"""Tool proxies for programs: async functions that raise `ToolError`."""

import asyncio
import gc
import inspect
import sys
from collections.abc import Callable, Coroutine
from types import CodeType, CoroutineType
from typing import Any, NamedTuple

import msgspec

from toolplait_sandbox import protocol
from toolplait_sandbox.interface import SOURCE_TEXT_KEY
from toolplait_sandbox.language.arguments import split_named_call
from toolplait_sandbox.language.values import encode_call
from toolplait_sandbox.worker.channel import HostChannel
from toolplait_sandbox.worker.decoded import attach_source, mark_decoded_values
from toolplait_sandbox.worker.loop import WorkerEventLoop

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_LARGE_PAYLOAD_SIZE = 1 << 14


class ToolError(Exception):
    """Raised if a tool fails. `code` is the error code, and `tool` is the tool name."""

    __module__ = "builtins"
    # Set for a failure that the host reported.
    call_number: int | None = None

    def __init__(
        self, message: object = "", code: str = "tool_error", tool: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.code = code
        self.tool = tool
        self.retry_after = retry_after


class CallSite(NamedTuple):
    """The tool name and source location of a call."""

    tool: str
    code: CodeType
    line: int


class ToolClient:
    """The worker-side client that sends tool calls to the host."""

    def __init__(self, channel: HostChannel) -> None:
        self.loop = WorkerEventLoop(channel, self._receive_result)
        # Set during the cleanup of a finished program, so that its tasks make no more calls.
        self.is_closed = False
        self._channel = channel
        self._last_call_number = 0
        self._has_decoded_values = False

    def reset_call_numbers(self) -> None:
        self._last_call_number = 0

    def build_tool_function(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        def invoke_tool(*positional: Any, **arguments: Any) -> Coroutine[Any, Any, Any]:
            return self._create_call(name, positional, arguments, False)

        invoke_tool.__name__ = invoke_tool.__qualname__ = name
        return invoke_tool

    def build_dynamic_caller(self, raw: bool) -> Callable[..., Coroutine[Any, Any, Any]]:
        def call_tool(*positional: Any, **arguments: Any) -> Coroutine[Any, Any, Any]:
            name, positional, arguments = split_named_call(positional, arguments)
            return self._create_call(name, positional, arguments, raw)

        return call_tool

    def resolve_call(self, value: Any) -> Any:
        """Execute `value` and return its result if it is an unstarted tool call. Otherwise return `value`."""
        if type(value) is CoroutineType and value in self.loop.unstarted_calls:
            return self.loop.run_until_complete(value)
        return value

    def close_unawaited_calls(self) -> list[CallSite]:
        """Close the calls that were created but never started, and return their call sites."""
        sites = []
        for coroutine, site in self.loop.unstarted_calls.items():
            # A closed or cancelled coroutine was discarded deliberately.
            if coroutine.cr_frame is not None:  # type: ignore[attr-defined]
                sites.append(CallSite(*site))
                coroutine.close()
        self.loop.unstarted_calls.clear()
        return sites

    def _create_call(
        self, name: str, positional: tuple[Any, ...], arguments: dict[str, Any], raw: bool
    ) -> Coroutine[Any, Any, Any]:
        coroutine_holder: list[Any] = []
        coroutine = self._execute_call(coroutine_holder, name, positional, arguments, raw)
        coroutine.__qualname__ = name  # type: ignore[attr-defined]
        coroutine_holder.append(coroutine)
        caller = sys._getframe(2)
        self.loop.unstarted_calls[coroutine] = (name, caller.f_code, caller.f_lineno)
        return coroutine

    async def _execute_call(
        self, coroutine_holder: list[Any], name: str, positional: tuple[Any, ...], arguments: dict[str, Any], raw: bool
    ) -> Any:
        loop, channel = self.loop, self._channel
        loop.unstarted_calls.pop(coroutine_holder.pop(), None)
        if self.is_closed:
            raise asyncio.CancelledError
        self._last_call_number = call_number = self._last_call_number + 1
        if self._has_decoded_values:
            positional, arguments = _mark_arguments(positional, arguments)
        channel.send_buffer.append(_encode_call_request(call_number, name, positional, arguments, raw))
        if loop.is_idle:
            # Nothing else can run, so the result is read directly, bypassing the event loop.
            channel.flush_output()
            received_number = 0
            while received_number != call_number:
                kind, received_number, payload = channel.receive_frame()
        else:
            future = loop.pending_calls[call_number] = loop.create_future()
            try:
                kind, payload = await future
            except asyncio.CancelledError:
                # Also sent if the result has arrived, because the program will not receive it.
                loop.pending_calls.pop(call_number, None)
                channel.send_buffer.append(protocol.encode_message(protocol.Drop(call_number)))
                raise
        if kind == protocol.VALUE:
            return _decode(payload) if len(payload) < _LARGE_PAYLOAD_SIZE else _decode_large_payload(payload)
        if kind == protocol.DECODED:
            self._has_decoded_values = True
            json, _, source = payload.partition(b"\n")
            return attach_source(
                _decode(json) if len(json) < _LARGE_PAYLOAD_SIZE else _decode_large_payload(json), bytes(source)
            )
        code, message, retry_after = _decode(payload)
        error = ToolError(message, code, name, retry_after)
        error.call_number = call_number
        raise error

    def _receive_result(self) -> None:
        kind, call_number, payload = self._channel.receive_frame()
        future = self.loop.pending_calls.pop(call_number, None)
        if future is not None and not future.done():
            future.set_result((kind, payload))


def is_coroutine_function(function: Any) -> bool:
    """Return whether `function` is a coroutine function or a tool proxy, which also returns a coroutine."""
    return inspect.iscoroutinefunction(function) or getattr(function, "__globals__", None) is globals()


def _mark_arguments(positional: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Replace each decoded value with its source text, because only the host knows which parameters accept a string."""
    marked: list[Any] = []
    try:
        marked_positional, marked_keywords = mark_decoded_values([positional, arguments], marked)
    except RecursionError:
        return positional, arguments
    return (tuple(marked_positional), marked_keywords | {SOURCE_TEXT_KEY: True}) if marked else (positional, arguments)


def _encode_call_request(
    call_number: int, name: str, positional: tuple[Any, ...], arguments: dict[str, Any], raw: bool
) -> bytes:
    encoded_positional, encoded_keywords = encode_call(name, positional, arguments)
    if len(encoded_keywords) + len(encoded_positional) > protocol.MAX_ARGUMENTS_SIZE:
        raise ToolError(protocol.ARGUMENTS_TOO_LARGE_MESSAGE.format(name), "limit_exceeded", name)
    return b'["Ask",%d,%b,%b,%b,%b]\n' % (
        call_number,
        _encode(name[:200]),
        encoded_keywords,
        encoded_positional,
        b"true" if raw else b"false",
    )


def _decode_large_payload(payload: bytes | bytearray) -> Any:
    """Decode `payload` with garbage collection disabled, because JSON has no reference cycles."""
    gc.disable()
    try:
        return _decode(payload)
    finally:
        gc.enable()
