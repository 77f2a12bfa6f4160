import json
import re
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from toolplait import Engine, Tool, Workflows, tool
from toolplait.core.tool_names import build_upstream_name, to_identifier
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.catalog_adapter import CatalogToolResolver, raise_not_implemented_error
from toolplait.sources.workflows.inline_tests import run_case
from toolplait_common.suggestions import format_suggestion
from toolplait_workflows.linking import link_workflows
from toolplait_workflows.parsing.workflow import parse_workflow

from tests.support.paths import ROOT, get_shared_data_path

CASES = re.findall(
    r"(?ms)^== (.*?)\n(.*?)^--\n(.*?)(?=^== |\Z)", (Path(__file__).parent / "diagnostic_cases.txt").read_text()
)


class Order(BaseModel):
    id: str
    total: float


class Customer(BaseModel):
    name: str
    orders: list[Order]


@tool(effect="read")
async def find_customer(email: str) -> Customer: ...


@tool
async def refund(
    ids: list[str],
    amount: Annotated[float, Field(gt=0)],
    reason: Literal["late", "damaged"] = "late",
    notify: bool = False,
): ...


TOOLS = (
    find_customer,
    refund,
    Tool(name="anything", handler=raise_not_implemented_error, input_schema={"additionalProperties": True}),
)


def collect_diagnostics(engine, *texts):
    workflows = [parse_workflow(text, f"flow{index or ''}.yaml") for index, text in enumerate(texts)]
    return [
        diagnostic
        for linked in link_workflows(workflows, CatalogToolResolver(get_runtime(engine).catalog, texts))
        for diagnostic in linked.diagnostics
    ]


@pytest.mark.parametrize(("text", "expected"), [pytest.param(*case[1:], id=case[0]) for case in CASES])
async def test_each_error_produces_one_diagnostic_line(text, expected):
    async with Engine(*TOOLS) as engine:
        assert [str(diagnostic) for diagnostic in collect_diagnostics(engine, text)] == expected.strip().splitlines()


async def test_suggested_fix_resolves_diagnostic():
    async with Engine(*TOOLS) as engine:
        for _, text, _ in CASES:
            for original_diagnostic in collect_diagnostics(engine, text):
                if match := re.search(r"write: (.*?)(?: \(or =.*)?$", original_diagnostic.message):
                    lines = text.split("\n")
                    lines[original_diagnostic.line - 1] = (
                        re.match(" *", lines[original_diagnostic.line - 1])[0] + match[1]
                    )
                    remaining_diagnostics = collect_diagnostics(engine, "\n".join(lines))
                    assert (original_diagnostic.line, original_diagnostic.rule) not in [
                        (diagnostic.line, diagnostic.rule) for diagnostic in remaining_diagnostics
                    ], original_diagnostic


async def test_types_and_cycles_are_checked_across_workflows():
    async with Engine(*TOOLS) as engine:
        reported_diagnostics = collect_diagnostics(
            engine, "steps: {a: {call: flow1, with: {n: x}, keep: =result.m}}", "input: {n: integer}\noutput: {n: =n}"
        )
        assert [diagnostic.rule for diagnostic in reported_diagnostics] == ["literal", "unknown-field"]
        reported_diagnostics = collect_diagnostics(engine, "steps: {a: {call: flow1}}", "steps: {a: {call: flow}}")
        assert [diagnostic.rule for diagnostic in reported_diagnostics] == ["recursion", "recursion"]
        assert not collect_diagnostics(engine, "steps: {a: {call: flow1}}", "steps: {a: {for: 'x in []', call: flow}}")


async def test_example_jobs_match_real_tool_definitions_and_pass_inline_tests():
    tools = [
        Tool(
            name=build_upstream_name(definition["server"], definition["name"]),
            handler=raise_not_implemented_error,
            input_schema=definition["inputSchema"],
            effect="read" if definition.get("annotations", {}).get("readOnlyHint") else "write",
        )
        for definition in json.loads(get_shared_data_path("mcp-tools/tools.json").read_text())
        if definition["server"] in ("github", "atlassian", "notion", "playwright")
    ]
    jobs = Workflows(ROOT / "examples" / "jobs")
    async with Engine(*tools, jobs) as engine:
        assert (engine.problems, len(jobs.linked)) == ([], 5)
        for workflow in (linked.workflow for linked in jobs.linked.values()):
            assert [await run_case(get_runtime(engine), workflow, case) for case in workflow.inline_tests] == [
                []
            ] * len(workflow.inline_tests)


REFERENCE = re.compile(r"\$(var\d+)((?:\.[^$.]+)*)\$")
JSON_TYPES = {"string": str, "integer": int, "number": (int, float), "boolean": bool, "array": list, "object": dict}


def convert_nestful_schema(fields):
    """Convert `fields` to a JSON Schema, using only the types and constraints that are valid in JSON Schema."""
    properties = {}
    for name, field in fields.items():
        field = field if isinstance(field, dict) else {}
        properties[name] = {"type": field["type"]} if str(field.get("type")) in JSON_TYPES else {}
        if field.get("allowed_values") and isinstance(field["allowed_values"], list):
            properties[name]["enum"] = field["allowed_values"]
    required = [name for name, field in fields.items() if isinstance(field, dict) and field.get("required") is True]
    return {"type": "object", "properties": properties, "required": required}


def parse_key_path(keys):
    return [int(index) if index else key for index, key in re.findall(r"\[(\d+)\]|\.([^.\[]+)", keys)]


