"""The keywords that hold subschemas, in drafts 4 to 2020-12. The value of any other keyword is plain data."""

from collections.abc import Callable, Container
from typing import Any

from toolplait_common.json_schema import Schema

DEFINITION_KEYWORDS = ("$defs", "definitions")
REFERENCE_KEYWORDS = ("$ref", "$dynamicRef")
SINGLE_SCHEMA_KEYWORDS = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "contentSchema", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
SCHEMA_LIST_KEYWORDS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
# The keys of these maps are names, never keywords.
SCHEMA_MAP_KEYWORDS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITION_KEYWORDS}
)
SUBSCHEMA_KEYWORDS = SINGLE_SCHEMA_KEYWORDS | SCHEMA_LIST_KEYWORDS | SCHEMA_MAP_KEYWORDS


def list_subschemas(schema: Any, keywords: Container[str] = SUBSCHEMA_KEYWORDS) -> list[Schema]:
    """Return the direct subschemas of `schema` under `keywords`, in document order.

    Boolean schemas and malformed values are skipped.
    """
    children: list[Any] = []
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword not in keywords:
            continue
        if isinstance(value, list):
            children += value
        elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            children += value.values()
        else:
            children.append(value)
    return [child for child in children if isinstance(child, dict)]


def map_subschemas(schema: Schema, transform: Callable[[Schema], Any]) -> Schema:
    """Return a copy of `schema` with `transform` applied to each subschema that `list_subschemas` finds."""
    if SUBSCHEMA_KEYWORDS.isdisjoint(schema):
        return dict(schema)

    def transform_child(child: Any) -> Any:
        return transform(child) if isinstance(child, dict) else child

    result = dict(schema)
    for keyword, value in schema.items():
        if keyword not in SUBSCHEMA_KEYWORDS:
            continue
        if isinstance(value, list):
            result[keyword] = [transform_child(child) for child in value]
        elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            result[keyword] = {name: transform_child(child) for name, child in value.items()}
        else:
            result[keyword] = transform_child(value)
    return result
