"""Conversion of tool schemas to provider formats. The call pipeline still validates against the original schema."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import map_subschemas
from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.transforms import normalize_references
from toolplait_common.json_schema.traversal import collect_applicable_schemas, list_unconditional_schemas
from toolplait_common.json_schema.validation import upgrade_legacy_keywords

from toolplait.agent.model import ModelToolDefinition
from toolplait.agent.strict_schemas import build_anthropic_strict_schema, build_openai_strict_schema
from toolplait.core.json_codec import compute_digest, encode, to_text
from toolplait.core.tool import Tool

type ProviderFormat = Literal["anthropic", "openai", "responses"]
"""The request format of a provider. `openai` is Chat Completions."""

_CONDITIONAL_KEYWORDS = ("not", "if", "then", "else")
_UNSUPPORTED_ROOT_KEYWORDS = ("anyOf", "oneOf", "allOf", "enum", "const", "$ref", *_CONDITIONAL_KEYWORDS)
_ANTHROPIC_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def function_schemas(tools: Iterable[Tool], format: ProviderFormat) -> list[dict[str, Any]]:
    """Convert tools to the `tools` field of a provider request.

    Args:
        tools: The tools to convert, such as `engine.tools.values()`.
        format: `"anthropic"`, `"openai"` (Chat Completions) or `"responses"`.

    Returns:
        One definition for each tool, with its schema adapted to the provider.

    Raises:
        ValueError: If `format` is not supported.
    """
    if format not in ("anthropic", "openai", "responses"):
        raise ValueError(f'`format` must be "anthropic", "openai" or "responses", got {format!r}.')
    return [
        build_function_schema(
            ModelToolDefinition(tool.name, tool.description, tool.input_schema, tool.settings.strict), format
        )
        for tool in tools
    ]


def build_function_schema(tool: ModelToolDefinition, format: ProviderFormat) -> dict[str, Any]:
    """Return the definition of `tool` in `format`. Strict mode is omitted if the schema does not support it."""
    schema = normalize_schema(tool.schema)
    if format == "anthropic":
        schema = _move_invalid_properties(schema)
    strict = build_strict_schema(schema, format) if tool.strict else None
    common_fields = {"name": tool.name, "description": tool.description}
    if format == "anthropic":
        return common_fields | {"input_schema": strict or schema} | ({"strict": True} if strict else {})
    if format == "responses":
        # If `strict` is omitted, the API may enable strict mode and make optional arguments required.
        return {"type": "function", **common_fields, "parameters": strict or schema, "strict": strict is not None}
    return {
        "type": "function",
        "function": common_fields | {"parameters": strict or schema} | ({"strict": True} if strict else {}),
    }


def build_strict_schema(schema: Schema, format: ProviderFormat, *, answer: bool = False) -> Schema | None:
    """Return the strict-mode form of the normalized `schema`, or None if `schema` cannot be converted."""
    try:
        return (
            build_anthropic_strict_schema(schema)
            if format == "anthropic"
            else build_openai_strict_schema(schema, answer=answer)
        )
    except ValueError:
        return None


def find_strict_incompatibility(schema: Schema) -> str | None:
    """Return the reason why `schema` is incompatible with a provider's strict mode, or None if all support it."""
    adapted = normalize_schema(schema)
    try:
        # OpenAI's rules include Anthropic's, except those for property names.
        build_openai_strict_schema(_move_invalid_properties(adapted))
    except ValueError as error:
        return str(error)
    return None


def normalize_schema(schema: Schema) -> Schema:
    """Return `schema` in draft 2020-12, with a simple root object and `items` on every array.

    The result accepts every value that `schema` accepts.
    """
    schema = normalize_references(schema)
    adapted: Schema = _upgrade_schema(schema)
    if any(key in adapted for key in _UNSUPPORTED_ROOT_KEYWORDS):
        adapted = _flatten_root(adapted)
    return _repair_references({**adapted, "type": "object", "properties": adapted.get("properties", {})}, schema)


