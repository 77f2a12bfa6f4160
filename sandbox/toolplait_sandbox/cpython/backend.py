"""The CPython backend: a new isolated process for each program or session."""

import asyncio
import signal
import sys
from collections.abc import Sequence

import anyio

from toolplait_sandbox.cpython.fork_server_client import ForkServerClient
from toolplait_sandbox.cpython.supervisor import CPythonSupervisor
from toolplait_sandbox.cpython.worker_connection import WorkerConnection
from toolplait_sandbox.interface import (
    BackendName,
    BackendUnavailableError,
    ProgramOutcome,
    SandboxLimits,
    SandboxProgram,
    ToolBridge,
)


class CPythonBackend:
    """The backend that runs programs in forked CPython workers.

    `restricted=False` disables RestrictedPython, so that tests can check kernel isolation alone.
    """

    name: BackendName = "cpython"

    def __init__(self, limits: SandboxLimits, *, restricted: bool = True) -> None:
        self.layers: Sequence[str] = ()
        self._limits = limits
        self._restricted = restricted
        self._fork_server: ForkServerClient | None = None
        self._restart_lock = asyncio.Lock()

    async def start_backend(self) -> None:
        await self._start_fork_server()

    async def _start_fork_server(self) -> ForkServerClient:
        if sys.platform != "linux":
            raise BackendUnavailableError(f"The cpython backend needs Linux, not {sys.platform}.")
        await self.aclose()
        fork_server = None
        try:
            fork_server = ForkServerClient(self._limits.memory, self._restricted)
            self.layers = await fork_server.wait_until_ready()
        except BaseException as error:
            if fork_server is not None:
                with anyio.CancelScope(shield=True):
                    await fork_server.aclose()
            if isinstance(error, BackendUnavailableError | OSError):
                raise BackendUnavailableError(f"The cpython backend could not start: {error}.") from None
            raise
        self._fork_server = fork_server
        return fork_server

    async def create_interpreter(self) -> CPythonInterpreter:
        fork_server = self._fork_server
        if fork_server is None or not fork_server.is_alive:
            async with self._restart_lock:
                fork_server = (
                    self._fork_server
                    if self._fork_server and self._fork_server.is_alive
                    else await self._start_fork_server()
                )
        return CPythonInterpreter(fork_server, await fork_server.acquire_worker(), self._limits)

    async def aclose(self) -> None:
        if self._fork_server is not None:
            await self._fork_server.aclose()
            self._fork_server = None


class CPythonInterpreter:
    """An interpreter backed by one worker process."""

    def __init__(self, fork_server: ForkServerClient, connection: WorkerConnection, limits: SandboxLimits) -> None:
        self._fork_server = fork_server
        self._connection = connection
        self._limits = limits
        self._closed = False

    @property
    def is_alive(self) -> bool:
        if self._connection.is_invalid or self._connection.is_orphaned:
            self.close()
        return not self._closed

    async def run_program(self, program: SandboxProgram, bridge: ToolBridge) -> ProgramOutcome:
        if program.in_session:
            self._connection.send_signal(signal.SIGCONT)
        return await CPythonSupervisor(self._connection, self._limits, bridge, self.close).run_program(program)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._fork_server.release_worker(self._connection)
