"""Rewriting whole schemas. The input is never mutated."""

from collections.abc import Callable
from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import (
    DEFINITION_KEYWORDS,
    REFERENCE_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    list_subschemas,
    map_subschemas,
)
from toolplait_common.json_schema.references import ReferenceResolver, format_pointer, is_local_pointer
from toolplait_common.json_schema.traversal import walk_schema

_ANNOTATION_KEYWORDS = ("$schema", "$comment", "title")
_KNOWN_CONTAINERS = SUBSCHEMA_KEYWORDS | {"const", "default", "enum", "example", "examples"}


def transform_schema(root: Schema, update: Callable[[Schema, Schema], object]) -> Schema:
    """Return a copy of `root`, calling `update(copy, original)` to mutate each subschema, innermost first.

    This includes the targets of references into unknown keywords, such as `#/components/schemas/Order`.
    """
    subschema_ids: set[int] = set()

    def copy_subschema(original: Schema) -> Schema:
        copy = map_subschemas(original, copy_subschema)
        for keyword, value in original.items():
            if isinstance(value, dict | list) and keyword not in _KNOWN_CONTAINERS:
                copy[keyword] = copy_data(value)
        update(copy, original)
        return copy

    def copy_data(value: Any) -> Any:
        if isinstance(value, list):
            return [copy_data(item) for item in value]
        if not isinstance(value, dict):
            return value
        # Few schemas have an object under an unknown keyword, so only those pay for this walk.
        if not subschema_ids:
            subschema_ids.update(map(id, walk_schema(root)))
        if id(value) in subschema_ids:
            return copy_subschema(value)
        return {key: copy_data(item) for key, item in value.items()}

    return copy_subschema(root)


def normalize_references(root: Schema) -> Schema:
    """Return `root` with each resolvable `$ref` as a JSON Pointer from the root, and with no `$id`.

    Its subschemas can then be copied or merged. If every `$ref` already is such a pointer, `root` itself is returned.
    """
    resolver = ReferenceResolver(root)

    def needs_rewrite(subschema: Schema) -> bool:
        if not isinstance(target := resolver.resolve_reference(subschema), dict):
            return False
        return not is_local_pointer(subschema["$ref"]) or resolver.resolve_uri(subschema["$ref"]) is not target

    if not any(map(needs_rewrite, walk_schema(root, resolver))):
        return root
    paths = _index_paths(root)

    def rewrite_reference(copy: Schema, original: Schema) -> None:
        copy.pop("$id", None)
        if needs_rewrite(original):
            copy["$ref"] = format_pointer(paths[id(resolver.resolve_reference(original))])

    return transform_schema(root, rewrite_reference)


def _index_paths(root: Schema) -> dict[int, tuple[str | int, ...]]:
    paths: dict[int, tuple[str | int, ...]] = {}
    pending: list[tuple[Any, tuple[str | int, ...]]] = [(root, ())]
    for value, path in pending:
        if isinstance(value, dict | list) and id(value) not in paths:
            paths[id(value)] = path
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(item, (*path, key)) for key, item in items]
    return paths


def strip_annotations(root: Schema) -> Schema:
    """Return a schema equivalent to `root`, without titles, comments and unused definitions."""

    def strip_node(node: Schema) -> Schema:
        return {
            key: value for key, value in map_subschemas(node, strip_node).items() if key not in _ANNOTATION_KEYWORDS
        }

    if root.keys().isdisjoint(("$schema", *DEFINITION_KEYWORDS)):
        return strip_node(root)
    resolver = ReferenceResolver(root)
    used = walk_schema(root, resolver, SUBSCHEMA_KEYWORDS.difference(DEFINITION_KEYWORDS))
    referring = [(node, key) for node in used for key in REFERENCE_KEYWORDS if key in node]
    if not all(is_local_pointer(str(node[key])) for node, key in referring):
        return root  # The meaning of an anchor or `$id` depends on `$schema`.
    target_ids = {id(resolver.resolve_reference(node, key)) for node, key in referring}

    def contains_target(node: Any) -> bool:
        return id(node) in target_ids or any(map(contains_target, list_subschemas(node)))

    result = {key: value for key, value in root.items() if key not in DEFINITION_KEYWORDS}
    for group in DEFINITION_KEYWORDS:
        definitions = root[group].items() if isinstance(root.get(group), dict) else ()
        if referenced := {name: node for name, node in definitions if contains_target(node)}:
            result[group] = referenced
    if not referring:
        return strip_node(result)
    # A definition that is kept for one of its subschemas may have other references, which must stay resolvable.
    used_ids = set(map(id, used))
    if any("$ref" in node and id(node) not in used_ids for node in walk_schema(result, resolver)[1:]):
        return strip_node(root)
    return strip_node(result)
