"""Serve the dashboard on this machine: runs, approvals, the catalog, metrics and alerts."""

import asyncio
import html
import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import NamedTemporaryFile

import anyio.to_thread

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.process import tune_memory_for_serving
from toolplait.core.errors import ConfigError
from toolplait.engine.engine import get_runtime


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="a loopback address (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=8766, help="the port (default: 8766); 0 selects a free port")
    parser.add_argument("--open", action="store_true", help="open it in the browser")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    from toolplait.config.upstream import is_loopback
    from toolplait.dashboard.app import open_dashboard
    from toolplait.engine.engine import Engine
    from toolplait.serving.credentials import load_operator_token
    from toolplait.serving.listener import bind_socket, serve_app
    from toolplait.serving.service import enable_server_features
    from toolplait.serving.signals import handle_stop_signals

    if not is_loopback(args.host):
        raise ConfigError(
            f"The dashboard listens on loopback only, but --host is {args.host}. For remote access, use ssh -L."
        )
    if not 0 <= args.port <= 65535:
        raise ConfigError(f"--port is {args.port}; expected an integer from 0 to 65535.")
    config = load_project_config(args)
    token = load_operator_token(config.directory)
    assert token is not None
    listener, url = bind_socket(args.host, args.port)
    stop, stdout = asyncio.Event(), sys.__stdout__ or sys.stdout
    with listener:
        async with (
            enable_server_features(Engine.from_config(config)) as engine,
            open_dashboard(engine, token) as (app, state),
            serve_app(app, listener),
        ):
            tune_memory_for_serving()
            login_url = f"{url}/login?code={state.sessions.create_login_code()}"
            with handle_stop_signals(stop.set):
                if args.json:
                    print_json({"url": url, "link": login_url, "token_place": token.location})
                else:
                    print(f"The dashboard is at {url}\nThis link signs you in, once: {login_url}")
                    print(f"After that, sign in with the operator token in {token.location}")
                stdout.flush()
                if args.open:
                    get_runtime(engine).start_task(_open_in_browser, login_url)
                await stop.wait()
            await state.drain_runs()
    return 0


async def _open_in_browser(login_url: str) -> None:
    """Open `login_url` through a private redirect file, because every local user can read a browser's command line."""
    with NamedTemporaryFile("w", prefix="toolplait-", suffix=".html") as page:
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(login_url)}">')
        page.flush()
        await anyio.to_thread.run_sync(webbrowser.open, Path(page.name).as_uri(), abandon_on_cancel=True)
        await anyio.sleep_forever()
