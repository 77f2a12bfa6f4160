"""The state that all calls of one engine share, and the entry points that start and resume runs."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from anyio.abc import TaskGroup
from toolplait_common.suggestions import format_suggestion

from toolplait.calls.approve import Approver
from toolplait.calls.cache import ReadCache
from toolplait.calls.catalog import ToolCatalog
from toolplait.calls.context import Context
from toolplait.calls.deadlines import DeadlineScheduler
from toolplait.calls.lifecycle import start_run
from toolplait.calls.resume import resume_run
from toolplait.calls.run import CallObserver, RunOptions, RunState
from toolplait.calls.source import ToolSource
from toolplait.core.errors import ConfigError, ToolError, require_extra
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.store.store import RunStore

if TYPE_CHECKING:
    from toolplait.store.run_queue import RunQueue

logger = logging.getLogger("toolplait")
_RUN_OPTIONS = RunOptions.__optional_keys__


class PolicyMonitor(Protocol):
    """Detects that the files which define the tools and their policy changed after they were loaded."""

    rejections: dict[str, str]

    def apply_changes(self) -> None:
        """Apply every file change that was saved before this method was called."""

    def get_tool_rejection(self, tool: Tool) -> str | None:
        """Return why `tool` must not be called, or None."""

    def get_resume_rejection(self, *, by_worker: bool) -> str | None:
        """Return why a stored run must not be resumed, or None."""


class TracePropagator(Protocol):
    """Propagates a call's trace context to an upstream."""

    def get_trace_headers(self, call: Context) -> dict[str, str]:
        """Return the W3C trace context headers of `call`."""

    def mark_span_as_mcp(self, call: Context, protocol_version: str | None) -> None:
        """Add the MCP attributes to the span of `call`."""


class CallRuntime:
    """The catalog, store, cache and background tasks that the call pipeline and the sources use.

    Args:
        restore_workflows: Rebuilds workflow tools from the definitions that were stored with a run.
    """

    monitor: PolicyMonitor | None = None
    tracing: TracePropagator | None = None

    def __init__(
        self,
        sources: Sequence[ToolSource],
        catalog: ToolCatalog,
        store: RunStore,
        approver: Approver | None,
        restore_workflows: Callable[[Mapping[str, str], CallRuntime], list[Tool]],
    ) -> None:
        self.sources = sources
        self.catalog = catalog
        self.store = store
        self.limits = store.limits
        self.approver = approver
        self.restore_workflows = restore_workflows
        self.observers: list[CallObserver] = []
        self.cache = ReadCache(self.limits.cache_size)
        self.deadlines = DeadlineScheduler()
        # Whether caches such as embeddings may be written to disk.
        self.uses_disk = store.is_durable
        self._task_group: TaskGroup | None = None

    def start_task(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run `function(*arguments)` in a background task until it returns or the engine closes.

        An exception is logged and not propagated.
        """

        async def run_logged_task() -> None:
            try:
                await function(*arguments)
            except Exception:
                logger.exception("A background task failed")

        self.require_task_group().start_soon(run_logged_task)

    @cached_property
    def queue(self) -> RunQueue:
        """The queue in which detached runs wait for a worker."""
        if not self.store.is_durable:
            raise ConfigError("A detached run needs a store that a worker can access: pass `store=` to the engine.")
        with require_extra("postgres", "A detached run"):
            from toolplait.store.run_queue import RunQueue
        return RunQueue(self.store)

    def require_task_group(self) -> TaskGroup:
        """Return the engine's task group, or raise `RuntimeError` if the engine is not open."""
        if self._task_group is None:
            raise RuntimeError("The engine is not open. Use it inside `async with Engine(...) as engine:`.")
        return self._task_group

    def refresh_config(self) -> None:
        """Apply changes to the config file. The call pipeline also applies them for every call."""
        if self.monitor is not None:
            self.monitor.apply_changes()

    def refresh_workflow(self, name: str) -> None:
        """If `name` is a workflow, update the catalog from the current contents of the workflow's files."""
        if (entry := self.catalog.entries.get(name)) is not None and entry.tool.definition is not None:
            for source in self.sources:
                source.refresh_tool(name)

    async def call(self, name: str | Tool, arguments: Any = None, **options: Unpack[RunOptions]) -> Result:
        """Call a tool as a new run. A `Tool` passed as `name` is callable in this run only."""
        if options:
            self._validate_options(options)
        self.require_task_group()
        self.refresh_config()
        if type(name) is str:
            self.refresh_workflow(name)
        run = RunState(self, options)
        if isinstance(name, Tool):
            run.entries = {**run.entries, name.name: self.catalog.build_entry(name)}
            name = name.name
        entry = run.entries.get(str(name))
        # Decided here, since a keyed run is stored before it enters the pipeline.
        if entry is not None and entry.may_call_tools:
            run.expect_nested_calls()
        root = Context(run, None, str(name), {} if arguments is None else arguments, "", math.inf)
        return await start_run(root, options)

    async def resume(self, run_id: str, *, by_worker: bool = False, **options: Unpack[RunOptions]) -> Result:
        """Resume a run from its journal. With `by_worker`, a run that is waiting for approval is not resumed."""
        self._validate_options(options)
        self.require_task_group()
        if self.monitor is not None and (reason := self.monitor.get_resume_rejection(by_worker=by_worker)):
            return Result.from_error(run_id, ToolError(f"Run {run_id} was not resumed: {reason}", code="unavailable"))
        return await resume_run(self, run_id, options, by_worker)

    def _validate_options(self, options: RunOptions) -> None:
        # Ignoring a misspelt `key` would let a write execute twice.
        if not options.keys() <= _RUN_OPTIONS:
            name = min(options.keys() - _RUN_OPTIONS)
            hint = format_suggestion(name, _RUN_OPTIONS) or "; a tool's arguments go in one dict"
            raise TypeError(f'A run has no option "{name}"{hint}')
        if not options.get("record", True) and (options.get("key") is not None or options.get("detach")):
            raise TypeError("`key` and `detach` require a recorded run. Remove `record=False`.")
        if options.get("detach"):
            # Raises before anything is stored if there is no queue.
            _ = self.queue