def convert_nestful_value(value):
    if isinstance(value, list):
        return [convert_nestful_value(item) for item in value]
    if isinstance(value, dict):
        return {name: convert_nestful_value(item) for name, item in value.items()}
    if not isinstance(value, str) or not REFERENCE.search(value):
        return value
    segments = REFERENCE.split(value)
    paths = [
        label + "".join(f"[{key!r}]" for key in parse_key_path(keys))
        for label, keys in zip(segments[1::3], segments[2::3], strict=True)
    ]
    if REFERENCE.fullmatch(value):
        return f"={paths[0]}"
    return "=" + " + ".join(
        [repr(segments[0]), *(f"str({path}) + {text!r}" for path, text in zip(paths, segments[3::3], strict=True))]
    )


def compute_expected_rules(calls, specs):
    """Return the names of the rules that `calls` violates, computed from `specs` without the checker."""
    violated_rules, results = set(), {}
    for call in calls:
        inputs, outputs = specs.get(call["name"], (None, None))
        if inputs is None and call["name"] != "var_result":
            violated_rules.add("unknown-tool")
        if inputs is not None:
            violated_rules |= {"unknown-argument"} if call["arguments"].keys() - inputs["properties"].keys() else set()
            violated_rules |= {"missing-argument"} if set(inputs["required"]) - call["arguments"].keys() else set()
        for name, value in call["arguments"].items():
            expected_schema = inputs["properties"].get(name, {}) if inputs else {}
            expected_type = expected_schema.get("type")
            references = REFERENCE.findall(json.dumps(value, ensure_ascii=False))
            actual_type = "string" if references and isinstance(value, str) else None
            for label, keys in references:
                source, path = results.get(label), parse_key_path(keys)
                violated_rules |= {"unknown-variable", "order"} if label not in results else set()
                field = source and source["properties"].get(path[0]) if path else source
                container_types = ("array", "string") if path[1:] and isinstance(path[1], int) else ("object",)
                if (
                    source
                    and path
                    and (field is None or (path[1:] and field.get("type", container_types[0]) not in container_types))
                ):
                    violated_rules.add("unknown-field" if field is None or "object" in container_types else "type")
                if isinstance(value, str) and REFERENCE.fullmatch(value):
                    actual_type = field and not path[1:] and field.get("type")
            if (
                expected_type
                and actual_type
                and expected_type != actual_type
                and {expected_type, actual_type} != {"integer", "number"}
            ):
                violated_rules.add("type")
            if not actual_type and not (references and isinstance(value, str)):
                has_type_mismatch = expected_type and (
                    not isinstance(value, JSON_TYPES[expected_type])
                    or isinstance(value, bool) != (expected_type == "boolean")
                )
                violated_rules |= (
                    {"literal", "type"}
                    if has_type_mismatch or value not in expected_schema.get("enum", [value])
                    else set()
                )
        violated_rules |= {"duplicate-key"} if call.get("label") in results else set()
        results.setdefault(call.get("label"), outputs if outputs and outputs["properties"] else None)
    return violated_rules


async def test_only_invalid_nestful_graphs_are_rejected():
    rejected_count = graph_count = 0
    for subset in ("executable", "non-executable-glaive", "non-executable-sgd"):
        specs = {}
        for spec in json.loads(get_shared_data_path(f"nestful/{subset}-spec.json").read_text()):
            parameter_groups = [
                spec.get(key) or {} for key in ("query_parameters", "path_parameters", "parameters", "arguments")
            ]
            inputs = {name: field for group in parameter_groups for name, field in group.items()}
            specs[spec["name"]] = (
                convert_nestful_schema(inputs),
                convert_nestful_schema(spec.get("output_parameters") or {}),
            )
        tools = [
            Tool(name=name, handler=raise_not_implemented_error, input_schema=input_schema, output_schema=output_schema)
            for name, (input_schema, output_schema) in specs.items()
        ]
        async with Engine(*tools) as engine:
            for graph in json.loads(get_shared_data_path(f"nestful/{subset}-data.json").read_text()):
                lines = ["steps:"]
                for call in graph["output"]:
                    arguments = convert_nestful_value(call["arguments"])
                    step = {"call": to_identifier(call["name"]), "with": arguments}
                    is_output = call["name"] == "var_result"
                    lines.append(
                        f"output: {json.dumps(arguments)}" if is_output else f"  {call['label']}: {json.dumps(step)}"
                    )
                reported_diagnostics, expected_rules = (
                    collect_diagnostics(engine, "\n".join(lines)),
                    compute_expected_rules(graph["output"], specs),
                )
                assert {diagnostic.rule for diagnostic in reported_diagnostics} <= expected_rules, (
                    reported_diagnostics,
                    lines,
                )
                assert bool(reported_diagnostics) == bool(expected_rules), (expected_rules, lines)
                graph_count, rejected_count = graph_count + 1, rejected_count + bool(reported_diagnostics)
    assert graph_count == 300
    assert 0 < rejected_count < 200


def test_closest_name_is_suggested_among_thousands():
    names = [f"{verb}_{noun}_{n}" for verb in ("get", "list") for noun in ("order", "user") for n in range(1000)]
    assert format_suggestion("list_usr_731", names) == '; did you mean "list_user_731"?'
    assert format_suggestion("", names) == format_suggestion("zzz", names) == ""