def _repair_references(adapted: Schema, original: Schema) -> Schema:
    """Copy the `$ref` targets that `adapted` lost from `original` into `$defs`.

    One dangling `$ref` fails the request.
    """
    if b'"$ref"' not in encode(adapted):
        return adapted
    names: dict[str, str] = {}
    relocated: Schema = {}
    adapted_resolver, original_resolver = ReferenceResolver(adapted), ReferenceResolver(original)

    def repair_subschema(schema: Schema) -> Schema:
        subschema = map_subschemas(schema, repair_subschema)
        reference = subschema.get("$ref")
        if not isinstance(reference, str) or isinstance(adapted_resolver.resolve_uri(reference), dict):
            return subschema
        if not isinstance(target := original_resolver.resolve_uri(reference), dict):
            del subschema["$ref"]
            return subschema
        if reference not in names:
            names[reference] = f"part_{compute_digest(reference)[:8]}"
            relocated[names[reference]] = repair_subschema(_upgrade_schema(target))
        return subschema | {"$ref": f"#/$defs/{names[reference]}"}

    repaired: Schema = repair_subschema(adapted)
    return repaired | {"$defs": repaired.get("$defs", {}) | relocated} if relocated else repaired


def _upgrade_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    subschema = {key: value for key, value in schema.items() if key not in ("$schema", "$id", "id", "$comment")}
    upgrade_legacy_keywords(subschema)
    types = subschema.get("type")
    if "array" in (types if isinstance(types, list) else [types]) and not isinstance(subschema.get("items"), dict):
        if subschema.get("items") is False:
            subschema["maxItems"] = len(subschema.get("prefixItems", ()))
        subschema["items"] = {}
    subschema = map_subschemas(subschema, _upgrade_schema)
    if isinstance(subschema.get("properties"), dict):
        fields = subschema["properties"].items()
        subschema["properties"] = {name: {} if field is True else field for name, field in fields if field is not False}
    return subschema


def _flatten_root(schema: Schema) -> Schema:
    """Merge the properties of all root branches, and state the allowed combinations in the description."""
    variants: dict[str, list[Any]] = {}
    for subschema in reversed(list(collect_applicable_schemas(schema))):
        for name, field in subschema.get("properties", {}).items():
            if field not in variants.setdefault(name, []):
                variants[name].append(field)
    merged = {name: fields[0] if len(fields) == 1 else {"anyOf": fields} for name, fields in variants.items()}
    flat = {key: value for key, value in schema.items() if key not in _UNSUPPORTED_ROOT_KEYWORDS}
    flat["properties"] = merged | schema.get("properties", {})
    resolver = ReferenceResolver(schema)
    unconditional = list_unconditional_schemas(schema, resolver)
    if required := [name for subschema in unconditional for name in subschema.get("required", ())]:
        flat["required"] = list(dict.fromkeys(required))
    for subschema in unconditional:
        for key, quantifier in (("anyOf", "at least one"), ("oneOf", "exactly one")):
            if key in subschema:
                choices = "; ".join(_describe_branch(branch, resolver) for branch in subschema[key])
                _append_description(flat, f"The arguments must fit {quantifier} of these forms: {choices}.")
    if conditions := {key: schema[key] for key in (*_CONDITIONAL_KEYWORDS, "enum", "const") if key in schema}:
        _append_description(flat, f"They must also fit: {to_text(conditions)}")
    return flat


def _describe_branch(branch: Any, resolver: ReferenceResolver) -> str:
    subschemas = list_unconditional_schemas(branch, resolver)
    required = dict.fromkeys(name for subschema in subschemas for name in subschema.get("required", ()))
    fields = {name: field for subschema in subschemas for name, field in subschema.get("properties", {}).items()}
    labels = [
        f"{name}={to_text(fields[name]['const'])}" if "const" in fields.get(name, ()) else name for name in required
    ]
    return f"({', '.join(labels + [f'optionally {name}' for name in fields if name not in required])})"


def _move_invalid_properties(schema: Schema) -> Schema:
    """Move properties named like `$filter` or `page[size]` into the description.

    Anthropic rejects such names in `properties`, but accepts them as additional properties.
    """
    invalid_properties = {
        name: field for name, field in schema["properties"].items() if not _ANTHROPIC_NAME.fullmatch(name)
    }
    if not invalid_properties:
        return schema
    adapted = schema | {
        "properties": {name: field for name, field in schema["properties"].items() if name not in invalid_properties},
        "required": [name for name in schema.get("required", ()) if name not in invalid_properties],
        "additionalProperties": True,
    }
    required_names = [name for name in schema.get("required", ()) if name in invalid_properties]
    _append_description(
        adapted,
        f"It also takes these arguments: {to_text(invalid_properties)}"
        + (f" Required: {to_text(required_names)}" * bool(required_names)),
    )
    return _repair_references(adapted, schema)


def _append_description(schema: Schema, text: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {text}".lstrip()
