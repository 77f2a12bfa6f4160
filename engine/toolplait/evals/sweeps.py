"""Synthetic tasks that scale one dimension at a time, to find the crossover points between modes.

The tools return immediately, so only the model time and the engine time differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice, product
from pathlib import Path
from typing import Any

from toolplait.core.errors import ToolError
from toolplait.core.tool import Tool
from toolplait.engine.engine import Engine
from toolplait.evals.suite import EvalDocument, EvalSuite, build_suite_from_documents
from toolplait.sources.functions import tool

_WORKFLOW_DIRECTORY = Path(__file__).with_name("sweep_flows")
_PARCEL_COUNT = 1000
_BASE_TOOL_COUNT = 3
# For a longer chain, a loop makes the shorter program.
_MAX_UNROLLED_LENGTH = 4
_VERBS = "archive export import merge preview review schedule share sync validate"
_NOUNS = "album badge booking budget calendar contract course draft invoice"
_AREAS = "legal sales payroll design travel research studio campus retail clinic museum garden"


def _generate_code(number: int) -> str:
    """Return the code of parcel `number`, which cannot be derived from other codes."""
    return f"P{sha256(str(number).encode()).hexdigest()[:6].upper()}"


def _build_parcel(number: int) -> dict[str, Any]:
    return {"code": _generate_code(number), "grams": 100 + number * 7919 % 4001, "next": _generate_code(number + 1)}


_BY_CODE = {_generate_code(number): number for number in range(_PARCEL_COUNT)}


@tool(effect="read")
async def get_parcel(code: str) -> dict[str, Any]:
    """Get one parcel: its `code`, its weight in `grams`, and the code of the `next` one on the belt.

    Args:
        code: Such as P1A2B3C.
    """
    if code not in _BY_CODE:
        raise ToolError(f"There is no parcel {code!r}. Take a code from the task or from a result.")
    return _build_parcel(_BY_CODE[code])


@tool(effect="read")
async def list_shipment(shipment: int) -> list[str]:
    """List the codes of the parcels in a shipment.

    Args:
        shipment: Its number.
    """
    return list(islice(_BY_CODE, max(shipment, 0)))


@tool(effect="read")
async def read_manifest(manifest: int) -> list[dict[str, Any]]:
    """Get a row for each parcel on a manifest, with its `code` and its weight in `grams`.

    Args:
        manifest: Its number.
    """
    return [_build_parcel(number) for number in range(min(manifest, _PARCEL_COUNT))]


def _build_filler_tools(count: int) -> list[Tool]:
    """Return `count` tools of typical size that no task needs."""

    async def reject_call(_: dict[str, Any]) -> None:
        raise ToolError("This tool has nothing to do with parcels.")

    return [
        Tool(
            name=f"{verb}_{area}_{noun}",
            description=f"{verb.title()} one {noun} of the {area} team. Do not use it for other teams' records.",
            input_schema={
                "type": "object",
                "properties": {
                    "id": {"type": "string", "description": f"The id of the {noun}, as it is shown in its link."},
                    "note": {"type": "string", "description": "A line for the record of changes."},
                    "notify": {"type": "boolean", "description": f"Whether to tell the owner of the {noun}."},
                },
                "required": ["id"],
            },
            handler=reject_call,
            effect="read",
        )
        for area, noun, verb in islice(product(_AREAS.split(), _NOUNS.split(), _VERBS.split()), count)
    ]


def _build_chain_case(length: int) -> dict[str, Any]:
    start = _generate_code(0)
    codes = [start, *(f"=p{number}.next" for number in range(length - 1))]
    steps: dict[str, Any] = {
        f"p{number}": {"call": "get_parcel", "with": {"code": code}} for number, code in enumerate(codes)
    }
    if length > _MAX_UNROLLED_LENGTH:
        again = {"while": f"=len(results) < {length}", "with": {"code": "=result.next"}}
        steps = {"last": steps["p0"] | {"again": again, "keep": "=result"}}
    return {
        "input": f"Counting {start} as the first parcel on the belt, what does parcel number {length} weigh?",
        "answer": _build_parcel(length - 1)["grams"],
        "plan": {
            "steps": steps,
            "answer": f"={list(steps)[-1]}.grams",
            "workflow": {"call": "weigh_along_belt", "with": {"start": start, "position": length}},
        },
    }


def _build_fan_out_case(width: int) -> dict[str, Any]:
    return {
        "input": f"What do the parcels of shipment {width} weigh together, in grams?",
        "answer": sum(_build_parcel(number)["grams"] for number in range(width)),
        "plan": {
            "steps": {
                "codes": {"call": "list_shipment", "with": {"shipment": width}},
                "parcels": {"for": "code in codes", "call": "get_parcel", "with": {"code": "=code"}},
            },
            "answer": "=sum(parcel.grams for parcel in parcels)",
            "workflow": {"call": "weigh_shipment", "with": {"shipment": width}},
        },
    }


def _build_result_size_case(row_count: int) -> dict[str, Any]:
    return {
        "input": f"What does the heaviest parcel on manifest {row_count} weigh, in grams?",
        "answer": max(_build_parcel(number)["grams"] for number in range(row_count)),
        "plan": {
            "steps": {"rows": {"call": "read_manifest", "with": {"manifest": row_count}}},
            "answer": "=max(row.grams for row in rows)",
            "workflow": {"call": "weigh_heaviest", "with": {"manifest": row_count}},
        },
    }


@dataclass(frozen=True, slots=True)
class ParameterSweep:
    """A task that is run at several values of one parameter."""

    name: str
    title: str
    unit: str
    description: str
    values: Sequence[int]
    build_case: Callable[[int], dict[str, Any]]


SWEEPS = [
    ParameterSweep(
        "chain_length",
        "Chain length",
        "calls",
        "Each call needs the one before.",
        (1, 2, 3, 4, 8, 16),
        _build_chain_case,
    ),
    ParameterSweep(
        "fan_out",
        "Fan-out",
        "items",
        "One list, then a call for each item.",
        (1, 2, 4, 8, 16, 32, 64),
        _build_fan_out_case,
    ),
    ParameterSweep(
        "result_size",
        "Result size",
        "rows",
        "One call, for one row of it.",
        (1, 10, 30, 100, 300, 1000),
        _build_result_size_case,
    ),
    ParameterSweep(
        "catalog_size",
        "Catalog size",
        "tools",
        "One call, among tools that the task does not need.",
        (3, 10, 25, 100, 300, 1000),
        lambda _: _build_chain_case(1),
    ),
]


@dataclass(frozen=True, slots=True)
class SweepGroup:
    """The sweep cases for one catalog size.

    Each case has the sweep name as its family and the parameter value as its name.
    """

    tool_count: int
    suite: EvalSuite

    def build_engine(self) -> Engine:
        from toolplait.sources.code.source import CodeMode
        from toolplait.sources.workflows.source import Workflows

        base_tools = (get_parcel, list_shipment, read_manifest)
        return Engine(
            *base_tools,
            *_build_filler_tools(self.tool_count - _BASE_TOOL_COUNT),
            Workflows(_WORKFLOW_DIRECTORY),
            CodeMode(),
        )


def build_sweep_groups() -> list[SweepGroup]:
    """Return the cases of all sweeps, grouped by catalog size."""
    by_size: dict[int, list[dict[str, Any]]] = {}
    for sweep in SWEEPS:
        for value in sweep.values:
            case = {"family": f"sweep:{sweep.name}", "name": value, **sweep.build_case(value)}
            by_size.setdefault(value if sweep.unit == "tools" else _BASE_TOOL_COUNT, []).append(case)
    return [
        SweepGroup(size, build_suite_from_documents([EvalDocument(cases, lambda _: "sweeps", "")]))
        for size, cases in by_size.items()
    ]
