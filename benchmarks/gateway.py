"""The overhead of `toolplait serve` as a proxy and for a short program, compared with FastMCP. Both use default
settings.
"""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import median

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.timing import format_duration, measure_medians, print_comparison

ROOT = Path(__file__).resolve().parents[1]
UPSTREAM = {"command": sys.executable, "args": [str(ROOT / "benchmarks" / "gateway_servers.py"), "upstream"]}
TOKEN = "benchmark-token-on-loopback"
# With both set, the server writes no token to the user's state directory.
TOKENS = {"TOOLPLAIT_TOKEN": TOKEN, "TOOLPLAIT_OPERATOR_TOKEN": "benchmark-operator"}
MEGABYTE = 1_000_000
TOOLPLAIT_PROGRAM = "x = await inc(x=0)\nx = await inc(x=x)\nawait inc(x=x)"
FASTMCP_PROGRAM = "x = 0\n" + 'x = (await call_tool("inc", {"x": x}))["result"]\n' * 3 + "return x"


def build_server_command(*arguments):
    return [sys.executable, UPSTREAM["args"][0], *arguments]


def build_toolplait_command(directory, *arguments, upstream=UPSTREAM, kind="mcpServers"):
    """Write a config in `directory` and return its `serve` command.

    Each server records every call in a separate store on disk.
    """
    directory.mkdir()
    config = directory / "toolplait.yaml"
    config.write_text(json.dumps({kind: {"up": upstream | {"prefix": ""}}}))
    return [sys.executable, "-m", "toolplait", "-c", str(config), "serve", *arguments]


def connect_stdio(command, protocol):
    return Client(StdioServerParameters(command=command[0], args=command[1:]), mode=protocol)


