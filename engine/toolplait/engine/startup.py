"""Start an engine's sources concurrently."""

import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import anyio

from toolplait.calls.source import SourceProblem, ToolSource
from toolplait.core.errors import ConfigError
from toolplait.core.tool import Tool

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime

logger = logging.getLogger("toolplait")


async def start_sources(runtime: CallRuntime, only: Iterable[str] | None) -> None:
    """Start the sources and wait until each has published.

    If `only` is set, skip the upstreams that those tools do not need.
    """
    runtime.catalog.register_sources(runtime.sources)
    required_sources = runtime.sources if only is None else _select_required_sources(runtime.sources, set(only))
    await _start_sources_concurrently(runtime, [source for source in required_sources if not source.derived])
    skipped = [source for source in runtime.sources if source not in required_sources]
    for source in skipped:
        runtime.catalog.report_problems(source, [SourceProblem(f"{source.name} was not started.")], quietly=True)
    await _start_sources_concurrently(runtime, [source for source in required_sources if source.derived])
    runtime.catalog.validate_setting_patterns()


def _select_required_sources(sources: Sequence[ToolSource], names: set[str]) -> Sequence[ToolSource]:
    stack = list(names)
    while stack:
        name = stack.pop()
        for source in sources:
            dependencies = source.get_dependencies(name)
            if dependencies is None:
                return sources
            stack += dependencies - names
            names |= dependencies
    return [source for source in sources if any(name.startswith(source.name_prefix) for name in names)]


async def _start_sources_concurrently(runtime: CallRuntime, sources: Sequence[ToolSource]) -> None:
    runners = [_SourceRunner(runtime, source) for source in sources]
    for runner in runners:
        runtime.start_task(runner.run_source)
    for runner in runners:
        await runner.ready.wait()
        if runner.fatal_error is not None:
            raise runner.fatal_error


class _SourceRunner:
    """Runs one source and isolates its failure from the other sources."""

    def __init__(self, runtime: CallRuntime, source: ToolSource) -> None:
        self._runtime = runtime
        self._source = source
        self.ready = anyio.Event()
        self.fatal_error: ConfigError | None = None

    async def run_source(self) -> None:
        try:
            await self._source.run_source(self._runtime, self._publish_tools)
        except* ConfigError as errors:
            self._handle_config_error(ConfigError(str(errors.exceptions[0])))
        except* Exception as errors:
            logger.debug("The source %s failed", self._source.name, exc_info=True)
            self._publish_tools([], [SourceProblem(f"{self._source.name} stopped: {errors.exceptions[0]!r}")])
        finally:
            self.ready.set()

    def _publish_tools(self, tools: Iterable[Tool], problems: Iterable[SourceProblem] = ()) -> None:
        try:
            self._runtime.catalog.publish_tools(self._source, tools, problems)
        except ConfigError as error:
            self._handle_config_error(error)
        self.ready.set()

    def _handle_config_error(self, error: ConfigError) -> None:
        if self.ready.is_set():
            self._runtime.catalog.report_problems(self._source, [SourceProblem(str(error))])
        else:
            self.fatal_error = error
