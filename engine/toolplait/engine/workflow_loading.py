"""Loading of selected workflows, linked against the catalog of an engine without a store."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from toolplait_common.suggestions import format_suggestion
from toolplait_workflows.limits import DEFAULT_LIMITS
from toolplait_workflows.linking import LinkedWorkflow
from toolplait_workflows.model import Workflow

from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.core.tool import Tool
from toolplait.engine.engine import Engine, get_runtime, limit_startup, use_pinned_definitions
from toolplait.sources.workflows.catalog_adapter import raise_not_implemented_error
from toolplait.sources.workflows.files import find_files
from toolplait.sources.workflows.source import Workflows


@asynccontextmanager
async def open_workflows(
    config: ProjectConfig | None, targets: Sequence[str], *, all_tools: bool = False
) -> AsyncIterator[tuple[Engine, list[LinkedWorkflow]]]:
    """Yield an open engine and the selected workflows. Without a config, any tool name and arguments are accepted.

    Args:
        config: The project's config, or None to link against stub tools.
        targets: Workflow names, files or directories. If empty, all workflows are selected.
        all_tools: Start every upstream, even those that the selected workflows do not call.
    """
    paths = [Path(target) for target in targets if Path(target).exists()]
    if config is None:
        source = Workflows(*paths)
        engine = Engine(*_build_stub_tools(list(source.file_cache.read_all_workflows(DEFAULT_LIMITS).values())), source)
    else:
        configured = config.workflows
        source = Workflows(*configured, *paths)
        if paths:
            # An external file overrides the configured workflow with the same name.
            source.file_cache.paths = [
                *_exclude_overridden_paths(source, paths),
                *source.file_cache.paths[len(configured) :],
            ]
        engine = use_pinned_definitions(Engine.from_config(config, store=None))
        get_runtime(engine).sources = [
            *(
                engine_source
                for engine_source in get_runtime(engine).sources
                if not isinstance(engine_source, Workflows)
            ),
            source,
        ]
        if targets and not paths:
            source.restrict_to(targets)
            engine = engine if all_tools else limit_startup(engine, *targets)
    get_runtime(engine).catalog.quiet = True
    async with engine:
        yield engine, _select_workflows(source, targets, paths)


def _exclude_overridden_paths(source: Workflows, paths: Sequence[Path]) -> list[Path]:
    configured = {file.resolve() for file in find_files(source.file_cache.paths[: -len(paths)])}
    workflows = source.file_cache.read_all_workflows(DEFAULT_LIMITS)
    external_names = {workflow.name for path, workflow in workflows.items() if path.resolve() not in configured}
    return [
        path
        for path, workflow in workflows.items()
        if path.resolve() in configured and workflow.name not in external_names
    ]


def _build_stub_tools(workflows: Sequence[Workflow]) -> list[Tool]:
    """Build a stub for each tool that `workflows` call.

    A tool is a write if the tool has an undo step or is listed under `writes` in a test.
    """
    writes = {tool for workflow in workflows for case in workflow.inline_tests for tool, _ in case.writes or ()}
    writes |= {step.tool for workflow in workflows for step in workflow.body.iterate_steps() if step.undo}
    names = {name for workflow in workflows for name in workflow.calls} - {workflow.name for workflow in workflows}
    open_schema = {"type": "object", "additionalProperties": True}
    return [
        Tool(
            name=name,
            handler=raise_not_implemented_error,
            input_schema=open_schema,
            effect="write" if name in writes else "read",
        )
        for name in sorted(names - {"search_tools", "call_tool"})
        if name.isidentifier()
    ]


def _select_workflows(source: Workflows, targets: Sequence[str], paths: Sequence[Path]) -> list[LinkedWorkflow]:
    available_names = {linked.workflow.name for linked in source.linked.values()}
    names = {target for target in targets if Path(target) not in paths}
    for name in sorted(names - available_names):
        raise ConfigError(
            f'There is no workflow, file or directory "{name}"{format_suggestion(name, available_names) or "."}'
        )
    files = {file.resolve() for file in find_files(paths)}
    return [
        linked
        for path, linked in source.linked.items()
        if not targets or path.resolve() in files or linked.workflow.name in names
    ]
