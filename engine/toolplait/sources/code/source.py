"""The source that publishes the `run_code` tool."""

import math
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import anyio
from cachetools import TTLCache
from toolplait_common.json_schema import Schema
from toolplait_sandbox.backends import DIALECTS, create_backend, get_backend_candidates
from toolplait_sandbox.interface import BackendName, BackendUnavailableError

from toolplait.calls.context import Context
from toolplait.calls.source import PublishCallback, ToolSource
from toolplait.config.code import CodeSection
from toolplait.core.errors import ToolError
from toolplait.core.redaction import SecretTracker
from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.core.validation import parse_model
from toolplait.sources.code.call_bridge import CallBridge
from toolplait.sources.code.error_messages import build_program_error, describe_abandoned_writes
from toolplait.sources.code.result_types import ResultTypeObserver

if TYPE_CHECKING:
    from toolplait_sandbox.sandbox import ProgramSandbox

    from toolplait.calls.runtime import CallRuntime


_DESCRIPTION = """\
Run a Python program that calls tools. Use it to chain calls, loop over items, or filter a large result. \
Gives the last expression (or a top-level `return`) as `result`, and what was printed as `stdout`. \
{dialect} There are no files, network or other packages.
Tools are async functions with keyword arguments: `r = await tool(x=1)`, then `r["id"]`. JSON results are decoded \
already. `await asyncio.gather(*calls)` overlaps calls. A failed call raises `ToolError`, with `.code`. \
`await call_tool(name, args)` calls by name; `await call_tool_raw(name, args)` gives `value`, `text` and `blocks`.
In a signature, `"key?"` is optional. Limits: {timeout:g} s, not counting waits for tools, and {calls:,} calls."""

_INPUT_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "The program."},
        "inputs": {"type": "object", "additionalProperties": True, "description": "Values to bind to variables."},
        "session": {
            "type": "string",
            "maxLength": 200,
            "description": "Any name. Programs that give the same one share their variables.",
        },
    },
    "required": ["code"],
}
_OUTPUT_SCHEMA: Schema = {
    "type": "object",
    "properties": {"result": {"description": "Any JSON value."}, "stdout": {"type": "string"}},
    "required": ["result", "stdout"],
}
# Calls to composite tools do not count against a run's call budget, but each nested program uses a process.
_MAX_NESTED_PROGRAMS = 100
# A session's secrets must outlast the session, whose expiry timer can fire late.
_SECRETS_GRACE_SECONDS = 60


