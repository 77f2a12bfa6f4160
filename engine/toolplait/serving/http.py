"""`toolplait serve --http`."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack

from toolplait.config.serve import ServeSection
from toolplait.config.upstream import is_loopback
from toolplait.core.errors import ConfigError
from toolplait.engine.engine import Engine
from toolplait.serving.app import HTTPApp
from toolplait.serving.listener import bind_socket, serve_app
from toolplait.serving.signals import handle_stop_signals


async def serve_http(engine: Engine, settings: ServeSection, on_ready: Callable[[], None], *, auth: bool) -> None:
    """Open `engine`, serve until a stop signal arrives, and then drain in-flight calls."""
    if not auth and not is_loopback(settings.host):
        raise ConfigError(
            f"--no-auth works on loopback only, and {settings.host} is not a loopback host. Omit it, and use a token."
        )
    app = HTTPApp(engine, auth=auth, **dict(settings))
    listener, url = bind_socket(settings.host, settings.port)
    stop = asyncio.Event()
    with listener:
        # The app closes first, to end the event streams that would hold connections open.
        async with engine, AsyncExitStack() as connections, app:
            on_ready()
            await connections.enter_async_context(serve_app(app, listener))
            with handle_stop_signals(stop.set):
                _print_startup_message(app, url)
                await stop.wait()
            print("Stopping: calls in flight may finish. A second signal ends them.", file=sys.stderr)
            await app.drain()


def _print_startup_message(app: HTTPApp, url: str) -> None:
    credentials = app.credentials
    lines = [f"Serving MCP at {url}/mcp and REST at {url}/tools/NAME"]
    if not credentials.is_required:
        lines.append("No token is needed: any program on this machine can call the tools.")
    if credentials.token is not None:
        lines.append(f"Callers send the bearer token in {credentials.token.location}")
    if app.settings.jwt is not None and credentials.is_required:
        lines.append(f"Callers send a JWT from {app.settings.jwt.issuer}")
    if credentials.operator is not None:
        lines.append(f"The operator approves with the token in {credentials.operator.location}")
    if not is_loopback(app.settings.host) and not (app.settings.url or "").startswith("https:"):
        lines.append("This is plain HTTP on a network: put a proxy with TLS in front, and set serve.url to its URL.")
    print("\n".join(lines), flush=True)
