"""The metadata that a workflow needs about the tools that it calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, Literal, Protocol

from toolplait_common.json_schema import Schema

Effect = Literal["read", "idempotent", "write"]


class EffectTraits(Flag):
    """The side effects of running a tool or a step."""

    NONE = 0
    CALLS = auto()
    # Not read-only. With WRITES, also not idempotent.
    CHANGES = auto()
    WRITES = auto()
    ASKS = auto()
    WAITS = auto()
    POLLS = auto()
    CLEANS_UP = auto()
    # Contains a check, or a read whose value is unused.
    GUARDS = auto()

    @classmethod
    def from_effect(cls, effect: Effect) -> EffectTraits:
        return _TRAITS_BY_EFFECT[effect]

    @property
    def effect(self) -> Effect:
        return "write" if EffectTraits.WRITES in self else "idempotent" if EffectTraits.CHANGES in self else "read"


_TRAITS_BY_EFFECT = {
    "read": EffectTraits.CALLS,
    "idempotent": EffectTraits.CALLS | EffectTraits.CHANGES,
    "write": EffectTraits.CALLS | EffectTraits.CHANGES | EffectTraits.WRITES,
}


@dataclass(frozen=True, eq=False)
class ToolMetadata:
    """The schemas, traits and annotations of a tool."""

    name: str
    # None if the schema is unknown, in which case any value is accepted.
    input_schema: Schema | None = None
    output_schema: Schema | None = None
    traits: EffectTraits = _TRAITS_BY_EFFECT["write"]
    composite: bool = False
    secret_fields: frozenset[str] = frozenset()
    annotations: Mapping[str, Any] = field(default_factory=dict)
    # For a workflow: its source and that of the workflows that it calls, by file name.
    definition: Mapping[str, str] = field(default_factory=dict)


type ToolFinder = Callable[[str], ToolMetadata | None]


class ToolResolver(Protocol):
    """Resolves the tools that are external to the workflows being linked."""

    def find_tool(self, name: str) -> ToolMetadata | None: ...

    def list_tool_names(self) -> Iterable[str]: ...

    def get_unavailable_reason(self, name: str) -> str | None:
        """Return why the tool `name` is unavailable although it may exist, such as an unreachable upstream, or None."""

    def apply_settings(self, workflow: ToolMetadata) -> ToolMetadata:
        """Return `workflow` with its configured tool settings applied."""