@asynccontextmanager
async def start_http_server(command):
    """Start `command` with a free port as its last argument, and yield an HTTP client for it."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    process = await anyio.open_process([*command, str(port)], env=TOKENS, stderr=subprocess.DEVNULL)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    try:
        async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as http:
            with anyio.fail_after(60):
                while not await _is_listening(http):
                    await anyio.sleep(0.1)
            yield http
    finally:
        process.terminate()
        await process.aclose()


def create_mcp_client(http, protocol):
    return Client(
        streamable_http_client(f"{http.base_url}/mcp", http_client=http, max_sse_event_size=2**24), mode=protocol
    )


@asynccontextmanager
async def connect_http(command, protocol):
    async with start_http_server(command) as http, create_mcp_client(http, protocol) as client:
        yield client


async def _is_listening(http):
    try:
        await http.get("/health")
    except httpx2.ConnectError:
        return False
    return True


def build_checked_call(client, name, arguments, expected):
    async def call_tool():
        result = await client.call_tool(name, arguments)
        assert result.structured_content["result"] == expected, result

    return call_tool


async def measure_proxy_overhead(clients, label, cases):
    """Return rows with the time that each proxy adds to the same call made directly to the upstream."""
    rows = []
    for workload, name, arguments, expected, rounds, target in cases:
        timings = await measure_medians(
            {
                client_name: build_checked_call(client, name, arguments, expected)
                for client_name, client in clients.items()
            },
            rounds,
        )
        toolplait_seconds, fastmcp_seconds = (
            timings[client_name] - timings["direct"] for client_name in ("toolplait", "FastMCP")
        )
        rows.append(
            (
                f"{label}: added to {workload} of {format_duration(timings['direct'])}",
                toolplait_seconds,
                "FastMCP",
                fastmcp_seconds,
                target,
            )
        )
    return rows


def build_cases(target):
    return [
        ("a read", "inc", {"x": 1}, 2, 200, target),
        ("a write", "put", {"x": 1}, 1, 150, target),
        ("a 1 MB read", "text", {"size": MEGABYTE}, "x" * MEGABYTE, 15, None),
    ]


async def compare_proxies(directory, protocol, label):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        direct = await enter(connect_stdio(build_server_command("upstream"), protocol))
        toolplait_client = await enter(
            connect_stdio(build_toolplait_command(directory / f"stdio-{protocol}"), protocol)
        )
        fastmcp_client = await enter(connect_stdio(build_server_command("proxy"), protocol))
        rows = await measure_proxy_overhead(
            {"direct": direct, "toolplait": toolplait_client, "FastMCP": fastmcp_client},
            f"stdio {label}",
            build_cases(1.5),
        )
        toolplait_client = await enter(
            connect_http(build_toolplait_command(directory / f"http-{protocol}", "--http", "--port"), protocol)
        )
        fastmcp_client = await enter(connect_http(build_server_command("http"), protocol))
        return rows + await measure_proxy_overhead(
            {"direct": direct, "toolplait": toolplait_client, "FastMCP": fastmcp_client},
            f"HTTP {label}",
            build_cases(None),
        )


async def compare_programs(directory):
    async with (
        connect_stdio(build_toolplait_command(directory / "code"), "auto") as toolplait_client,
        connect_stdio(build_server_command("code"), "auto") as fastmcp_client,
    ):

        async def run_fastmcp_program():
            assert (await fastmcp_client.call_tool("execute", {"code": FASTMCP_PROGRAM})).content[0].text == "3"

        runners = {
            "ours": build_checked_call(toolplait_client, "run_code", {"code": TOOLPLAIT_PROGRAM}, 3),
            "theirs": run_fastmcp_program,
        }
        timings = await measure_medians(runners, 40, delay=0.05)
    return [("a 3-call program, runs 50 ms apart", timings["ours"], "CodeMode", timings["theirs"], 2)]


async def compare_remote_upstreams(directory):
    """Return timing rows for a client on stdio and an upstream over HTTP."""
    rows = []
    for label, upstream, role, kind in (
        ("MCP", "upstream", "remote", "mcpServers"),
        ("OpenAPI", "api", "openapi", "openapi"),
    ):
        async with start_http_server(build_server_command(upstream)) as http:
            url = f"{http.base_url}/mcp" if label == "MCP" else str(http.base_url)
            settings = {"url": url} if label == "MCP" else {"spec": f"{url}/openapi.json"}
            command = build_toolplait_command(directory / role, upstream=settings, kind=kind)
            async with (
                connect_stdio(command, "auto") as toolplait_client,
                connect_stdio(build_server_command(role, url), "auto") as fastmcp_client,
            ):
                runners = {
                    "ours": build_checked_call(toolplait_client, "inc", {"x": 1}, 2),
                    "theirs": build_checked_call(fastmcp_client, "inc", {"x": 1}, 2),
                }
                timings = await measure_medians(runners, 200)
        rows.append(
            (f"a whole read from an {label} upstream over HTTP", timings["ours"], "FastMCP", timings["theirs"], None)
        )
    return rows


async def compare_startup_times(directory):
    async def time_first_response(command):
        start = time.perf_counter()
        async with connect_stdio(command, "auto") as client:
            await build_checked_call(client, "inc", {"x": 1}, 2)()
            return time.perf_counter() - start

    commands = build_toolplait_command(directory / "start"), build_server_command("proxy")
    toolplait_times, fastmcp_times = zip(
        *[[await time_first_response(command) for command in commands] for _ in range(3)], strict=True
    )
    return [
        ("from start to the first answer on stdio", median(toolplait_times), "FastMCP", median(fastmcp_times), None)
    ]


async def main():
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        rows = await compare_proxies(directory, "auto", "2026") + await compare_proxies(directory, "legacy", "2025")
        for measure in (compare_programs, compare_remote_upstreams, compare_startup_times):
            rows += await measure(directory)
    print_comparison(rows)
    print("The direct call is on stdio throughout, so the HTTP rows include what HTTP costs the client.")
    print("toolplait records each call on disk, syncs before each write, and checks a token on HTTP.")


if __name__ == "__main__":
    asyncio.run(main())
