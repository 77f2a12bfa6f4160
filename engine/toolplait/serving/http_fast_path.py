"""The HTTP fast path, for protocol version 2026-07-28, in which each POST is stateless."""

import asyncio
from collections.abc import Mapping
from typing import Any, cast

import anyio
from mcp.server.connection import Connection
from mcp.server.session import ServerSession
from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from mcp_types.methods import validate_client_request
from starlette.requests import Request as HTTPRequest
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolplait.serving.fast_path import (
    FAST_PATH_PARAMS,
    FastPathRequest,
    handle_fast_path_request,
    parse_fast_path_request,
)
from toolplait.serving.request_context import MCPRequest
from toolplait.serving.security_middleware import buffer_body
from toolplait.serving.server import CatalogServer
from toolplait.transport.jsonrpc import encode_message

# A proxy closes an idle response, which would cancel the call.
_PING_SECONDS = 15
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class HTTPFastPath:
    """ASGI middleware that handles fast path requests and passes all others to the SDK's endpoint."""

    def __init__(self, server: CatalogServer, sdk: ASGIApp, max_body: int) -> None:
        self._server = server
        self._sdk = sdk
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http_request = HTTPRequest(scope)
        if http_request.method != "POST" or http_request.headers.get(inbound.MCP_METHOD_HEADER) not in FAST_PATH_PARAMS:
            return await self._sdk(scope, receive, send)
        body, replay = await buffer_body(receive, self._max_body)
        parsed = parse_fast_path_request(body)
        if parsed is None or (client := self._build_connection(parsed, http_request)) is None:
            return await self._sdk(scope, replay, send)
        writer = _ResponseWriter(scope, receive, send)
        request = MCPRequest(
            session=ServerSession(cast(Any, writer), client),
            lifespan_context=None,
            protocol_version=client.protocol_version,
            method=parsed.method,
            params=parsed.params,
            request_id=parsed.id,
            request=http_request,
        )
        return await writer.send_response(self._server, request)

    def _build_connection(self, parsed: FastPathRequest, http_request: HTTPRequest) -> Connection | None:
        """Return the client's connection, or None if the request fails the SDK's header or envelope validation."""
        headers, params = dict(http_request.headers.items()), parsed.params
        route = inbound.classify_inbound_request({"method": parsed.method, "params": params}, headers=headers)
        schema = self._server.tools.get_input_schema(params["name"]) if "name" in params else None
        if (
            not headers.get("content-type", "").lower().startswith("application/json")
            or not all(check_accept_headers(http_request))
            or len(headers) < len(http_request.headers)
            or isinstance(route, inbound.InboundLadderRejection)
            or (schema and inbound.validate_mcp_param_headers(schema, params.get("arguments", {}), headers))
        ):
            return None
        try:
            validate_client_request(parsed.method, route.protocol_version, params)
        except ValueError:
            return None
        return Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)


class _ResponseWriter:
    """Writes one response: JSON, or an event stream if a notification or a ping precedes the result."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._streaming = self._finished = False
        self._send_lock = asyncio.Lock()

    async def send_response(self, server: CatalogServer, request: MCPRequest) -> None:
        message = b""
        with anyio.CancelScope() as cancel_scope:
            monitor_task = asyncio.create_task(self._monitor_connection(cancel_scope))
            try:
                message = await handle_fast_path_request(server, request)
            finally:
                monitor_task.cancel()
        async with self._send_lock:
            self._finished = True
            if self._streaming:
                await self._send({"type": "http.response.body", "body": _format_event(message)})
            else:
                # An empty message means that the client disconnected, but a host app's middleware may still expect a
                # response.
                response = Response(message, 200 if message else 400, media_type="application/json")
                await response(self._scope, self._receive, self._send)

    async def notify(self, method: str, params: Mapping[str, Any] | None) -> None:
        await self._send_chunk(_format_event(encode_message(method=method, params=params)))

    async def _monitor_connection(self, cancel_scope: anyio.CancelScope) -> None:
        """Send periodic pings, and cancel `cancel_scope` when the client disconnects."""
        while not cancel_scope.cancel_called:
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    if (await self._receive())["type"] == "http.disconnect":
                        cancel_scope.cancel()
            except TimeoutError:
                await self._send_chunk(b": ping\r\n\r\n")

    async def _send_chunk(self, data: bytes) -> None:
        async with self._send_lock:
            if self._finished:
                return
            if not self._streaming:
                await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                self._streaming = True
            await self._send({"type": "http.response.body", "body": data, "more_body": True})


def _format_event(message: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % message
