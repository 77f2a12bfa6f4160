"""The Monty backend, whose interpreter has no access to the operating system."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from toolplait_sandbox.interface import BackendName, BackendUnavailableError, ProgramInterpreter, SandboxLimits

if TYPE_CHECKING:
    from toolplait_sandbox.monty.pool import MontyPool


class MontyBackend:
    """The backend that runs programs in a pool of Monty workers."""

    name: BackendName = "monty"

    def __init__(self, limits: SandboxLimits) -> None:
        self.layers: Sequence[str] = ("process", "monty", "restrictedpython")
        self._limits = limits
        self._pool: MontyPool | None = None

    async def start_backend(self) -> None:
        if find_spec("pydantic_monty") is None:
            raise BackendUnavailableError('The monty backend is not installed. In a clone: pip install ".[monty]"')
        from toolplait_sandbox.monty.pool import MontyPool

        await self.aclose()
        self._pool = MontyPool(self._limits)
        await self._pool.start_pool()

    async def create_interpreter(self) -> ProgramInterpreter:
        assert self._pool is not None
        return await self._pool.create_interpreter()

    async def aclose(self) -> None:
        if self._pool is not None:
            await self._pool.aclose()
            self._pool = None
