"""Trace propagation for incoming and outgoing requests. This module does not import OpenTelemetry."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starlette.responses import Response

    from toolplait.calls.context import Context
    from toolplait.telemetry.tracing import TracingObserver


def build_trace_headers(call: Context) -> dict[str, str]:
    """Return the HTTP headers that make an upstream's spans children of the span of `call`."""
    tracing = call.run.runtime.tracing
    return {} if tracing is None else tracing.get_trace_headers(call)


def build_trace_meta(call: Context, protocol_version: str | None) -> dict[str, str]:
    """Return the trace context for `_meta`. The tool's span also represents the MCP request, so a call has one span."""
    tracing = call.run.runtime.tracing
    if tracing is None:
        return {}
    tracing.mark_span_as_mcp(call, protocol_version)
    return tracing.get_trace_headers(call)


async def trace_mcp_request[T](
    tracing: TracingObserver,
    handler: Callable[[], Awaitable[T]],
    method: str,
    params: Mapping[str, Any] | None,
    protocol_version: str | None,
    request_id: object,
    headers: Mapping[str, str] | None,
) -> T:
    """Await `handler` in a server span whose parent is the `traceparent` in `_meta`, or else in `headers`."""
    with tracing.requests.start_mcp_span(method, params or {}, protocol_version, request_id, headers) as request:
        result = await handler()
        if isinstance(result, dict) and result.get("isError"):
            request.record_error("tool_error")
        return result


async def trace_http_request(
    tracing: TracingObserver,
    handler: Callable[[], Awaitable[Response]],
    method: str,
    route: str,
    headers: Mapping[str, str],
) -> Response:
    """Await `handler` in a server span whose parent is the `traceparent` in `headers`."""
    with tracing.requests.start_http_span(method, route, headers) as request:
        response = await handler()
        request.attributes["http.response.status_code"] = response.status_code
        if response.status_code >= 500:
            request.record_error(str(response.status_code))
        return response
