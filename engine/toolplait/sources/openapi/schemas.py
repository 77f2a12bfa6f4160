"""Convert Swagger 2 and OpenAPI 3 schemas to self-contained JSON Schema."""

import re
from functools import lru_cache
from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import (
    DEFINITION_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SINGLE_SCHEMA_KEYWORDS,
    list_subschemas,
)
from toolplait_common.json_schema.validation import compile_schema

from toolplait.sources.openapi.document import InvalidDocumentError, OpenAPIDocument

_JSON_TYPES = frozenset({"string", "number", "integer", "boolean", "array", "object", "null"})
_NUMBER_TYPES = (int, float)
# The keywords that are copied, with their required types. Handwritten documents often use wrong types.
_COPIED_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(("description", "format", "contentMediaType", "contentEncoding"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), _NUMBER_TYPES),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), (int,)),
    **dict.fromkeys(("minContains", "maxContains"), (int,)),
    **dict.fromkeys(("uniqueItems", "readOnly", "writeOnly", "deprecated"), (bool,)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict, type(None))),
    "enum": (list,),
    "dependentRequired": (dict,),
}
# The conversion drops the subtracted keywords. Keeping one would change the definitions that users have pinned.
_SUBSCHEMA_KEYWORDS = SINGLE_SCHEMA_KEYWORDS - {"additionalItems", "contentSchema"}
_SCHEMA_MAP_KEYWORDS = SCHEMA_MAP_KEYWORDS - {"dependencies", *DEFINITION_KEYWORDS}
_DEFS_PREFIX = "#/$defs/"


class SchemaConverter:
    """Converts a document's schemas. Each named schema is converted once and shared by the tools that use it.

    `omitted_keyword` is `readOnly` for requests and `writeOnly` for responses: such a property is never required.
    """

    def __init__(self, document: OpenAPIDocument, omitted_keyword: str) -> None:
        self._document = document
        self._omitted_keyword = omitted_keyword
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._converted: dict[str, tuple[Any, list[str]]] = {}

    def convert_schema(self, schema: Any) -> Any:
        """Convert `schema` to JSON Schema with references to `#/$defs/`, which `bundle_definitions` adds."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        converted: Schema = {}
        for key, value in schema.items():
            if key in _COPIED_KEYWORDS:
                if type(value) in _COPIED_KEYWORDS[key]:
                    converted[key] = value
            elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                converted[key] = {name: self.convert_schema(subschema) for name, subschema in value.items()}
            elif (key in SCHEMA_LIST_KEYWORDS or key == "items") and isinstance(value, list):
                if value:
                    converted["prefixItems" if key == "items" else key] = [
                        self.convert_schema(subschema) for subschema in value
                    ]
            elif key in _SUBSCHEMA_KEYWORDS:
                converted[key] = self.convert_schema(value)
            elif key == "type":
                converted |= _convert_type(value)
            elif key == "pattern" and isinstance(value, str) and _is_valid_pattern(value):
                converted[key] = value
        if isinstance(schema.get("required"), list):
            names = dict.fromkeys(name for name in schema["required"] if isinstance(name, str))
            if required := [name for name in names if not self._is_omitted(schema, name)]:
                converted["required"] = required
        # Published `oneOf` branches often overlap or rely on a discriminator, so enforcing exactly one would reject
        # valid calls.
        if "oneOf" in converted and "anyOf" not in converted:
            converted["anyOf"] = converted.pop("oneOf")
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if schema.get(exclusive) is True and bound in converted:
                converted[exclusive] = converted.pop(bound)
        if isinstance(schema.get("$ref"), str):
            converted = self._convert_reference(schema["$ref"], converted)
        return (
            _make_schema_nullable(converted)
            if schema.get("nullable") is True or schema.get("x-nullable") is True
            else converted
        )

    def _is_omitted(self, schema: Schema, name: str) -> bool:
        fields = schema.get("properties")
        return (
            isinstance(fields, dict)
            and self._document.resolve_references(fields.get(name)).get(self._omitted_keyword) is True
        )

    def _convert_reference(self, reference: str, siblings: Schema) -> Schema:
        if not self._document.uses_json_schema:
            siblings = {key: siblings[key] for key in ("description", "default") if key in siblings}
        target = self._document.resolve_references({"$ref": reference})
        # Inline primitive schemas, for which a reference is harder to read than the schema.
        is_primitive = (
            target.keys().isdisjoint(_SUBSCHEMA_KEYWORDS | SCHEMA_LIST_KEYWORDS | _SCHEMA_MAP_KEYWORDS)
            and len(target.get("enum") or ()) <= 20
        )
        if is_primitive and (target.keys() & siblings.keys()) <= {"description", "default"}:
            return {**self.convert_schema(target), **siblings}
        if reference not in self._names:
            name = stem = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2]) or "_"
            while name in self._references:
                name = f"{stem}_{len(self._references)}" if name == stem else f"{name}_"
            self._names[reference], self._references[name] = name, reference
        return {"$ref": _DEFS_PREFIX + self._names[reference], **siblings}

    def _get_named_schema(self, name: str) -> tuple[Any, list[str]]:
        if name not in self._converted:
            schema = self.convert_schema(self._document.get_reference_target(self._references[name]))
            self._converted[name] = (schema, _collect_reference_names(schema))
        return self._converted[name]

    def dereference_schema(self, schema: Any) -> Schema:
        """Return the converted `schema` with a top-level `$ref` replaced by its target."""
        for _ in range(len(self._names) + 1):
            if not isinstance(schema, dict):
                return {}
            if "$ref" not in schema or not schema.keys() <= {"$ref", "description", "default"}:
                return schema
            target = self._get_named_schema(schema["$ref"].removeprefix(_DEFS_PREFIX))[0]
            siblings = {key: value for key, value in schema.items() if key != "$ref"}
            schema = target | siblings if isinstance(target, dict) else target
        raise InvalidDocumentError("the `$ref` chain is circular")

    def bundle_definitions(self, schema: Schema) -> Schema:
        definitions = {}
        queue = _collect_reference_names(schema)
        for name in queue:
            if name not in definitions:
                definitions[name], referenced_names = self._get_named_schema(name)
                queue += referenced_names
        return schema | {"$defs": definitions} if definitions else schema


def _convert_type(value: Any) -> Schema:
    if value == "file":
        return {"type": "string", "format": "binary"}
    types = list(dict.fromkeys(map(str, value if isinstance(value, list) else [value])))
    return {"type": types if len(types) > 1 else types[0]} if types and _JSON_TYPES.issuperset(types) else {}


def _make_schema_nullable(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        annotations: Schema = {key: schema[key] for key in ("description", "default") if key in schema}
        return {
            "anyOf": [{key: schema[key] for key in schema if key not in annotations}, {"type": "null"}],
            **annotations,
        }
    types = schema.get("type", "null")
    if "null" not in types:
        schema = schema | {"type": [*([types] if isinstance(types, str) else types), "null"]}
    return schema | {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else schema


@lru_cache(maxsize=4096)
def _is_valid_pattern(pattern: str) -> bool:
    """Return whether `pattern` compiles. Patterns in Java or .NET syntax are validated only by the service."""
    try:
        compile_schema({"pattern": pattern})
    except ValueError:
        return False
    return True


def _collect_reference_names(schema: Any) -> list[str]:
    names = []
    queue = [schema]
    for subschema in queue:
        if isinstance(subschema, dict) and "$ref" in subschema:
            names.append(subschema["$ref"].removeprefix(_DEFS_PREFIX))
        queue += list_subschemas(subschema)
    return names
