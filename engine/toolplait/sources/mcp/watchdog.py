"""Distinguish a hung server from one that is processing a slow call."""

import asyncio
from contextvars import ContextVar
from typing import TYPE_CHECKING

import anyio

from toolplait.core.errors import ToolError
from toolplait.sources.mcp.transport import ConnectionLostError

if TYPE_CHECKING:
    from toolplait.sources.mcp.session import UpstreamSession

_MIN_PROBE_TIMEOUT = 5.0


class DeliveryState:
    """Whether the server may have read a call. A transport that withdraws an unread request clears `in_transit`."""

    __slots__ = ("acknowledged", "in_transit")

    def __init__(self) -> None:
        self.in_transit = False
        # The server answered an earlier round of the call with an elicitation request.
        self.acknowledged = False


CURRENT_DELIVERY: ContextVar[DeliveryState | None] = ContextVar("delivery", default=None)


class ServerWatchdog:
    """Probes a server after a request was abandoned. No probe is sent to a server that responds within the timeout."""

    def __init__(self) -> None:
        # Replies and progress notifications, either of which shows that the server is alive.
        self.message_count = 0
        self._in_flight: set[object] = set()
        self._call_ended = asyncio.Event()
        self._probe_requested = asyncio.Event()
        self._probe_timeout = _MIN_PROBE_TIMEOUT

    def add_call(self, call: object) -> None:
        self._in_flight.add(call)

    def remove_call(self, call: object) -> None:
        self._in_flight.discard(call)
        self._call_ended.set()

    def request_probe(self, timeout: float) -> None:
        """Schedule a probe. `timeout` is the timeout of the abandoned request, so a server blocked on that request has
        the same duration again to finish.
        """
        self._probe_timeout = max(self._probe_timeout, timeout)
        self._probe_requested.set()

    async def wait_until_hung(self, session: UpstreamSession) -> ConnectionLostError:
        while True:
            await self._probe_requested.wait()
            self._probe_requested.clear()
            timeout, self._probe_timeout = self._probe_timeout, _MIN_PROBE_TIMEOUT
            # A server that handles one request at a time cannot answer a probe until these have ended.
            earlier_calls = set(self._in_flight)
            while earlier_calls & self._in_flight:
                self._call_ended.clear()
                await self._call_ended.wait()
            if not await self._probe_server(session, timeout):
                message = f"it stopped responding: a request was abandoned, and a probe got no reply in {timeout:g} s."
                return ConnectionLostError(f"{message} It is being restarted.", sent=True)

    async def _probe_server(self, session: UpstreamSession, timeout: float) -> bool:
        message_count = self.message_count
        # Some servers ignore a ping, but every server lists its tools.
        for method in ("server/discover" if session.uses_current_protocol else "ping", "tools/list"):
            with anyio.move_on_after(timeout / 2):
                try:
                    await session.send_request(method, {})
                except ConnectionLostError:
                    raise
                except ToolError:
                    pass
                return True
        return self.message_count != message_count
