"""Every consumer of JSON Schema resolves the same reference forms and distinguishes keywords from data."""

from copy import deepcopy

import pytest
from toolplait import Tool
from toolplait.agent.schemas import find_strict_incompatibility, normalize_schema
from toolplait.calls.validate import ArgumentValidator
from toolplait.core.secret_fields import find_secret_fields
from toolplait.serving.openapi import _embed_schema
from toolplait.serving.tool_presentation import MCPToolAdapter
from toolplait.sources.mcp.decoding import get_value_schema
from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.transforms import normalize_references, strip_annotations
from toolplait_common.json_schema.traversal import collect_property_schemas, walk_schema
from toolplait_common.json_schema.validation import compile_schema
from toolplait_sandbox.stubs import collect_parameters
from toolplait_workflows.checking.schemas import convert_schema_to_type

LOGIN = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}, "required": ["pin"]}
REFERENCE_FORMS = {
    "escaped pointer": {"$ref": "#/$defs/a~1b~0c", "$defs": {"a/b~c": LOGIN}},
    "percent-encoded pointer": {"$ref": "#/$defs/a%20b", "$defs": {"a b": LOGIN}},
    "definitions": {"$ref": "#/definitions/a", "definitions": {"a": LOGIN}},
    "anchor": {"$ref": "#login", "$defs": {"a": {"$anchor": "login", **LOGIN}}},
    "id": {"$id": "https://example.test/root", "$ref": "login", "$defs": {"a": {"$id": "login", **LOGIN}}},
}
NESTED_FORMS = {
    "array index": {"$ref": "#/$defs/a/anyOf/0", "$defs": {"a": {"anyOf": [LOGIN]}}},
    "unknown keyword": {"$ref": "#/components/a", "components": {"a": LOGIN}},
    "pointer under a nested id": {
        "$ref": "#/$defs/a",
        "$defs": {"a": {"$id": "https://example.test/a", "$ref": "#/$defs/b", "$defs": {"b": LOGIN}}, "b": {}},
    },
}
ALL_FORMS = REFERENCE_FORMS | NESTED_FORMS


@pytest.mark.parametrize("schema", ALL_FORMS.values(), ids=ALL_FORMS)
def test_constraints_behind_a_reference_reach_every_consumer(schema):
    original = deepcopy(schema)
    assert normalize_schema(schema)["required"] == ["pin"]
    assert find_strict_incompatibility({"type": "object", **schema}) is None or "components" in schema
    assert list(collect_property_schemas(schema)) == ["pin"]
    assert find_secret_fields(schema) == {"pin"}
    assert collect_parameters(schema) == (LOGIN["properties"], ["pin"])
    assert convert_schema_to_type(schema, reading=False).required == {"pin"}
    assert ArgumentValidator("log_in", schema).validate_arguments({"pin": "1"}) == {"pin": "1"}
    assert get_value_schema({"outputSchema": schema}) == schema
    components = {}
    document = _embed_schema(schema, "log_in", components) | {"components": {"schemas": components}}
    for rewritten in (strip_annotations(schema), normalize_references(schema), document):
        validator = compile_schema(rewritten)
        assert validator.is_valid({"pin": "1"})
        assert not validator.is_valid({})
    assert schema == original


@pytest.mark.parametrize("schema", REFERENCE_FORMS.values(), ids=REFERENCE_FORMS)
def test_advertised_output_schema_keeps_a_referenced_definition(schema):
    async def log_in(arguments, context):
        return {}

    tool = Tool(name="log_in", description="Log in.", handler=log_in, output_schema=schema)
    assert MCPToolAdapter(tool).value_schema["required"] == ["pin"]


@pytest.mark.parametrize("name", ["title", "$comment", "$schema", "$id", "$ref", "default", "enum", "items"])
def test_property_names_and_data_are_not_keywords(name):
    schema = {
        "type": "object",
        # The draft 4 bound makes `compile_schema` rewrite the schema.
        "properties": {name: {"type": "integer", "minimum": 0, "exclusiveMinimum": True}, "other": {}},
        "dependentRequired": {name: ["other"]},
        "default": {name: 1, "title": "data"},
    }
    for rewritten in (schema, strip_annotations(schema), normalize_schema(schema), _embed_schema(schema, "tool", {})):
        assert rewritten["default"] == schema["default"]
        validator = compile_schema(rewritten)
        assert validator.is_valid({name: 1, "other": 1})
        assert not validator.is_valid({name: 1})
        assert not validator.is_valid({name: 0, "other": 1})


def test_required_beside_a_reference_adds_to_that_of_the_target():
    schema = {"$ref": "#/$defs/a", "required": ["user"], "$defs": {"a": LOGIN}}
    assert set(collect_parameters(schema)[1]) == set(normalize_schema(schema)["required"]) == {"pin", "user"}


def test_lean_keeps_the_references_of_a_partly_used_definition_resolvable():
    partly_used = {"properties": {"used": LOGIN, "unused": {"$ref": "#/$defs/b"}}}
    schema = {"$ref": "#/$defs/a/properties/used", "$defs": {"a": partly_used, "b": {}}}
    assert strip_annotations(schema) == schema


def test_cyclic_references_are_visited_once():
    schema = {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#"}]}}}
    assert len(walk_schema(schema)) == 3


@pytest.mark.parametrize("reference", ["other.json", "#missing", "#/missing", "#/required/x", "#/type/0/x"])
def test_unresolvable_reference_resolves_to_none(reference):
    assert ReferenceResolver(LOGIN).resolve_uri(reference) is None
