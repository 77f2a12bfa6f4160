"""The catalog: the tools of all sources in one namespace."""

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import anyio
from cachetools import LRUCache
from toolplait_common.suggestions import format_suggestion

from toolplait.calls.catalog_entry import CatalogEntry
from toolplait.calls.run import Caller
from toolplait.calls.source import SourceProblem, ToolSource
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.limits import EngineLimits
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import ToolSettings

logger = logging.getLogger("toolplait")
_WILDCARD = re.compile(r"[*?[]")
_MAX_VIEWS = 256


class ToolCatalog:
    """The tools of all sources. `entries` and `tools` are copy-on-write, so a run retains its initial snapshot."""

    def __init__(self, settings: Mapping[str, ToolSettings], limits: EngineLimits) -> None:
        self.entries: Mapping[str, CatalogEntry] = {}
        self.tools: Mapping[str, Tool] = {}
        self.version = 0
        # Suppresses warnings about individual tools, for commands that call no tool and report problems themselves.
        self.quiet = False
        self._settings = settings
        self._settings_replaced = False
        self._globs = [pattern for pattern in settings if _WILDCARD.search(pattern)]
        self._limits = limits
        self._entries_by_source: dict[ToolSource, list[CatalogEntry]] = {}
        self._problems: dict[ToolSource, list[SourceProblem]] = {}
        self._changed: anyio.Event | None = None
        self._views: LRUCache[Hashable, Any] = LRUCache(_MAX_VIEWS)

    @property
    def problems(self) -> list[SourceProblem]:
        return [problem for problems in self._problems.values() for problem in problems]

    def get_view[T](self, key: Hashable, build_view: Callable[[], T]) -> T:
        """Return the result of `build_view`, cached under `key` until the catalog changes.

        The caller must not mutate the result.
        """
        if key not in self._views:
            self._views[key] = build_view()
        view: T = self._views[key]
        return view

    def get_allowed_tools(self, caller: Caller) -> Mapping[str, Tool]:
        """Return the subset of `tools` that `caller` may call."""
        if caller.tools is None:
            return self.tools
        return self.get_view(
            ("tools", caller.tools), lambda: {name: tool for name, tool in self.tools.items() if caller.can_call(name)}
        )

    @property
    def secret_fields(self) -> frozenset[str]:
        """The field names that are secret for any tool."""
        entries = self.entries.values()
        return self.get_view(
            "secret fields", lambda: frozenset(name for entry in entries for name in entry.secret_fields)
        )

    def get_published_tools(self, source: ToolSource) -> tuple[list[Tool], list[SourceProblem]]:
        return [entry.tool for entry in self._entries_by_source.get(source, ())], self._problems.get(source, [])

    def register_sources(self, sources: Iterable[ToolSource]) -> None:
        """Record the order of `sources`, so that the order of tools does not depend on startup timing."""
        self._entries_by_source = {source: [] for source in sources}

    def build_entry(self, tool: Tool) -> CatalogEntry:
        return CatalogEntry(tool, self._merge_settings(tool), self._limits)

    def _merge_settings(self, tool: Tool) -> ToolSettings:
        """Merge the settings of `tool`, then those of each matching pattern in order, then those under `tool.name`."""
        settings = tool.settings
        if tool.kind == "agent":
            # An agent task is not a user's tool, so patterns do not apply to it.
            return settings
        for key in [*(pattern for pattern in self._globs if fnmatchcase(tool.name, pattern)), tool.name]:
            if key in self._settings:
                settings = settings.merge_overrides(self._settings[key])
        return settings

    def replace_settings(self, settings: Mapping[str, ToolSettings]) -> None:
        """Apply `settings`. A tool whose settings are unchanged retains its entry, and thus its limiters."""
        self._settings, self._settings_replaced = settings, True
        self._globs = [pattern for pattern in settings if _WILDCARD.search(pattern)]
        entries_by_source = {
            source: [self._rebuild_entry(entry) for entry in source_entries]
            for source, source_entries in self._entries_by_source.items()
        }
        if entries_by_source != self._entries_by_source:
            self._install_entries(entries_by_source)

    def _rebuild_entry(self, entry: CatalogEntry) -> CatalogEntry:
        unchanged = dict(self._merge_settings(entry.declared)) == dict(entry.settings)
        return entry if unchanged else self.build_entry(entry.declared)

    def update_entry(self, entry: CatalogEntry) -> CatalogEntry:
        """Return `entry` with the current settings, for a run that started before `replace_settings`."""
        if not self._settings_replaced:
            return entry
        current = self.entries.get(entry.tool.name)
        return current if current is not None and current.declared is entry.declared else self._rebuild_entry(entry)

    def publish_tools(self, source: ToolSource, tools: Iterable[Tool], problems: Iterable[SourceProblem] = ()) -> None:
        """Replace the tools of `source`. On a name collision, raise `ConfigError` and change nothing."""
        all_problems = list(problems)
        previous_entries = {entry.declared: entry for entry in self._entries_by_source.get(source, ())}
        source_entries = []
        for tool in tools:
            try:
                source_entries.append(previous_entries.get(tool) or self.build_entry(tool))
            except ConfigError:
                raise
            except ValueError as error:
                all_problems.append(
                    SourceProblem(f'"{tool.name}" is omitted: its input schema is invalid: {error}', tool.name)
                )
        if source_entries != self._entries_by_source.get(source):
            self._install_entries(self._entries_by_source | {source: source_entries})
        self.report_problems(source, all_problems)

    def report_problems(self, source: ToolSource, problems: list[SourceProblem], *, quietly: bool = False) -> None:
        reported_problems = set(self._problems.get(source, ()))
        for problem in problems:
            if problem not in reported_problems and not (quietly or (self.quiet and problem.tool)):
                logger.warning("%s", problem.message)
        self._problems[source] = problems

    def _install_entries(self, entries_by_source: dict[ToolSource, list[CatalogEntry]]) -> None:
        entries: dict[str, CatalogEntry] = {}
        for entry in (entry for source_entries in entries_by_source.values() for entry in source_entries):
            if (first := entries.setdefault(entry.tool.name, entry)) is not entry:
                first_origin, second_origin = (tool.origin or tool.source for tool in (first.tool, entry.tool))
                raise ConfigError(
                    f'Two tools are named "{entry.tool.name}": one from {first_origin}, and one from {second_origin}. '
                    "Rename one, exclude one, or change the prefix of its source."
                )
        self._entries_by_source, self.entries = entries_by_source, entries
        self.tools = {name: entry.tool for name, entry in entries.items() if entry.is_published}
        self.version += 1
        self._views.clear()
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def wait_for_change(self, since: int) -> int:
        """Wait until `version` differs from `since`, and return the new `version`."""
        while self.version == since:
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()
        return self.version

    def find_problem(self, name: str) -> SourceProblem | None:
        """Return the problem that excludes the tool `name` from the catalog, or None."""
        for source, problems in self._problems.items():
            for problem in problems:
                affects_whole_source = (
                    problem.tool is None and not self._entries_by_source.get(source) and not source.derived
                )
                if problem.tool == name or (affects_whole_source and name.startswith(source.name_prefix)):
                    return problem
        return None

    def build_missing_tool_error(self, name: str, candidate_names: Iterable[str]) -> ToolError:
        if problem := self.find_problem(name):
            return ToolError(f'"{name}" is not available: {problem.message}', code=problem.code, sent=False)
        hint = format_suggestion(name, candidate_names) or ". List or search the tools to find the right name."
        return ToolError(f'There is no tool "{name[:100]}"{hint}', code="unknown_tool")

    def validate_setting_patterns(self) -> None:
        """Raise `ConfigError` if a pattern matches no tool, since a misspelt `deny` or `approve` would have no effect.

        A pattern that could match a tool of an unavailable source is accepted.
        """
        unavailable_prefixes = [
            source.name_prefix
            for source, problems in self._problems.items()
            if any(problem.tool is None for problem in problems)
        ]
        names = [*self.entries, *(problem.tool for problem in self.problems if problem.tool)]
        for pattern in self._settings:
            literal_prefix = _WILDCARD.split(pattern, 1)[0]
            if any(
                literal_prefix.startswith(start) or (literal_prefix != pattern and start.startswith(literal_prefix))
                for start in unavailable_prefixes
            ):
                continue
            if pattern not in self.entries and not any(fnmatchcase(name, pattern) for name in names):
                hint = format_suggestion(pattern, names) or ". Run `toolplait tools` without it to see the names."
                raise ConfigError(f'tools: "{pattern}" matches no tool{hint}')
