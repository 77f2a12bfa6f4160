import json
from copy import deepcopy
from typing import Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field
from toolplait import Engine, tool
from toolplait.agent.model import ModelToolDefinition
from toolplait.agent.schemas import (
    build_function_schema,
    find_strict_incompatibility,
    function_schemas,
    normalize_schema,
)

from tests.agent.endpoint import build_call_reply
from tests.agent.provider_validation import check_schema
from tests.agent.support_tools import build_agent, run_task
from tests.support.paths import get_shared_data_path

STRING_SCHEMA, INTEGER_SCHEMA = {"type": "string"}, {"type": "integer"}


def build_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


# Each entry is a schema and arguments that are valid for it.
EDGE_CASE_SCHEMAS = {
    "root anyOf": (
        {"anyOf": [build_object_schema("id", id=INTEGER_SCHEMA), build_object_schema("email", email=STRING_SCHEMA)]},
        {"id": 1},
    ),
    "root oneOf of references": (
        {
            "oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}],
            "$defs": {
                "a": build_object_schema("kind", kind={"const": "a"}),
                "b": build_object_schema("kind", "n", kind={"const": "b"}, n=INTEGER_SCHEMA),
            },
        },
        {"kind": "b", "n": 1},
    ),
    "root allOf": (
        {"allOf": [build_object_schema("a", a=STRING_SCHEMA), build_object_schema("b", b=STRING_SCHEMA)]},
        {"a": "", "b": ""},
    ),
    "root reference": (
        {"$ref": "#/$defs/n", "$defs": {"n": build_object_schema(next={"$ref": "#/$defs/n"})}},
        {"next": {}},
    ),
    "root not": (build_object_schema(a=STRING_SCHEMA, b=STRING_SCHEMA) | {"not": {"required": ["a", "b"]}}, {"a": ""}),
    "array with no items": (
        build_object_schema(rows={"type": "array", "items": {"type": "array"}}),
        {"rows": [[1, "a"]]},
    ),
    "no properties": ({}, {}),
    "boolean schemas": (build_object_schema(anything=True, never=False), {"anything": [1]}),
    "draft 4": (
        build_object_schema(
            "pair",
            pair={"type": "array", "items": [STRING_SCHEMA, INTEGER_SCHEMA], "additionalItems": False},
            size={"type": "number", "minimum": 0, "exclusiveMinimum": True},
        )
        | {"$schema": "http://json-schema.org/draft-04/schema#"},
        {"pair": ["a", 1], "size": 0.5},
    ),
    "odd names": (
        build_object_schema("$filter", **{"$filter": STRING_SCHEMA, "page[size]": INTEGER_SCHEMA}),
        {"$filter": "a", "page[size]": 1},
    ),
    "names that are keywords": (
        build_object_schema("id", id=STRING_SCHEMA, items=INTEGER_SCHEMA, type=STRING_SCHEMA),
        {"id": "a", "items": 1},
    ),
}


async def test_unsupported_schemas_are_adapted_and_still_enforced(endpoint, support_tools):
    tools = [
        support_tools.build_raw_tool(f"t{n}", schema, effect="read")
        for n, (schema, _) in enumerate(EDGE_CASE_SCHEMAS.values())
    ]
    original_schemas = deepcopy(EDGE_CASE_SCHEMAS)
    endpoint.queue_replies(build_call_reply("t0"), build_call_reply("t0", email="a@example.com"), "Done.")
    assert (await run_task(endpoint, tools)).ok
    assert len(endpoint.get_tools()) == len(EDGE_CASE_SCHEMAS)
    assert "at least one of these forms: (id); (email)" in json.dumps(endpoint.get_tools()["t0"])
    assert endpoint.get_tool_results()[0].startswith("invalid_arguments")
    assert support_tools.calls == [("t0", {"email": "a@example.com"})]
    assert original_schemas == EDGE_CASE_SCHEMAS


@pytest.mark.parametrize(("schema", "arguments"), EDGE_CASE_SCHEMAS.values(), ids=EDGE_CASE_SCHEMAS)
def test_adapted_schema_accepts_and_declares_the_original_arguments(schema, arguments):
    assert jsonschema_rs.is_valid(schema, arguments)
    assert jsonschema_rs.is_valid(normalize_schema(schema), arguments)
    assert arguments.keys() <= normalize_schema(schema)["properties"].keys()
    assert jsonschema_rs.is_valid(
        build_function_schema(ModelToolDefinition("t", "", schema), "anthropic")["input_schema"], arguments
    )


class Line(BaseModel):
    sku: str
    count: int = Field(default=1, ge=1, le=9)
    note: str | None = None


