"""The `Model` interface and the messages that the agent loop exchanges with it.

All messages are frozen dataclasses of JSON values, so `json_codec.encode` and `msgspec.convert` round-trip them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from cachetools import LRUCache

from toolplait.core.errors import ErrorCode, ToolError

_MAX_DERIVED_VALUES = 16
# Sent in place of an empty result, which some providers reject.
EMPTY_RESULT_TEXT = "(empty)"

TurnStopReason = Literal["done", "paused", "cut_off", "context_full", "too_many_tools", "refused", "malformed"]
"""The reason why a turn ended. Calls are executed only after `done`; after `paused` the model continues."""


@dataclass(frozen=True, slots=True)
class ModelToolDefinition:
    """A tool definition as it is sent to a model."""

    name: str
    description: str
    schema: dict[str, Any]
    strict: bool = False
    # Excluded from the model's context until a result lists it in `loads`.
    deferred: bool = False
    # Callable from the provider's code execution.
    from_code: bool = False


class ModelToolDefinitions(tuple[ModelToolDefinition, ...]):
    """A tuple of tool definitions that many conversations share, with a cache of values derived from it."""

    @cached_property
    def by_name(self) -> dict[str, ModelToolDefinition]:
        """The definitions, keyed by tool name."""
        return {tool.name: tool for tool in self}

    @cached_property
    def _derived_cache(self) -> LRUCache[Hashable, Any]:
        # Bounded, since each system prompt adds an entry and an application may use one prompt per user.
        return LRUCache(_MAX_DERIVED_VALUES)

    def get_cached_value[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `compute` on a cache miss."""
        if key not in self._derived_cache:
            self._derived_cache[key] = compute()
        value: T = self._derived_cache[key]
        return value


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call that a model requests.

    Attributes:
        id: The call's id, which its result repeats as `call_id`.
        name: The tool's name.
        arguments: The parsed arguments.
        problem: The argument parsing error, if any. Such a call returns this message and is not executed.
        from_code: Whether a program in the provider's code execution made the call.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    problem: str | None = None
    from_code: bool = False


@dataclass(frozen=True, slots=True)
class EncodedImage:
    """A base64-encoded image in a tool result."""

    media_type: str
    base64: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of a tool call as it is sent to the model.

    Attributes:
        call_id: The `id` of the `ToolCall`.
        name: The tool's name.
        text: Compact JSON, plain text, or `code: message` for an error.
        is_error: Whether the call failed.
        images: The images in the result.
        loads: The deferred tools whose definitions are sent instead of `text`.
        error_code: The error code, if the call failed.
        is_skipped: Whether the call was not run because an earlier write in the same turn failed.
        is_truncated: Whether the middle of a successful result was omitted from `text`.
    """

    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[EncodedImage, ...] = ()
    loads: tuple[str, ...] = ()
    error_code: str | None = None
    is_skipped: bool = False
    is_truncated: bool = False

    @property
    def error_message(self) -> str:
        """`text` without its `error_code` prefix."""
        return self.text.removeprefix(f"{self.error_code}: ")


@dataclass(frozen=True, slots=True)
class Prompt:
    """A message to the model.

    Attributes:
        text: The text that follows the results.
        results: The results of the previous turn's calls, in call order.
    """

    text: str = ""
    results: tuple[ToolResult, ...] = ()


@dataclass(frozen=True, slots=True)
class TokenCounts:
    """The token counts of one turn.

    Attributes:
        input: The number of input tokens, including `cache_read` and `cache_write`.
        output: The number of output tokens.
        cache_read: The number of input tokens read from the prompt cache.
        cache_write: The number of input tokens written to the prompt cache.
        estimated: Whether the provider reported no usage, so the counts are estimated from the text length.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    estimated: bool = False


