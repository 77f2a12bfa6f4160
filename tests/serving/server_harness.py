"""Servers and clients for tests, run in this process or through the command line."""

import json
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult
from toolplait import Engine
from toolplait.serving.app import HTTPApp
from toolplait.serving.listener import bind_socket, serve_app

from tests.support.cli import TOOLPLAIT
from tests.support.waiting import wait_until

TEST_DIRECTORY = Path(__file__).parent
CURRENT_PROTOCOL = "2026-07-28"
TOKEN, OPERATOR_TOKEN = "token-of-the-callers", "token-of-the-operator"
parametrize_protocols = pytest.mark.parametrize("protocol_version", ["legacy", CURRENT_PROTOCOL])


@dataclass
class ShopProject:
    """A copy of the fixture project."""

    directory: Path

    @classmethod
    def from_template(cls, directory, **config):
        shutil.copytree(TEST_DIRECTORY / "shop", directory, dirs_exist_ok=True)
        shop = cls(directory)
        shop.config_path.write_text(json.dumps({"python": "tools.py", "workflows": "flows", "code": False} | config))
        return shop

    @property
    def config_path(self):
        return self.directory / "toolplait.yaml"

    def create_engine(self):
        return Engine.from_config(self.config_path)

    def read_effects(self):
        log = self.directory / "effects.log"
        return log.read_text().splitlines() if log.exists() else []

    async def wait_for_effect(self, effect, times=1):
        await wait_until(lambda: self.read_effects().count(effect) >= times)

    def release_slow_tool(self):
        (self.directory / "go").touch()


class ScriptedUser:
    """An elicitation callback that returns `answers` in order, then repeats the last.

    A dict is submitted as form content.
    """

    def __init__(self, *answers):
        self.answers = answers or ("accept",)
        self.requests = []

    async def __call__(self, _, params):
        answer = self.answers[min(len(self.requests), len(self.answers) - 1)]
        self.requests.append(params)
        return (
            ElicitResult(action="accept", content=answer) if isinstance(answer, dict) else ElicitResult(action=answer)
        )


@dataclass
class RunningServer:
    url: str
    token: str | None = TOKEN
    process: object = None

    def create_http_client(self, token=None, **options):
        token = token or self.token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # With no TLS to verify, loading the certificate store would only cost time.
        return httpx2.AsyncClient(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False, **options
        )

    @asynccontextmanager
    async def open_mcp_client(self, protocol=CURRENT_PROTOCOL, token=None, user=None, **options):
        async with self.create_http_client(token) as http:
            transport = streamable_http_client(f"{self.url}/mcp", http_client=http, keep_open_on_network_error=True)
            async with Client(transport, mode=protocol, elicitation_callback=user, **options) as client:
                yield client


@asynccontextmanager
async def host_app(app, token=TOKEN):
    listener, url = bind_socket("127.0.0.1", 0)
    with listener:
        async with serve_app(app, listener):
            yield RunningServer(url, token)


@asynccontextmanager
async def serve_engine(engine, **options):
    app = HTTPApp(engine, **{"token": TOKEN, "operator_token": OPERATOR_TOKEN} | options)
    async with host_app(app) as server, app.lifespan():
        yield server


@asynccontextmanager
async def connect_stdio(shop, protocol, *arguments, user=None, **options):
    command = StdioServerParameters(command=TOOLPLAIT, args=["-c", str(shop.config_path), "serve", *arguments])
    with (shop.directory / "stderr.log").open("a") as log:
        async with Client(stdio_client(command, log), mode=protocol, elicitation_callback=user, **options) as client:
            yield client
    assert "Traceback" not in (shop.directory / "stderr.log").read_text()


@asynccontextmanager
async def start_server_process(shop, *arguments, env=None):
    """Yield a `toolplait serve` process, and terminate it on exit if it is still running."""
    command = [TOOLPLAIT, "-c", shop.config_path, "serve", *arguments]
    with (shop.directory / "stderr.log").open("a") as log:
        process = await anyio.open_process(command, stdin=subprocess.PIPE, stderr=log, env=os.environ | (env or {}))
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        with anyio.move_on_after(20, shield=True):
            await process.wait()
        await process.aclose()
    assert "Traceback" not in (shop.directory / "stderr.log").read_text()


@asynccontextmanager
async def start_http_server(shop, *arguments, token=TOKEN):
    env = {"TOOLPLAIT_TOKEN": token or ""}
    async with start_server_process(shop, "--http", "--port", "0", *arguments, env=env) as process:
        output = ""
        while not (match := re.search(r"(http://\S+)/mcp ", output)):
            output += (await process.stdout.receive()).decode()
        yield RunningServer(match[1], token, process)


def get_text(result):
    return "".join(block.text for block in result.content if block.type == "text")


def get_error_code(result):
    """Return the error code of `result`, or None on success. Assert that its text and metadata have the same code."""
    if not result.is_error:
        return None
    assert get_text(result).startswith(result.meta["toolplait/error-code"] + ": ")
    return result.meta["toolplait/error-code"]
