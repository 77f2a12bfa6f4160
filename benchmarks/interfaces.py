"""Each kind of call through each interface, at the default size and at ten times that size, with the store enabled."""

import json
import os
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from toolplait import Engine
from toolplait.cli.output import print_table

from benchmarks.project.processes import SCALES, TOKEN, TOOLPLAIT, create_projects, time_process
from benchmarks.timing import format_duration, measure_medians


@dataclass
class BenchmarkCall:
    """A labelled tool call to time through each interface."""

    label: str
    tool: str
    arguments: dict
    key: str | None = None


def build_jobs(scale: int) -> list[BenchmarkCall]:
    count = 100 * scale
    rows = {"rows": [{"id": n, "name": f"row {n}"} for n in range(count)]}
    program = f"sum([await double_number(n=n) for n in range({count})])"
    return [
        BenchmarkCall(f"read {count:,} rows", "list_rows", {"count": count}),
        BenchmarkCall(f"write {count:,} rows", "save_rows", rows),
        BenchmarkCall("repeat it under its key", "save_rows", rows, "once"),
        BenchmarkCall("read from an MCP server", "up_inc", {"x": 1}),
        BenchmarkCall("read from an OpenAPI service", "api_echo", {"id": "a"}),
        BenchmarkCall(f"workflow of {count:,} calls", "sum_doubles", {"count": count}),
        BenchmarkCall(f"program of {count:,} calls", "run_code", {"code": program}),
        BenchmarkCall(f"search {count * 10:,} tools", "search_tools", {"query": "export bakori"}),
        BenchmarkCall(f"load one of {10 * scale} skills", "load_skill", {"name": "skill-1"}),
    ]


async def open_interfaces(stack: AsyncExitStack, config: Path) -> dict[str, Callable[[BenchmarkCall], Awaitable[None]]]:
    enter, serve = stack.enter_async_context, [TOOLPLAIT, "-c", str(config), "serve"]
    engine = await enter(Engine.from_config(config))
    stdio = await enter(Client(StdioServerParameters(command=serve[0], args=serve[1:], env=dict(os.environ))))
    server = stack.enter_context(subprocess.Popen([*serve, "--http", "--port", "0"], stdout=subprocess.PIPE))
    stack.callback(server.terminate)
    url = next(word for line in server.stdout for word in line.decode().split() if word.startswith("http://"))
    url = str(httpx2.URL(url.rstrip(",.")).copy_with(path="/"))
    http = await enter(httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60))
    remote = await enter(Client(streamable_http_client(f"{url}mcp", http_client=http)))
    listed_names = {tool.name for tool in (await stdio.list_tools()).tools}

    async def call_python(job):
        (await engine.call(job.tool, job.arguments, key=job.key and f"{job.key} python")).unwrap()

    async def call_mcp(client, job):
        # As a model calls a tool that it has found by search.
        relayed = ("call_tool", {"name": job.tool, "arguments": job.arguments})
        meta = job.key and {"toolplait/idempotency-key": f"{job.key} mcp"}
        result = await client.call_tool(
            *((job.tool, job.arguments) if job.tool in listed_names else relayed), meta=meta
        )
        assert not result.is_error, result

    async def call_rest(job):
        headers = job.key and {"Idempotency-Key": f"{job.key} rest"}
        (await http.post(f"/tools/{job.tool}", json=job.arguments, headers=headers)).raise_for_status().json()

    return {
        "Python": call_python,
        "MCP stdio": partial(call_mcp, stdio),
        "MCP HTTP": partial(call_mcp, remote),
        "REST": call_rest,
    }


async def measure_calls(config: Path, scale: int) -> list[list[str]]:
    rows = []
    async with AsyncExitStack() as stack:
        callers = await open_interfaces(stack, config)
        for job in build_jobs(scale):
            timings = await measure_medians(
                {interface: partial(call, job) for interface, call in callers.items()}, 15, delay=0.02
            )
            rows.append([job.label, *map(format_duration, timings.values())])
    for row, job in zip(rows, build_jobs(scale), strict=True):
        options = ["--args", json.dumps(job.arguments), *(["--key", job.key] if job.key else [])]
        row.append(format_duration(time_process(TOOLPLAIT, "-c", config, "call", job.tool, *options)[0]))
    return rows


def main() -> None:
    with create_projects() as configs:
        rows = [
            row
            for config, scale in zip(configs, SCALES, strict=True)
            for row in anyio.run(measure_calls, config, scale)
        ]
    print_table(("work", "Python", "MCP stdio", "MCP HTTP", "REST", "CLI, whole process"), rows)


if __name__ == "__main__":
    main()
