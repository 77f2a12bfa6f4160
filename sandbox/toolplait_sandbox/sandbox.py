"""The sandbox entry point: runs programs on a backend, and enforces the limits that apply across runs."""

import asyncio
import keyword
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio

from toolplait_sandbox.concurrency_slots import ConcurrencySlots
from toolplait_sandbox.interface import (
    BackendName,
    BackendUnavailableError,
    ProgramFailure,
    ProgramOutcome,
    SandboxBackend,
    SandboxLimits,
    SandboxProgram,
    ToolBridge,
)
from toolplait_sandbox.language.source_extraction import extract_identifiers, extract_source
from toolplait_sandbox.sessions import SandboxSession, SandboxSessionPool

logger = logging.getLogger("toolplait")


class ProgramSandbox:
    """A program runner that uses the first of `backends` to pass its self-test.

    If no backend passes, every run fails.
    """

    def __init__(
        self,
        limits: SandboxLimits,
        backends: Sequence[SandboxBackend],
        on_start: Callable[[BackendName], None] = lambda _: None,
    ) -> None:
        self._on_start = on_start
        self._limits = limits
        self._backends = backends
        self._backend: SandboxBackend | None = None
        self._start_lock = asyncio.Lock()
        self._sessions = SandboxSessionPool(limits)
        self._slots = ConcurrencySlots(limits.max_programs)
        # A separate pool, because a program holds its slot while it waits for nested programs.
        self._nested_slots = ConcurrencySlots(limits.max_programs)
        self._closed = False

    async def get_backend(self) -> SandboxBackend:
        """Return the active backend, starting it if necessary. Raise `BackendUnavailableError` if no backend starts."""
        async with self._start_lock:
            if self._closed:
                raise BackendUnavailableError("it has been closed.")
            if self._backend is None:
                self._backend = await self._start_backend()
            return self._backend

    async def _start_backend(self) -> SandboxBackend:
        reasons: list[str] = []
        for backend in self._backends:
            try:
                await backend.start_backend()
            except BackendUnavailableError as error:
                reasons.append(str(error))
            else:
                if reasons:
                    logger.warning("Programs run on the %s backend, because %s", backend.name, " ".join(reasons))
                self._on_start(backend.name)
                return backend
        logger.error("No program can run: %s", " ".join(reasons))
        raise BackendUnavailableError(" ".join(reasons))

    async def aclose(self) -> None:
        self._closed, self._backend = True, None
        self._sessions.close()
        with anyio.CancelScope(shield=True):
            for backend in self._backends:
                await backend.aclose()

    async def run_source(
        self,
        source: str,
        bridge: ToolBridge,
        inputs: Mapping[str, Any],
        *,
        caller: str,
        session: str | None = None,
        depth: int = 0,
    ) -> ProgramOutcome:
        """Run `source` to completion.

        `depth` is the number of enclosing programs, each blocked on its nested program.
        """
        rejection = self._validate_request(source, inputs) or (
            session and self._sessions.get_admission_error((caller, session), depth > 0)
        )
        if rejection:
            return ProgramOutcome(error=rejection)
        source = extract_source(source)
        program = SandboxProgram(
            source, inputs, [name for name in extract_identifiers(source) if name in bridge], bool(session)
        )
        if not session:
            return await self._run_program(program, bridge, caller, None, depth)
        async with self._sessions.acquire_session((caller, session)) as acquired_session:
            return await self._run_program(program, bridge, caller, acquired_session, depth)

    async def _run_program(
        self, program: SandboxProgram, bridge: ToolBridge, caller: str, session: SandboxSession | None, depth: int
    ) -> ProgramOutcome:
        slots = self._nested_slots if depth else self._slots
        # At a greater depth, the program could deadlock waiting for its own parent's slot.
        if not await slots.acquire_slot(caller, self._limits.timeout if depth <= 1 else 0):
            message = (
                f"The program was not run: callers share {self._limits.max_programs} slots (code.max_programs), "
                f"and with {slots.acquired_counts[caller]} of yours running there is none for it."
            )
            return ProgramOutcome(
                error=ProgramFailure(
                    "limit_exceeded", message, hint="Run fewer programs concurrently, or try again later."
                )
            )
        try:
            backend = self._backend or await self.get_backend()
            if session is not None:
                return await _run_program_in_session(backend, program, bridge, session)
            interpreter = await backend.create_interpreter()
            try:
                return await interpreter.run_program(program, bridge)
            finally:
                interpreter.close()
        except BackendUnavailableError as error:
            hint = "Tell the user. Do not fabricate the program's result."
            return ProgramOutcome(
                error=ProgramFailure("unavailable", f"The sandbox cannot run programs: {error}", hint=hint)
            )
        finally:
            slots.release_slot(caller)

    def _validate_request(self, source: str, inputs: Mapping[str, Any]) -> ProgramFailure | None:
        limit = self._limits.max_source
        if len(source) * 4 > limit and (size := len(source.encode(errors="replace"))) > limit:
            message = f"The program has {size:,} bytes, over the limit of {limit:,} (code.max_source)."
            return ProgramFailure(
                "limit_exceeded", message, hint="Pass data through `inputs`, or fetch it with a tool."
            )
        for name in inputs:
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("__"):
                message = f'The input "{name[:80]}" cannot be a variable.'
                return ProgramFailure(
                    "invalid_arguments", message, hint="Use a valid Python identifier, or put it inside a dict."
                )
        return None


async def _run_program_in_session(
    backend: SandboxBackend, program: SandboxProgram, bridge: ToolBridge, session: SandboxSession
) -> ProgramOutcome:
    is_new = session.interpreter is None or not session.interpreter.is_alive
    if session.interpreter is None or is_new:
        session.interpreter = await backend.create_interpreter()
    outcome = await session.interpreter.run_program(program, bridge)
    if (program_error := outcome.error) is not None:
        if not session.interpreter.is_alive:
            program_error.hint = f"{program_error.hint} The session has ended, and its variables are gone.".lstrip()
        elif is_new and program_error.undefined_name and not program_error.is_undefined_tool:
            program_error.hint = (
                f"{program_error.hint} This session started empty: it is new, or it had expired.".lstrip()
            )
    return outcome
