"""Spans and metrics for tool calls."""

import time
from dataclasses import dataclass, field
from importlib.metadata import version

from opentelemetry import context, metrics, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolplait.calls.context import Context
from toolplait.calls.run import RunState
from toolplait.core.errors import SUSPENDING_CODES
from toolplait.core.json_codec import truncate_text
from toolplait.core.results import Result
from toolplait.telemetry import conventions
from toolplait.telemetry.content_capture import (
    ERROR_STATUS_KEY,
    SpanBuffer,
    encode_snapshot,
    is_content_capture_enabled,
)
from toolplait.telemetry.conventions import SpanAttributes
from toolplait.telemetry.server_spans import RequestTracer


@dataclass(slots=True)
class OpenSpan:
    """A span that has started and not ended."""

    span: Span
    # The context that contains this span, and the context to restore afterwards.
    span_context: context.Context
    previous_context: context.Context
    common_attributes: SpanAttributes
    start_time: float = field(default_factory=time.perf_counter)
    mcp: SpanAttributes | None = None
    arguments: bytes | None = None


class TracingObserver:
    """An `CallObserver` that creates spans.

    A call's span is current while it runs, so the tool's spans are its children.
    """

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("toolplait", version("toolplait"))
        meter = metrics.get_meter("toolplait", version("toolplait"))
        self.duration_histogram = conventions.create_duration_histogram(
            meter, "gen_ai.client.operation.duration", "Time of a model's turn, a tool call, a workflow or a task"
        )
        self._mcp_duration_histogram = conventions.create_duration_histogram(
            meter, "mcp.client.operation.duration", "Time of a call to an upstream MCP server"
        )
        self.token_histogram = conventions.create_token_histogram(meter)
        self.cost_counter = meter.create_counter("toolplait.model.cost", "{USD}", "What models cost, in US dollars")
        self.requests = RequestTracer(self.tracer, meter)
        self._capture_content = is_content_capture_enabled()
        self.call_spans: dict[Context, OpenSpan] = {}
        self.buffered_spans: dict[RunState, SpanBuffer] = {}

    def started(self, call: Context) -> None:
        run, entry = call.run, call.run.entries.get(call.name)
        # Unknown tool names would create unbounded metric series.
        name, common_attributes = conventions.build_call_attributes(
            *((call.name, entry.tool.kind) if entry else ("_OTHER", "tool"))
        )
        if run.mode:
            common_attributes["toolplait.mode"] = run.mode
        previous_context = context.get_current()
        parent, links = self._resolve_parent(call, previous_context)
        span = self.tracer.start_span(
            name, parent, SpanKind.INTERNAL, common_attributes | _build_identity_attributes(call), links
        )
        open_span = self.call_spans[call] = OpenSpan(
            span, trace.set_span_in_context(span, parent), previous_context, common_attributes
        )
        context.attach(open_span.span_context)
        if (span_context := get_new_span_context(span, parent)) is not None:
            call.span_id = trace.format_span_id(span_context.span_id)
            if call.parent is None:
                run.trace_id = trace.format_trace_id(span_context.trace_id)
        # The secret arguments of an unknown tool cannot be identified.
        if self._capture_content and entry is not None and span.is_recording():
            open_span.arguments = encode_snapshot(call.arguments)
            if call.parent not in self.call_spans:
                self.buffered_spans.setdefault(run, SpanBuffer())

    def _resolve_parent(
        self, call: Context, previous_context: context.Context
    ) -> tuple[context.Context, list[trace.Link]]:
        if call.parent is not None and (open_span := self.call_spans.get(call.parent)) is not None:
            return open_span.span_context, []
        journal = call.run.journal
        if call.parent is None and not (journal is not None and journal.has_recorded_call("")):
            return previous_context, []
        # A resumed run continues its original trace, with a link to the span that resumed it.
        original_parent = trace.SpanContext(
            int(call.run.trace_id, 16), int((call.parent or call).span_id, 16), True, trace.TraceFlags(1)
        )
        resuming_span = trace.get_current_span(previous_context).get_span_context()
        links = [trace.Link(resuming_span)] if resuming_span.is_valid else []
        return trace.set_span_in_context(trace.NonRecordingSpan(original_parent), previous_context), links

    def finished(self, call: Context, result: Result | None) -> None:
        open_span = self.call_spans.pop(call)
        # Not `detach`, which fails if the call began in one task's context and ends in another's.
        context.attach(open_span.previous_context)
        code = "cancelled" if result is None else None if result.error is None else result.error.code
        # A replayed step was traced when it first ran. A span that is never ended is never exported.
        if not call.replayed:
            self._end_call(call, open_span, result, code)
        if call.parent not in self.call_spans and (span_buffer := self.buffered_spans.pop(call.run, None)) is not None:
            is_final = call.parent is None and code != "cancelled" and code not in SUSPENDING_CODES
            span_buffer.flush_spans(call.run.secrets if is_final else None)

    def _end_call(self, call: Context, open_span: OpenSpan, result: Result | None, code: str | None) -> None:
        span, seconds = open_span.span, time.perf_counter() - open_span.start_time
        outcome: SpanAttributes = {} if code is None else {"error.type": code}
        self.duration_histogram.record(seconds, open_span.common_attributes | outcome)
        if open_span.mcp is not None:
            self._mcp_duration_histogram.record(seconds, open_span.common_attributes | open_span.mcp | outcome)
        if not span.is_recording():
            return
        span.set_attributes(outcome | {"toolplait.attempts": call.attempts, "toolplait.cached": call.cached})
        # A pending approval is not an error.
        if code not in (None, "approval_required"):
            span.set_status(StatusCode.ERROR)
        if open_span.arguments is None or (span_buffer := self.buffered_spans.get(call.run)) is None:
            span.end()
            return
        content = {"gen_ai.tool.call.arguments": open_span.arguments}
        if result is not None and result.error is None:
            content["gen_ai.tool.call.result"] = result.json
        elif result is not None and result.error is not None and code != "approval_required":
            content[ERROR_STATUS_KEY] = encode_snapshot(result.error.message)
        span_buffer.add_span(span, content, is_last=call.parent is None)

    def get_trace_headers(self, call: Context) -> dict[str, str]:
        """Return `traceparent` and `tracestate` for `call`.

        The caller's baggage is omitted, since upstreams are untrusted.
        """
        entries: dict[str, str] = {}
        if (open_span := self.call_spans.get(call)) is not None:
            propagate.inject(entries, trace.set_span_in_context(open_span.span, context.Context()))
        return entries

    def mark_span_as_mcp(self, call: Context, protocol_version: str | None) -> None:
        if (open_span := self.call_spans.get(call)) is not None:
            open_span.mcp = conventions.build_mcp_attributes("tools/call", protocol_version)
            open_span.span.set_attributes(open_span.mcp)


def get_new_span_context(span: Span, parent: context.Context) -> trace.SpanContext | None:
    """Return the context of `span`, or None if `span` has the span ID of `parent`, as when only metrics are enabled."""
    span_context, parent_context = span.get_span_context(), trace.get_current_span(parent).get_span_context()
    return span_context if span_context.is_valid and span_context.span_id != parent_context.span_id else None


def _build_identity_attributes(call: Context) -> SpanAttributes:
    run = call.run
    attributes: SpanAttributes = {"toolplait.run.id": run.id}
    if call.call_id:
        attributes["gen_ai.tool.call.id"] = truncate_text(call.call_id)
    if call.parent is not None:
        return attributes | {"toolplait.step": call.step_path}
    if run.session:
        attributes["gen_ai.conversation.id"] = truncate_text(run.session)
    return attributes | {"toolplait.via": run.via, "toolplait.caller": run.caller.id}
