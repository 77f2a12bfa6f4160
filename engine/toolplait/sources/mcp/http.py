"""The Streamable HTTP and legacy HTTP+SSE transports to an MCP server, built on the SDK."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskStatus
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types import CONNECTION_CLOSED, PARSE_ERROR

from toolplait.config.mcp import MCPSection
from toolplait.core.errors import ToolError
from toolplait.sources.mcp.oauth import convert_oauth_error
from toolplait.sources.mcp.transport import (
    UNCANCELLABLE_METHODS,
    VERSION_KEY,
    ConnectionLostError,
    MessageReceiver,
    UpstreamRPCError,
    get_max_message_size,
)
from toolplait.transport.credentials import CredentialRedactor
from toolplait.transport.http_client import (
    build_network_error,
    build_static_headers,
    build_status_error,
    create_client,
    get_origin,
    read_body,
    redact_library_logs,
)
from toolplait.transport.jsonrpc import Json
from toolplait.transport.result_decoding import MalformedResponseError

_MAX_ERROR_BODY_SIZE = 1024 * 1024


class _WrappedToolError(httpx2.RequestError):
    """Propagates a `ToolError` through the SDK, which preserves the cause of a network error but not an HTTP status."""

    def __init__(self, error: ToolError) -> None:
        super().__init__(error.message)
        self.error = error


class _SizeLimitedStream(httpx2.AsyncByteStream):
    """A response stream that raises an error when the body exceeds the message size limit."""

    def __init__(self, stream: httpx2.AsyncByteStream, result_size: int) -> None:
        self._stream = stream
        self._result_size = result_size

    async def __aiter__(self) -> AsyncIterator[bytes]:
        remaining_bytes = get_max_message_size(self._result_size)
        async for chunk in self._stream:
            remaining_bytes -= len(chunk)
            if remaining_bytes < 0:
                raise _WrappedToolError(MalformedResponseError.from_size_limit(self._result_size))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class HTTPTransport:
    """A JSON-RPC transport to one MCP server over HTTP."""

    def __init__(
        self, section: MCPSection, auth: httpx2.Auth | None, credentials: CredentialRedactor, result_size: int
    ) -> None:
        assert section.url is not None
        self.version: str | None = None
        self.input_schemas: Mapping[str, Any] = {}
        url = httpx2.URL(section.url)
        self._url = str(url.copy_with(userinfo=b""))
        self._origin = get_origin(url)
        self._credentials = credentials
        self._result_size = result_size
        self._uses_oauth = auth is not None
        self._closed = False
        self._param_headers: dict[str, tuple[Any, dict[tuple[str, ...], str]]] = {}
        self._client = create_client(build_static_headers(section, url), auth)
        # Disable compression, because the size limit counts received bytes.
        self._client.headers["Accept-Encoding"] = "identity"
        self._client.event_hooks = {"request": [self._register_token], "response": [self._check_response]}

    @asynccontextmanager
    async def open_connection(self, receiver: MessageReceiver, *, sse: bool) -> AsyncIterator[HTTPTransport]:
        async def handle_request(_: object, method: str, params: Mapping[str, Any] | None) -> Json:
            try:
                return await receiver.handle_request(method, dict(params or {}))
            except UpstreamRPCError as error:
                raise MCPError(error.rpc_code, error.message) from None

        def handle_notification(method: str, params: Mapping[str, Any] | None) -> bool:
            receiver.handle_notification(method, dict(params or {}))
            return True

        async def ignore_notification(*_: object) -> None:
            """Do nothing: `handle_notification` has already consumed each notification, in arrival order."""

        async def run_dispatcher(task_status: TaskStatus[None]) -> None:
            await self._dispatcher.run(
                handle_request, ignore_notification, handle_notification, task_status=task_status
            )
            raise ConnectionLostError(f"{self._origin} closed the connection.", sent=True)

        with redact_library_logs(self._credentials):
            try:
                async with self._open_sdk_transport(sse) as streams, anyio.create_task_group() as tasks:
                    self._dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
                    await tasks.start(run_dispatcher)
                    try:
                        yield self
                    finally:
                        self._closed = True
                    tasks.cancel_scope.cancel()
            except* (httpx2.RequestError, OAuthError) as errors:
                raise self._convert_error(errors.exceptions[0]) from None
            finally:
                with anyio.CancelScope(shield=True):
                    await self._client.aclose()

    def _open_sdk_transport(self, sse: bool) -> Any:
        limit = get_max_message_size(self._result_size)
        if sse:
            return sse_client(self._url, httpx_client_factory=lambda **_: self._client, max_sse_event_size=limit)  # type: ignore[arg-type]
        return streamable_http_client(
            self._url, http_client=self._client, max_sse_event_size=limit, keep_open_on_network_error=True
        )

    async def send_request(self, method: str, params: Json) -> Json:
        if self._closed:
            raise ConnectionLostError(f"the connection to {self._origin} is closed.", sent=False)
        options: CallOptions = {"headers": self._build_headers(method, params)}
        if method in UNCANCELLABLE_METHODS:
            options["cancel_on_abandon"] = False
        try:
            with redact_library_logs(self._credentials):
                return await self._dispatcher.send_raw_request(method, params, options)
        except (MCPError, OAuthError) as error:
            raise self._convert_error(error) from None

    async def send_notification(self, method: str) -> None:
        await self._dispatcher.notify(method, None, {"headers": self._build_headers(method, {})})

    def _build_headers(self, method: str, params: Json) -> dict[str, str]:
        protocol_version = params.get("_meta", {}).get(VERSION_KEY)
        if protocol_version is None:
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version} if self.version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: protocol_version, inbound.MCP_METHOD_HEADER: method}
        if method in inbound.NAME_BEARING_METHODS:
            name = str(params.get(inbound.NAME_BEARING_METHODS[method]))
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if method == "tools/call":
            headers |= inbound.mcp_param_headers(self._get_header_map(params["name"]), params["arguments"])
        return headers

    def _get_header_map(self, tool: str) -> dict[tuple[str, ...], str]:
        schema = self.input_schemas.get(tool)
        if tool not in self._param_headers or self._param_headers[tool][0] is not schema:
            if reason := inbound.find_invalid_x_mcp_header(schema):
                raise ToolError(f"The server's definition of {tool} is invalid: {reason}.", sent=False)
            self._param_headers[tool] = (schema, inbound.x_mcp_header_map(schema))
        return self._param_headers[tool][1]

    async def _register_token(self, request: httpx2.Request) -> None:
        if self._uses_oauth:
            self._credentials.add_secrets(request.headers.get("authorization", "").partition(" ")[2])

    async def _check_response(self, response: httpx2.Response) -> None:
        status, request = response.status_code, response.request
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _SizeLimitedStream(response.stream, self._result_size)
        in_session = "mcp-session-id" in request.headers
        if (
            response.has_redirect_location
            and get_origin(request.url.join(response.headers["location"])) != self._origin
        ):
            raise _WrappedToolError(build_status_error(response, ""))
        sdk_handles = status < 400 or (self._uses_oauth and status in (401, 403))
        if sdk_handles or (in_session and request.method != "POST"):
            return
        if status in (400, 404) and not in_session and request.method == "POST":
            # These responses carry JSON-RPC errors, or indicate to a probe that the server uses another protocol
            # version.
            return
        text = ""
        with suppress(MalformedResponseError):
            text = (await read_body(response, _MAX_ERROR_BODY_SIZE)).decode(errors="replace")
        # The protocol specifies 404 for an expired session. Servers based on the Node examples return 400.
        if in_session and (status == 404 or (status == 400 and ("session" in text.lower() or "initialized" in text))):
            raise _WrappedToolError(ConnectionLostError(f"{self._origin} has ended the session.", sent=False))
        raise _WrappedToolError(build_status_error(response, self._credentials.redact_text(text)))

    def _convert_error(self, error: BaseException) -> ToolError:
        cause = error.__cause__ if isinstance(error, ConnectionClosedError) else error
        if isinstance(cause, _WrappedToolError):
            return cause.error
        if isinstance(cause, OAuthError):
            return convert_oauth_error(cause)
        if isinstance(cause, httpx2.RequestError):
            failure = build_network_error(cause, self._origin)
            # Reconnecting to a stream can fail long after the request was sent.
            return ConnectionLostError(failure.message, sent=failure.sent or cause.request.method != "POST")
        assert isinstance(error, MCPError)
        if isinstance(error, ConnectionClosedError):
            return ConnectionLostError(f"{self._origin} closed the connection before it answered.", sent=True)
        if error.code == CONNECTION_CLOSED and error.message.startswith("SSE stream failed"):
            return MalformedResponseError.from_size_limit(self._result_size)
        if error.code == PARSE_ERROR and error.message.startswith("Failed to parse"):
            return MalformedResponseError("its reply is not a valid message")
        return UpstreamRPCError(error.code, error.message, error.data)
