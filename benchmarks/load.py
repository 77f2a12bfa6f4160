"""Concurrent clients on `serve --http`, on loopback, while the upstream is killed repeatedly.

Each call has a unique number, so a response delivered to the wrong client is detected. One client in ten uses the SDK.
The rest send the same requests with `http.client`, which leaves more CPU for the server.
"""

import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

import anyio
import httpx2
import psutil
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.gateway import TOKEN, TOKENS, UPSTREAM, build_toolplait_command
from benchmarks.timing import format_duration

BARE_UPSTREAM = UPSTREAM | {"args": [UPSTREAM["args"][0], "bare"]}
# A write that was in flight when the upstream exited has an unknown outcome. Any other call fails as unavailable.
EXPECTED_ERRORS = {"inc": {"unavailable"}, "put": {"unavailable", "outcome_unknown"}}
CURRENT_PROTOCOL, LEGACY_PROTOCOL = "2026-07-28", "2025-11-25"
ROUTES = (CURRENT_PROTOCOL, LEGACY_PROTOCOL, "rest")
CLIENT_INFO = {"name": "load", "version": "1"}
REQUEST_META = {
    "io.modelcontextprotocol/protocolVersion": CURRENT_PROTOCOL,
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}
MEMORY_SAMPLE_COUNT = 10


@dataclass
class LoadReport:
    """The outcomes, latencies and memory samples of one load run."""

    outcomes: Counter = field(default_factory=Counter)
    unexpected_results: list = field(default_factory=list)
    latencies: list = field(default_factory=list)
    # The server's resident bytes after each tenth of the calls.
    memory: list = field(default_factory=list)
    kills: int = 0
    seconds: float = 0.0
    recovered: bool = False


class RawHTTPClient:
    """An MCP and REST client built on `http.client`."""

    def __init__(self, url, route):
        self.connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
        self._route = route
        self._headers = {
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    def _post_json(self, path, body):
        self.connection.request("POST", path, json.dumps(body).encode(), self._headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        if session := response.headers["mcp-session-id"]:
            self._headers["Mcp-Session-Id"] = session
        if response.headers.get_content_type() == "text/event-stream":
            text = re.findall(r"^data: (.+)", text, re.MULTILINE)[-1]
        return text and json.loads(text)

    def _send_message(self, method, **fields):
        return self._post_json("/mcp", {"jsonrpc": "2.0", "method": method, **fields})

    def call_tool(self, name, number):
        if self._route == "rest":
            body = self._post_json(f"/tools/{name}", {"x": number})
            return body["value"], body["error"] and body["error"]["code"]
        params = {"name": name, "arguments": {"x": number}}
        if self._route == CURRENT_PROTOCOL:
            self._headers |= {"MCP-Protocol-Version": CURRENT_PROTOCOL, "Mcp-Method": "tools/call", "Mcp-Name": name}
            params["_meta"] = REQUEST_META
        elif "Mcp-Session-Id" not in self._headers:
            self._send_message(
                "initialize",
                id="hi",
                params={"protocolVersion": LEGACY_PROTOCOL, "capabilities": {}, "clientInfo": CLIENT_INFO},
            )
            self._headers["MCP-Protocol-Version"] = LEGACY_PROTOCOL
            self._send_message("notifications/initialized")
        return parse_result(self._send_message("tools/call", id=number, params=params)["result"])


def parse_result(result):
    if result["isError"]:
        return None, result["_meta"]["toolplait/error-code"]
    return result["structuredContent"]["result"], None


async def connect_client(stack, url, route, use_sdk=False):
    """Open a connection and return a function that maps a tool name and a number to (value, error code)."""
    if not use_sdk or route == "rest":
        raw_client = RawHTTPClient(url, route)
        stack.enter_context(closing(raw_client.connection))
        thread = stack.enter_context(ThreadPoolExecutor(1))
        return lambda name, number: asyncio.wrap_future(thread.submit(raw_client.call_tool, name, number))
    headers = {"Authorization": f"Bearer {TOKEN}"}
    # There is no TLS here, and loading the certificate store for each client would take longer than the run.
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=120, verify=False))
    transport = streamable_http_client(f"{url}/mcp", http_client=http)
    client = await stack.enter_async_context(Client(transport, mode="legacy" if route == LEGACY_PROTOCOL else route))

    async def call_tool(name, number):
        return parse_result((await client.call_tool(name, {"x": number})).model_dump(by_alias=True))

    return call_tool


