"""Tool listings and results in a format that clients of every protocol version accept.

A client validates structured content against the advertised schema after the tool has run, and raises on a mismatch.
The advertised schema therefore accepts every value that is sent, with any validator.
"""

from typing import Any

from pydantic_core import from_json
from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import DEFINITION_KEYWORDS
from toolplait_common.json_schema.references import ReferenceResolver, format_pointer
from toolplait_common.json_schema.validation import compile_schema

from toolplait.core.results import Result
from toolplait.core.tool import Tool

# The key that wraps a result that does not match its tool's output schema.
UNEXPECTED_RESULT_KEY = "toolplait_unexpected"

# Validators disagree on other keywords, such as `format` and `pattern`. Omitting a keyword only relaxes the schema.
_PORTABLE_KEYWORDS = ("type", "enum", "const", "required", "title", "description")
_SIMPLE_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "title", "description"}
# MCP message parsers limit nesting depth, including that of the envelope.
_ENVELOPE_DEPTH = 8


class MCPToolAdapter:
    """Builds the MCP listing of one tool and the structured content of its results."""

    def __init__(self, tool: Tool) -> None:
        self.value_schema: Schema | None = None
        self._wrapped = True
        if tool.output_schema:
            try:
                portable = _build_portable_schema(tool.output_schema)
                self._wrapped = not (
                    portable.get("type") == "object" and portable.keys() - {"$defs"} <= _SIMPLE_OBJECT_KEYWORDS
                )
                # Clients do not receive `required`, so ignore it when deciding whether they would reject a value.
                self._is_valid = compile_schema(portable if self._wrapped else portable | {"required": []}).is_valid
                self.value_schema = portable or None
            except ValueError, TypeError, AttributeError, RecursionError:
                # An invalid output schema is not advertised, but the tool remains callable.
                pass
        self.listing = self._build_listing(tool)

    def _build_listing(self, tool: Tool) -> dict[str, Any]:
        annotations = {
            **tool.annotations,
            "readOnlyHint": tool.effect == "read",
            "idempotentHint": tool.effect != "write",
        }
        if tool.effect == "read":
            annotations["destructiveHint"] = False
        listing = {
            "name": tool.name,
            "inputSchema": {"type": "object", **tool.input_schema},
            "annotations": annotations,
        }
        if "title" in annotations:
            listing["title"] = annotations["title"]
        if self.value_schema is not None:
            listing["outputSchema"] = self._build_output_schema(dict(self.value_schema))
        return listing

    def _build_output_schema(self, schema: Schema) -> Schema:
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"result": schema}, **definitions}
        schema.pop("required", None)
        if schema.get("additionalProperties", True) in (True, {}):
            return schema
        unexpected_schema = {"description": "Present, and alone, only if the result is not of the declared shape."}
        return schema | {"properties": {**schema.get("properties", {}), UNEXPECTED_RESULT_KEY: unexpected_schema}}

    def build_structured_content(self, result: Result) -> dict[str, Any] | None:
        """Return the structured content for the successful `result`, or None."""
        if result.json[:1] not in b"[{":
            value = result.value
        else:
            try:
                value = from_json(b"%b%b%b" % (b"[" * _ENVELOPE_DEPTH, result.json, b"]" * _ENVELOPE_DEPTH))
            except ValueError:
                return {UNEXPECTED_RESULT_KEY: result.json.decode()}
            for _ in range(_ENVELOPE_DEPTH):
                (value,) = value
        if self.value_schema is not None:
            if not self._is_valid(value):
                return {UNEXPECTED_RESULT_KEY: value}
            return {"result": value} if self._wrapped else value
        if isinstance(value, dict):
            return value
        # Some clients display structured content instead of the blocks, and would drop the image.
        return None if has_media(result) and not isinstance(value, list) else {"result": value}


def has_media(result: Result) -> bool:
    """Return whether `result` has a content block that is not text."""
    return any(block.get("type") != "text" for block in result.content_blocks or ())


def _build_portable_schema(schema: Schema) -> Schema:
    """Return `schema` reduced to the keywords that have the same meaning in every draft and validator."""
    resolver = ReferenceResolver(schema)
    definitions: Schema = {}
    for keyword in DEFINITION_KEYWORDS:
        for name, definition in schema.get(keyword, {}).items():
            unique_name = name
            while unique_name in definitions:
                unique_name += "_"
            definitions[unique_name] = definition
    reference_names = {id(definition): name for name, definition in definitions.items() if isinstance(definition, dict)}

    def convert_subschema(subschema: Any) -> Schema:
        if not isinstance(subschema, dict):
            return {}
        if (container_key := reference_names.get(id(resolver.resolve_reference(subschema)))) is not None:
            return {"$ref": format_pointer(("$defs", container_key))}
        converted = {key: subschema[key] for key in _PORTABLE_KEYWORDS if key in subschema}
        if "properties" in subschema:
            converted["properties"] = {
                name: convert_subschema(child) for name, child in subschema["properties"].items()
            }
        if "additionalProperties" in subschema and "patternProperties" not in subschema:
            additional_properties = subschema["additionalProperties"]
            converted["additionalProperties"] = (
                additional_properties
                if isinstance(additional_properties, bool)
                else convert_subschema(additional_properties)
            )
        if "items" in subschema and "prefixItems" not in subschema:
            converted["items"] = convert_subschema(subschema["items"])
        for source_keyword, target_keyword in (("allOf", "allOf"), ("oneOf", "anyOf"), ("anyOf", "anyOf")):
            if source_keyword in subschema:
                converted[target_keyword] = [convert_subschema(child) for child in subschema[source_keyword]]
        return converted

    shared = {name: convert_subschema(definition) for name, definition in definitions.items()}
    root_home = reference_names.get(id(resolver.resolve_reference(schema)))
    root = convert_subschema(schema) if root_home is None else shared[root_home]
    return root | {"$defs": shared} if root and shared else root
