"""The stdio transport of the MCP server."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import anyio
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp_types import (
    CONNECTION_CLOSED,
    INVALID_REQUEST,
    PARSE_ERROR,
    JSONRPCError,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    jsonrpc_message_adapter,
)
from pydantic import ValidationError

from toolplait.engine.engine import get_runtime
from toolplait.serving.fast_path import FAST_PATH_PARAMS, handle_fast_path_request, parse_fast_path_request
from toolplait.serving.request_context import MCPRequest
from toolplait.serving.server import CatalogServer
from toolplait.serving.service import ToolService
from toolplait.transport.jsonrpc import Json, encode_error, extract_message_id
from toolplait.transport.line_pipe import EXCERPT_SIZE, LinePipe

# The time allowed for pending responses after end of input. Clients send SIGTERM after about two seconds.
_RESPONSE_FLUSH_TIMEOUT = 1.0


def _extract_envelope(params: Any) -> Json:
    """Return the client metadata in `params`: protocol version, name and capabilities."""
    meta = (params or {}).get("_meta") or {}
    return {key: value for key, value in meta.items() if key.startswith("io.modelcontextprotocol/")}


class _StdioFastPath:
    """The stdio fast path. The SDK handles the first request, which validates the envelope that later ones repeat."""

    def __init__(self, server: CatalogServer, send: Callable[[object, bytes], None]) -> None:
        self._server = server
        self._send = send
        self._validated_request: MCPRequest | None = None
        self._envelope: Json = {}
        self._running: dict[object, asyncio.Task[None]] = {}
        self._scopes: dict[object, anyio.CancelScope] = {}
        self._closing = False
        server.middleware.append(self._record_envelope)

    async def _record_envelope(self, ctx: MCPRequest, call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.request_id is not None and ctx.method in (*FAST_PATH_PARAMS, "server/discover"):
            self._validated_request, self._envelope = replace(ctx, params=None), _extract_envelope(ctx.params)
        return result

    def try_start_request(self, line: bytes) -> int | str | None:
        """Start handling the request in `line` and return the request id, or return None if the SDK must handle the
        request.
        """
        parsed = parse_fast_path_request(line)
        if parsed is None or self._validated_request is None or _extract_envelope(parsed.params) != self._envelope:
            return None
        if (key := coerce_request_id(parsed.id)) in self._running or self._closing:
            return None
        request = replace(self._validated_request, method=parsed.method, params=parsed.params, request_id=parsed.id)
        self._running[key] = asyncio.create_task(self._handle_request(key, request))
        return parsed.id

    def cancel_request(self, key: object) -> None:
        if key in self._scopes:
            self._scopes[key].cancel()
        elif key in self._running:
            # The task has not started yet.
            asyncio.get_running_loop().call_soon(self.cancel_request, key)

    async def close(self) -> None:
        self._closing = True
        for key in self._running:
            self.cancel_request(key)
        await asyncio.gather(*self._running.values())

    async def _handle_request(self, key: object, request: MCPRequest) -> None:
        request_id = request.request_id
        try:
            with self._scopes.setdefault(key, anyio.CancelScope()) as scope:
                message = await handle_fast_path_request(self._server, request)
            if not scope.cancel_called:
                self._send(request_id, message)
            elif self._closing:
                self._send(request_id, encode_error(request_id, CONNECTION_CLOSED, "Connection closed"))
        finally:
            del self._running[key], self._scopes[key]


class StdioServerTransport:
    """The SDK's read and write streams, directly on the pipes. The SDK's default uses two threads and two queues."""

    def __init__(self, service: ToolService, read_fd: int, write_fd: int) -> None:
        self._service = service
        self.server = CatalogServer(service)
        self._fast_path = _StdioFastPath(self.server, self._send_response)
        self._limit = get_runtime(service.engine).limits.result_size
        self._incoming_messages: deque[SessionMessage] = deque()
        self._pending_request_ids: set[object] = set()
        self._input_ended = False
        self._wake_event = asyncio.Event()
        self._pipe = LinePipe(read_fd, write_fd, self._limit, self._on_line, self._on_long_line, self._on_end)

    async def run_server(self) -> None:
        """Run the MCP server until the input stream reaches EOF."""
        try:
            await self.server.run(self, self, self.server.create_initialization_options())
        finally:
            await self._fast_path.close()
        with anyio.move_on_after(_RESPONSE_FLUSH_TIMEOUT):
            await self._pipe.wait_until_drained()

    def close(self) -> None:
        self._pipe.close()

    def stop_server(self) -> None:
        self.server.changes.end_streams()
        self._pipe.close_reader()

    def _on_line(self, line: bytes) -> None:
        if (request_id := self._fast_path.try_start_request(line)) is not None:
            self._pending_request_ids.add(request_id)
            return
        try:
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError as error:
            if line.strip():
                is_invalid_json = error.errors(include_input=False)[0]["type"] == "json_invalid"
                code, text = (PARSE_ERROR, "Parse error") if is_invalid_json else (INVALID_REQUEST, "Invalid request")
                self._reject_line(line[:EXCERPT_SIZE], line[-EXCERPT_SIZE:], code, text)
            return
        if isinstance(message, JSONRPCRequest) and message.method != "subscriptions/listen":
            self._pending_request_ids.add(message.id)
        elif isinstance(message, JSONRPCNotification) and message.method == "notifications/cancelled":
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, int | str):
                self._pending_request_ids.discard(cancelled)
                self._fast_path.cancel_request(coerce_request_id(cancelled))
        self._incoming_messages.append(SessionMessage(message))
        self._wake_event.set()

    def _on_long_line(self, head: bytes, tail: bytes) -> None:
        self._reject_line(
            head, tail, INVALID_REQUEST, f"The message is over {self._limit:,} bytes (limits.result_size)."
        )

    def _reject_line(self, head: bytes, tail: bytes, code: int, text: str) -> None:
        """Send an error response for a malformed line, with the request id if recoverable, so that the client does not
        block indefinitely.
        """
        request_id = extract_message_id(head, tail)
        self._send_response(request_id, encode_error(request_id, code, text))

    def _send_response(self, request_id: object, message: bytes) -> None:
        self._write_line(message)
        self._mark_request_answered(request_id)

    def _mark_request_answered(self, request_id: object) -> None:
        self._pending_request_ids.discard(request_id)
        if self._input_ended:
            self._wake_event.set()

    def _on_end(self) -> None:
        self._input_ended = True
        self._wake_event.set()

    def _write_line(self, line: bytes) -> None:
        try:
            self._pipe.write_line(line)
        except BrokenPipeError:
            self._pipe.close_reader()

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        self._write_line(jsonrpc_message_adapter.dump_json(message, by_alias=True, exclude_unset=True))
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            self._mark_request_answered(message.id)
        if self._pipe.is_backlogged:
            await self._pipe.wait_until_drained()

    async def __anext__(self) -> SessionMessage:
        while not self._incoming_messages and not self._input_ended:
            self._wake_event.clear()
            await self._wake_event.wait()
        if self._incoming_messages:
            return self._incoming_messages.popleft()
        self._service.cancel_input_waits()
        with anyio.move_on_after(_RESPONSE_FLUSH_TIMEOUT):
            while self._pending_request_ids:
                self._wake_event.clear()
                await self._wake_event.wait()
        raise StopAsyncIteration

    async def receive(self) -> SessionMessage:
        try:
            return await anext(self)
        except StopAsyncIteration:
            raise anyio.EndOfStream from None

    def __aiter__(self) -> Self:
        return self

    # The pipe outlives the SDK's use of either stream, until `close`.
    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...
