"""Convert between JSON Schema and static types."""

from dataclasses import replace
from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.references import ReferenceResolver

from toolplait_workflows.checking.types import (
    ANY,
    KINDS,
    NULL,
    NUMERIC,
    STRING,
    StaticType,
    build_union,
    infer_literal_type,
)

_MAX_DEPTH = 40
_CONDITIONAL_KEYWORDS = frozenset({"if", "dependentSchemas", "dependencies"})
_COMBINING_KEYWORDS = _CONDITIONAL_KEYWORDS | {"$ref", "allOf", "anyOf", "oneOf", "nullable"}
_CONTAINER_KEYWORDS = frozenset({"properties", "items", "required", "additionalProperties"})
_MAX_OUTPUT_SCHEMA_NODES = 1000


def convert_schema_to_type(schema: Any, *, reading: bool) -> StaticType:
    """Convert `schema` to a static type.

    If `reading` is true, an object with declared properties is closed by default, because an undeclared field is
    probably misspelled. If `reading` is false, objects are open by default.
    """
    return _SchemaReader(schema, reading).read_schema(schema, 0)


class _SchemaReader:
    """Converts a schema to a type. Accepts any JSON, because upstream output schemas are not validated."""

    def __init__(self, root: Any, reading: bool) -> None:
        self._resolver = ReferenceResolver(root)
        self._reading = reading
        self._cache: dict[int, StaticType] = {}

    def read_schema(self, schema: Any, depth: int) -> StaticType:
        if not isinstance(schema, dict) or not schema or depth > _MAX_DEPTH:
            return ANY
        if id(schema) not in self._cache:
            # A recursive reference resolves to ANY.
            self._cache[id(schema)] = ANY
            self._cache[id(schema)] = self._read_combined_schema(schema, depth + 1)
        return self._cache[id(schema)]

    def _read_combined_schema(self, schema: Schema, depth: int) -> StaticType:
        combined_type = self._read_local_keywords(schema, depth)
        if _COMBINING_KEYWORDS.isdisjoint(schema):
            return combined_type
        for subschema in (self._resolver.resolve_reference(schema), *_get_typed_keyword(schema, "allOf", list)):
            combined_type = self._intersect_types(combined_type, self.read_schema(subschema, depth))
        for key in ("anyOf", "oneOf"):
            if branches := [
                self._intersect_types(combined_type, self.read_schema(subschema, depth))
                for subschema in _get_typed_keyword(schema, key, list)
            ]:
                combined_type = build_union(branches)
        if (
            "object" in combined_type.kinds
            and combined_type is not ANY
            and not _CONDITIONAL_KEYWORDS.isdisjoint(schema)
        ):
            combined_type = replace(combined_type, closed=False)
        return build_union([combined_type, NULL]) if schema.get("nullable") is True else combined_type

    def _read_local_keywords(self, schema: Schema, depth: int) -> StaticType:
        enum_values = [schema["const"]] if "const" in schema else _get_typed_keyword(schema, "enum", list)
        if enum_values and not any(isinstance(enum_value, list | dict) for enum_value in enum_values):
            string_values = frozenset(enum_value for enum_value in enum_values if isinstance(enum_value, str))
            return StaticType(
                build_union(
                    infer_literal_type("" if isinstance(enum_value, str) else enum_value) for enum_value in enum_values
                ).kinds,
                choices=string_values,
            )
        declared_type = schema.get("type")
        kinds = frozenset(
            kind for kind in (declared_type if isinstance(declared_type, list) else [declared_type]) if kind in KINDS
        )
        kinds |= NUMERIC if "number" in kinds else frozenset()
        if _CONTAINER_KEYWORDS.isdisjoint(schema) and kinds.isdisjoint(("array", "object")):
            return StaticType(kinds) if kinds else ANY
        properties, additional_properties = (
            _get_typed_keyword(schema, "properties", dict),
            schema.get("additionalProperties"),
        )
        closed = additional_properties is False or (
            self._reading and additional_properties is None and bool(properties)
        )
        required = [name for name in _get_typed_keyword(schema, "required", list) if isinstance(name, str)]
        # A required key exists even if `properties` does not declare it.
        undeclared_fields = {name: ANY for name in required if self._reading and name not in properties}
        return StaticType(
            kinds or ANY.kinds,
            items=None if "prefixItems" in schema else self.read_schema(schema.get("items"), depth),
            fields={name: self.read_schema(subschema, depth) for name, subschema in properties.items()}
            | undeclared_fields,
            required=frozenset(required),
            closed=closed and not schema.get("patternProperties") and not schema.get("unevaluatedProperties"),
            others=None if schema.get("patternProperties") else self.read_schema(additional_properties, depth),
            keys=STRING,
        )

    def _intersect_types(self, left: StaticType, right: StaticType) -> StaticType:
        if left is ANY or right is ANY or left is right:
            return right if left is ANY else left
        fields = {**left.fields, **right.fields}
        fields |= {
            name: self._intersect_types(left.fields[name], right.fields[name])
            for name in left.fields
            if name in right.fields
        }
        return StaticType(
            (left.kinds & right.kinds) or ANY.kinds,
            items=self._intersect_types(left.item_type, right.item_type),
            fields=fields,
            required=left.required | right.required,
            closed=left.closed or right.closed,
            keys=STRING,
            choices=left.choices if right.choices is None else right.choices,
        )


def _get_typed_keyword(schema: Schema, key: str, kind: type[Any]) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def convert_type_to_schema(static_type: StaticType, max_nodes: int = _MAX_OUTPUT_SCHEMA_NODES) -> Schema:
    """Return a schema of about `max_nodes` nodes or fewer that accepts every value of `static_type`."""
    kinds = [
        kind
        for kind in KINDS
        if kind in static_type.kinds and not (kind == "integer" and "number" in static_type.kinds)
    ]
    if not kinds or static_type.kinds == ANY.kinds:
        return {}
    schema: Schema = {"type": kinds[0] if len(kinds) == 1 else kinds}
    if "array" in kinds and (items := convert_type_to_schema(static_type.item_type, max_nodes - 1)):
        schema["items"] = items
    if "object" in kinds and len(static_type.fields) < max_nodes:
        max_field_nodes = (
            max_nodes if static_type.node_count <= max_nodes else max_nodes // max(len(static_type.fields), 1)
        )
        if static_type.fields:
            schema["properties"] = {
                name: convert_type_to_schema(field_type, max_field_nodes)
                for name, field_type in static_type.fields.items()
            }
        if required := [name for name in static_type.fields if name in static_type.required]:
            schema["required"] = required
        if not static_type.closed and (
            (additional_schema := convert_type_to_schema(static_type.others or ANY, max_field_nodes))
            or static_type.fields
        ):
            schema["additionalProperties"] = additional_schema or True
    return schema
