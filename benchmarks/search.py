"""Tool search compared with FastMCP's: recall on ToolE, listing size, and query time on 10,000 tools."""

import argparse
import asyncio
import json
import logging
import time
from functools import partial
from pathlib import Path

from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool as PeerTool
from toolplait import CodeMode, Engine, Tool
from toolplait.agent.schemas import function_schemas
from toolplait.cli.output import print_table
from toolplait.core.json_codec import encode
from toolplait.modes import get_mode_tools

from benchmarks.timing import format_duration, measure_medians, print_comparison

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
QUERIES = ["list open pull requests", "take a screenshot of the page", "historical stock prices for a ticker"]


async def return_none(arguments):
    return None


def build_tools(definitions):
    return [
        Tool(
            name=definition["name"],
            description=definition.get("description", ""),
            input_schema=definition["inputSchema"],
            source=definition.get("server", "python"),
            handler=return_none,
        )
        for definition in definitions
    ]


def build_peer_search(definitions):
    """Return FastMCP's ranking function, without the listing that its search tool performs first."""
    tools = [
        PeerTool(
            name=definition["name"], description=definition.get("description"), parameters=definition["inputSchema"]
        )
        for definition in definitions
    ]
    return partial(BM25SearchTransform(max_results=5)._search, tools)


def load_real_definitions(count):
    real = json.loads((DATA / "mcp-tools" / "tools.json").read_text())
    selected = (real[index % len(real)] for index in range(count or len(real)))
    return [
        definition | {"name": f"s{index}_{definition['name']}".replace("-", "_")}
        for index, definition in enumerate(selected)
    ]


async def measure_recall(search, cases, map_name):
    recalls = []
    for case in cases:
        result_names = {tool.name for tool in await search(case["query"])}
        recalls.append(sum(map_name(name) in result_names for name in case["relevant"]) / len(case["relevant"]))
    return sum(recalls) / len(recalls)


async def compare_recall(methods):
    definitions = json.loads((DATA / "toole" / "tools.json").read_text())
    tools = build_tools(definitions)
    tool_names = {definition["name"]: tool.name for definition, tool in zip(definitions, tools, strict=True)}
    rows = []
    for label, file in (("one tool", "queries_dev.jsonl"), ("two tools", "queries_multi.jsonl")):
        cases = [json.loads(line) for line in (DATA / "toole" / file).read_text().splitlines()]
        peer_recall = await measure_recall(build_peer_search(definitions), cases, str)
        for method in methods:
            async with Engine(*tools, search=method) as engine:
                score = await measure_recall(engine.search, cases, tool_names.get)
            target = peer_recall if method == "keyword" else 1 - (1 - peer_recall) / 2
            status = "met" if score > target else "MISSED"
            rows.append((label, len(cases), method, f"{score:.3f}", f"{peer_recall:.3f}", f"{target:.3f}", status))
    print_table(("ToolE set", "queries", "search", "recall@5", "FastMCP", "target", ""), rows)


async def measure_listing():
    async with Engine(*build_tools(load_real_definitions(None)), CodeMode()) as engine:
        rows = []
        for mode in ("loop", "auto", "code"):
            tools = list(get_mode_tools(engine, mode).values())
            size = len(encode(function_schemas(tools, "anthropic")))
            status = ("", "") if mode == "loop" else ("6,000", "met" if size < 6000 else "MISSED")
            rows.append((mode, len(tools), f"{size:,}", *status))
    print_table(("mode, on the real definitions", "listed", "bytes", "target", ""), rows)


async def compare_speed():
    definitions = load_real_definitions(10_000)
    peer_search = build_peer_search(definitions)

    async def run_queries(search):
        for query in QUERIES:
            await search(query)

    async with Engine(*build_tools(definitions)) as engine:
        cold_timings = {}
        for name, search in (("ours", engine.search), ("theirs", peer_search)):
            start = time.perf_counter()
            await search(QUERIES[0])
            cold_timings[name] = time.perf_counter() - start
        regex = partial(engine.call, "search_tools", {"query": "no.such.(tool|job)", "regex": True})
        timings = await measure_medians(
            {"ours": partial(run_queries, engine.search), "theirs": partial(run_queries, peer_search), "regex": regex},
            5,
        )
    print_comparison(
        [
            ("first query, 10,000 tools", cold_timings["ours"], "FastMCP", cold_timings["theirs"], None),
            ("later query", timings["ours"] / len(QUERIES), "FastMCP", timings["theirs"] / len(QUERIES), None),
        ]
    )
    print(f"A regular expression that matches nothing: {format_duration(timings['regex'])}")


async def main():
    # FastMCP logs a warning for each nonstandard tool name in the data.
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keyword-only", action="store_true", help="skip hybrid search, which needs its model")
    await compare_recall(["keyword"] if parser.parse_args().keyword_only else ["keyword", "hybrid"])
    print()
    await measure_listing()
    print()
    await compare_speed()


if __name__ == "__main__":
    asyncio.run(main())
