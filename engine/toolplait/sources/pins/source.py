"""The base class of MCP and OpenAPI sources, whose tool definitions the upstream can change."""

from abc import abstractmethod
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from toolplait.calls.concurrency_limits import ConcurrencyLimiter
from toolplait.calls.source import PublishCallback, SourceProblem, ToolSource
from toolplait.config.upstream import UpstreamSection
from toolplait.core.errors import ErrorCode, ToolError
from toolplait.core.json_codec import is_json_equal
from toolplait.core.tool import Tool
from toolplait.core.tool_names import build_upstream_name, normalize_prefix
from toolplait.sources.pins.diff import diff_definitions
from toolplait.sources.pins.lockfile import Definition, Definitions, read_lock
from toolplait.transport.credentials import CredentialRedactor

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime

_DIFF_LINES = 40


class PinnedSource(ToolSource):
    """A source that publishes only accepted definitions: those in the lock file, or else the first ones listed."""

    # The top-level config key of this source type.
    kind: ClassVar[str]

    def __init__(
        self, name: str, section: UpstreamSection, lock: str | Path | None, *, writes_alone: bool = False
    ) -> None:
        self.name = name
        prefix = name if section.prefix is None else section.prefix
        self.name_prefix = normalize_prefix(prefix)
        self.tool_name = cache(partial(build_upstream_name, prefix))
        self.lock = Path(lock) if lock is not None and section.pin else None
        self.offline = False
        # Whether the lock file has an entry for this source. Set by `run`.
        self.pinned = False
        # The upstream's latest definitions and failure message, for `toolplait pin`.
        self.upstream_definitions: Definitions | None = None
        self.failure: str | None = None
        self._settings = section
        is_limited = writes_alone or section.concurrency or section.exclusive
        self._limiter = (
            ConcurrencyLimiter(name, section.concurrency, exclusive_writes=writes_alone, exclusive=section.exclusive)
            if is_limited
            else None
        )
        self._credentials = CredentialRedactor(section)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def lock_key(self) -> str:
        """The key of this source in the lock file, such as `mcpServers.NAME`."""
        return f"{self.kind}.{self.name}"

    @abstractmethod
    async def _connect_upstream(self, runtime: CallRuntime) -> None:
        """Call `_update_definitions` for each listing and `_report_upstream_unavailable` for each failure, until
        cancelled.
        """

    @abstractmethod
    def _build_tool(self, key: str, definition: Definition) -> Tool:
        """Build the tool for `definition`.

        The tool's handler must call `_check_definition_unchanged` immediately before sending a request.
        """

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        """Publish the accepted tools and stay connected to the upstream until cancelled. Called by the engine.

        Args:
            runtime: The call runtime of the engine that owns this source.
            publish: The callback that replaces this source's tools in the catalog.

        Raises:
            ConfigError: If the lock file is invalid.
        """
        pinned = None if self.lock is None else read_lock(self.lock).sources.get(self.lock_key)
        self._publish = publish
        self.pinned = pinned is not None
        self._accepted: Definitions = dict(pinned or {})
        self._tools: dict[str, Tool] = {}
        self._published_keys = list(filter(self._is_tool_selected, self._accepted))
        # The tools that were selected while every `exclude` pattern had a match.
        self._verified_keys: set[str] = set()
        self._rejections: dict[str, tuple[ErrorCode, str]] = {}
        self._problems: list[SourceProblem] = []
        if self._settings.disabled:
            publish([])
        elif self.offline and self.pinned:
            self._publish_tools()
        else:
            await self._connect_upstream(runtime)

    def _update_definitions(self, definitions: Definitions, labels: list[str], problems: list[SourceProblem]) -> None:
        """Compare `definitions` with the accepted ones and publish the tools.

        `labels` holds every name of the upstream that `include` and `exclude` can match.
        """
        if error_message := self._settings.describe_unmatched_pattern("include", labels):
            problems = [*problems, SourceProblem(f"{self.name}: {error_message}", self.tool_name(""))]
        self.upstream_definitions = definitions = self._credentials.redact_definitions(definitions)
        self.failure = None
        self._problems = [
            SourceProblem(self._credentials.redact_text(problem.message), problem.tool) for problem in problems
        ]
        self._rejections = {}
        for key, definition in definitions.items():
            if not self._settings.pin and not is_json_equal(self._accepted.get(key), definition):
                self._accepted[key] = definition
                self._tools.pop(key, None)
            elif not self.pinned:
                self._accepted.setdefault(key, definition)
            elif key not in self._accepted:
                message = f'{self.name} has a new tool, "{self.tool_name(key)}". Run `toolplait pin` to accept it.'
                self._problems.append(SourceProblem(message, self.tool_name(key), "definition_changed"))
        selected = list(filter(self._is_tool_selected, self._accepted))
        if error_message := self._settings.describe_unmatched_pattern("exclude", labels):
            selected = self._withhold_unverified_tools(selected, error_message)
        self._verified_keys = set(selected)
        self._published_keys = [key for key in selected if key in definitions or self.pinned]
        for key in selected:
            if key not in definitions and not self.pinned:
                # A run that started earlier can still call this tool.
                self._rejections[key] = "definition_changed", "is no longer offered."
            elif self._accepted[key] is not definitions.get(key) and not is_json_equal(
                self._accepted[key], definitions.get(key)
            ):
                self._reject_changed_tool(key, definitions.get(key))
        self._publish_tools()

    @abstractmethod
    def _is_tool_selected(self, key: str) -> bool:
        """Return whether `include` and `exclude` select the accepted tool `key`."""

    def _withhold_unverified_tools(self, selected: list[str], error_message: str) -> list[str]:
        """Return only the verified tools in `selected`.

        An unmatched `exclude` pattern, misspelled or outdated, may have been intended for any unverified tool.
        """
        reason = self._credentials.redact_text(f"withheld until this is corrected: {error_message}")
        self._rejections |= dict.fromkeys(set(selected) - self._verified_keys, ("unavailable", f"is {reason}"))
        if self._verified_keys:
            self._problems.append(SourceProblem(f"New tools of {self.name} are {reason}"))
        else:
            self.upstream_definitions, self.failure = None, f"The tools of {self.name} are {reason}"
        return [key for key in selected if key in self._verified_keys]

    def _reject_changed_tool(self, key: str, current: Definition | None) -> None:
        change = "is no longer offered" if current is None else "has changed"
        since = "it was pinned" if self.pinned else "toolplait started"
        hint = "run `toolplait pin` and restart" if self.pinned else "restart toolplait"
        text = f"{change} since {since}, so calls are rejected. To accept the change, a user must {hint}."
        self._problems.append(SourceProblem(f"{self.tool_name(key)} {text}", self.tool_name(key), "definition_changed"))
        changes = "" if current is None else f"\n{diff_definitions(self._accepted[key], current, _DIFF_LINES)}"
        self._rejections[key] = "definition_changed", text + changes

    def _check_definition_unchanged(self, key: str) -> None:
        if key in self._rejections:
            code, text = self._rejections[key]
            raise ToolError(f"{self.tool_name(key)} {text}", code=code, sent=False)

    def _report_upstream_unavailable(self, reason: str) -> None:
        """Record that the upstream is unavailable. Its tools remain in the catalog."""
        self.failure = self._credentials.redact_text(f"{self.name} is down: {reason}")
        self._publish_tools()

    def _publish_tools(self) -> None:
        for key in self._published_keys:
            if key not in self._tools:
                self._tools[key] = self._build_tool(key, self._accepted[key])
        failure_problems = [] if self.failure is None else [SourceProblem(self.failure)]
        self._publish([self._tools[key] for key in self._published_keys], failure_problems + self._problems)
