"""Generation of compact Python signatures from JSON Schemas, for model prompts."""

import json
import re
from typing import Any

from toolplait_common.json_schema.keywords import list_subschemas
from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.transforms import normalize_references
from toolplait_common.json_schema.traversal import list_unconditional_schemas

from toolplait_sandbox.language.arguments import build_python_names

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINT_LABELS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
    "minItems": "min items",
    "maxItems": "max items",
    "maxLength": "max length",
    "pattern": "pattern",
    "format": "format",
}
# References can expand a small schema into a huge type, so a type is truncated to `Any` beyond these limits.
_MAX_DEPTH = 8
_MAX_SUBSCHEMAS = 300
_MAX_DEFAULT_LENGTH = 80
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def build_stub(name: str, description: str, input_schema: dict[str, Any], returns: str | None) -> str:
    """Return a syntactically valid `async def` stub. A dict annotation lists its keys, with `?` after optional keys."""
    input_schema = normalize_references(input_schema)
    formatter = _AnnotationFormatter(input_schema)
    properties, required = formatter.collect_fields(input_schema)
    keywords = build_python_names(properties)
    parameters, descriptions = [], []
    for key in sorted(properties, key=lambda key: key not in required):
        schema = formatter.resolve_reference(properties[key])
        default = "" if key in required else f" = {_format_default(schema)}"
        parameters.append(f"{keywords[key]}: {formatter.format_annotation(properties[key], keywords[key])}{default}")
        descriptions += [*_describe_parameter(keywords[key], schema), *formatter.pop_descriptions()]
    signature_items = ["*", *parameters] if parameters else []
    if input_schema.get("additionalProperties") not in (None, False) or input_schema.get("patternProperties"):
        signature_items.append(
            f"**{'more' + '_' * sum(keyword.rstrip('_') == 'more' for keyword in keywords.values())}"
        )
    signature = f"async def {name}({', '.join(signature_items)}){f' -> {returns}' if returns else ''}:"
    # An empty description means that the reader already has the tool's definition.
    return (
        f"{signature}\n{_format_docstring([description.strip(), *descriptions])}"
        if description.strip()
        else f"{signature} ..."
    )


def format_schema_annotation(schema: dict[str, Any]) -> str:
    """Return the Python type annotation for `schema`."""
    schema = normalize_references(schema)
    return _AnnotationFormatter(schema).format_annotation(schema, "")


