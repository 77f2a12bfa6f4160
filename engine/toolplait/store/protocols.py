"""The attributes of a call in progress that the journal uses. The classes in `calls` implement them."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from toolplait.core.redaction import SecretTracker
from toolplait.core.results import WriteRecord
from toolplait.core.tool import Tool

if TYPE_CHECKING:
    from toolplait.store.store import RunStore


class SourceTextRestorer(Protocol):
    """The part of an argument validator that replay uses."""

    def restore_source_texts(self, arguments: Any, /) -> Any:
        """Return `arguments` in the form that the journal recorded."""


class ToolEntry(Protocol):
    """A tool with its effective settings."""

    tool: Tool
    is_read: bool
    timeout: float
    secret_fields: frozenset[str]

    @property
    def validator(self) -> SourceTextRestorer:
        """The validator of the tool's arguments."""


class RunCaller(Protocol):
    """The identity that a run belongs to."""

    @property
    def id(self) -> str:
        """The caller's identifier."""

    @property
    def tools(self) -> tuple[str, ...] | None:
        """The name patterns of the tools that the caller may call, or None for all tools."""


class StoreOwner(Protocol):
    """The runtime that a run executes in."""

    @property
    def store(self) -> RunStore:
        """The store that records the runtime's runs."""


class JournaledRun(Protocol):
    """A run in progress."""

    id: str
    key: str | None
    via: str
    mode: str | None
    session: str | None
    guard_indirect: bool
    may_discover_secrets: bool

    @property
    def trace_id(self) -> str:
        """The OpenTelemetry trace ID."""

    @property
    def secrets(self) -> SecretTracker:
        """The secret fields and values that are known so far."""

    @property
    def caller(self) -> RunCaller:
        """The caller that started the run."""

    @property
    def entries(self) -> Mapping[str, ToolEntry]:
        """The run's catalog snapshot, by tool name."""

    @property
    def runtime(self) -> StoreOwner:
        """The runtime that executes the run."""


class JournaledCall(Protocol):
    """A call in progress. On resume, the journal restores its timing, span ID, attempts and writes."""

    name: str
    arguments: Any
    arguments_json: str | None
    timeout: float | None
    cleanup: bool
    cached: bool
    replayed: bool
    attempts: int
    started_at: float
    waited: float
    span_id: str
    writes: list[WriteRecord] | None

    @property
    def run(self) -> JournaledRun:
        """The run that contains the call."""

    @property
    def run_id(self) -> str:
        """The ID of `run`."""

    @property
    def parent(self) -> JournaledCall | None:
        """The enclosing call, or None for the root call."""

    @property
    def entry(self) -> ToolEntry:
        """The called tool. The attribute is missing until the name has been resolved."""

    @property
    def step_path(self) -> str:
        """The call's path in its run, which is stored as `calls.step`."""

    @property
    def is_resumable(self) -> bool:
        """Whether resuming the run would reach this call again."""

    def iter_ancestors(self) -> Iterator[JournaledCall]:
        """Yield the enclosing calls, innermost first."""
