"""Accessors for the client information in an MCP request."""

from typing import Any

from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolplait.calls.run import LOCAL_CALLER, Caller
from toolplait.config.serve import ServeSection

MCPRequest = ServerRequestContext[Any, Any]


def is_current_protocol(request: MCPRequest) -> bool:
    """Return whether `request` uses a protocol version that has no handshake."""
    return request.protocol_version in MODERN_PROTOCOL_VERSIONS


def can_elicit(request: MCPRequest, settings: ServeSection) -> bool:
    """Return whether `settings` enables elicitation and the client supports form mode, which is the default if the
    client declares no mode.
    """
    capabilities = request.session.client_capabilities
    modes = None if capabilities is None else capabilities.elicitation
    return settings.elicit and modes is not None and (modes.form is not None or modes.url is None)


def get_stream_id(request: MCPRequest) -> Any:
    """Return the id that routes a message to the HTTP response of `request`, or None on stdio."""
    return None if request.request is None else request.request_id


def get_request_caller(request: MCPRequest) -> Caller:
    """Return the caller that `request` authenticated as over HTTP, or the local caller on stdio."""
    caller: Caller = LOCAL_CALLER if request.request is None else request.request.scope["toolplait.caller"]
    return caller
