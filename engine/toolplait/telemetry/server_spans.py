"""Server spans for incoming requests. The run's span is their child."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.metrics import Histogram, Meter

from toolplait.core.json_codec import truncate_text
from toolplait.telemetry.conventions import SpanAttributes, build_mcp_attributes, create_duration_histogram


class TracedRequest:
    """The span attributes of an in-flight request."""

    def __init__(self, attributes: SpanAttributes) -> None:
        self.attributes = attributes

    def record_error(self, error_type: str) -> None:
        self.attributes["error.type"] = error_type


class RequestTracer:
    """Creates server spans and duration metrics for MCP and HTTP requests."""

    def __init__(self, tracer: trace.Tracer, meter: Meter) -> None:
        self._tracer = tracer
        self._mcp_duration_histogram = create_duration_histogram(
            meter, "mcp.server.operation.duration", "Time to answer an MCP message"
        )

    def start_mcp_span(
        self,
        method: str,
        params: Mapping[str, Any],
        protocol_version: str | None,
        request_id: object,
        headers: Mapping[str, str] | None,
    ) -> AbstractContextManager[TracedRequest]:
        # No `gen_ai.operation.name` here: the tool's span has it, and a backend would count the call twice.
        method, target = truncate_text(method, 64), params.get("name")
        name = f"{method} {truncate_text(target, 64)}" if isinstance(target, str) else method
        span_attributes = {} if request_id is None else {"jsonrpc.request.id": truncate_text(str(request_id), 64)}
        parent = _extract_parent_context(params.get("_meta")) or _extract_parent_context(headers)
        return self._start_span(
            name, parent, build_mcp_attributes(method, protocol_version), span_attributes, self._mcp_duration_histogram
        )

    def start_http_span(
        self, method: str, route: str, headers: Mapping[str, str]
    ) -> AbstractContextManager[TracedRequest]:
        attributes: SpanAttributes = {"http.request.method": method, "http.route": route}
        return self._start_span(f"{method} {route}", _extract_parent_context(headers), attributes, {}, None)

    @contextmanager
    def _start_span(
        self,
        name: str,
        parent: context.Context | None,
        attributes: SpanAttributes,
        span_only: Mapping[str, str],
        histogram: Histogram | None,
    ) -> Iterator[TracedRequest]:
        request, start_time = TracedRequest(attributes), time.perf_counter()
        span = self._tracer.start_span(name, parent, trace.SpanKind.SERVER, {**attributes, **span_only})
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield request
        except Exception as error:
            # Record only the error type, since the message can contain client input.
            request.record_error(str(getattr(getattr(error, "error", None), "code", type(error).__name__)))
            raise
        finally:
            context.detach(token)
            span.set_attributes(attributes)
            if "error.type" in attributes:
                span.set_status(trace.StatusCode.ERROR)
            span.end()
            if histogram is not None:
                if attributes.get("error.type") == "-32601":
                    # Unknown method names would create unbounded metric series.
                    attributes["mcp.method.name"] = "_OTHER"
                histogram.record(time.perf_counter() - start_time, attributes)


def _extract_parent_context(carrier: object) -> context.Context | None:
    """Return the context in `carrier`, or None to use the current context if it has no valid `traceparent`."""
    if not isinstance(carrier, Mapping):
        return None
    extracted = propagate.extract({key: value for key, value in carrier.items() if isinstance(value, str)})
    remote, current = trace.get_current_span(extracted).get_span_context(), trace.get_current_span().get_span_context()
    # A host application that traces HTTP has already created a span between the client's span and this one.
    return extracted if remote.is_valid and remote.trace_id != current.trace_id else None
