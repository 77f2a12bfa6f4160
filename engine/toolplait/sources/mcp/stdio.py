"""The stdio transport to a server process. It avoids the SDK, whose import and streams would cost more than a call."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from toolplait.core.json_codec import decode
from toolplait.sources.mcp.server_process import ServerProcess
from toolplait.sources.mcp.transport import (
    UNCANCELLABLE_METHODS,
    ConnectionLostError,
    MessageReceiver,
    UpstreamRPCError,
    get_max_message_size,
)
from toolplait.sources.mcp.watchdog import CURRENT_DELIVERY
from toolplait.transport.jsonrpc import INTERNAL_ERROR, Json, encode_error, encode_message, extract_message_id
from toolplait.transport.line_pipe import EXCERPT_SIZE, LinePipe
from toolplait.transport.result_decoding import DECODE_ERRORS, MalformedResponseError

_MESSAGE_KIND = re.compile(rb'"(result|error|method)"')
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class StdioTransport:
    """A JSON-RPC transport over the stdin and stdout of a server process."""

    def __init__(self, process: ServerProcess, receiver: MessageReceiver, result_size: int) -> None:
        self.version: str | None = None
        self.input_schemas: Mapping[str, Any] = {}
        self._process = process
        self._receiver = receiver
        self._result_size = result_size
        self._loop = asyncio.get_running_loop()
        self._last_id = 0
        self._pending: dict[Any, asyncio.Future[Json]] = {}
        self._request_lines: dict[int, bytes] = {}
        self._server_requests: asyncio.Queue[tuple[object, str, Json]] = asyncio.Queue()
        self.ended = anyio.Event()
        limit = get_max_message_size(result_size)
        self._pipe = LinePipe(
            process.stdout, process.stdin, limit, self._handle_line, self._handle_oversized_line, self._on_eof
        )

    async def send_request(self, method: str, params: Json) -> Json:
        self._last_id = request_id = self._last_id + 1
        line = encode_message(id=request_id, method=method, params=params)
        try:
            self._pipe.write_line(line)
        except BrokenPipeError:
            self.ended.set()
            raise ConnectionLostError("its process has ended.", sent=False) from None
        reply: asyncio.Future[Json] = self._loop.create_future()
        self._pending[request_id], self._request_lines[request_id] = reply, line
        try:
            return await reply
        except asyncio.CancelledError:
            if self._pending.pop(request_id, None) is not None and method not in UNCANCELLABLE_METHODS:
                if not self._pipe.withdraw_lines([line]):
                    self._send_message(
                        encode_message(method="notifications/cancelled", params={"requestId": request_id})
                    )
                elif (delivery := CURRENT_DELIVERY.get()) is not None:
                    delivery.in_transit = False
            raise
        finally:
            del self._request_lines[request_id]

    async def send_notification(self, method: str) -> None:
        self._send_message(encode_message(method=method))

    def close_connection(self, reason: str) -> None:
        self._close_input()
        while self._pending:
            self._fail_request(
                next(iter(self._pending)), ConnectionLostError(f"{reason} before it answered.", sent=True)
            )

    def close(self) -> None:
        self._pipe.close()

    def _on_eof(self) -> None:
        self._close_input()
        self.ended.set()

    def _close_input(self) -> None:
        """Close the server's stdin. Fail unread tool calls with `sent=False`, so that even a write can be retried."""
        calls = {
            line: key for key, line in self._request_lines.items() if b'"method":"tools/call"' in line[:EXCERPT_SIZE]
        }
        for line in self._pipe.withdraw_lines(calls):
            self._fail_request(
                calls[line], ConnectionLostError("its process ended before it read the request.", sent=False)
            )
        self._pipe.close_writer()

    def _send_message(self, message: bytes) -> None:
        with suppress(BrokenPipeError):
            self._pipe.write_line(message)

    def _fail_request(self, request_id: object, error: Exception) -> None:
        reply = self._pending.pop(request_id, None)
        if reply is not None and not reply.done():
            reply.set_exception(error)

    def _handle_line(self, line: bytes) -> None:
        try:
            message = decode(line)
        except DECODE_ERRORS:
            message = _decode_json_leniently(line)
        if type(message) is list and message and all(type(item) is dict and "jsonrpc" in item for item in message):
            for item in message:
                self._handle_message(item)
        elif type(message) is dict and "jsonrpc" in message:
            self._handle_message(message)
        elif (
            b'"jsonrpc"' in line
            and (request_id := _extract_response_id(line[:EXCERPT_SIZE], line[-EXCERPT_SIZE:])) in self._pending
        ):
            self._fail_request(request_id, MalformedResponseError("its reply is not valid JSON"))
        else:
            # Many servers print a banner or a log among their messages.
            self._process.record_log_line(line[:4096].rpartition(b" ")[0] if len(line) > 4096 else line)

    def _handle_oversized_line(self, head: bytes, tail: bytes) -> None:
        self._fail_request(_extract_response_id(head, tail), MalformedResponseError.from_size_limit(self._result_size))

    def _handle_message(self, message: Json) -> None:
        request_id = message.get("id")
        if type(request_id) not in (int, str):
            request_id = None
        if "method" in message:
            params = message.get("params")
            self._handle_server_message(request_id, str(message["method"]), params if type(params) is dict else {})
            return
        if type(request_id) is str and request_id.isdecimal():
            request_id = int(request_id[:20])
        if type(result := message.get("result")) is dict:
            reply = self._pending.pop(request_id, None)
            if reply is not None and not reply.done():
                reply.set_result(result)
        elif type(error := message.get("error")) is dict:
            code = error["code"] if type(error.get("code")) is int else INTERNAL_ERROR
            self._fail_request(request_id, UpstreamRPCError(code, str(error.get("message", error)), error.get("data")))
        else:
            self._fail_request(request_id, MalformedResponseError("its reply has neither a result nor an error"))

    def _handle_server_message(self, request_id: object, method: str, params: Json) -> None:
        if request_id is None and method != "notifications/cancelled":
            self._receiver.handle_notification(method, params)
        else:
            self._server_requests.put_nowait((request_id, method, params))

    async def serve_requests(self) -> None:
        """Handle server-initiated requests.

        Requires a dedicated task, since anyio cannot start a task from the read callback.
        """
        active_scopes: dict[str, anyio.CancelScope] = {}

        async def send_response(request_id: object, method: str, params: Json, scope: anyio.CancelScope) -> None:
            try:
                with scope:
                    self._send_message(
                        encode_message(id=request_id, result=await self._receiver.handle_request(method, params))
                    )
            except UpstreamRPCError as error:
                self._send_message(encode_error(request_id, error.rpc_code, error.message))
            finally:
                active_scopes.pop(str(request_id), None)

        async with anyio.create_task_group() as tasks:
            while True:
                request_id, method, params = await self._server_requests.get()
                if request_id is not None:
                    scope = active_scopes[str(request_id)] = anyio.CancelScope()
                    tasks.start_soon(send_response, request_id, method, params, scope)
                elif (cancelled_scope := active_scopes.get(str(params.get("requestId")))) is not None:
                    cancelled_scope.cancel()


