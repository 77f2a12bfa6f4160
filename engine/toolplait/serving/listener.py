"""Serving an ASGI app on a TCP port."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from toolplait.core.errors import ConfigError

_BACKLOG = 2048
# Longer than the idle timeouts of clients and load balancers, so a connection is not closed as they send a request.
_KEEP_ALIVE_TIMEOUT = 75


def bind_socket(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a socket that listens on `host` and `port`, and its URL."""
    host = host.strip("[]")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise ConfigError(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
    # asyncio disables Nagle's algorithm only if the socket specifies its protocol. Connections inherit this option.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


class _HTTPProtocol(H11Protocol):
    """uvicorn's HTTP protocol, with the keep-alive timer cancelled on disconnect."""

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # After a connection reset, uvicorn does not cancel this timer, which retains the connection in memory.
        if self.timeout_keep_alive_task is not None:
            self.timeout_keep_alive_task.cancel()


class _EmbeddedServer(uvicorn.Server):
    """A uvicorn server that installs no signal handlers."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        # uvicorn's handler makes the MCP SDK close its event streams immediately, with calls still in flight.
        return nullcontext()


@asynccontextmanager
async def serve_app(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` on `listener` for the duration of the context. The caller handles signals and the app's lifespan."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=_HTTPProtocol,
        ws="none",
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
        timeout_graceful_shutdown=1,
    )
    server = _EmbeddedServer(config)
    server_task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await server_task
