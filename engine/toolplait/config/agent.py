"""The `agent:` section of the config. Each key is also a keyword argument of `Agent`."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)

from toolplait.config.upstream import Url
from toolplait.core.field_types import ConfigSection, OneOrMore, Seconds


class TokenPrices(ConfigSection):
    """Prices in US dollars per million tokens. The cache prices default to `input`."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class AgentSection(ConfigSection):
    """The settings of an `Agent`."""

    mode: Literal["auto", "loop", "code", "workflow"] = "auto"
    # Added to the system prompt.
    instructions: Annotated[str, Field(max_length=1_000_000)] = ""

    # The budgets of one task.
    max_turns: PositiveInt = 50
    max_tokens: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    timeout: Seconds = 3600.0
    # The maximum number of identical calls without progress before the task is stopped. It is doubled for polling, and
    # for a write that returns a new result each time.
    max_repeats: Annotated[int, Field(ge=2)] = 4
    # The maximum length of one result as sent to the model.
    max_result_characters: Annotated[int, Field(ge=200)] = 50_000
    # Set to false for a text-only model.
    images: bool = True

    base_url: Url | None = None
    # Overrides the provider's environment variable.
    api_key: SecretStr | None = None
    max_output_tokens: PositiveInt | None = None
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    # The number of retries after a transient failure.
    retries: NonNegativeInt = 2
    # On Anthropic, whether searchable tools are sent as deferred definitions. Few compatible servers support them.
    defer_tools: bool = True
    # Names or patterns of the tools that Anthropic's own code execution may call.
    provider_code: Annotated[tuple[str, ...], OneOrMore] = ()
    prices: TokenPrices | None = None
    # Additional request body fields, in the provider's format.
    request: dict[str, JsonValue] = Field(default={})
