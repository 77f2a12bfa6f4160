"""The runtime that an `Engine` owns: its assembly from sources, its startup and its shutdown."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import anyio

from toolplait.calls.approve import Approver
from toolplait.calls.catalog import ToolCatalog
from toolplait.calls.runtime import CallRuntime
from toolplait.calls.source import ToolSource
from toolplait.core.tool import Tool
from toolplait.engine.startup import start_sources
from toolplait.sources.builtin.search_tools import SearchSource
from toolplait.store.store import RunStore
from toolplait.telemetry.setup import enable_telemetry

if TYPE_CHECKING:
    from toolplait.config.config import ProjectConfig
    from toolplait.engine.config_monitor import ConfigMonitor
    from toolplait.telemetry.tracing import TracingObserver


class EngineRuntime(CallRuntime):
    """A `CallRuntime` with the config, search index and lifecycle that the layers above the sources need."""

    config: ProjectConfig | None = None
    monitor: ConfigMonitor | None = None
    tracing: TracingObserver | None = None
    # If set before `start`, only the upstreams that calls to these tools can reach are started.
    required_tools: Iterable[str] | None = None

    def __init__(
        self,
        sources: Sequence[ToolSource],
        discovery: SearchSource,
        catalog: ToolCatalog,
        store: RunStore,
        approver: Approver | None,
    ) -> None:
        super().__init__([*sources, discovery], catalog, store, approver, _restore_workflows)
        self.discovery = discovery
        self._exit_stack = AsyncExitStack()

    async def start_runtime(self) -> None:
        """Open the store, and return once every source has published its tools."""
        if self._task_group is not None:
            raise RuntimeError("This engine is already open.")
        try:
            self.deadlines.loop = asyncio.get_running_loop()
            self._exit_stack.callback(self.deadlines.close)
            self.tracing = await self._exit_stack.enter_async_context(enable_telemetry(self))
            await self._exit_stack.enter_async_context(self.store)
            self._task_group = await self._exit_stack.enter_async_context(anyio.create_task_group())
            self._exit_stack.callback(self._task_group.cancel_scope.cancel)
            await start_sources(self, self.required_tools)
            if self.monitor is not None:
                self.monitor.start_monitoring()
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Cancel the background tasks, and close the sources and the store."""
        self._task_group = None
        await self._exit_stack.aclose()
        if "queue" in vars(self):
            self.queue.close()


def _restore_workflows(definition: Mapping[str, str], runtime: CallRuntime) -> list[Tool]:
    # Imported on first use, so that an engine without workflows starts faster.
    from toolplait.sources.workflows.source import restore_tools

    return restore_tools(definition, runtime)
