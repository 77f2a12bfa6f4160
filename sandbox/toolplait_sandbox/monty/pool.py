"""The pool of Monty worker processes, and their sessions."""

import asyncio
import sys
import threading
from contextlib import AsyncExitStack

import anyio
from pydantic_monty import AsyncMonty, AsyncMontySession, MontyError, ResourceLimits

from toolplait_sandbox.interface import (
    BackendUnavailableError,
    ProgramOutcome,
    SandboxLimits,
    SandboxProgram,
    ToolBridge,
)
from toolplait_sandbox.monty.prelude import PRELUDE
from toolplait_sandbox.monty.supervisor import MontySupervisor

# Monty's limits apply to an entire session, so the host enforces them per program instead.
_UNBOUNDED = 2**31


class MontyPool:
    """A pool of Monty worker processes."""

    def __init__(self, limits: SandboxLimits) -> None:
        self._limits = limits
        self._exit_stack = AsyncExitStack()
        self._interpreters: set[MontyInterpreter] = set()
        self._closing_tasks: set[asyncio.Task[None]] = set()

    async def start_pool(self) -> None:
        max_processes = 2 * self._limits.max_programs + self._limits.max_sessions + 1
        try:
            self._monty = await self._exit_stack.enter_async_context(AsyncMonty(max_processes=max_processes))
            async with self._monty.checkout() as session:
                passed = await session.feed_run(f"{PRELUDE}\n_sandbox_result(range(2))") == [0, 1]
        except (MontyError, OSError) as error:
            raise BackendUnavailableError(f"The monty backend could not start: {error}.") from None
        if not passed:
            raise BackendUnavailableError("The monty backend failed its self-test.")

    async def create_interpreter(self) -> MontyInterpreter:
        limits = ResourceLimits(
            max_feed_duration_secs=self._limits.timeout, max_memory=self._limits.memory, max_suspensions=_UNBOUNDED
        )
        async with AsyncExitStack() as exit_stack:
            try:
                session = await exit_stack.enter_async_context(
                    self._monty.checkout(
                        limits=limits,
                        assert_message_annotations=False,
                        print_flush_interval=0,
                        os_policy={"sleep_system_max": self._limits.timeout + 1},
                    )
                )
                await session.feed_run(PRELUDE)
            except (MontyError, OSError) as error:
                raise BackendUnavailableError(f"no Monty worker could be started: {error}") from None
            interpreter = MontyInterpreter(self, session, exit_stack.pop_all(), self._limits)
        self._interpreters.add(interpreter)
        return interpreter

    def release_interpreter(self, interpreter: MontyInterpreter, exit_stack: AsyncExitStack) -> None:
        self._interpreters.discard(interpreter)
        task = asyncio.create_task(exit_stack.aclose())
        self._closing_tasks.add(task)
        task.add_done_callback(self._closing_tasks.discard)

    async def aclose(self) -> None:
        for interpreter in list(self._interpreters):
            interpreter.close()
        with anyio.move_on_after(5):
            await asyncio.gather(*self._closing_tasks, return_exceptions=True)
        await self._exit_stack.aclose()
        # Monty's callback thread may still be running Python code, and would abort the process if it exited now.
        with anyio.move_on_after(1):
            while sys._current_frames().keys() - {thread.ident for thread in threading.enumerate()}:
                await anyio.sleep(0.001)


class MontyInterpreter:
    """An interpreter backed by one Monty session."""

    def __init__(
        self, pool: MontyPool, session: AsyncMontySession, exit_stack: AsyncExitStack, limits: SandboxLimits
    ) -> None:
        self.is_alive = True
        self._pool = pool
        self._session = session
        self._exit_stack = exit_stack
        self._limits = limits
        self._variables: set[str] = set()

    async def run_program(self, program: SandboxProgram, bridge: ToolBridge) -> ProgramOutcome:
        return await MontySupervisor(self._session, self._limits, bridge, self.close).run_program(
            program, self._variables
        )

    def close(self) -> None:
        if self.is_alive:
            self.is_alive = False
            self._pool.release_interpreter(self, self._exit_stack)
