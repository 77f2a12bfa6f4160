"""Each fast path against the library code that it replaces. A fast path whose speedup nears 1x can be deleted."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio
import yaml
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from toolplait import Engine, tool
from toolplait.calls.context import Context
from toolplait.calls.deadlines import DeadlineScheduler
from toolplait.cli.output import print_table
from toolplait.sources.mcp.launch_command import LaunchCommand
from toolplait.sources.mcp.server_process import ServerProcess
from toolplait.sources.mcp.session import UpstreamSession
from toolplait.sources.mcp.stdio import open_stdio
from toolplait_common.documents.loader import MIB
from toolplait_common.documents.tree import DocumentLimits, TreeBuilder
from toolplait_common.documents.yaml_fallback import iterate_events
from toolplait_common.documents.yaml_reader import _build_roots, read_yaml

from benchmarks import fast_path_servers, gateway_servers
from benchmarks.gateway import ROOT, build_checked_call, connect_http
from benchmarks.timing import format_duration, measure_medians

type Operation = Callable[[], Awaitable[object]]
type Row = tuple[str, ...]

FAST_SERVER, STOCK_SERVER = ([sys.executable, fast_path_servers.__file__, variant] for variant in ("fast", "stock"))
# This server uses no SDK, so most of a round trip to it is client time.
MINIMAL_SERVER = [sys.executable, gateway_servers.__file__, "bare"]
CALL_ROUNDS = 300
YAML_PATH_COUNT = 100
TIMEOUT_BATCH_SIZE = 2000
TIMEOUT_SECONDS = 60


async def compare_operations(
    workload: str, fast: Operation, stock_name: str, stock: Operation, *, rounds: int, batch_size: int = 1
) -> Row:
    """Time `fast` and `stock` alternately. Return a table row with their medians divided by `batch_size`."""
    seconds = await measure_medians({"fast": fast, "stock": stock}, rounds)
    fast_time, stock_time = seconds["fast"] / batch_size, seconds["stock"] / batch_size
    return (
        workload,
        format_duration(fast_time),
        stock_name,
        format_duration(stock_time),
        f"{stock_time / fast_time:.2f}x",
    )


@asynccontextmanager
async def open_fast_client(command: Sequence[str], protocol: str) -> AsyncIterator[Operation]:
    """Start `command` under toolplait's stdio client. Yield an operation that calls `inc` and checks the result."""
    session = UpstreamSession(lambda *_: None, lambda value: value)
    process = ServerProcess("benchmark", LaunchCommand(command[0], tuple(command[1:]), dict(os.environ), ROOT), str)
    async with open_stdio(process, session, MIB) as session.transport:
        await session.perform_handshake(protocol, None)

        async def call_tool() -> None:
            result = await session.send_request("tools/call", {"name": "inc", "arguments": {"x": 1}})
            assert result["structuredContent"] == {"result": 2}, result

        yield call_tool


async def measure_stdio_server() -> list[Row]:
    """Compare the stdio servers in both protocol revisions, through the client with the lower overhead."""
    rows = []
    for protocol, revision in (("modern", "2026"), ("legacy", "2025")):
        async with open_fast_client(FAST_SERVER, protocol) as fast, open_fast_client(STOCK_SERVER, protocol) as stock:
            workload = f"stdio server, {revision}: one call"
            rows.append(await compare_operations(workload, fast, "SDK stdio_server", stock, rounds=CALL_ROUNDS))
    return rows


async def measure_http_server() -> list[Row]:
    """Compare the HTTP servers in the 2026 revision, the only one with a fast path."""
    async with connect_http(FAST_SERVER, "auto") as fast_client, connect_http(STOCK_SERVER, "auto") as stock_client:
        fast, stock = (build_checked_call(client, "inc", {"x": 1}, 2) for client in (fast_client, stock_client))
        workload = "HTTP server, 2026: one call"
        return [await compare_operations(workload, fast, "SDK session manager", stock, rounds=CALL_ROUNDS)]