def collect_parameters(schema: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the properties and required names of an object `schema`, following references and combinators."""
    schema = normalize_references(schema)
    return _AnnotationFormatter(schema).collect_fields(schema)


class _AnnotationFormatter:
    """A converter from the subschemas of one root schema to Python annotations."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._resolver = ReferenceResolver(root)
        self._remaining_subschemas = 0
        self._reference_stack: list[str] = []
        self._descriptions: dict[str, str] = {}

    def format_annotation(self, schema: Any, path: str) -> str:
        self._remaining_subschemas = _MAX_SUBSCHEMAS
        return self._format_type(schema, path, 0)

    def pop_descriptions(self) -> list[str]:
        descriptions, self._descriptions = self._descriptions, {}
        return list(descriptions.values())

    def resolve_reference(self, schema: Any) -> dict[str, Any]:
        for _ in range(_MAX_DEPTH):
            if not isinstance(schema, dict) or not isinstance(schema.get("$ref"), str):
                break
            target = self._resolver.resolve_uri(schema["$ref"])
            sibling_keywords = {key: value for key, value in schema.items() if key != "$ref"}
            schema = target | sibling_keywords if isinstance(target, dict) else sibling_keywords
        return schema if isinstance(schema, dict) else {}

    def collect_fields(self, schema: Any) -> tuple[dict[str, Any], list[str]]:
        properties: dict[str, Any] = {}
        unconditional = list_unconditional_schemas(schema, self._resolver)
        required = [
            name for subschema in unconditional for name in _get_list(subschema, "required") if isinstance(name, str)
        ]
        subschemas = [schema]
        for subschema in subschemas:
            subschema = self.resolve_reference(subschema)
            local_properties = subschema.get("properties")
            for name, field in local_properties.items() if isinstance(local_properties, dict) else ():
                properties.setdefault(name, field)
            if len(subschemas) < _MAX_SUBSCHEMAS:
                subschemas += [
                    *_get_list(subschema, "allOf"),
                    *_get_list(subschema, "anyOf"),
                    *_get_list(subschema, "oneOf"),
                ]
                subschemas += list_subschemas(subschema, ("then", "else"))
        return properties | {name: {} for name in required if name not in properties}, list(dict.fromkeys(required))

    def _format_type(self, schema: Any, path: str, depth: int) -> str:
        reference = schema.get("$ref") if isinstance(schema, dict) else None
        self._remaining_subschemas -= 1
        if depth > _MAX_DEPTH or self._remaining_subschemas < 0 or (reference and reference in self._reference_stack):
            return "Any"
        self._reference_stack.append(reference or "")
        choices = self._format_union_members(self.resolve_reference(schema), path, depth + 1)
        self._reference_stack.pop()
        return "Any" if "Any" in choices or not choices else " | ".join(dict.fromkeys(choices))

    def _format_union_members(self, schema: dict[str, Any], path: str, depth: int) -> list[str]:
        if values := [schema["const"]] if "const" in schema else _get_list(schema, "enum"):
            return [f"Literal[{', '.join(map(_format_literal, values))}]"]
        defines_structure = "properties" in schema or "items" in schema
        if (branches := _get_list(schema, "anyOf") or _get_list(schema, "oneOf")) and not defines_structure:
            choices = [self._format_type(branch, path, depth) for branch in branches]
            if "Any" not in choices or "type" not in schema:
                return choices
        if len(subschemas := _get_list(schema, "allOf")) == 1 and not defines_structure:
            return [self._format_type(subschemas[0], path, depth)]
        implied = "array" if "items" in schema else "object" if "properties" in schema or subschemas else "any"
        kinds = _get_list(schema, "type") or [schema.get("type", implied)]
        kinds = [*kinds, "null"] if schema.get("nullable") is True else kinds
        return [self._format_json_type(str(kind), schema, path, depth) for kind in kinds]

    def _format_json_type(self, kind: str, schema: dict[str, Any], path: str, depth: int) -> str:
        if kind == "array":
            if items := _get_list(schema, "prefixItems") or _get_list(schema, "items"):
                return f"tuple[{', '.join(self._format_type(item, path, depth) for item in items)}]"
            item = self._format_type(schema.get("items"), f"{path}[]", depth)
            return "list" if item == "Any" else f"list[{item}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        properties, required = self.collect_fields(schema)
        if not properties:
            value = self._format_type(schema.get("additionalProperties"), f"{path}[]", depth)
            return "dict" if value == "Any" else f"dict[str, {value}]"
        fields = []
        for name, field in properties.items():
            field_path = f"{path}.{name}"
            for description in (
                _describe_parameter(field_path, self.resolve_reference(field)) if self._remaining_subschemas > 0 else ()
            ):
                # The branches of a union often repeat a field.
                self._descriptions.setdefault(description.partition(": ")[2] + name, description)
            fields.append(
                f"{_format_literal(name if name in required else f'{name}?')}: "
                f"{self._format_type(field, field_path, depth)}"
            )
        return f"{{{', '.join(fields)}}}"


def _get_list(schema: dict[str, Any], key: str) -> list[Any]:
    value = schema.get(key)
    return value if isinstance(value, list) else []


def _format_literal(value: Any) -> str:
    is_printable_string = isinstance(value, str) and not _UNPRINTABLE.search(value)
    return json.dumps(value, ensure_ascii=False) if is_printable_string else ascii(value)


def _format_default(schema: dict[str, Any]) -> str:
    text = _format_literal(schema["default"]) if "default" in schema else "..."
    return text if len(text) <= _MAX_DEFAULT_LENGTH else "..."


def _describe_parameter(path: str, schema: dict[str, Any]) -> list[str]:
    # The bounds of `x | None` are those of x.
    for branch in _get_list(schema, "anyOf")[:1]:
        schema = branch | schema if isinstance(branch, dict) else schema
    constraints = [
        f"{label} {schema[key]}"
        for key, label in _CONSTRAINT_LABELS.items()
        if key in schema and _is_informative_bound(schema[key])
    ]
    tokens = str(schema.get("description") or "").split() + ([f"({', '.join(constraints)})"] if constraints else [])
    return [f"{path}: {' '.join(tokens)}"] if tokens else []


def _is_informative_bound(bound: Any) -> bool:
    """Return whether `bound` is a real constraint rather than an integer type limit that schema generators emit."""
    return isinstance(bound, str) or (type(bound) in (int, float) and abs(bound) < 2**31 - 1)


def _format_docstring(sections: list[str]) -> str:
    text = _UNPRINTABLE.sub("", "\n".join(sections)).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    text = "\n    ".join(lines)
    return f'    """{text}{" " if text.endswith(chr(34)) else ""}"""'
