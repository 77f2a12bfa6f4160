"""Find the properties that a JSON Schema marks as secret."""

from typing import Any

from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.traversal import walk_schema

from toolplait.core.json_codec import encode

# Keywords whose subschemas apply to the field's value, or to its unnamed child values.
_SAME_FIELD_KEYWORDS = (
    *("anyOf", "oneOf", "allOf", "then", "else", "items", "prefixItems", "contains"),
    *("additionalItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "patternProperties"),
)


def find_secret_fields(schema: Any) -> frozenset[str]:
    """Return the names of the properties, at any depth, that `schema` marks `writeOnly` or `format: password`."""
    text = encode(schema)
    if not isinstance(schema, dict) or (b"writeOnly" not in text and b'"password"' not in text):
        return frozenset()
    resolver = ReferenceResolver(schema)
    return frozenset(
        name
        for subschema in walk_schema(schema, resolver)
        if isinstance(subschema.get("properties"), dict)
        for name, field in subschema["properties"].items()
        if _is_secret_field(field, resolver)
    )


def _is_secret_field(field: Any, resolver: ReferenceResolver) -> bool:
    return any(
        node.get("writeOnly") is True or node.get("format") == "password"
        for node in walk_schema(field, resolver, _SAME_FIELD_KEYWORDS)
    )