async def measure_stdio_client() -> list[Row]:
    """Compare the stdio clients, each with its own `MINIMAL_SERVER` process."""
    parameters = StdioServerParameters(command=MINIMAL_SERVER[0], args=MINIMAL_SERVER[1:])
    async with (
        open_fast_client(MINIMAL_SERVER, "modern") as fast,
        stdio_client(parameters) as streams,
        ClientSession(*streams) as session,
    ):
        await session.discover()
        stock = build_checked_call(session, "inc", {"x": 1}, 2)
        return [await compare_operations("stdio client: one call", fast, "SDK stdio_client", stock, rounds=CALL_ROUNDS)]


async def measure_yaml_reader() -> list[Row]:
    """Compare PyYAML's C parser with the fallback parser. Both feed the same tree builder."""
    expected = {
        f"/orders/{index}": {
            "get": {
                "summary": f"Get order {index}",
                "parameters": [{"name": "limit", "in": "query", "required": False, "schema": {"maximum": index}}],
            }
        }
        for index in range(YAML_PATH_COUNT)
    }
    text, file_name = yaml.safe_dump(expected), "paths.yaml"
    create_builder = partial(TreeBuilder, file_name, DocumentLimits(128, MIB), None)

    async def read_with_c_parser() -> None:
        [root] = read_yaml(text, create_builder)
        assert root.data == expected

    async def read_with_fallback() -> None:
        [root] = _build_roots(iterate_events(text, file_name), create_builder)
        assert root.data == expected

    workload = f"YAML reader: {len(text) // 1000} kB"
    return [await compare_operations(workload, read_with_c_parser, "ruamel.yaml", read_with_fallback, rounds=9)]


async def measure_timeouts() -> list[Row]:
    """Compare the shared timer with one timer per call, for timeouts that do not expire."""
    rows = []

    @tool(name="measure", effect="read")
    async def measure_in_call(context: Context) -> None:
        """Run the comparison inside a tool call, because the shared timer requires a `Context`."""
        deadlines = DeadlineScheduler()
        deadlines.loop = asyncio.get_running_loop()
        expected = sum(range(1, TIMEOUT_BATCH_SIZE + 1))

        async def use_shared_timer() -> None:
            total = 0
            for index in range(TIMEOUT_BATCH_SIZE):
                task = deadlines.register_call(context)
                try:
                    total += await increment_number(index)
                finally:
                    deadlines.unregister_call(context, task)
            assert total == expected

        async def use_anyio() -> None:
            total = 0
            for index in range(TIMEOUT_BATCH_SIZE):
                with anyio.fail_after(TIMEOUT_SECONDS):
                    total += await increment_number(index)
            assert total == expected

        async def use_asyncio() -> None:
            total = 0
            for index in range(TIMEOUT_BATCH_SIZE):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    total += await increment_number(index)
            assert total == expected

        compare = partial(compare_operations, rounds=15, batch_size=TIMEOUT_BATCH_SIZE)
        for stock_name, stock in (("anyio.fail_after", use_anyio), ("asyncio.timeout", use_asyncio)):
            rows.append(await compare("timeout: set and clear", use_shared_timer, stock_name, stock))
        deadlines.close()

    async with Engine(measure_in_call) as engine:
        (await engine.call(measure_in_call)).unwrap()
    return rows


async def increment_number(number: int) -> int:
    """Return `number + 1` without suspending, so that the timeout dominates the measurement."""
    return number + 1


async def main() -> None:
    """Run every comparison and print one table."""
    rows = []
    for measure in (
        measure_stdio_server,
        measure_http_server,
        measure_stdio_client,
        measure_yaml_reader,
        measure_timeouts,
    ):
        rows += await measure()
    print_table(("workload", "fast path", "stock path", "stock time", "speedup"), rows)
    print("Each call is a full round trip, so its time includes the other endpoint, which is the same for both paths.")


if __name__ == "__main__":
    asyncio.run(main())
