"""Serve the catalog: MCP on stdio, or with --http, MCP at /mcp and REST at /tools/NAME."""

import os
import sys
from argparse import ArgumentParser, Namespace

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.process import tune_memory_for_serving
from toolplait.config.serve import ServeSection
from toolplait.core.errors import ConfigError
from toolplait.core.validation import parse_model

_HTTP_OPTIONS = ("host", "port", "no_auth")


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("--mode", choices=("auto", "loop", "code", "workflow"), help="the tools that clients see")
    parser.add_argument("--http", action="store_true", help="listen on a port instead of stdio")
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port (default: 8765); 0 selects a free port and prints it")
    parser.add_argument("--no-auth", action="store_true", default=None, help="require no token; on loopback only")


async def run_command(args: Namespace) -> int:
    for name in _HTTP_OPTIONS:
        if getattr(args, name) is not None and not args.http:
            raise ConfigError(f"--{name.replace('_', '-')} requires --http. Without it, the server is on stdio.")
    # This must precede the import of user code, which may print.
    descriptors = None if args.http else _reserve_stdio()

    from toolplait.engine.engine import Engine
    from toolplait.serving.service import ToolService, enable_server_features

    # Loaded after the slow imports: the engine detects only edits that follow its creation.
    config = load_project_config(args)
    overrides = {name: value for name in ("mode", "host", "port") if (value := getattr(args, name)) is not None}
    settings = parse_model(ServeSection, dict(config.serve) | overrides, "serve")
    engine = enable_server_features(Engine.from_config(config))
    if descriptors is None:
        from toolplait.serving.http import serve_http

        await serve_http(engine, settings, tune_memory_for_serving, auth=not args.no_auth)
    else:
        from toolplait.serving.stdio import serve_stdio

        await serve_stdio(ToolService(engine, settings), *descriptors, tune_memory_for_serving)
    return 0


def _reserve_stdio() -> tuple[int, int]:
    """Move the protocol streams to new file descriptors, so that tools and subprocesses read /dev/null and print to
    stderr.
    """
    if sys.stdin.isatty():
        print("Waiting for an MCP client on stdio. To listen on a port, add --http.", file=sys.stderr)
    descriptors = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as null_file:  # noqa: PTH123
        os.dup2(null_file.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return descriptors