@dataclass(frozen=True, slots=True)
class Turn:
    """One response of a model.

    Attributes:
        text: The response text.
        calls: The requested tool calls.
        stop: Why the turn ended. Calls are executed only after `done`; after `paused` the model continues.
        tokens: The token counts.
        cost: The cost in US dollars, or None if the price is unknown.
        model: The model name that the provider reported.
        finish_reason: The stop reason that the provider reported.
        native: The turn in the provider's format, including thinking. It is sent back unchanged.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: TurnStopReason = "done"
    tokens: TokenCounts = TokenCounts()
    cost: float | None = None
    model: str = ""
    finish_reason: str = ""
    native: Any = field(default=None, repr=False)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Transcript:
    """The complete input of a model.

    Attributes:
        system: The system prompt. It never changes.
        tools: The tool definitions. They never change.
        messages: The prompts and turns so far. The list is append-only.
        output_schema: The JSON Schema that the current task's answer must match.
        answer_due: Whether the model has finished its calls and only has to format its answer.
        output_limit: The maximum number of tokens in the next response, if a cost limit sets one.
    """

    system: str
    tools: ModelToolDefinitions
    messages: list[Prompt | Turn] = field(default_factory=list)
    output_schema: dict[str, Any] | None = None
    answer_due: bool = False
    output_limit: int | None = None


@dataclass(frozen=True, slots=True)
class CostEstimate:
    """The maximum cost of a turn, in US dollars.

    Attributes:
        input_cost: The cost of the input.
        output_price: The price of one output token.
        output_tokens: The maximum number of output tokens.
    """

    input_cost: float = 0
    output_price: float = 0
    output_tokens: int = 0

    def compute_cost(self, output_tokens: int) -> float:
        """Return the cost of the input plus `output_tokens` output tokens."""
        return self.input_cost + self.output_price * output_tokens


class ModelError(ToolError):
    """An error raised when a model is unreachable or rejects the request.

    Args:
        message: The reason for the failure.
        code: The error code.
        doctor_hint: A suggestion to run `toolplait doctor`, which is appended to `message`.
    """

    def __init__(self, message: str, *, code: ErrorCode = "unavailable", doctor_hint: str = "") -> None:
        super().__init__(f"{message} {doctor_hint}" if doctor_hint else message, code=code)
        # The message without `doctor_hint`, for the output of `toolplait doctor` itself.
        self.reason = message


class IncompleteResponseError(ModelError):
    """An error raised when a response fails after it has started. A retry may succeed."""


class Model(ABC):
    """The base class of models. Subclasses set `name` and implement `respond`.

    The agent loop enters the model with `async with` for each task. Tasks can run concurrently.

    Attributes:
        name: The model's name as users specify it, such as `anthropic:claude-sonnet-5-6`.
        simulated: Whether the answers and token counts are simulated instead of coming from a real model.
        defers_tools: Whether the model supports deferred definitions and results that load them.
    """

    name: str
    simulated = False
    defers_tools = False

    @abstractmethod
    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        """Generate the next turn.

        Args:
            transcript: The system prompt, the tools and the messages so far.
            on_text: Called with each chunk of the response text.

        Returns:
            The model's response.

        Raises:
            ModelError: If the request fails.
        """

    def quote(self, transcript: Transcript) -> CostEstimate:
        """Estimate the maximum cost of the next turn.

        A model that overrides this must respect `transcript.output_limit`. With the default estimate of zero, a turn
        can exceed a cost limit.

        Args:
            transcript: The input of the next turn.

        Returns:
            An upper bound on the cost.
        """
        return CostEstimate()

    async def fetch_cost_estimate(self, transcript: Transcript) -> CostEstimate:
        """Estimate the maximum cost of the next turn more precisely than `quote`, possibly with an extra request.

        Args:
            transcript: The input of the next turn.

        Returns:
            An upper bound on the cost.
        """
        return self.quote(transcript)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None


class ModelWrapper(Model):
    """A model that delegates to `wrapped_model`. The wrapper neither opens nor closes `wrapped_model`."""

    def __init__(self, wrapped_model: Model) -> None:
        self.wrapped_model = wrapped_model
        self.name, self.simulated, self.defers_tools = (
            wrapped_model.name,
            wrapped_model.simulated,
            wrapped_model.defers_tools,
        )

    def quote(self, transcript: Transcript) -> CostEstimate:
        return self.wrapped_model.quote(transcript)

    async def fetch_cost_estimate(self, transcript: Transcript) -> CostEstimate:
        return await self.wrapped_model.fetch_cost_estimate(transcript)
