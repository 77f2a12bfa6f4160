"""The source that turns each workflow file into a tool."""

import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits
from toolplait_workflows.model import Workflow
from toolplait_workflows.parsing.workflow import parse_workflow

from toolplait.calls.source import PublishCallback, SourceProblem, ToolSource
from toolplait.core.errors import ConfigError
from toolplait.core.tool import Tool
from toolplait.core.workflow_limits import build_workflow_limits
from toolplait.sources.workflows.catalog_adapter import CatalogToolResolver, InvalidWorkflowProblem
from toolplait.sources.workflows.files import WorkflowFileCache, format_path
from toolplait.sources.workflows.handler import build_workflow_tool

if TYPE_CHECKING:
    from toolplait_workflows.linking import LinkedWorkflow

    from toolplait.calls.runtime import CallRuntime


logger = logging.getLogger("toolplait")

_MAX_DIAGNOSTICS = 20


class Workflows(ToolSource):
    """A source that publishes each workflow file as a tool. An invalid workflow is reported and skipped.

    Args:
        *paths: Workflow files, or directories to search recursively.
        watch: Whether to reload files when they change. If a file becomes invalid, its last valid version stays in use.
    """

    name = "workflows"
    derived = True

    def __init__(self, *paths: str | Path, watch: bool = False) -> None:
        self.watch = watch
        self.file_cache = WorkflowFileCache(Path(path).expanduser() for path in paths)
        # The current version of each file, with its diagnostics.
        self.linked: dict[Path, LinkedWorkflow] = {}
        self._last_valid: dict[Path, Workflow] = {}
        self._tools: dict[str, tuple[object, Tool]] = {}
        self._requested_names: set[str] = set()
        # For each published workflow, its file and the files of the workflows that it calls.
        self._paths_by_tool: dict[str, list[Path]] = {}
        self._reload_workflows: Callable[[], None] | None = None

    def refresh_tool(self, name: str) -> None:
        """Reload the workflows if a file that the workflow `name` uses has changed. Called by the engine.

        It has an effect only with `watch`, or in an engine that was created from a config file.

        Args:
            name: The name of the workflow that is about to start.
        """
        if self._reload_workflows and any(map(self.file_cache.has_changed, self._paths_by_tool.get(name, ()))):
            self._reload_workflows()

    def get_dependencies(self, name: str) -> set[str] | None:
        """Return the tools that the workflow `name` calls.

        Args:
            name: A tool name.

        Returns:
            The tool names, which are empty if `name` is not a workflow, or `None` (any tool) if its file cannot be
                parsed.
        """
        if self.linked:
            return {
                tool
                for linked in self.linked.values()
                if linked.workflow.name == name
                for tool in linked.workflow.calls
            }
        self._requested_names.add(name)
        workflows = self.file_cache.read_workflows_by_name([name], DEFAULT_LIMITS).values()
        # A file that exceeds the default limits may be parsable within the engine's limits.
        return (
            {tool for workflow in workflows for tool in workflow.calls}
            if all(workflow.is_parsed for workflow in workflows)
            else None
        )

    def restrict_to(self, names: Iterable[str]) -> None:
        """Load only some workflows and their dependencies. Call this before the engine opens; every source still
        starts.

        Args:
            names: The names of the workflows to load.
        """
        pending = set(names)
        while pending:
            pending |= (self.get_dependencies(pending.pop()) or set()) - self._requested_names

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        """Publish the workflows, and relink them when the catalog or a watched file changes. Called by the engine.

        Args:
            runtime: The call runtime of the engine that owns this source.
            publish: The callback that replaces this source's tools in the catalog.

        Raises:
            ConfigError: If a path does not exist.
        """
        for path in self.file_cache.paths:
            if not path.exists():
                raise ConfigError(
                    f"workflows: there is no file or directory {format_path(path)}. Create it, or correct the path."
                )
        self._tools, self._last_valid = {}, {}
        limits = build_workflow_limits(runtime.limits)
        workflows, resolver = self._load_initial_workflows(runtime, publish, limits)

        # The watcher thread cannot be cancelled, so it is stopped with an event.
        stop_event = threading.Event()

        def reload_workflows() -> None:
            nonlocal workflows, resolver
            if (current := self.file_cache.read_all_workflows(limits)) != workflows:
                workflows, resolver = current, self._publish_workflows(runtime, publish, current)

        self._reload_workflows = reload_workflows if self.watch or runtime.monitor is not None else None

        async def reload_workflows_on_change() -> None:
            try:
                async for _ in self._watch_files(stop_event):
                    reload_workflows()
            except OSError as error:
                logger.warning("Workflows will not reload, since their files cannot be watched: %s", error)

        async with anyio.create_task_group() as tasks:
            if self.watch:
                tasks.start_soon(reload_workflows_on_change)
            try:
                while True:
                    if resolver.is_outdated:
                        resolver = self._publish_workflows(runtime, publish, workflows)
                    await runtime.catalog.wait_for_change(runtime.catalog.version)
            finally:
                stop_event.set()

    def _load_initial_workflows(
        self, runtime: CallRuntime, publish: PublishCallback, limits: WorkflowLimits
    ) -> tuple[dict[Path, Workflow], CatalogToolResolver]:
        """Load only the requested workflows if the other workflows cannot be referenced; otherwise load all."""
        if (workflows := self._read_required_workflows(runtime, limits)) is not None:
            resolver = self._publish_workflows(runtime, publish, workflows)
            with suppress(ConfigError):
                # A pattern under `tools:` may target a workflow that was not loaded.
                runtime.catalog.validate_setting_patterns()
                return workflows, resolver
        workflows = self.file_cache.read_all_workflows(limits)
        return workflows, self._publish_workflows(runtime, publish, workflows)

    def _read_required_workflows(self, runtime: CallRuntime, limits: WorkflowLimits) -> dict[Path, Workflow] | None:
        """Return the requested workflows, or None if all workflows are required.

        A program can call any workflow, and an unknown name is compared with all workflow names.
        """
        if not self._requested_names or self.watch:
            return None
        workflows = self.file_cache.read_workflows_by_name(self._requested_names, limits)
        required_names = self._requested_names.union(*(workflow.calls for workflow in workflows.values()))
        required_names |= {
            node.text for workflow in workflows.values() for case in workflow.inline_tests for node in case.tool_names
        }
        other_sources = [source for source in runtime.sources if source is not self]
        if any(source.get_dependencies(name) is None for source in other_sources for name in required_names):
            return None
        available_names = {
            workflow.name for workflow in workflows.values() if workflow.is_parsed
        } | runtime.catalog.entries.keys()
        return workflows if required_names <= available_names else None

    def _watch_files(self, stop_event: threading.Event) -> AsyncIterator[object]:
        from watchfiles import awatch

        # Watch a file's directory, since editors save by replacing the file. Yielding on timeout detects changes that
        # emit no event: a change during startup, a replaced directory, a network drive.
        directories = {path if path.is_dir() else path.parent for path in self.file_cache.paths}
        recursive = any(path.is_dir() for path in self.file_cache.paths)
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        return awatch(
            *directories,
            stop_event=stop_event,
            recursive=recursive,
            rust_timeout=2000,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )

    def _publish_workflows(
        self, runtime: CallRuntime, publish: PublishCallback, workflows: Mapping[Path, Workflow]
    ) -> CatalogToolResolver:
        resolver = CatalogToolResolver(runtime.catalog, self)
        served = self.linked = dict(zip(workflows, _link_workflows(list(workflows.values()), resolver), strict=True))
        fallbacks = {
            path: self._last_valid[path]
            for path, linked_workflow in self.linked.items()
            if linked_workflow.diagnostics
            and self._last_valid.get(path, linked_workflow.workflow) is not linked_workflow.workflow
        }
        if fallbacks:
            served = dict(
                zip(workflows, _link_workflows(list({**workflows, **fallbacks}.values()), resolver), strict=True)
            )
        self._last_valid = {path: old for path, old in self._last_valid.items() if path in workflows}
        self._last_valid |= {
            path: linked_workflow.workflow for path, linked_workflow in served.items() if linked_workflow.is_runnable
        }
        problems: list[SourceProblem] = [
            _build_problem(
                self.linked[path] if path in fallbacks else linked_workflow, has_fallback=linked_workflow.is_runnable
            )
            for path, linked_workflow in served.items()
            if path in fallbacks or not linked_workflow.is_runnable
        ]
        if self._requested_names:
            # A call to an invalid workflow reports its own errors, but not those of a workflow that blocks it.
            blockers = self._requested_names & {linked_workflow.blocked_by for linked_workflow in served.values()}
            runtime.catalog.report_problems(
                self, [problem for problem in problems if problem.tool not in blockers], quietly=True
            )
        self._tools = {
            linked_workflow.workflow.name: self._get_or_build_tool(linked_workflow)
            for linked_workflow in served.values()
            if linked_workflow.is_runnable
        }
        paths = {linked_workflow.workflow.file: path for path, linked_workflow in served.items()}
        self._paths_by_tool = {
            name: [paths[file] for file in tool.definition or () if file in paths]
            for name, (_, tool) in self._tools.items()
        }
        publish([tool for _, tool in self._tools.values()], problems)
        return resolver

    def _get_or_build_tool(self, linked: LinkedWorkflow) -> tuple[object, Tool]:
        """Return the cache key and tool for `linked`.

        An unchanged workflow reuses its `Tool`, so clients get no change notification.
        """
        metadata, workflow = linked.metadata, linked.workflow
        callees = [(tool.traits, tool.composite) for tool in map(linked.planner.get_tool, workflow.calls.values())]
        cache_key = (
            workflow,
            callees,
            metadata.definition,
            metadata.output_schema,
            metadata.secret_fields,
            metadata.annotations,
        )
        cached = self._tools.get(workflow.name)
        return (
            cached if cached is not None and cached[0] == cache_key else (cache_key, build_workflow_tool(linked, self))
        )


