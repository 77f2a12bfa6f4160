"""`toolplait serve`: one client, on standard input and output."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from typing import TYPE_CHECKING

import anyio

from toolplait.engine.engine import get_runtime
from toolplait.serving.service import ToolService
from toolplait.serving.signals import handle_stop_signals

if TYPE_CHECKING:
    from toolplait.serving.stdio_transport import StdioServerTransport

# The handshake waits this long for the engine, so that most config errors stop the server before it completes.
_MAX_HANDSHAKE_DELAY = 3.0


async def serve_stdio(service: ToolService, read_fd: int, write_fd: int, on_ready: Callable[[], None]) -> None:
    """Open the engine, and serve until the client closes its input or a stop signal arrives."""
    engine = service.engine
    opened, signalled = asyncio.Event(), asyncio.Event()
    pipes = ExitStack()

    @cache
    def get_transport() -> StdioServerTransport:
        from toolplait.serving.stdio_transport import StdioServerTransport

        return pipes.enter_context(closing(StdioServerTransport(service, read_fd, write_fd)))

    async def run_transport() -> None:
        try:
            with anyio.move_on_after(_MAX_HANDSHAKE_DELAY):
                # At the first catalog change the upstream processes are starting, so the SDK import overlaps with them.
                await get_runtime(engine).catalog.wait_for_change(0)
                get_transport()
                await opened.wait()
            await get_transport().run_server()
        finally:
            if not opened.is_set():
                startup_scope.cancel()

    async def stop_transport_on_signal() -> None:
        await signalled.wait()
        await service.drain_calls()
        get_transport().stop_server()

    startup_scope = anyio.CancelScope()
    transport_task = asyncio.create_task(run_transport())
    try:
        with startup_scope:
            async with engine:
                await get_transport().server.start_serving()
                get_runtime(engine).start_task(get_transport().server.changes.watch_changes)
                get_runtime(engine).start_task(stop_transport_on_signal)
                on_ready()
                opened.set()
                with handle_stop_signals(signalled.set):
                    await transport_task
    finally:
        transport_task.cancel()
        await asyncio.wait([transport_task])
        pipes.close()
