"""Recording of model turns in the run history. Only new messages are stored, so storage grows linearly."""

from collections.abc import Sequence
from typing import Any

from toolplait.agent.dispatch import resolve_call_target
from toolplait.agent.events import TurnEnded
from toolplait.agent.model import Prompt, TokenCounts, Turn
from toolplait.store.records import ModelUsage

_MAX_TOOL_NAMES = 200


def record_turn(event: TurnEnded, new_messages: Sequence[Prompt | Turn], start_time: float) -> None:
    """Record the turn of `event`, and the prompts in `new_messages`, as a model call in the run history."""
    task, transcript, turn = event.start.task, event.start.transcript, event.turn
    # The turn is recorded before its calls enter the call pipeline, which would otherwise register their secrets.
    for call in turn.calls if turn else ():
        entry, arguments = resolve_call_target(task, call)
        if entry is not None and entry.secret_fields:
            task.run.secrets.register_values(arguments, entry.secret_fields)
    prompts = [message for message in new_messages if isinstance(message, Prompt)]
    sent: dict[str, Any] = {
        "text": "\n\n".join(prompt.text for prompt in prompts if prompt.text),
        "results": [
            {
                "id": result.call_id,
                "name": result.name,
                "text": result.text,
                "is_error": result.is_error,
                "images": len(result.images),
            }
            for prompt in prompts
            for result in prompt.results
        ],
    }
    if len(new_messages) == len(transcript.messages):
        tools = transcript.tools
        names = tools.get_cached_value("listed names", lambda: [tool.name for tool in tools if not tool.deferred])
        sent |= {"system": transcript.system, "tools": names[:_MAX_TOOL_NAMES], "tool_count": len(names)}
    tokens = turn.tokens if turn else TokenCounts()
    task.record_model_call(
        ModelUsage(
            model=event.start.model,
            sent=sent,
            received=turn and _serialize_turn(turn),
            started=start_time,
            latency=event.seconds,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cached_tokens=tokens.cache_read,
            cost=turn.cost if turn else None,
            error=event.error,
            span_id=event.start.span_id,
        )
    )


def _serialize_turn(turn: Turn) -> dict[str, Any]:
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in turn.calls]
    return {"text": turn.text, "calls": calls, "stop": turn.stop}
