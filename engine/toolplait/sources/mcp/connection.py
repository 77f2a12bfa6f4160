"""Maintain the connection to one MCP server: start it, detect changes and failures, and reconnect."""

import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskStatus

from toolplait.config.mcp import MCPSection
from toolplait.core.errors import ToolError
from toolplait.sources.mcp.launch_command import load_server_environment, resolve_command
from toolplait.sources.mcp.server_process import ServerProcess
from toolplait.sources.mcp.session import UpstreamSession
from toolplait.sources.mcp.stdio import open_stdio
from toolplait.sources.mcp.transport import (
    ConnectionLostError,
    InteractiveLoginRequiredError,
    Transport,
    UpstreamRPCError,
)
from toolplait.transport.credentials import CredentialRedactor
from toolplait.transport.jsonrpc import Json

logger = logging.getLogger("toolplait")

# The minimum delay limits the restart rate of a failing server, regardless of the number of pending calls.
_MIN_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 30.0
_STABLE_UPTIME_SECONDS = 10
# Over stdio, some legacy-protocol servers never respond to an unknown method.
_PROBE_TIMEOUT_SECONDS = 3
_LATE_START_FACTOR = 10
# An HTTP server can be replaced without any notification.
_RELIST_INTERVAL_SECONDS = 300


class ServerConnection:
    """A reconnecting connection to one MCP server.

    `session` is set while the server is up and its tool list is current.
    """

    def __init__(
        self,
        name: str,
        section: MCPSection,
        credentials: CredentialRedactor,
        *,
        directory: Path,
        ancestry: str,
        result_size: int,
        on_tools: Callable[[UpstreamSession, list[Any]], None],
        on_down: Callable[[str], None],
        on_notification: Callable[[str, Json], None],
    ) -> None:
        self.session: UpstreamSession | None = None
        self.subscriptions: Counter[str] = Counter()
        self._name = name
        self._section = section
        self._credentials = credentials
        self._directory, self._ancestry, self._result_size = directory, ancestry, result_size
        self._on_tools, self._on_down, self._on_notification = on_tools, on_down, on_notification
        self._oauth: Any = None
        self._process: ServerProcess | None = None
        self._handshake_done = False
        self._start_timed_out = False
        self._failure_reason = ""
        self._latest_session: UpstreamSession | None = None
        self._stale = anyio.Event()
        self._session_requested = anyio.Event()
        self._attempt_finished = anyio.Event()
        self._listen_scope = anyio.CancelScope()
        self._acknowledged = anyio.Event()

    async def wait_for_session(self, timeout: float) -> UpstreamSession:
        """Return the current session, or trigger the next connection attempt or tool listing and wait up to `timeout`
        seconds for a session.
        """
        if self.session is not None:
            return self.session
        if not self._start_timed_out:
            self._session_requested.set()
            attempt_finished = self._attempt_finished
            with anyio.move_on_after(timeout):
                await attempt_finished.wait()
            if not attempt_finished.is_set():
                raise ToolError(f"{self._name} was still starting after {timeout:.3g} s.", code="timeout", sent=False)
        if self._latest_session is None:
            raise ToolError(f"{self._name} is down: {self._failure_reason}", code="unavailable", sent=False)
        return self._latest_session

    def invalidate_session(self, session: UpstreamSession) -> None:
        """Block new calls on `session` until the server's tools have been listed again."""
        if self.session is session:
            self.session = None
            self._stale.set()

    async def maintain_connection(self) -> None:
        backoff = _MIN_BACKOFF_SECONDS
        try:
            while True:
                started_at = time.monotonic()
                failure = await self._run_session_with_fallback()
                self._report_failure(failure)
                if not self._handshake_done:
                    self._finish_attempt(None)
                uptime = time.monotonic() - started_at
                backoff = _MIN_BACKOFF_SECONDS if uptime > _STABLE_UPTIME_SECONDS and self._handshake_done else backoff
                await anyio.sleep(max(_MIN_BACKOFF_SECONDS - uptime, 0))
                with anyio.move_on_after(math.inf if isinstance(failure, InteractiveLoginRequiredError) else backoff):
                    await self._session_requested.wait()
                backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
        finally:
            self._failure_reason = "the engine has closed."
            self._finish_attempt(None)

    def _report_failure(self, failure: ToolError) -> None:
        self._failure_reason = self._credentials.redact_text(failure.message)
        self._on_down(self._failure_reason)

    def _finish_attempt(self, session: UpstreamSession | None) -> None:
        self._latest_session = session
        self.session = None if self._stale.is_set() else session
        self._attempt_finished.set()
        self._attempt_finished, self._session_requested = anyio.Event(), anyio.Event()

    async def _run_session_with_fallback(self) -> ToolError:
        """Run a session, falling back to the legacy protocol or SSE, and return the error that ended the session."""
        section = self._section
        sse = section.type == "sse"
        failure = await self._run_session("legacy" if sse else section.protocol, sse)
        if self._handshake_done or section.protocol == "modern":
            return failure
        if section.url is None and section.protocol == "auto" and isinstance(failure, ConnectionLostError):
            # Some legacy-protocol servers exit if the first message is not `initialize`.
            return await self._run_session("legacy", sse=False)
        if section.url is not None and section.type is None and _is_transport_mismatch(failure):
            sse_failure = await self._run_session("legacy", sse=True)
            if self._handshake_done:
                return sse_failure
            return ToolError(f"there is no MCP server at its url: {failure.message}")
        return failure

    async def _run_session(self, protocol: str, sse: bool) -> ToolError:
        session = UpstreamSession(self._handle_notification, self._credentials.redact_value)
        self._handshake_done, self._process = False, None
        try:
            async with anyio.create_task_group() as tasks:
                # Nothing is awaited before the process starts, so other sources cannot delay it.
                start_scope = anyio.CancelScope()
                tasks.start_soon(self._enforce_start_timeout, start_scope)
                async with (
                    self._open_transport(session, sse) as session.transport,
                    anyio.create_task_group() as helpers,
                ):
                    try:
                        await session.perform_handshake(
                            protocol, _PROBE_TIMEOUT_SECONDS if self._section.url is None else None
                        )
                        self._stale = anyio.Event()
                        if session.uses_current_protocol:
                            await helpers.start(self._start_subscription_stream, session)
                        await self._refresh_tools(session)
                        self._handshake_done = True
                        start_scope.cancel()
                        helpers.start_soon(self._renew_subscriptions, session)
                        helpers.start_soon(self._restart_server_if_hung, session)
                        await self._watch_tool_changes(session)
                    finally:
                        self.session = None
        except Exception as error:
            return _select_primary_error(error)
        raise AssertionError("only a failure ends a connection")

    async def _restart_server_if_hung(self, session: UpstreamSession) -> None:
        failure = await session.watchdog.wait_until_hung(session)
        # Report immediately, since stopping a hung process takes seconds.
        self._report_failure(failure)
        raise failure

    async def _enforce_start_timeout(self, start_scope: anyio.CancelScope) -> None:
        """Fail pending calls after `start_timeout`, and stop the server only later, since the server may be downloading
        or awaiting authentication.
        """
        timeout = self._section.start_timeout
        with start_scope:
            await anyio.sleep(timeout)
            recent_output = self._process.recent_output if self._process else ""
            failure = ToolError(f"it did not answer within {timeout:g} s (start_timeout).{recent_output}")
            self._report_failure(failure)
            self._finish_attempt(None)
            self._start_timed_out = True
            try:
                await anyio.sleep(_LATE_START_FACTOR * timeout)
            finally:
                self._start_timed_out = False
            raise failure

    @asynccontextmanager
    async def _open_transport(self, session: UpstreamSession, sse: bool) -> AsyncIterator[Transport]:
        section = self._section
        if section.url is None:
            server_env = load_server_environment(section)
            self._credentials.add_secrets_from_command(section.args, server_env)
            command = resolve_command(section, server_env, self._directory, self._ancestry)
            self._process = ServerProcess(self._name, command, self._credentials.redact_text)
            async with open_stdio(self._process, session, self._result_size) as stdio_transport:
                yield stdio_transport
            return
        # Yield first, so that stdio servers start while the SDK is imported.
        await anyio.lowlevel.checkpoint()
        from toolplait.sources.mcp.http import HTTPTransport
        from toolplait.sources.mcp.oauth import build_oauth_handler

        self._oauth = self._oauth or build_oauth_handler(section.auth, section.url)
        async with HTTPTransport(section, self._oauth, self._credentials, self._result_size).open_connection(
            session, sse=sse
        ) as transport:
            yield transport

    async def _refresh_tools(self, session: UpstreamSession) -> None:
        self._on_tools(session, await session.list_items("tools"))
        self._finish_attempt(session)

    async def _watch_tool_changes(self, session: UpstreamSession) -> None:
        while True:
            with anyio.move_on_after(math.inf if self._section.url is None else _RELIST_INTERVAL_SECONDS):
                await self._stale.wait()
            self._stale = anyio.Event()
            try:
                with anyio.fail_after(self._section.start_timeout):
                    await self._refresh_tools(session)
            except ConnectionLostError:
                raise
            except (ToolError, TimeoutError) as error:
                logger.warning(
                    "%s could not be listed again: %s", self._name, self._credentials.redact_text(repr(error))
                )
                session.watchdog.request_probe(self._section.start_timeout)
                self._finish_attempt(session)
            if self._stale.is_set():
                # A server may announce a change each time that it is listed.
                with anyio.move_on_after(1):
                    await self._session_requested.wait()

    def _handle_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self.session = None
            self._stale.set()
        elif method == "notifications/subscriptions/acknowledged":
            self._acknowledged.set()
        else:
            self._on_notification(method, params)

    async def _start_subscription_stream(self, session: UpstreamSession, task_status: TaskStatus[None]) -> None:
        """Open the notification stream, and signal `task_status` once the server acknowledges the stream, so that no
        change after the tool listing is missed.
        """
        async with anyio.create_task_group() as tasks:
            self._acknowledged = anyio.Event()
            tasks.start_soon(self._maintain_subscription_stream, session)
            with anyio.move_on_after(2):
                await self._acknowledged.wait()
            task_status.started()

    async def _maintain_subscription_stream(self, session: UpstreamSession) -> None:
        backoff = _MIN_BACKOFF_SECONDS
        while True:
            started_at = time.monotonic()
            with anyio.CancelScope() as self._listen_scope:
                if not await self._receive_notifications(session):
                    self._acknowledged.set()
                    await anyio.sleep_forever()
                # The stream has ended, perhaps with the server, and nothing is replayed.
                self.invalidate_session(session)
                backoff = _MIN_BACKOFF_SECONDS if time.monotonic() - started_at > _STABLE_UPTIME_SECONDS else backoff
                await anyio.sleep(backoff)
                backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)

    async def _receive_notifications(self, session: UpstreamSession) -> bool:
        """Receive notifications until the stream ends. Return False if the server provides no stream."""
        subscription_filter = session.build_subscription_filter(self.subscriptions)
        try:
            if subscription_filter:
                await session.send_request("subscriptions/listen", {"notifications": subscription_filter})
        except ToolError as error:
            return not isinstance(error, UpstreamRPCError) or self._acknowledged.is_set()
        return bool(subscription_filter)

    async def update_subscription(self, session: UpstreamSession, method: str, uri: str) -> None:
        if not session.uses_current_protocol:
            await session.send_request(method, {"uri": uri})
            return
        self._acknowledged = acknowledged = anyio.Event()
        self._listen_scope.cancel()
        with anyio.move_on_after(2):
            await acknowledged.wait()

    async def _renew_subscriptions(self, session: UpstreamSession) -> None:
        for uri in [] if session.uses_current_protocol else list(self.subscriptions):
            with suppress(ToolError):
                await session.send_request("resources/subscribe", {"uri": uri})


def _is_transport_mismatch(failure: ToolError) -> bool:
    return isinstance(failure, UpstreamRPCError) or failure.details.http_status == 405


def _select_primary_error(error: BaseException) -> ToolError:
    """Convert `error` to a `ToolError`. From an exception group, select the error with the longest message."""
    if isinstance(error, BaseExceptionGroup):
        return max(map(_select_primary_error, error.exceptions), key=lambda cause: len(cause.message))
    if isinstance(error, ToolError):
        return error
    logger.debug("A connection failed with %s", type(error).__name__)
    return ToolError(f"{type(error).__name__}: {error}")
