"""Strict mode, in which a provider enforces a schema but supports only a subset of JSON Schema.

Unsupported keywords move into the description. A schema that strict mode would narrow raises `ValueError`.
"""

from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.references import ReferenceResolver

from toolplait.core.json_codec import to_text

_SUPPORTED_KEYWORDS = ("type", "enum", "const", "description")
_DROPPED_KEYWORDS = ("title", "additionalProperties", "unevaluatedProperties", "$defs", "definitions", "discriminator")
_OPENAI_MAX_DEPTH = 10
# References are inlined, which can multiply the number of subschemas.
_MAX_SUBSCHEMAS = 5000


def build_anthropic_strict_schema(schema: Schema) -> Schema:
    """Return `schema` in Anthropic's strict subset. Raise `ValueError` if it cannot be converted."""
    return _StrictSchemaConverter(schema, all_required=False, optional_as_null=False).convert_root()


def build_openai_strict_schema(schema: Schema, *, answer: bool = False) -> Schema:
    """Return `schema` in OpenAI's strict subset, where every field is required.

    Unless `answer` is set, optional fields become nullable; `remove_placeholder_nulls` removes those nulls.
    """
    return _StrictSchemaConverter(schema, all_required=True, optional_as_null=not answer).convert_root()


class _StrictSchemaConverter:
    """Converts one schema to a provider's strict subset."""

    def __init__(self, root: Schema, *, all_required: bool, optional_as_null: bool) -> None:
        self._root, self._all_required, self._optional_as_null = root, all_required, optional_as_null
        self._resolver = ReferenceResolver(root)
        self._subschema_count = 0

    def convert_root(self) -> Schema:
        return self._convert_subschema(self._root, (), ())

    def _convert_subschema(self, subschema: Any, path: tuple[str, ...], visited_references: tuple[str, ...]) -> Schema:
        location = f'"{".".join(path)}"' if path else "the root"
        self._subschema_count += 1
        if self._subschema_count > _MAX_SUBSCHEMAS:
            raise ValueError(f"the schema has over {_MAX_SUBSCHEMAS:,} subschemas")
        if not isinstance(subschema, dict):
            raise ValueError(f"{location} has no type")
        remaining = dict(subschema)
        if len(remaining.get("allOf", ())) == 1 and isinstance(remaining["allOf"][0], dict):
            return self._convert_subschema(remaining.pop("allOf")[0] | remaining, path, visited_references)
        if (reference := remaining.pop("$ref", None)) is not None:
            if reference in visited_references:
                raise ValueError(f"{location} contains itself")
            if not isinstance(target := self._resolver.resolve_uri(str(reference)), dict):
                raise ValueError(f"the schema has the unsupported reference {reference}")
            return self._convert_subschema(target | remaining, path, (*visited_references, reference))
        if "allOf" in remaining or "prefixItems" in remaining:
            raise ValueError(f"{location} {'combines schemas with allOf' if 'allOf' in remaining else 'is a tuple'}")
        strict = {key: remaining.pop(key) for key in _SUPPORTED_KEYWORDS if key in remaining}
        if choices := remaining.pop("anyOf", None) or remaining.pop("oneOf", None):
            if "properties" in remaining:
                raise ValueError(f"{location} has both fields and alternatives")
            strict.pop("type", None)
            strict["anyOf"] = [self._convert_subschema(choice, path, visited_references) for choice in choices]
        elif "type" not in strict:
            strict["type"] = _infer_literal_type(strict, location)
        types = _get_types(strict)
        if "object" in types:
            strict |= self._convert_object(remaining, path, visited_references, location)
        if "array" in types:
            strict["items"] = self._convert_subschema(
                remaining.pop("items", {}), (*path[:-1], f"{''.join(path[-1:])}[]"), visited_references
            )
        if rules := {key: value for key, value in remaining.items() if key not in _DROPPED_KEYWORDS}:
            strict["description"] = f"{strict.get('description', '')} {to_text(rules)}".lstrip()
        return strict

    def _convert_object(
        self, remaining: Schema, path: tuple[str, ...], visited_references: tuple[str, ...], location: str
    ) -> Schema:
        fields, required = remaining.pop("properties", {}), remaining.pop("required", [])
        additional_properties = remaining.get("additionalProperties")
        if (
            additional_properties not in (None, False)
            or "patternProperties" in remaining
            or (path and not fields and additional_properties is None)
        ):
            raise ValueError(f"{location} is a free-form map")
        if unlisted := [name for name in required if name not in fields]:
            raise ValueError(f'"{".".join((*path, unlisted[0]))}" has no type')
        if self._all_required and len(path) >= _OPENAI_MAX_DEPTH:
            raise ValueError(f"{location} is nested over {_OPENAI_MAX_DEPTH} levels deep")
        strict = {
            name: self._convert_subschema(field, (*path, name), visited_references) for name, field in fields.items()
        }
        for name in fields.keys() - required if self._optional_as_null else ():
            if not _is_nullable(strict[name]):
                strict[name] = {"anyOf": [strict[name], {"type": "null"}]}
            elif fields[name].get("default", ...) is not None:
                # An API may clear a field that is null but preserve one that is omitted.
                raise ValueError(f'"{".".join((*path, name))}" can be null or omitted, and strict mode has only null')
        required = list(fields) if self._all_required else required
        return {"properties": strict, "required": required, "additionalProperties": False}


def _infer_literal_type(subschema: Schema, location: str) -> str | list[str]:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    values = [subschema["const"]] if "const" in subschema else subschema.get("enum", ())
    if not values or any(type(value) not in names for value in values):
        raise ValueError(f"{location} has no type")
    types = list(dict.fromkeys(names[type(value)] for value in values))
    return types[0] if len(types) == 1 else types


def _get_types(subschema: Schema) -> list[str]:
    types = subschema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _is_nullable(strict: Schema) -> bool:
    return ("null" in _get_types(strict) and None in strict.get("enum", [None])) or any(
        map(_is_nullable, strict.get("anyOf", ()))
    )


def remove_placeholder_nulls(value: Any, schema: Schema) -> Any:
    """Return `value` without the nulls that OpenAI strict mode emits for optional fields of `schema`, recursively."""
    return _strip_nulls(value, build_anthropic_strict_schema(schema))


def _strip_nulls(value: Any, subschema: Schema) -> Any:
    for choice in subschema.get("anyOf", ()):
        if _has_matching_structure(value, choice):
            return _strip_nulls(value, choice)
    if isinstance(value, list) and "items" in subschema:
        return [_strip_nulls(item, subschema["items"]) for item in value]
    if isinstance(value, dict) and "properties" in subschema:
        fields = subschema["properties"]
        return {
            name: _strip_nulls(child, fields.get(name, {}))
            for name, child in value.items()
            if child is not None or name in subschema["required"] or name not in fields
        }
    return value


def _has_matching_structure(value: Any, subschema: Schema) -> bool:
    if "anyOf" in subschema:
        return any(_has_matching_structure(value, choice) for choice in subschema["anyOf"])
    if isinstance(value, dict) and value.keys() == subschema.get("properties", {}).keys():
        tags = {name: field["const"] for name, field in subschema.get("properties", {}).items() if "const" in field}
        return all(value[name] in (tag, None) for name, tag in tags.items())
    return isinstance(value, list) and "items" in subschema
