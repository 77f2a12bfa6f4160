"""OpenTelemetry spans and metrics for the turns of a model. Imported only when tracing is on."""

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode

from toolplait.agent.events import AgentEvent, TurnEnded, TurnStarted
from toolplait.agent.model import Turn
from toolplait.calls.context import Context
from toolplait.core.json_codec import truncate_text
from toolplait.telemetry import conventions
from toolplait.telemetry.content_capture import ERROR_STATUS_KEY, encode_snapshot
from toolplait.telemetry.conventions import SpanAttributes
from toolplait.telemetry.tracing import OpenSpan, TracingObserver, get_new_span_context


class TurnTracer:
    """An event listener that adds a span for each turn under the span of the agent's task."""

    def __init__(self, tracing: TracingObserver) -> None:
        self._tracing = tracing
        self._turns: dict[Context, OpenSpan] = {}

    def handle_event(self, event: AgentEvent) -> None:
        """Start or end the span of a turn."""
        if isinstance(event, TurnStarted):
            self._start_turn(event)
        elif isinstance(event, TurnEnded):
            self._end_turn(event)

    def _start_turn(self, start: TurnStarted) -> None:
        task, common_attributes = start.task, conventions.build_model_attributes(start.model)
        parent = self._tracing.call_spans[task]
        parent.span.set_attributes(
            {name: common_attributes[name] for name in ("gen_ai.provider.name", "gen_ai.request.model")}
        )
        if task.run.mode:
            common_attributes["toolplait.mode"] = task.run.mode
        turn_attributes: SpanAttributes = {"toolplait.run.id": task.run.id, "toolplait.turn": start.number}
        if task.run.session:
            turn_attributes["gen_ai.conversation.id"] = truncate_text(task.run.session)
        span = self._tracing.tracer.start_span(
            f"chat {common_attributes['gen_ai.request.model']}",
            parent.span_context,
            SpanKind.CLIENT,
            common_attributes | turn_attributes,
        )
        open_span = self._turns[task] = OpenSpan(
            span, trace.set_span_in_context(span, parent.span_context), context.get_current(), common_attributes
        )
        context.attach(open_span.span_context)
        if (ids := get_new_span_context(span, parent.span_context)) is not None:
            start.span_id = trace.format_span_id(ids.span_id)

    def _end_turn(self, ended: TurnEnded) -> None:
        task, turn = ended.start.task, ended.turn
        open_span = self._turns.pop(task)
        context.attach(open_span.previous_context)
        span, common_attributes = open_span.span, open_span.common_attributes
        if turn is None:
            common_attributes["error.type"] = ended.error if ended.error in ("timeout", "cancelled") else "model_error"
            span.set_status(StatusCode.ERROR)
        else:
            if turn.model:
                common_attributes["gen_ai.response.model"] = turn.model
            span.set_attributes(_build_usage_attributes(turn))
            self._tracing.token_histogram.record(turn.tokens.input, common_attributes | {"gen_ai.token.type": "input"})
            self._tracing.token_histogram.record(
                turn.tokens.output, common_attributes | {"gen_ai.token.type": "output"}
            )
            if turn.cost is not None:
                self._tracing.cost_counter.add(turn.cost, common_attributes)
        span.set_attributes(common_attributes)
        self._tracing.duration_histogram.record(ended.seconds, common_attributes)
        if (buffer := self._tracing.buffered_spans.get(task.run)) is None:
            span.end()
        elif turn is None:
            buffer.add_span(span, {ERROR_STATUS_KEY: encode_snapshot(ended.error)})
        else:
            buffer.add_span(span, {"gen_ai.output.messages": encode_snapshot([_build_output_message(turn)])})


def _build_usage_attributes(turn: Turn) -> SpanAttributes:
    attributes: SpanAttributes = {
        "gen_ai.response.finish_reasons": (turn.finish_reason or turn.stop,),
        "gen_ai.usage.input_tokens": turn.tokens.input,
        "gen_ai.usage.output_tokens": turn.tokens.output,
        "gen_ai.usage.cache_read.input_tokens": turn.tokens.cache_read,
        "gen_ai.usage.cache_write.input_tokens": turn.tokens.cache_write,
    }
    return attributes if turn.cost is None else attributes | {"toolplait.cost": turn.cost}


def _build_output_message(turn: Turn) -> dict[str, object]:
    text = [{"type": "text", "content": turn.text}] if turn.text else []
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments} for call in turn.calls
    ]
    return {"role": "assistant", "parts": text + calls, "finish_reason": turn.finish_reason or turn.stop}
