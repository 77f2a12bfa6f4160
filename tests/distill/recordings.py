"""Synthetic traces for several domains, and helpers that distill them without a catalog."""

import json
import tempfile
from pathlib import Path

from toolplait.distill.mining import mine_workflows
from toolplait.distill.runs import distill_traces
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.traces import read_traces
from toolplait.distill.workflow_writer import GenerationOptions
from toolplait_common.documents.loader import load_document


def build_call(tool, result, /, turn=None, **arguments):
    return {"name": tool, "arguments": arguments, "result": result, "turn": turn}


def write_runs(path, runs):
    lines = (run if isinstance(run, dict) else {"calls": run} for run in runs)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def build_traces(runs):
    with tempfile.TemporaryDirectory() as directory:
        return read_traces(write_runs(Path(directory) / "traces.jsonl", runs))


def parse_workflow(text):
    return load_document(text, "distilled.yaml").data


async def distill_recordings(*runs, **style):
    parsed_traces = build_traces(runs)
    return await distill_traces(parsed_traces, TraceToolResolver(parsed_traces), GenerationOptions(**style))


async def distill_workflow(*runs, **style):
    """Distill `runs`, assert that the workflow replays all of them, and return the parsed workflow."""
    distillation = await distill_recordings(*runs, **style)
    assert distillation.replayed == len(runs), distillation.notes
    print(distillation.text, *distillation.notes, distillation.summary, sep="\n")
    return parse_workflow(distillation.text)


async def mine_recordings(runs, **options):
    parsed_traces = build_traces(runs)
    proposals = await mine_workflows(parsed_traces, TraceToolResolver(parsed_traces), GenerationOptions(), **options)
    print(*(proposal.generated.text for proposal in proposals), sep="\n")
    return proposals


def collect_call_steps(block):
    """Return the call steps of `block` at any depth, keyed by tool name."""
    steps_by_tool = {}
    for step in block["steps"].values():
        steps_by_tool |= collect_call_steps(step) if "steps" in step else {step["call"]: step} if "call" in step else {}
    return steps_by_tool


def build_customer_call(n):
    return build_call("find_customer", {"id": f"CUS-{n}01", "tier": "gold"}, email=f"person{n}@example.com")


def build_order_ids(n, count):
    return [f"ORD-{n}{number:02}" for number in range(count)]


def build_orders_call(n, count):
    items = [{"id": order_id, "total": 10.25 + n + index} for index, order_id in enumerate(build_order_ids(n, count))]
    return build_call("list_orders", {"orders": items}, customer_id=f"CUS-{n}01")


def build_details_call(order_id, **extra_fields):
    return build_call("get_order", {"id": order_id, "carrier": "Northline", **extra_fields}, order_id=order_id)


def build_refund_call(order_id, **extra_fields):
    return build_call("refund_order", {"refund_id": order_id.replace("ORD", "REF")}, order_id=order_id, **extra_fields)


def build_overview_run(n, count):
    return [build_customer_call(n), build_orders_call(n, count), *map(build_details_call, build_order_ids(n, count))]
