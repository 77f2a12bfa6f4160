"""Build an editor JSON Schema for workflow files from the configured tools. `check` remains authoritative."""

from collections.abc import Mapping
from typing import Any

from toolplait_common.json_schema import Schema

from toolplait_workflows.checking.arguments import ToolSignature
from toolplait_workflows.checking.schemas import convert_type_to_schema
from toolplait_workflows.checking.types import StaticType
from toolplait_workflows.parsing.fields import TYPES
from toolplait_workflows.parsing.inline_tests import ERROR_CODES
from toolplait_workflows.parsing.steps import STEP_KINDS
from toolplait_workflows.tool_metadata import ToolMetadata

_MAX_DEPTH = 4


def _build_ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _build_object_schema(properties: Mapping[str, tuple[Schema, str]], **keywords: Any) -> Schema:
    # Draft 7 ignores the sibling keywords of a $ref.
    described = {
        name: ({"allOf": [schema]} if "$ref" in schema else schema) | {"description": description}
        for name, (schema, description) in properties.items()
    }
    return {"type": "object", "properties": described, "additionalProperties": False, **keywords}


def _allow_expression(schema: Schema) -> Schema:
    return {"anyOf": [schema, _build_ref("expression")]}


_STRING: Schema = {"type": "string"}
_MAPPING: Schema = {"type": "object"}
_DURATION: Schema = {"type": ["string", "number"]}
_CONDITION = _allow_expression({"type": "boolean"})
_BLOCK = {
    "steps": (_build_ref("steps"), "Steps by name. They mean what they would if run from top to bottom."),
    "output": ({}, "The value. Without it, the value is that of the last step."),
    "finally": (_build_ref("steps"), "Steps that run at the end, whether or not the others failed."),
    "timeout": (_DURATION, "A time limit, such as 20s."),
    "description": (_STRING, "What it does, and when not to use it."),
}
_AGAIN = {
    "while": (_CONDITION, "Call again as long as this is true. It sees result and results."),
    "with": (_allow_expression(_MAPPING), "Arguments for the next call, merged into the step's own."),
    "every": (_DURATION, "The delay between calls. It makes the step a poll, whose value is the last result."),
    "max": (_allow_expression({"type": "integer", "minimum": 1}), "The maximum number of calls; 100 by default."),
    "on_max": ({"enum": ["fail", "stop"]}, "What reaching max does."),
}
_STEP = _BLOCK | {
    "call": (_build_ref("tool"), "The tool or workflow to call."),
    "with": (_allow_expression(_MAPPING), "The arguments."),
    "keep": ({}, "The step's value, made from result, results, text or blocks."),
    "value": ({}, "Compute a value."),
    "wait": (_DURATION, "Pause, such as 5s."),
    "check": (_CONDITION, "Fail with check_failed unless this is true."),
    "message": (_STRING, "The error message of a failed check."),
    "ask": (_STRING, "Ask the user. If they decline, the step fails with denied."),
    "form": (_build_ref("fields"), "Typed values to ask for."),
    "if": (_CONDITION, "Run the step only if this is true."),
    "else": ({}, "The value of the step when it is skipped."),
    "otherwise": (_build_ref("step"), "A step to run if the condition is false."),
    "for": (_STRING, "NAME in LIST, with an optional if CONDITION."),
    "parallel": (
        {"type": ["boolean", "integer"]},
        "How many items run concurrently, or that a block's writes may overlap.",
    ),
    "again": (_build_object_schema(_AGAIN, required=["while"]), "Paging and polling."),
    "retry": ({"type": "integer", "minimum": 0}, "How often to retry a failure that is transient and safe to retry."),
    "on_error": ({"enum": ["fail", "collect"]}, "With collect, the value is {ok, value, error}."),
    "undo": (_build_ref("step"), "A step that reverses this one if the run fails. It sees result."),
    "after": ({"type": ["string", "array"], "items": _STRING}, "Steps above that must finish first."),
}
_INLINE_TEST = {
    "name": (_STRING, "What the test shows."),
    "input": (_MAPPING, "The workflow's arguments."),
    "mock": (_MAPPING, "By tool, the value of every call, or {error: ...}."),
    "replies": (_MAPPING, "By tool, a list of replies, each with any of with, value, text, blocks and error."),
    "answer": ({"type": ["boolean", "object"]}, "The answer to every ask, or answers by step."),
    "now": (_STRING, "The time that now() returns."),
    "expect": ({}, "The output."),
    "error": (
        {"anyOf": [{"enum": list(ERROR_CODES)}, _MAPPING]},
        "The error's code, or its code and part of its message.",
    ),
    "writes": ({"type": "array"}, "The writes, in order: each a tool, or a tool with some of its arguments."),
}
_WORKFLOW = _BLOCK | {
    "name": (_STRING, "The tool's name. Without it, that of the file."),
    "version": ({"enum": [1, "1"]}, "The version of the language."),
    "input": (_build_ref("fields"), "Inputs by name, each a type or a JSON Schema."),
    "parallel": ({"type": "boolean"}, "Let the writes overlap."),
    "tests": ({"type": "array", "items": _build_object_schema(_INLINE_TEST)}, "Run by `toolplait test`."),
}


