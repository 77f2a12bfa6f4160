"""The state that dashboard pages share, and its background tasks."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import anyio
import anyio.to_thread
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from toolplait.config.serve import ServeSection
from toolplait.core.errors import ConfigError, StoreError
from toolplait.core.results import Result
from toolplait.dashboard.sessions import DashboardSession, SessionRegistry
from toolplait.engine.engine import Engine, get_runtime
from toolplait.serving.credentials import BearerToken
from toolplait.serving.service import ToolService, enable_server_features
from toolplait.store.metrics.queries import MetricsReader

if TYPE_CHECKING:
    from toolplait.lint.findings import LintFinding

logger = logging.getLogger("toolplait")

# The seconds that a page waits for a background task before it reports the task as in progress.
_BACKGROUND_TIMEOUT = 0.1
_AGGREGATION_INTERVAL = 30.0
_WARM_UP_TIMEOUT = 5.0


class DashboardState:
    """The engine, sessions, metrics and lint findings that all requests share."""

    def __init__(self, engine: Engine, operator_token: BearerToken) -> None:
        self.engine = engine
        self.store = engine.store
        self.service = ToolService(engine, config.serve if (config := get_runtime(engine).config) else ServeSection())
        self.sessions = SessionRegistry(operator_token)
        self.metrics = MetricsReader(engine.store)
        self._aggregation_start: float | None = -math.inf
        self._aggregation_requested = asyncio.Event()
        self._aggregation_finished = asyncio.Event()
        self._findings: list[LintFinding] = []
        self._lint_finished = asyncio.Event()
        # The caller's engine. It outlives the engines that replace it, so they run in its tasks.
        self._first_engine = engine
        self._reload_lock = anyio.Lock()
        self._engine_replaced = asyncio.Event()
        self._used_services: WeakSet[ToolService] = WeakSet()

    async def warm_up_catalog(self) -> None:
        """Index and lint the catalog before serving.

        A busy thread would make the store's thread contend for the GIL on every row.
        """
        get_runtime(self.engine).start_task(self._run_lint_loop, self.engine)
        with anyio.move_on_after(_WARM_UP_TIMEOUT), suppress(ConfigError):
            await self._lint_finished.wait()
            await self.engine.search("tool")

    async def reload_engine(self) -> None:
        """Open a new engine if the project's files have changed.

        If the new engine fails to open, the current engine rejects the affected calls.
        """
        async with self._reload_lock:
            get_runtime(self.engine).refresh_config()
            monitor, config = get_runtime(self.engine).monitor, get_runtime(self.engine).config
            if monitor is None or config is None or not monitor.needs_restart or self.service.draining:
                return
            # The pages and their metrics are bound to the store that the dashboard started with.
            if monitor.latest.store != config.store:
                return
            monitor.unload_python_files()
            attempted = asyncio.Event()
            get_runtime(self._first_engine).start_task(self._run_new_engine, config.path, attempted)
            await attempted.wait()

    async def _run_new_engine(self, config_path: Path, attempted: asyncio.Event) -> None:
        try:
            async with enable_server_features(Engine.from_config(config_path)) as engine:
                service = ToolService(engine, self.service.settings)
                self._engine_replaced.set()
                replaced = self._engine_replaced = asyncio.Event()
                self.engine, self.service = engine, service
                self._lint_finished.clear()
                get_runtime(engine).start_task(self._run_lint_loop, engine)
                attempted.set()
                await replaced.wait()
                await service.wait_until_idle()
        except (ConfigError, StoreError) as error:
            logger.warning("The dashboard could not reload %s: %s", config_path, error)
        finally:
            attempted.set()

    async def drain_runs(self) -> None:
        """Wait for the runs of the current engine and of all replaced engines to finish."""
        async with anyio.create_task_group() as tasks:
            for service in {self.service, *self._used_services}:
                tasks.start_soon(service.drain_calls)

    async def run_aggregation_loop(self) -> None:
        while True:
            finished_event, self._aggregation_finished = self._aggregation_finished, asyncio.Event()
            self._aggregation_requested.clear()
            self._aggregation_start = self._aggregation_start or time.monotonic()
            try:
                await self.metrics.aggregate_new_runs()
                self._aggregation_start = None
            except StoreError as error:
                logger.warning("The dashboard's metrics are out of date. %s", error)
            finished_event.set()
            with anyio.move_on_after(_AGGREGATION_INTERVAL):
                await self._aggregation_requested.wait()

    @property
    def is_lagging(self) -> bool:
        """Whether aggregation is too far behind to finish by the next page refresh."""
        return self._aggregation_start is not None and time.monotonic() - self._aggregation_start > 1

    async def refresh_metrics(self) -> None:
        """Request aggregation of the recorded calls, and wait up to `_BACKGROUND_TIMEOUT` for completion."""
        self._aggregation_requested.set()
        with anyio.move_on_after(0 if self.is_lagging else _BACKGROUND_TIMEOUT):
            await self._aggregation_finished.wait()

    async def _run_lint_loop(self, engine: Engine) -> None:
        from toolplait.lint.review import lint

        while engine is self.engine:
            self._lint_finished.clear()
            version = get_runtime(engine).catalog.version
            findings = await anyio.to_thread.run_sync(lint, engine, abandon_on_cancel=True)
            if engine is self.engine:
                self._findings = findings
                self._lint_finished.set()
                await get_runtime(engine).catalog.wait_for_change(version)

    async def get_lint_findings(self) -> list[LintFinding] | None:
        """Return the lint findings, or None while linting is in progress."""
        with anyio.move_on_after(_BACKGROUND_TIMEOUT * 2):
            await self._lint_finished.wait()
        return self._findings if self._lint_finished.is_set() else None

    def start_run(self, run: Callable[[], Awaitable[Result]]) -> asyncio.Future[Result]:
        """Start `run` in a task of the engine, so that the run outlives the HTTP request and is awaited at shutdown."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

        async def execute_run() -> None:
            try:
                future.set_result(await run())
            except Exception as error:
                future.set_exception(error)

        self._used_services.add(self.service)
        get_runtime(self.engine).start_task(partial(self.service.run_tracked_call, execute_run))
        return future


@dataclass(frozen=True, slots=True)
class TemplatePage:
    """A template name, its values and the HTTP status."""

    template: str
    values: Mapping[str, Any]
    status: int = 200


@dataclass(frozen=True, slots=True)
class PageRequest:
    """An authenticated request from the operator."""

    state: DashboardState
    request: Request
    session: DashboardSession
    form: Mapping[str, str] = field(default_factory=dict)

    def get_query_parameter(self, name: str) -> str:
        return self.request.query_params.get(name, "").replace("\0", "").strip()[:2000]

    def get_query_number(self, name: str, default: float = 0) -> float:
        try:
            value = float(self.get_query_parameter(name))
        except ValueError:
            return default
        return value if 0 <= value < 1e12 else default

    def get_path_parameter(self, name: str) -> str:
        return str(self.request.path_params[name]).replace("\0", "")

    def should_render(self, region: str) -> bool:
        """Return whether `region` is requested. An auto-refresh lists only the regions that can still change."""
        return region in self.request.headers.get("x-live", region).split()

    def build_redirect(self, path: str, notice: str | None = None, tone: str = "success") -> Response:
        self.session.notice = None if notice is None else (tone, notice)
        return RedirectResponse(self.session.base + path, 303)
