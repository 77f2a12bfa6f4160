"""Keep an engine consistent with its config file and the Python files that define its tools.

Settings under `tools:` are applied live. Any other change causes the affected calls to be rejected, until the process
restarts or the change is reverted.
"""

import importlib.util
import inspect
import logging
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from toolplait.calls.catalog import ToolCatalog
from toolplait.calls.source import SourceProblem
from toolplait.config.client_restrictions import list_settings_files
from toolplait.config.config import ProjectConfig, load_config
from toolplait.core.errors import ConfigError
from toolplait.core.file_snapshot import FileSnapshot, is_equivalent_python_source
from toolplait.core.tool import Tool

logger = logging.getLogger("toolplait")

# The scope of a rejection is one of these, or a `Tool.source`.
ALL_CALLS = "<all>"
SERVED_CALLS = "<serve>"
AGENT_TASKS = "<agent>"
PYTHON_TOOLS = "<python>"
_SERVE_POLICY_KEYS = ("mode", "elicit", "jwt", "host", "hosts", "origins", "url")

# Python caches modules, so a second engine in one process can get tools from an earlier version of their file.
_source_at_import: WeakKeyDictionary[Tool, bytes | None] = WeakKeyDictionary()


class ConfigMonitor:
    """Detects changes to the config and its Python files.

    Create it before those files are imported, so that an edit during the import is detected.

    Args:
        overridden: The keys of the config that the engine's creator replaced. Changes to them are ignored.
    """

    def __init__(self, config: ProjectConfig, overridden: Collection[str] = ()) -> None:
        self.latest = self._loaded = config
        # The reason that calls are rejected, by scope.
        self.rejections: dict[str, str] = {}
        self.problems: list[SourceProblem] = []
        # Whether a new engine would differ from this one. False while the config is invalid.
        self.needs_restart = False
        self._overridden = overridden
        self._config_error: str | None = None
        self._python_sources: dict[FileSnapshot, bytes | None] = {}
        self._python_tools: set[Tool] = set()
        self._files = [FileSnapshot(path) for path in (config.path, *list_settings_files(config.path))]
        self._catalog: ToolCatalog | None = None
        self._evaluated = True
        # Checked again at each refresh, since a workflow file or an upstream may yet add the tool.
        self._has_unmatched_pattern = False
        self._started = False
        for name in config.python:
            if name.endswith(".py"):
                self._watch_python_file(config.directory / Path(name).expanduser())

    def attach_catalog(self, catalog: ToolCatalog, sources: Iterable[object]) -> None:
        """Also watch the modules that were imported by name, and each file that defines a tool among `sources`."""
        self._catalog = catalog
        for name in self._loaded.python:
            if file := getattr(sys.modules.get(name), "__file__", None):
                self._watch_python_file(Path(file))
        self._python_tools = {source for source in sources if isinstance(source, Tool)}
        snapshots: dict[str, FileSnapshot] = {}
        for tool in self._python_tools:
            code = getattr(inspect.unwrap(getattr(tool, "function", tool.handler)), "__code__", None)
            if code is None or not code.co_filename.endswith(".py"):
                continue
            if (snapshot := snapshots.get(code.co_filename)) is None:
                snapshot = snapshots[code.co_filename] = self._watch_python_file(Path(code.co_filename))
            imported = _source_at_import.setdefault(tool, self._python_sources[snapshot])
            if imported != self._python_sources[snapshot]:
                self._python_sources[snapshot], self._evaluated = imported, False

    def start_monitoring(self) -> None:
        """Enable `apply_changes`.

        Must be called after the sources have published, since patterns under `tools:` are checked against the published
        tools.
        """
        self._started = True

    def _watch_python_file(self, path: Path) -> FileSnapshot:
        snapshot = next((candidate for candidate in self._python_sources if candidate.path == path), None)
        if snapshot is None:
            snapshot = FileSnapshot(path)
            self._python_sources[snapshot] = snapshot.content
            self._files.append(snapshot)
        return snapshot

    def apply_changes(self) -> None:
        """Apply every change to the config and the watched Python files that was saved before this call."""
        if not self._started:
            return
        for file in self._files:
            if file.reload_content():
                self._evaluated = False
                if file not in self._python_sources:
                    self._reload_config()
        if not self._evaluated or self._has_unmatched_pattern:
            self._update_rejections()

    def get_rejection_reason(self, *scopes: str) -> str | None:
        return next((self.rejections[scope] for scope in (ALL_CALLS, *scopes) if scope in self.rejections), None)

    def get_tool_rejection(self, tool: Tool) -> str | None:
        """Return why `tool`, as declared by its source, must not be called, or None."""
        if tool.kind == "agent":
            return self.get_rejection_reason(AGENT_TASKS)
        return self.get_rejection_reason(PYTHON_TOOLS if tool in self._python_tools else tool.source)

    def get_resume_rejection(self, *, by_worker: bool) -> str | None:
        """Return why a stored run must not be resumed, or None. A worker with outdated files resumes no run."""
        self.apply_changes()
        scopes = self.rejections.keys() - {SERVED_CALLS, AGENT_TASKS} if by_worker else {"workflows"}
        return self.get_rejection_reason(*scopes)

    def unload_python_files(self) -> None:
        """Make the next engine in this process import the watched files again."""
        paths = {str(file.path) for file in self._python_sources}
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            if file in paths and name.partition(".")[0] not in ("toolplait", "__main__"):
                del sys.modules[name]
                # Bytecode is validated by size and whole seconds, which a quick edit leaves unchanged.
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(file)).unlink()

    def _reload_config(self) -> None:
        assert self._catalog is not None
        try:
            config = load_config(self._loaded.path)
            if "tools" not in self._overridden:
                self._catalog.replace_settings(config.tools)
            self.latest, self._config_error = config, None
        except ConfigError as error:
            self._config_error = str(error)
        except Exception:
            logger.exception("%s could not be loaded", self._loaded.path)
            self._config_error = "the log has the cause."

    def _find_unmatched_pattern(self) -> str | None:
        """Return the error for a new pattern that matches no tool, or None.

        If the sources changed, patterns are checked on restart instead.
        """
        assert self._catalog is not None
        if self.latest.tools.keys() <= self._loaded.tools.keys() or self._has_changed_sources():
            return None
        try:
            self._catalog.validate_setting_patterns()
        except ConfigError as error:
            return str(error)
        return None

    def _has_changed_sources(self) -> bool:
        keys = ("python", "mcp_servers", "openapi", "workflows", "skills", "code")
        return any(_has_different_values(getattr(self._loaded, key), getattr(self.latest, key)) for key in keys)

    def _update_rejections(self) -> None:
        path = self._loaded.path
        rejections: dict[str, str] = {}
        hint = "Restart this process to load the change, or revert it."
        for scope, key in self._find_changed_keys():
            rejections.setdefault(scope, f"`{key}` in {path} changed after this process loaded it. {hint}")
        for file, source in self._python_sources.items():
            if not is_equivalent_python_source(source, file.content):
                rejections.setdefault(PYTHON_TOOLS, f"{file.path} changed after this process imported it. {hint}")
        mismatch = self._find_unmatched_pattern()
        self._has_unmatched_pattern = mismatch is not None
        if mismatch is not None:
            rejections[ALL_CALLS] = f"Correct {path}, or restart this process if the tool is new: {mismatch}"
        messages = list(rejections.values())
        if not messages and self._has_changed_sources():
            messages.append(f"{path} names new sources. Restart this process to load them.")
        self.needs_restart = bool(messages) and self._config_error is None
        if self._config_error is not None:
            rejections = {
                ALL_CALLS: f"{path} is invalid, so all calls are rejected until it is fixed: {self._config_error}"
            }
            messages = [rejections[ALL_CALLS]]
        problems = [SourceProblem(message) for message in messages]
        for problem in problems:
            if problem not in self.problems:
                logger.warning("%s", problem.message)
        self.rejections, self.problems, self._evaluated = rejections, problems, True

    def _find_changed_keys(self) -> Iterator[tuple[str, str]]:
        """Yield the scope and name of each changed key that cannot be applied live."""
        old, new = self._loaded, self.latest
        scopes = {"limits": ALL_CALLS, "store": ALL_CALLS, "code": "code", "agent": AGENT_TASKS, "model": AGENT_TASKS}
        for key, scope in scopes.items():
            if key not in self._overridden and _has_different_values(getattr(old, key), getattr(new, key)):
                yield scope, key
        for key, scope in {"python": PYTHON_TOOLS, "workflows": "workflows", "skills": "skills"}.items():
            if not set(getattr(old, key)) <= set(getattr(new, key)):
                yield scope, key
        for key, before, after in (
            ("mcpServers", old.mcp_servers, new.mcp_servers),
            ("openapi", old.openapi, new.openapi),
        ):
            for name in before:
                if not before[name].disabled and _has_different_values(before[name], after.get(name)):
                    yield name, f"{key}.{name}"
        for key in _SERVE_POLICY_KEYS:
            if _has_different_values(getattr(old.serve, key), getattr(new.serve, key)):
                yield SERVED_CALLS, f"serve.{key}"


def _has_different_values(first: object, second: object) -> bool:
    return bool(_get_values(first) != _get_values(second))


def _get_values(value: Any) -> Any:
    """Return the field values of `value`, ignoring whether defaults were set explicitly."""
    if isinstance(value, BaseModel | dict):
        return {key: _get_values(child) for key, child in dict(value).items()}
    return value