def build_editor_schema(tools: Mapping[ToolMetadata, str]) -> Schema:
    """Return the JSON Schema for workflow files.

    `tools` maps each tool to its description. If `tools` is empty, any tool name is accepted.
    """
    type_name = {"enum": [*TYPES, "any"]}
    field = {"properties": {"type": {"anyOf": [type_name, {"type": "array"}]}, "optional": {"type": "boolean"}}}
    step = _build_object_schema(_STEP, anyOf=[{"required": [kind]} for kind in STEP_KINDS])
    names = {"enum": [tool.name for tool in tools], "enumDescriptions": [text[:300] for text in tools.values()]}
    definitions = {
        "expression": {"type": "string", "pattern": "^=([^=]|$)"},
        "tool": names if tools else _STRING,
        "fields": {
            "type": "object",
            "additionalProperties": {"anyOf": [type_name, {"type": "array"}, _MAPPING | field]},
        },
        "steps": {"type": "object", "additionalProperties": _build_ref("step")},
        "step": step | ({"allOf": list(map(_build_arguments_schema, tools))} if tools else {}),
    }
    root_schema = _build_object_schema(
        _WORKFLOW, patternProperties={r"^(x-|\.|\$schema$)": {}}, definitions=definitions
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "toolplait workflow", **root_schema}


def _build_arguments_schema(tool: ToolMetadata) -> Schema:
    parameters = ToolSignature(tool).parameters_type
    arguments = _build_schema_with_expressions(parameters, 0)
    for name, declared in (tool.input_schema or {}).get("properties", {}).items():
        if isinstance(declared, dict) and "description" in declared:
            arguments["properties"][name]["description"] = declared["description"]
    then: Schema = {"properties": {"with": _allow_expression(arguments)}}
    if parameters.required:
        then["required"] = ["with"]
    return {"if": {"properties": {"call": {"const": tool.name}}, "required": ["call"]}, "then": then}


def _build_schema_with_expressions(expected: StaticType, depth: int) -> Schema:
    """Return the schema of `expected`, allowing an expression for each nested value."""
    schema = convert_type_to_schema(StaticType(expected.kinds))
    if expected.choices and expected.kinds == {"string"}:
        schema["enum"] = sorted(expected.choices)
    if depth < _MAX_DEPTH and expected.items is not None and "array" in expected.kinds:
        schema["items"] = _allow_expression(_build_schema_with_expressions(expected.items, depth + 1))
    if depth < _MAX_DEPTH and (expected.fields or expected.closed):
        schema["properties"] = {
            name: {
                "anyOf": [
                    _build_schema_with_expressions(field_type, depth + 1),
                    _build_ref("expression"),
                    {"type": "null"},
                ]
            }
            for name, field_type in expected.fields.items()
        }
        schema |= {"required": sorted(expected.required), "additionalProperties": not expected.closed}
    return schema
