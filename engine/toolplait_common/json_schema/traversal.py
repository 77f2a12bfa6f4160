"""Traversal of a schema through its subschemas and references. Each function terminates on cyclic references."""

from collections import deque
from collections.abc import Container, Iterator
from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import REFERENCE_KEYWORDS, SUBSCHEMA_KEYWORDS, list_subschemas
from toolplait_common.json_schema.references import ReferenceResolver

_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas")
_COMBINING_KEYWORDS = frozenset({*_IN_PLACE_KEYWORDS, *REFERENCE_KEYWORDS})
_CHILD_KEYWORDS = ("items", "prefixItems", "additionalProperties")


def walk_schema(
    start: Any, resolver: ReferenceResolver | None = None, keywords: Container[str] = SUBSCHEMA_KEYWORDS
) -> list[Schema]:
    """Return `start` and each schema reachable from `start` through `keywords` and references, once, depth first.

    `resolver` is the root schema's resolver, and is required unless `start` is the root.
    """
    resolver = resolver or ReferenceResolver(start)
    visited: dict[int, Schema] = {}
    pending = [start] if isinstance(start, dict) else []
    while pending:
        subschema = pending.pop()
        if id(subschema) not in visited:
            visited[id(subschema)] = subschema
            pending += list_subschemas(subschema, keywords)
            if "$ref" in subschema or "$dynamicRef" in subschema:
                pending += resolver.list_targets(subschema)
    return list(visited.values())


def collect_applicable_schemas(
    schema: Schema, start: Any = None, resolver: ReferenceResolver | None = None
) -> list[Schema]:
    """Return `schema`, or its subschema `start`, and every subschema that applies to the same value."""
    start = schema if start is None else start
    if isinstance(start, dict) and _COMBINING_KEYWORDS.isdisjoint(start):
        return [start]
    return walk_schema(start, resolver or ReferenceResolver(schema), _IN_PLACE_KEYWORDS)


def list_unconditional_schemas(start: Any, resolver: ReferenceResolver) -> list[Schema]:
    """Return `start` and the schemas that always apply with it, through `allOf` and references."""
    return walk_schema(start, resolver, ("allOf",))


def collect_property_schemas(root: Schema) -> dict[str, list[Schema]]:
    """Return each top-level property of `root`, with the schemas that apply to it through references and unions."""
    schemas_by_name: dict[str, list[Schema]] = {}
    resolver = ReferenceResolver(root)
    for subschema in collect_applicable_schemas(root, root, resolver):
        for name, child in subschema.get("properties", {}).items():
            schemas_by_name.setdefault(name, []).extend(collect_applicable_schemas(root, child, resolver))
    return schemas_by_name


def iter_subschemas(root: Schema) -> Iterator[tuple[str, Schema]]:
    """Yield `(property_name, schema)` for each schema that `root` uses, breadth first. A definition is yielded once."""
    queue = deque([("", root)])
    seen: set[int] = set()
    resolver = ReferenceResolver(root)
    while queue:
        name, node = queue.popleft()
        for subschema in collect_applicable_schemas(root, node, resolver):
            if id(subschema) in seen:
                if subschema is node:
                    yield name, {}
                    break
                continue
            seen.add(id(subschema))
            yield name if subschema is node else "", subschema
            if "properties" in subschema:
                queue += subschema["properties"].items()
            if not subschema.keys().isdisjoint(_CHILD_KEYWORDS):
                queue += [("", item) for item in list_subschemas(subschema, _CHILD_KEYWORDS)]
