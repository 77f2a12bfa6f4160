"""The response time of each dashboard page with a million recorded calls, over HTTP from `toolplait ui`.

The store is populated directly: 30 days of runs over 200 tools, in five modes, with one workflow of 100,000 calls.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio
import httpx2
from toolplait.cli.output import print_table
from toolplait.core.json_codec import to_json
from toolplait.core.limits import DAY, EngineLimits
from toolplait.store.database import DatabaseTransaction, TransactionMode
from toolplait.store.schema import CALLS, DEFINITIONS, RUNS
from toolplait.store.store import RunStore

from benchmarks.timing import format_duration

CALL_COUNT, LONG_RUN_CALL_COUNT, TOOL_COUNT, TARGET_SECONDS = 1_000_000, 100_000, 200, 0.5
FLOW = """
name: sweep
input: {ids: array}
steps:
  each: {for: id in ids, steps: {look: {call: get_item_0, with: {id: =id}}}}
"""
TOOLS_FILE = f"""
from toolplait import Tool

async def handler(arguments):
    return arguments

schema = {{"type": "object", "properties": {{"id": {{"type": "integer"}}}}}}
for n in range({TOOL_COUNT}):
    name = f"get_item_{{n}}"
    globals()[name] = Tool(name=name, description=f"Get item {{n}}.", input_schema=schema, handler=handler)
"""
_DEFAULT_RUN = dict.fromkeys(RUNS.columns, 0) | dict.fromkeys(
    ("session", "owner", "secrets", "key", "digest", "scope", "error_code")
)
_DEFAULT_CALL = dict.fromkeys(CALLS.columns) | {"attempts": 1, "cached": 0, "output_size": 60, "waited": 0.0}
_TURN = {"model": "m", "input_tokens": 1500, "output_tokens": 80, "cached_tokens": 0, "cost": 0.005}
_ROOTS = {"agent": "agent", "program": "run_code", "workflow": "sweep"}


def _generate_calls(
    rng: random.Random, run_id: str, kind: str, child_count: int, started: float
) -> Iterator[dict[str, Any]]:
    for number in range(child_count + 1):
        call_kind = kind if not number else "model" if kind == "agent" and number % 2 else "tool"
        step = "" if not number else f"/each[{number}].look" if kind == "workflow" else f"/{number}"
        failed = call_kind == "tool" and rng.random() < 0.03
        yield (
            _DEFAULT_CALL
            | (_TURN if call_kind == "model" else {})
            | {
                "run_id": run_id,
                "step": step,
                "span_id": f"{number:016x}",
                "tool": _ROOTS.get(call_kind)
                or ("m" if call_kind == "model" else f"get_item_{rng.randrange(TOOL_COUNT)}"),
                "kind": call_kind,
                "effect": "read",
                "status": rng.choice(("tool_error", "invalid_arguments")) if failed else "ok",
                "started": started + number / 1000,
                "latency": rng.lognormvariate(-3, 1.2),
                "definition": "sweep" if call_kind == "workflow" else None,
                "arguments": '{"code":"await get_item_0(id=1)"}' if call_kind == "program" else '{"id":12345}',
                "result": '{"text":"The item is in stock, and ships from the north depot."}',
            }
        )


def populate_store(transaction: DatabaseTransaction) -> dict[str, str]:
    """Insert the generated runs and calls, and return the id of one run of each kind."""
    rng, now, call_count, examples = random.Random(1), time.time(), 0, {}
    transaction.upsert_row(DEFINITIONS, ("sweep", to_json({"sweep.yaml": FLOW})))
    while call_count < CALL_COUNT:
        kind = rng.choices(("tool", "agent", "program", "workflow"), (17, 1, 1, 1))[0]
        child_count = 0 if kind == "tool" else rng.randrange(5, 20)
        if "long" not in examples and call_count > CALL_COUNT / 2:
            kind, child_count = "workflow", LONG_RUN_CALL_COUNT - 1
        run_id, started = f"{call_count:020x}", now - 60 - 29 * DAY * (1 - call_count / CALL_COUNT)
        calls = list(_generate_calls(rng, run_id, kind, child_count, started))
        for call in calls:
            transaction.upsert_row(CALLS, tuple(call.values()))
        run = _DEFAULT_RUN | {
            "id": run_id,
            "status": "ok" if calls[0]["status"] == "ok" else "failed",
            "tool": calls[0]["tool"],
            "kind": kind,
            "via": "mcp",
            "mode": rng.choice((None, "auto", "loop", "code", "workflow")),
            "caller": f"user{rng.randrange(20)}",
            "trace_id": f"{call_count:032x}",
            "started": started,
            "ended": started + calls[0]["latency"],
            "calls": child_count,
            "turn": "",
        }
        transaction.upsert_row(RUNS, tuple(run.values()))
        examples["long" if child_count > 1000 else kind] = run_id
        if call_count // 20_000 != (call_count := call_count + child_count + 1) // 20_000:
            transaction.flush_upserts()
    return examples


async def create_project(directory: Path) -> dict[str, str]:
    (directory / "tools.py").write_text(TOOLS_FILE)
    (directory / "toolplait.yaml").write_text("python: [tools.py]\ncode: false\nstore: store.db\n")
    async with RunStore(directory / "store.db", EngineLimits()) as store:
        return await store.database.run_operation(populate_store, TransactionMode.WRITE)


def measure_pages(client: httpx2.Client, examples: dict[str, str]) -> None:
    def fetch_page(path: str) -> tuple[float, str]:
        started = time.perf_counter()
        text = client.get(path).raise_for_status().text
        return time.perf_counter() - started, text

    pages = {
        **{path: path for path in ("/", "/?range=30d", "/metrics", "/metrics?range=7d", "/metrics?range=30d")},
        **{path: path for path in ("/alerts", "/waiting", "/tools", "/tools?q=item", "/tools/get_item_7?range=30d")},
        **{f"/runs{query}": f"/runs{query}" for query in ("", "?status=failed", "?tool=get_item_7", "?caller=nobody")},
        **{f"a run: {kind}": f"/runs/{examples[kind]}" for kind in ("agent", "program", "workflow")},
        f"a run of {LONG_RUN_CALL_COUNT:,} calls": f"/runs/{examples['long']}",
        "its last page": f"/runs/{examples['long']}?page=499",
    }
    started = time.perf_counter()
    cold_timings = {name: fetch_page(path)[0] for name, path in pages.items()}
    while "Catching up" in fetch_page("/alerts")[1]:
        time.sleep(2)
    aggregation_seconds = time.perf_counter() - started
    rows = []
    for name, path in pages.items():
        times = [fetch_page(path)[0] for _ in range(5)]
        status = "met" if max(cold_timings[name], *times) < TARGET_SECONDS else "MISSED"
        timings = (cold_timings[name], statistics.median(times), max(times), TARGET_SECONDS)
        rows.append((name, *map(format_duration, timings), status))
    print_table(("page", "first, nothing counted", "median", "slowest", "target", ""), rows)
    print(
        f"\nCounting {CALL_COUNT:,} calls that no dashboard had seen took {format_duration(aggregation_seconds)}, "
        f"in the background."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        examples = anyio.run(create_project, Path(directory))
        command = [sys.executable, "-m", "toolplait", "ui", "--port", "0"]
        environment = os.environ | {"TOOLPLAIT_OPERATOR_TOKEN": (token := os.urandom(16).hex())}
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = server.stdout.readline().split()[-1]
                with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60) as client:
                    measure_pages(client, examples)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