def _link_workflows(workflows: Sequence[Workflow], resolver: CatalogToolResolver) -> list[LinkedWorkflow]:
    if not workflows:
        return []
    from toolplait_workflows.linking import link_workflows

    return link_workflows(workflows, resolver)


def describe_link_errors(linked: LinkedWorkflow) -> str:
    """Return a message that explains why `linked` cannot run."""
    if linked.blocked_by is not None:
        return f'{linked.workflow.file}: it calls the workflow "{linked.blocked_by}", which cannot run.'
    lines = [str(diagnostic) for diagnostic in linked.diagnostics[:_MAX_DIAGNOSTICS]]
    if (omitted_count := len(linked.diagnostics) - len(lines)) > 0:
        lines.append(f"and {omitted_count:,} more, which `toolplait check` lists")
    return "\n".join(lines)


def _build_problem(linked: LinkedWorkflow, has_fallback: bool) -> SourceProblem:
    suffix = "\nIts last valid version stays in use." if has_fallback else ""
    return InvalidWorkflowProblem(describe_link_errors(linked) + suffix, linked.workflow.name)


def restore_tools(definition: Mapping[str, str], runtime: CallRuntime) -> list[Tool]:
    """Rebuild the tools from a stored `Tool.definition`.

    Raise `ConfigError` if they are incompatible with the current catalog.
    """
    workflows: Sequence[Workflow] = [
        parse_workflow(text, file, build_workflow_limits(runtime.limits)) for file, text in definition.items()
    ]
    linked = _link_workflows(workflows, CatalogToolResolver(runtime.catalog, definition))
    if errors := [describe_link_errors(linked_workflow) for linked_workflow in linked if linked_workflow.diagnostics]:
        raise ConfigError("\n".join(errors))
    return [build_workflow_tool(linked_workflow) for linked_workflow in linked]
