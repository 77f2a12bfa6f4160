"""The definition of a tool: a name, a schema and a handler."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from toolplait_common.json_schema import Schema

from toolplait.core.errors import ConfigError
from toolplait.core.redaction import SecretTracker
from toolplait.core.tool_names import to_identifier
from toolplait.core.tool_settings import Effect, ToolSettings

type ToolKind = Literal["tool", "workflow", "program", "relay", "agent"]
"""All kinds except `tool` are composites: they act only through nested calls, acquire no slot, and are not retried."""


class CallLimiter(Protocol):
    """Limits the concurrency of the calls to a source."""

    async def acquire_slot(self, call: Any) -> Callable[[], None]:
        """Wait until `call` may start, and return the function that releases the acquired slot."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """The definition of a tool. The `tool` decorator builds one from a function.

    Attributes:
        name: The tool's name, normalized to a Python identifier.
        handler: An async function that accepts the argument dict, and also the `Context` if `takes_context`. It returns
            a JSON-serializable value or a `Reply`, and raises `ToolError` for an expected failure.
        description: The description that a model receives.
        input_schema: The JSON Schema of the arguments.
        output_schema: The JSON Schema of the value, if known.
        effect: "read", "idempotent" or "write". It determines whether a call can be cached or retried.
        takes_context: Whether `handler` accepts a `Context`.

    Raises:
        ConfigError: `effect` is invalid.
    """

    name: str
    handler: Callable[..., Awaitable[Any]] = field(repr=False)
    description: str = ""
    input_schema: Schema = field(default_factory=lambda: {"type": "object", "properties": {}}, repr=False)
    output_schema: Schema | None = field(default=None, repr=False)
    effect: Effect = "write"
    takes_context: bool = field(default=False, repr=False)
    kind: ToolKind = "tool"
    # A write clears the cached reads of its source.
    source: str = "python"
    # Where it was defined, for messages: a file and line, or an upstream and its own name for the tool.
    origin: str = field(default="", repr=False)
    # MCP annotations in their JSON format, as the tool declares them.
    annotations: Mapping[str, Any] = field(default_factory=dict, repr=False)
    settings: ToolSettings = field(default=ToolSettings.model_construct(), repr=False)
    # Shared by the tools of a source that limits their concurrency.
    gate: CallLimiter | None = field(default=None, repr=False)
    # The source text of a workflow and of those it calls, stored with each run for `resume`.
    definition: Mapping[str, str] | None = field(default=None, repr=False)
    # Part of a mode rather than of the user's catalog, like `search_tools`.
    builtin: bool = field(default=False, repr=False)
    # The upstream's credentials, which are redacted where a result that contains one leaves the run.
    credentials: SecretTracker | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.effect not in get_args(Effect):
            raise ConfigError(f'Tool "{self.name}": effect is {self.effect!r}; use "read", "idempotent" or "write".')
        object.__setattr__(self, "name", to_identifier(self.name))
        object.__setattr__(self, "description", self.description or "")