async def test_strict_is_opt_in_and_the_pipeline_validates_dropped_constraints(endpoint, support_tools):
    orders = []

    @tool(strict=True)
    async def order(lines: list[Line], speed: Literal["slow", "fast"] = "slow") -> None:
        orders.append((lines, speed))

    @tool(strict=True)
    async def tag(labels: dict[str, str]) -> None: ...

    null_fields = {} if endpoint.provider == "anthropic" else {"count": None, "note": None}
    endpoint.queue_replies(
        build_call_reply("order", lines=[{"sku": "a", "count": 10}]),
        build_call_reply("order", lines=[{"sku": "a", **null_fields}], speed=None),
    )
    endpoint.queue_replies("Done.")
    await run_task(endpoint, [order, tag, *support_tools.tools])
    strict = [
        name
        for name, definition in endpoint.get_tools().items()
        if definition.get("function", definition).get("strict")
    ]
    assert strict == ["order"]
    assert "maximum of 9" in endpoint.get_tool_results()[0]
    assert orders == [([Line(sku="a")], "slow")]


async def test_tools_above_the_provider_strict_limit_are_sent_as_non_strict(claude, support_tools, caplog):
    claude.model = "anthropic:claude-haiku-5-5"
    claude.queue_replies("Hello.")
    tools = [support_tools.build_raw_tool(f"t{n}", build_object_schema("a", a=STRING_SCHEMA)) for n in range(22)]
    async with Engine(*tools, tools={"t*": {"strict": True}}) as engine:
        assert (await build_agent(claude, engine).run("Hi.")).ok
    assert sum("strict" in definition for definition in claude.get_tools().values()) == 20
    assert "t21 is not strict" in caplog.text


@pytest.mark.parametrize(
    ("schema", "expected_incompatibility"),
    [
        (build_object_schema("a", a=STRING_SCHEMA, b=INTEGER_SCHEMA | {"minimum": 1}), None),
        (build_object_schema(filters={"type": "object"}), '"filters" is a free-form map'),
        (build_object_schema(rows={"type": "array"}), '"rows[]" has no type'),
        (EDGE_CASE_SCHEMAS["root reference"][0], '"next.next" contains itself'),
        (
            build_object_schema(owner={"type": ["string", "null"]}),
            '"owner" can be null or omitted, and strict mode has only null',
        ),
    ],
)
def test_strict_mode_incompatibility_is_reported(schema, expected_incompatibility):
    assert find_strict_incompatibility(schema) == expected_incompatibility


def test_tools_can_be_exported_for_a_custom_loop(support_tools):
    (anthropic,), (chat,) = (function_schemas(support_tools.tools[:1], format) for format in ("anthropic", "openai"))
    assert (anthropic["name"], anthropic["description"]) == ("look_up", "Find a customer.")
    assert chat["function"]["parameters"] == anthropic["input_schema"]


@pytest.mark.full
@pytest.mark.parametrize("strict", [False, True])
def test_every_real_definition_is_acceptable_to_both_providers(strict):
    schemas = [
        definition["inputSchema"]
        for definition in json.loads((get_shared_data_path("mcp-tools") / "tools.json").read_bytes())
    ]
    assert len(schemas) > 800
    for schema in schemas:
        for format, key in (("anthropic", "input_schema"), ("responses", "parameters")):
            sent = build_function_schema(ModelToolDefinition("t", "", schema, strict), format)
            check_schema("t", sent[key], strict=sent.get("strict"), openai=format != "anthropic")


_RECURSIVE_SCHEMA = {"type": "object", "properties": {"next": {"$ref": "#/oneOf/0/properties/a"}}}


@pytest.mark.parametrize(
    "schema",
    [
        {
            "oneOf": [
                {"properties": {"a": _RECURSIVE_SCHEMA}},
                {"properties": {"b": {"$ref": "#/oneOf/0/properties/a"}}},
            ]
        },
        {"properties": {"a b": {"type": "object"}, "b": {"$ref": "#/properties/a%20b"}}},
        {
            "properties": {
                "a": {"type": "array", "items": [{"type": "object"}]},
                "b": {"$ref": "#/properties/a/items/0"},
            }
        },
    ],
    ids=["into a branch of the root", "to a name that is described in words", "into an old tuple"],
)
def test_reference_still_resolves_in_the_adapted_schema(support_tools, schema):
    (sent,) = function_schemas([support_tools.build_raw_tool("job", schema)], "anthropic")
    validator = jsonschema_rs.validator_for(sent["input_schema"])
    assert validator.is_valid({"b": {}})
    assert not validator.is_valid({"b": 1})