def _extract_response_id(head: bytes, tail: bytes) -> object:
    """Return the id of a response, or None for a server-initiated request, whose id may equal that of a pending
    request.
    """
    kind = _MESSAGE_KIND.search(head)
    return None if kind and kind[1] == b"method" else extract_message_id(head, tail)


def _decode_json_leniently(line: bytes) -> Any:
    """Decode `line`, tolerating lone surrogates (from Node) and NaN (from Python). Return None if `line` is not JSON.

    NaN and Infinity become strings, since null would be indistinguishable from a missing value.
    """
    try:
        value = json.loads(line.decode("utf-8-sig", "replace"), parse_constant=str)
        return decode(_LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    except DECODE_ERRORS:
        return None


@asynccontextmanager
async def open_stdio(
    process: ServerProcess, receiver: MessageReceiver, result_size: int
) -> AsyncIterator[StdioTransport]:
    """Yield a transport to `process`, and stop `process` on exit.

    Raise `ConnectionLostError`, in an exception group, if the connection ends earlier.
    """
    reason = "its process was stopped"
    transport = StdioTransport(process, receiver, result_size)

    async def watch_process() -> None:
        nonlocal reason
        await transport.ended.wait()
        with anyio.CancelScope(shield=True):
            reason = await process.describe_exit()
        raise ConnectionLostError(f"{reason}.{process.recent_output}", sent=True)

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(transport.serve_requests)
            tasks.start_soon(watch_process)
            yield transport
            tasks.cancel_scope.cancel()
    finally:
        transport.close_connection(reason)
        try:
            await process.stop_process()
        finally:
            transport.close()
