"""`Engine`, the public entry point for calling tools."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from toolplait.calls.approve import Answer, Approver, validate_answer
from toolplait.calls.catalog import ToolCatalog
from toolplait.calls.run import LOCAL_CALLER, Caller, RunOptions
from toolplait.calls.source import SourceProblem, ToolSource
from toolplait.core.errors import ConfigError
from toolplait.core.limits import EngineLimits
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import ToolSettings
from toolplait.core.validation import parse_model
from toolplait.engine.runtime import EngineRuntime
from toolplait.sources.builtin.search_tools import SearchSource
from toolplait.sources.functions import FunctionSource
from toolplait.store.records import Approval
from toolplait.store.store import RunStore

if TYPE_CHECKING:
    from toolplait.config.config import ProjectConfig


class Engine:
    """Runs a catalog of tools. Use it as an async context manager, which owns every connection and worker.

    Args:
        *sources: Functions, `Tool` objects, and `MCP`, `OpenAPI`, `Workflows`, `Skills` and `CodeMode` sources.
        store: A SQLite path or a Postgres URL for the journal. Without it, nothing is written to disk.
        search: The ranking method of `search`.
        tools: Settings by tool name or pattern, as under `tools:` in the config.
        limits: Limits, as under `limits:` in the config.
        approve: A sync or async callback that receives an `Approval` and returns True, False, form values, or None
            to leave it pending. Without it, a call that needs approval fails with `approval_required`.

    Raises:
        ConfigError: A source or a setting is invalid.
        StoreError: On entry, the store cannot be opened.
    """

    def __init__(
        self,
        *sources: ToolSource | Tool | Callable[..., Any],
        store: str | Path | None = None,
        search: Literal["keyword", "hybrid"] = "keyword",
        tools: Mapping[str, Mapping[str, Any] | ToolSettings] | None = None,
        limits: Mapping[str, Any] | EngineLimits | None = None,
        approve: Approver | None = None,
    ) -> None:
        parsed_limits = parse_model(EngineLimits, limits or {}, "limits")
        settings = {name: parse_model(ToolSettings, raw, f"tools.{name}") for name, raw in (tools or {}).items()}
        functions = FunctionSource(source for source in sources if not isinstance(source, ToolSource))
        self._runtime = EngineRuntime(
            [functions, *(source for source in sources if isinstance(source, ToolSource))],
            SearchSource(search),
            ToolCatalog(settings, parsed_limits),
            RunStore(store, parsed_limits),
            approve,
        )

    @classmethod
    def from_config(cls, path: str | Path | ProjectConfig = "toolplait.yaml", **overrides: Any) -> Self:
        """Create an engine from a config file or a desktop client's JSON file.

        Args:
            path: The file.
            **overrides: Keyword arguments of `Engine` that replace the file's values.

        Returns:
            An engine that is not open yet.

        Raises:
            ConfigError: The file cannot be read or is invalid.
        """
        from toolplait.config.config import ProjectConfig, load_config
        from toolplait.engine.config_monitor import ConfigMonitor
        from toolplait.engine.source_factory import build_sources

        config = path if isinstance(path, ProjectConfig) else load_config(Path(path))
        options: dict[str, Any] = {
            "store": config.store,
            "search": config.search,
            "tools": config.tools,
            "limits": config.limits,
        }
        # A config from a pipe cannot be read twice.
        monitor = ConfigMonitor(config, overrides.keys()) if config.path.is_file() else None
        sources = list(build_sources(config))
        engine = cls(*sources, **options | overrides)
        runtime = engine._runtime
        runtime.config, runtime.monitor, runtime.uses_disk = config, monitor, True
        if monitor is not None:
            monitor.attach_catalog(runtime.catalog, sources)
        return engine

    async def __aenter__(self) -> Self:
        await self._runtime.start_runtime()
        return self

    async def __aexit__(self, *_: object) -> None:
        # The block's exception is not passed to the task group, which would wrap it in an exception group.
        await self._runtime.aclose()

    @property
    def store(self) -> RunStore:
        """The journal. `store.approvals.pending()` lists approvals, and `store.history.wait_for(id)` awaits a run."""
        return self._runtime.store

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The callable tools by name. Denied and hidden tools are omitted."""
        self._runtime.refresh_config()
        return self._runtime.catalog.tools

    @property
    def problems(self) -> list[SourceProblem]:
        """The sources that are unavailable and the tools that were omitted, each with a `message`."""
        runtime = self._runtime
        runtime.refresh_config()
        return runtime.catalog.problems + (runtime.monitor.problems if runtime.monitor else [])

    async def search(self, query: str, limit: int = 5, *, caller: Caller = LOCAL_CALLER) -> list[Tool]:
        """Search the catalog.

        Args:
            query: A description of the task, or a tool name.
            limit: The maximum number of results.
            caller: Only tools that this caller may call are returned.

        Returns:
            The matching tools, best first.

        Raises:
            RuntimeError: The engine is not open.
        """
        self._runtime.require_task_group()
        return await self._runtime.discovery.find_tools(query, limit, caller)

    async def call(self, name: str | Tool, arguments: Any = None, **options: Unpack[RunOptions]) -> Result:
        """Call a tool as a new run.

        Args:
            name: The tool's name, or a `Tool` that is callable in this run only.
            arguments: The arguments by name.
            **options: `caller`, `key` (an idempotency key), `approve`, `record`, `session`, `progress` and `detach`.

        Returns:
            The result. A failed call is a `Result` with an `error`, not an exception.

        Raises:
            TypeError: An option is unknown, or `record=False` is combined with `key` or `detach`.
            RuntimeError: The engine is not open.
        """
        return await self._runtime.call(name, arguments, **options)

    async def resume(self, run_id: str, **options: Unpack[RunOptions]) -> Result:
        """Resume a run from its journal, as its original caller.

        Args:
            run_id: The `run_id` of an earlier result.
            **options: As for `call`. With `caller`, a run of another caller fails with `denied`.

        Returns:
            The run's result; for a finished run, the stored one.

        Raises:
            TypeError: An option is unknown.
            RuntimeError: The engine is not open.
        """
        return await self._runtime.resume(run_id, **options)

    async def answer(self, approval: Approval, answer: Answer) -> None:
        """Record the answer to a pending approval. Call `resume` afterwards to continue the run.

        Args:
            approval: An item of `store.approvals.pending()`.
            answer: True, False, or the values of the approval's form.

        Raises:
            ToolError: `answer` does not match the form.
            ConfigError: The approval is already answered or has expired.
        """
        if not await self.store.approvals.record_answer(approval.id, validate_answer(approval, answer)):
            raise ConfigError(f"The approval of run {approval.run_id} is already answered, or has expired.")


def get_runtime(engine: Engine) -> EngineRuntime:
    """Return the `EngineRuntime` of `engine`.

    This function is internal to toolplait's packages and is not public API.
    """
    return engine._runtime


def limit_startup(engine: Engine, *tool_names: str) -> Engine:
    """Configure the unopened `engine` to start only the upstreams that `tool_names` can reach, and return `engine`."""
    engine._runtime.required_tools = tool_names
    return engine


def use_pinned_definitions(engine: Engine) -> Engine:
    """Configure each pinned source of the unopened `engine` to publish the pinned definitions without connecting, and
    return `engine`.
    """
    from toolplait.sources.pins.source import PinnedSource

    for source in engine._runtime.sources:
        if isinstance(source, PinnedSource):
            source.offline = True
    return engine
