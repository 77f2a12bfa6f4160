"""The result of a task and its resource usage."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from toolplait.agent.model import Turn
from toolplait.core.errors import ErrorCode, ToolError
from toolplait.core.results import ToolFailure

if TYPE_CHECKING:
    from toolplait.agent.conversation import Conversation

type TaskStopReason = Literal[
    "answered",
    "max_turns",
    "max_tokens",
    "max_cost",
    "timeout",
    "repeating",
    "cut_off",
    "context_full",
    "too_many_tools",
    "refused",
    "malformed",
    "tool_not_used",
    "invalid_output",
    "model_error",
    "failed",
]


class TaskStoppedError(ToolError):
    """A task stopped without an answer, for the reason in `stop_reason`."""

    def __init__(self, stop_reason: TaskStopReason, message: str, code: ErrorCode = "limit_exceeded") -> None:
        super().__init__(message, code=code)
        self.stop_reason = stop_reason


@dataclass(slots=True)
class TaskUsage:
    """The resources that a task used.

    Attributes:
        turns: The number of model responses.
        tool_calls: The number of calls that the model requested. A program or workflow counts as one.
        input_tokens: The number of input tokens, including `cached_tokens`.
        output_tokens: The number of output tokens.
        cached_tokens: The number of input tokens read from the prompt cache.
        cache_write_tokens: The number of input tokens written to the prompt cache.
        estimated: Whether any count is estimated from the text length.
        cost: The cost in US dollars, or None if the price of a turn is unknown.
        model_seconds: The time spent in model requests.
        tool_seconds: The time spent in tool calls.
    """

    turns: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False
    cost: float | None = 0.0
    model_seconds: float = 0.0
    tool_seconds: float = 0.0

    @property
    def total_tokens(self) -> int:
        """The sum of `input_tokens` and `output_tokens`."""
        return self.input_tokens + self.output_tokens

    def add_turn(self, turn: Turn) -> None:
        """Add the token counts and the cost of `turn` to the totals."""
        self.turns += 1
        self.input_tokens += turn.tokens.input
        self.output_tokens += turn.tokens.output
        self.cached_tokens += turn.tokens.cache_read
        self.cache_write_tokens += turn.tokens.cache_write
        self.estimated |= turn.tokens.estimated
        self.cost = None if self.cost is None or turn.cost is None else self.cost + turn.cost


@dataclass(frozen=True, slots=True)
class AgentRun:
    """The result of `Agent.run`.

    Attributes:
        answer: A string, or an instance of the `output` type. If the task stopped without an answer, the model's last
            text, or None with `output`.
        stop: The reason why the task ended.
        error: The failure, or None if the task succeeded.
        usage: The turns, tokens, cost and time used.
        run_id: The run's id in the history.
        conversation: The conversation, which `Agent.run` can continue.
    """

    answer: Any
    stop: TaskStopReason
    error: ToolFailure | None
    usage: TaskUsage
    run_id: str
    conversation: Conversation = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether the task ended with an accepted answer."""
        return self.error is None

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to a dictionary.

        Returns:
            A dictionary with the keys `ok`, `answer`, `stop`, `error`, `usage` and `run_id`.
        """
        return {
            "ok": self.ok,
            "answer": self.answer,
            "stop": self.stop,
            "error": self.error and {"code": self.error.code, "message": self.error.message},
            "usage": asdict(self.usage),
            "run_id": self.run_id,
        }
