"""The interface that every tool source implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from toolplait.core.errors import ErrorCode
from toolplait.core.tool import Tool

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime


@dataclass(frozen=True, slots=True)
class SourceProblem:
    """A non-fatal error that affects one `tool`, or the entire source if `tool` is None."""

    message: str
    tool: str | None = None
    code: ErrorCode = "unavailable"


class PublishCallback(Protocol):
    """The callback through which a source updates the catalog."""

    def __call__(self, tools: Iterable[Tool], problems: Iterable[SourceProblem] = ()) -> None:
        """Replace the source's published `tools` and `problems`."""


class ToolSource(ABC):
    """The base class of everything that publishes tools to an engine."""

    name: str
    # The common prefix of its tool names, if known before it runs.
    name_prefix: str = ""
    # A derived source depends on the tools of other sources, so it starts after them.
    derived: bool = False

    @abstractmethod
    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        """Call `publish` with the tools, and again whenever they change.

        The engine runs this method in a task that is cancelled on close, so open connections in `async with` blocks in
        this method. The engine opens once every source has published. A `ConfigError` raised earlier aborts startup.
        """

    def refresh_tool(self, name: str) -> None:  # noqa: B027 - an optional hook
        """Publish the tools again if the definition of the workflow `name` has changed.

        Called before each new run of that workflow.
        """

    def get_dependencies(self, name: str) -> set[str] | None:
        """Return the tools that this source's tool `name` may call, or None for any tool.

        Called before the source runs.
        """
        return set()
