"""Upstream servers for the tests."""

import json
import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from toolplait import MCP, Tool

from tests.upstreams.servers.issuer import MockOAuthIssuer

SERVERS = Path(__file__).parent / "servers"
ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
LOOK = {"name": "look", "description": "Look.", "inputSchema": ANY_ARGUMENTS, "annotations": {"readOnlyHint": True}}
ACT = {"name": "act", "inputSchema": ANY_ARGUMENTS}


async def call_with_timeout(timeout, engine, name, arguments):
    """Call the tool `name` with `timeout` seconds and 3 retries, which must not apply to a write."""

    async def forward_call(_, context):
        return await context.call(name, arguments, timeout=timeout, retries=3)

    return await engine.call(Tool(name="relay", handler=forward_call, takes_context=True, kind="relay"))


class RawServer:
    """The behavior file and the event log of servers/raw_server.py."""

    def __init__(self, directory):
        self._behavior_path = directory / "habits.json"
        self.entry = {
            "command": sys.executable,
            "args": ["-S", str(SERVERS / "raw_server.py"), str(self._behavior_path)],
        }
        self.set_behavior()

    def set_behavior(self, **behavior):
        temporary_path = self._behavior_path.with_suffix(".new")
        temporary_path.write_text(json.dumps({"tools": [LOOK, ACT]} | behavior))
        temporary_path.replace(self._behavior_path)

    def build_source(self, name="plain", **settings):
        return MCP(name, **self.entry | settings)

    def read_log(self, kind=None):
        log_path = self._behavior_path.with_suffix(".log")
        events = [json.loads(line) for line in log_path.read_text().split("\n")[:-1]] if log_path.exists() else []
        return events if kind is None else [event[kind] for event in events if kind in event]


def reserve_port(port=0):
    """Return a socket bound to `port` that rejects connections until it is passed to `serve_app`."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    return listener


@contextmanager
def serve_app(app, listener=None, **options):
    """Serve the ASGI `app` on loopback in a thread and yield its base URL."""
    listener = listener or reserve_port()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0.1, **options))
    thread = threading.Thread(target=server.run, args=([listener],))
    base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread.start()
    try:
        while not server.started and thread.is_alive():
            time.sleep(0.005)
        yield base_url
    finally:
        server.should_exit = True
        thread.join()
        listener.close()


@contextmanager
def run_issuer():
    issuer = MockOAuthIssuer()
    with serve_app(issuer.app) as issuer.base_url:
        yield issuer
