"""Tests for `input` as a complete JSON Schema, and as fields whose names are schema keywords."""

import json

import pytest
from toolplait_workflows.parsing.workflow import parse_workflow

from tests.workflows.harness import run_workflow

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def parse_input(schema):
    return parse_workflow(json.dumps({"input": schema, "output": 1}), "flow.json")


@pytest.mark.parametrize(
    "keywords",
    [
        {"title": "Greeting"},
        {"title": "string", "description": "Whom to greet."},
        {"$schema": "https://json-schema.org/draft/2020-12/schema"},
        {"additionalProperties": True},
        {"$defs": {"Name": {"type": "string"}}, "properties": {"name": {"$ref": "#/$defs/Name"}}},
    ],
    ids=str,
)
async def test_complete_schema_declares_its_properties(tmp_path, keywords):
    result, _ = await run_workflow(tmp_path, f"input: {json.dumps(SCHEMA | keywords)}\noutput: =name", {"name": "Ada"})
    assert result.value == "Ada"


@pytest.mark.parametrize(
    "fields",
    [
        {"title": "string", "type": "string"},
        {"type": "object", "title": {"type": "string"}, "description": "string"},
        {"type": "object", "properties": {"type": "array"}},
    ],
    ids=str,
)
def test_fields_may_have_the_names_of_keywords(fields):
    assert list(parse_input(fields).inputs.schema["properties"]) == list(fields)


def test_unknown_keyword_in_complete_schema_is_reported():
    (diagnostic,) = parse_input(SCHEMA | {"age": "integer"}).diagnostics
    assert '"age" is not a keyword of an object schema' in str(diagnostic)


async def test_additional_argument_is_accepted(tmp_path):
    text = f"input: {json.dumps(SCHEMA | {'additionalProperties': True})}\noutput: =name"
    assert (await run_workflow(tmp_path, text, {"name": "Ada", "age": 36}))[0].value == "Ada"
