"""The interface and errors of JSON-RPC transports to an MCP server, implemented for stdio and HTTP."""

from collections.abc import Mapping
from typing import Any, Protocol

from toolplait.core.errors import ToolError
from toolplait.transport.jsonrpc import Json

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
# The protocol forbids cancelling the handshake.
UNCANCELLABLE_METHODS = frozenset({"initialize", "server/discover"})


class ConnectionLostError(ToolError):
    """The server is unreachable. A reconnection may reach a different server instance."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message, code="unavailable", sent=sent)


class UpstreamRPCError(ToolError):
    """A JSON-RPC error response."""

    def __init__(self, rpc_code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.rpc_code = rpc_code
        self.data = data


class InteractiveLoginRequiredError(ToolError):
    """Authentication needs user interaction.

    The connection is not retried in the background, since each retry opens a browser window.
    """


def get_max_message_size(result_size: int) -> int:
    """Return the message size limit for `result_size`.

    A message usually holds the result twice: structured and as escaped text.
    """
    return 3 * result_size + 1024 * 1024


class MessageReceiver(Protocol):
    """The handler of server-initiated requests and notifications."""

    def handle_notification(self, method: str, params: Json) -> None:
        """Handle the notification `method`.

        May be called outside a task, so an implementation must not raise, or use anyio except to set an event.
        """

    async def handle_request(self, method: str, params: Json) -> Json:
        """Return the result of a server request. Raise `UpstreamRPCError` to send an error response."""


class Transport(Protocol):
    """A JSON-RPC transport to one MCP server."""

    # Set by the session. The HTTP transport uses them to copy message fields into headers.
    version: str | None
    input_schemas: Mapping[str, Any]

    async def send_request(self, method: str, params: Json) -> Json:
        """Send a request and return its result. On cancellation, notify the server."""

    async def send_notification(self, method: str) -> None: ...
