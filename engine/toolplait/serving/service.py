"""Logic shared by MCP and REST: tool visibility, run options and graceful shutdown."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import anyio

from toolplait.calls.policy import get_policy_error
from toolplait.calls.run import Caller, RunOptions, generate_id
from toolplait.config.serve import ServeSection
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.tool import Tool
from toolplait.engine.config_monitor import SERVED_CALLS
from toolplait.engine.engine import Engine, get_runtime
from toolplait.modes import get_callable_tools, get_mode_tools
from toolplait.serving.tool_presentation import MCPToolAdapter
from toolplait.store.records import RunRecord


def enable_server_features(engine: Engine) -> Engine:
    """Enable workflow file watching and a warm sandbox worker on a long-lived `engine`.

    Must be called before `engine` opens.
    """
    for source in get_runtime(engine).sources:
        for attribute in ("watch", "warm"):
            if getattr(source, attribute, None) is False:
                setattr(source, attribute, True)
    return engine


class ToolService:
    """The state that the MCP and REST servers share."""

    def __init__(self, engine: Engine, settings: ServeSection) -> None:
        self.engine = engine
        self.settings = settings
        self.version = version("toolplait")
        self.draining = False
        self._adapters: WeakKeyDictionary[Tool, MCPToolAdapter] = WeakKeyDictionary()
        self._in_flight_count = 0
        self._idle: anyio.Event | None = None
        self._input_wait_scopes: set[anyio.CancelScope] = set()

    def get_listed_tools(self, caller: Caller) -> Mapping[str, Tool]:
        get_runtime(self.engine).refresh_config()
        return get_mode_tools(self.engine, self.settings.mode, caller)

    def get_callable_tools(self, caller: Caller) -> Mapping[str, Tool]:
        """Return the listed tools and the tools available through `call_tool`.

        A direct call to the latter grants `caller` no extra access.
        """
        get_runtime(self.engine).refresh_config()
        engine, mode = self.engine, self.settings.mode
        # Callers with the same scopes share this view, so it must not include types inferred from one caller's results.
        return get_runtime(engine).catalog.get_view(
            ("offered", mode, caller.tools), lambda: get_callable_tools(engine, mode, replace(caller, id=generate_id()))
        )

    def get_tool_adapter(self, name: str) -> MCPToolAdapter:
        """Return the adapter for the tool `name`.

        Lookup is by name, since a mode lists some tools as modified copies.
        """
        tool = get_runtime(self.engine).catalog.entries[name].tool
        if (adapter := self._adapters.get(tool)) is None:
            adapter = self._adapters[tool] = MCPToolAdapter(tool)
        return adapter

    def resolve_tool(self, name: str, caller: Caller) -> Tool:
        """Return the tool `name`. Raise `ToolError` if the tool is not currently callable by `caller`."""
        if self.draining:
            message = f"{name[:100]} was not called: the server is shutting down. Try again in a moment."
            raise ToolError(message, code="unavailable", retry_after=1)
        tool = self.get_callable_tools(caller).get(name)
        if reason := self.get_rejection_reason():
            raise ToolError(f"{name[:100]} was not called: {reason}", code="unavailable", sent=False)
        if tool is not None:
            return tool
        entry = get_runtime(self.engine).catalog.entries.get(name)
        if entry is None:
            raise get_runtime(self.engine).catalog.build_missing_tool_error(name, self.get_callable_tools(caller))
        if policy_error := get_policy_error(entry, caller):
            raise policy_error
        hint = "Call it from run_code." if self.settings.mode == "code" else "List the tools to see which are."
        raise ToolError(f"{name} is not served in {self.settings.mode} mode. {hint}", code="unknown_tool")

    def get_rejection_reason(self, *scopes: str) -> str | None:
        """Return why a config change blocks serving, as of the last `Engine.refresh_config`, or None."""
        monitor = get_runtime(self.engine).monitor
        return (
            monitor.get_rejection_reason(SERVED_CALLS, *scopes) if monitor is not None and monitor.rejections else None
        )

    def build_run_options(self, **options: Unpack[RunOptions]) -> RunOptions:
        """Return `options` with the settings that apply to every client-initiated run."""
        return options | {"mode": self.settings.mode, "guard_indirect": True}

    async def find_run(self, run_id: str, owner: str | None) -> RunRecord | None:
        """Return the run `run_id` if the run belongs to `owner`, otherwise None.

        An `owner` of None denotes the operator and matches any run.
        """
        try:
            run = await self.engine.store.history.get_run(run_id)
        except ConfigError:
            return None
        return run if owner in (None, run.caller) else None

    async def run_tracked_call[T](self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Await `function` and count the call as in flight, so that `drain_calls` waits for the call to finish."""
        self._in_flight_count += 1
        try:
            return await function(*arguments)
        finally:
            self._in_flight_count -= 1
            if self._idle is not None and not self._in_flight_count:
                self._idle.set()

    async def wait_for_user_input[T](self, get_answer: Callable[[], Awaitable[T]], timeout: float) -> T | None:
        """Return the result of `get_answer`, or None on timeout or shutdown.

        The approval request stays in the store.
        """
        if self.draining:
            return None
        with anyio.move_on_after(timeout) as scope:
            self._input_wait_scopes.add(scope)
            try:
                return await get_answer()
            finally:
                self._input_wait_scopes.remove(scope)
        return None

    def cancel_input_waits(self) -> None:
        for scope in self._input_wait_scopes:
            scope.cancel()

    async def drain_calls(self) -> None:
        """Reject new calls, and wait up to `serve.drain` seconds for in-flight calls to finish."""
        self.draining = True
        self.cancel_input_waits()
        with anyio.move_on_after(self.settings.drain):
            await self.wait_until_idle()

    async def wait_until_idle(self) -> None:
        if self._in_flight_count:
            self._idle = self._idle or anyio.Event()
            await self._idle.wait()
