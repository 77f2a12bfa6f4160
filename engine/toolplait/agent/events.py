"""The events that the agent loop emits. Listeners receive tool calls through the engine's `CallObserver`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolplait.agent.model import Prompt, Transcript, Turn

if TYPE_CHECKING:
    from toolplait.calls.context import Context


@dataclass(slots=True)
class TurnStarted:
    """Emitted before each model request.

    Attributes:
        task: The context of the agent's root call.
        number: The turn's number within the task, starting at 1.
        span_id: The turn's id in the run history. A tracer may replace it.
        model: The model's name.
        transcript: The transcript that is sent to the model.
    """

    task: Context
    number: int
    span_id: str
    model: str
    transcript: Transcript


@dataclass(frozen=True, slots=True)
class TextArrived:
    """Emitted for each chunk of text that the model streams.

    Attributes:
        text: The chunk.
    """

    text: str


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """Emitted once after each `TurnStarted`.

    Attributes:
        start: The corresponding `TurnStarted` event.
        seconds: The duration of the request.
        turn: The response, or None if the request failed or was cancelled.
        error: The reason why `turn` is None.
    """

    start: TurnStarted
    seconds: float
    turn: Turn | None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class CallsAnswered:
    """Emitted when all tool calls of a turn have finished.

    Attributes:
        prompt: The results, as they will be sent to the model.
        seconds: The total duration of the calls.
    """

    prompt: Prompt
    seconds: float


AgentEvent = TurnStarted | TextArrived | TurnEnded | CallsAnswered

type EventListener = Callable[[AgentEvent], object]
"""A non-blocking function or an async function. The `agent_event` method of a `CallObserver` is also a listener."""
