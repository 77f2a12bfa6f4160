"""Host, Origin and size validation for every HTTP request."""

import re
from collections.abc import Iterable, Mapping

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolplait.config.upstream import is_loopback
from toolplait.core.json_codec import encode, truncate_text

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:\d{1,5})?")


class RequestRejectedError(Exception):
    """A rejected HTTP request. The body of `response` has the format of a failed call."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None, run_id: str | None = None
    ) -> None:
        super().__init__(message)
        body = {"ok": False, "value": None, "error": {"code": code, "message": message}, "run_id": run_id}
        self.response = Response(encode(body), status, headers, "application/json")


class SecurityMiddleware:
    """ASGI middleware that blocks cross-origin requests, DNS rebinding and oversized bodies.

    Args:
        hosts: Allowed host names, in addition to loopback names and the local address of the connection.
        origins: Allowed origins, in addition to the server's.
        max_body: The maximum body size in bytes.
    """

    def __init__(self, app: ASGIApp, *, hosts: Iterable[str] = (), origins: Iterable[str] = (), max_body: int) -> None:
        self._app = app
        self._hosts = {host.lower().strip("[]") for host in hosts}
        self._origins = set(origins)
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            name, port = self._check_host(headers, scope)
            if "origin" in headers:
                self._check_origin(", ".join(headers.getlist("origin")).lower(), name, port)
            length = headers.get("content-length", "")
            if length.isdecimal() and "transfer-encoding" not in headers:
                _check_size(int(length[:20]), self._max_body)
            else:
                _, receive = await buffer_body(receive, self._max_body)
        except RequestRejectedError as error:
            return await error.response(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_host(self, headers: Headers, scope: Scope) -> tuple[str, str | None]:
        host = ", ".join(headers.getlist("host")).lower()
        if authority_match := _AUTHORITY.fullmatch(host):
            name = authority_match[1].strip("[]")
            if name in self._hosts or name == (scope.get("server") or [None])[0] or is_loopback(name):
                return authority_match[1], authority_match[2]
        hint = "To allow it, add it to `hosts` under `serve:` in the config."
        raise RequestRejectedError(
            421, "denied", f'This server does not accept the host "{truncate_text(host)}". {hint}'
        )

    def _check_origin(self, origin: str, host: str, port: str | None) -> None:
        if origin in self._origins:
            return
        scheme, _, authority = origin.partition("://")
        authority_match = _AUTHORITY.fullmatch(authority) if scheme in ("http", "https") else None
        if (
            authority_match
            and authority_match[2] == port
            and (authority_match[1] == host or (is_loopback(authority_match[1]) and is_loopback(host)))
        ):
            return
        hint = "To allow it, add it to `origins` under `serve:` in the config."
        raise RequestRejectedError(
            403, "denied", f'Pages from "{truncate_text(origin)}" may not call this server. {hint}'
        )


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RequestRejectedError(
            413, "limit_exceeded", f"The request is over the limit of {limit:,} bytes (limits.request_size)."
        )


async def buffer_body(receive: Receive, limit: int) -> tuple[bytes, Receive]:
    """Return the request body, empty if the client disconnects first, and a `receive` callable that replays it."""
    buffer, body = bytearray(), b""
    while (message := await receive())["type"] == "http.request":
        buffer += message.get("body", b"")
        _check_size(len(buffer), limit)
        if not message.get("more_body"):
            body = bytes(buffer)
            message = {"type": "http.request", "body": body}
            break
    unread = [message]

    async def replay_body() -> Message:
        return unread.pop() if unread else await receive()

    return body, replay_body