class CodeMode(ToolSource):
    """A source that publishes `run_code`, which runs a model's Python program in a sandbox where it can call tools.

    Args:
        **settings: The keys of `code:` in the config, such as `timeout`, `memory`, `max_calls` and `backend`.

    Raises:
        ConfigError: If a setting is unknown or invalid.
    """

    name = "code"
    # Set before the engine opens to start the sandbox in the background, and not at the first program.
    warm = False

    def __init__(self, **settings: Any) -> None:
        provided = {name: value for name, value in settings.items() if value is not None}
        self.settings = parse_model(CodeSection, provided, "CodeMode")
        self.result_types = ResultTypeObserver()
        self._dialect = get_backend_candidates(self.settings.backend)[0]
        self._publish: PublishCallback | None = None
        self._nested_counts: dict[Context, int] = {}
        # By caller and session: a session's variables may hold the secrets of its earlier programs.
        self._session_secrets: TTLCache[tuple[str, str], SecretTracker] = TTLCache(
            math.inf, self.settings.limits.session_expiry + _SECRETS_GRACE_SECONDS
        )

    @cached_property
    def sandbox(self) -> ProgramSandbox:
        """The sandbox that runs the programs, created on first access."""
        from toolplait_sandbox.sandbox import ProgramSandbox

        limits = self.settings.limits
        return ProgramSandbox(
            limits,
            [create_backend(name, limits) for name in get_backend_candidates(self.settings.backend)],
            self._on_backend_selected,
        )

    def get_dependencies(self, name: str) -> set[str] | None:
        """Return the tools that the tool `name` may call.

        Args:
            name: A tool name.

        Returns:
            `None` (any tool) for `run_code`, otherwise an empty set.
        """
        return None if name == RUN_CODE else set()

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        """Publish `run_code`, and close the sandbox when cancelled. Called by the engine.

        Args:
            runtime: The call runtime of the engine that owns this source.
            publish: The callback that replaces this source's tools in the catalog.
        """
        if self._publish is not None:
            # The previous engine closed the cached sandbox.
            vars(self).pop("sandbox", None)
        self._publish = publish
        runtime.observers.append(self.result_types)
        try:
            publish([self._build_tool()])
            if self.warm:
                # The error is already logged, and each program run reports it again.
                with suppress(BackendUnavailableError):
                    await self.sandbox.get_backend()
            await anyio.sleep_forever()
        finally:
            runtime.observers.remove(self.result_types)
            if "sandbox" in vars(self):
                await self.sandbox.aclose()

    async def get_status(self) -> dict[str, Any]:
        """Start the sandbox and return its status. The engine must be open.

        Returns:
            A dict with the keys `ok` (the self-test result), `backend`, `layers` and `error`.
        """
        try:
            backend = await self.sandbox.get_backend()
        except BackendUnavailableError as error:
            return {"ok": False, "backend": None, "layers": [], "error": str(error)}
        return {"ok": True, "backend": backend.name, "layers": list(backend.layers), "error": None}

    def _on_backend_selected(self, name: BackendName) -> None:
        if name != self._dialect and self._publish is not None:
            self._dialect = name
            self._publish([self._build_tool()])

    def _build_tool(self) -> Tool:
        settings, dialect = self.settings, DIALECTS[self._dialect]
        return Tool(
            name=RUN_CODE,
            description=_DESCRIPTION.format(dialect=dialect, timeout=settings.timeout, calls=settings.max_calls),
            input_schema=_INPUT_SCHEMA,
            output_schema=_OUTPUT_SCHEMA,
            handler=self._run_code,
            effect="write",
            takes_context=True,
            kind="program",
            source=self.name,
            origin="toolplait itself",
        )

    async def _run_code(self, arguments: dict[str, Any], call: Context) -> dict[str, Any]:
        depth = 0 if call.parent is None else self._register_nested_program(call)
        call_bridge = CallBridge(call)
        code, inputs, session = arguments["code"], arguments.get("inputs", {}), arguments.get("session")
        self._share_secrets(call, session)
        try:
            outcome = await self.sandbox.run_source(
                code, call_bridge, inputs, caller=call.caller.id, session=session, depth=depth
            )
        finally:
            self._nested_counts.pop(call, None)
            # Again, since another program may have used the session while this one waited for it.
            self._share_secrets(call, session)
        if outcome.error is not None:
            raise build_program_error(call, outcome.error, outcome.stdout, call_bridge)
        warnings = describe_abandoned_writes(call_bridge) if call_bridge.abandoned else ""
        return {"result": outcome.result, "stdout": outcome.stdout + warnings}

    def _share_secrets(self, call: Context, session: str | None) -> None:
        """Merge the secrets of `session` into the run, and store the run's secrets for the session's next program."""
        if not session:
            return
        key, secrets = (call.caller.id, session), call.run.secrets
        shared = self._session_secrets.get(key, SecretTracker())
        shared.inherit_values(secrets)
        if shared.values:
            secrets.inherit_values(shared)
            self._session_secrets[key] = shared
            call.run.may_discover_secrets = True

    def _register_nested_program(self, call: Context) -> int:
        """Return the number of programs among the ancestors of `call`.

        Raise `ToolError` if the nested program limit is exceeded.
        """
        programs = [ancestor for ancestor in call.iter_ancestors() if ancestor.entry.tool.kind == "program"]
        if programs:
            count = self._nested_counts[programs[-1]] = self._nested_counts.get(programs[-1], 0) + 1
            if count > _MAX_NESTED_PROGRAMS:
                message = (
                    f"{RUN_CODE} was not called: a program may start at most {_MAX_NESTED_PROGRAMS} nested programs. "
                    f"Use a function."
                )
                raise ToolError(message, code="limit_exceeded")
        return len(programs)