def kill_upstream(server):
    """Kill the upstream among the children of `server`, which this run started. Return whether it was found."""
    for child in server.children(recursive=True):
        try:
            if child.cmdline()[1:] == BARE_UPSTREAM["args"]:
                child.kill()
                return True
        except psutil.Error:
            continue
    return False


async def generate_load(url, server, clients, calls, kills):
    report = LoadReport()
    numbers = iter(range(calls))
    kill_at = [calls * (n + 1) // (kills + 1) for n in range(kills)]
    connected = asyncio.Barrier(clients)

    async def run_client(route, use_sdk):
        async with AsyncExitStack() as stack:
            call = await connect_client(stack, url, route, use_sdk)
            await connected.wait()
            for number in numbers:
                if report.kills < kills and number >= kill_at[report.kills]:
                    report.kills += kill_upstream(server)
                name, expected = ("put", number) if number % 10 == 0 else ("inc", number + 1)
                started = time.perf_counter()
                value, error = await call(name, number)
                report.latencies.append(time.perf_counter() - started)
                report.outcomes[error or "right"] += 1
                if not (error in EXPECTED_ERRORS[name] if error else value == expected):
                    report.unexpected_results.append((route, name, number, value, error))
                if len(report.latencies) % (calls // MEMORY_SAMPLE_COUNT) == 0:
                    report.memory.append(server.memory_info().rss)

    started = time.perf_counter()
    async with anyio.create_task_group() as tasks:
        for index in range(clients):
            tasks.start_soon(run_client, ROUTES[index % len(ROUTES)], index % 10 == 0)
    report.seconds = time.perf_counter() - started
    async with AsyncExitStack() as stack:
        call = await connect_client(stack, url, "rest")
        with anyio.move_on_after(60):
            while await call("inc", 1) != (2, None):
                await anyio.sleep(0.1)
            report.recovered = True
    return report


async def run_load(directory, clients, calls, kills):
    command = build_toolplait_command(directory / "project", "--http", "--port", "0", upstream=BARE_UPSTREAM)
    with (directory / "server.log").open("w") as log:
        process = await anyio.open_process(command, env=TOKENS, stderr=log)
    try:
        url = re.search(r"(http://\S+)/mcp", (await process.stdout.receive()).decode())[1]
        with anyio.fail_after(600):
            return await generate_load(url, psutil.Process(process.pid), clients, calls, kills)
    finally:
        process.terminate()
        await process.wait()
        await process.aclose()


async def main():
    clients, calls = 200, 20_000
    with tempfile.TemporaryDirectory() as directory:
        report = await run_load(Path(directory), clients, calls, kills=3)
    percentiles = statistics.quantiles(report.latencies, n=100)
    # The first samples are taken while buffers and the database's cache still fill.
    growth = report.memory[-1] / report.memory[3] - 1
    print(
        f"{clients} clients (MCP in both protocol versions, and REST) made {calls:,} calls in "
        f"{format_duration(report.seconds)}"
    )
    print(f"upstream killed {report.kills} times; {'back' if report.recovered else 'NOT BACK'} at the end")
    print(f"outcomes: {json.dumps(report.outcomes)}; wrong or unclear: {len(report.unexpected_results)} (target 0)")
    print(f"latency: median {format_duration(percentiles[49])}, p99 {format_duration(percentiles[98])}")
    print(f"server's memory in MB, by tenths: {' '.join(f'{size / 1e6:.0f}' for size in report.memory)}")
    print(f"growth over the last 60% of the calls: {growth:+.1%} (target under 5%)")
    return 0 if report.recovered and not report.unexpected_results and growth < 0.05 else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
