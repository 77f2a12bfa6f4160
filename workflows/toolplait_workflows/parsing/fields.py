"""Parse `input` and `form`, which map names to types or JSON Schemas."""

from typing import Any

from toolplait_common.documents.tree import DocumentNode
from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import map_subschemas
from toolplait_common.json_schema.validation import compile_schema

from toolplait_workflows.model import FieldSet
from toolplait_workflows.parsing.primitives import PrimitiveReader, describe_node, get_key_node, get_location_node

TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPE_LIST = f"{', '.join(TYPES[:-1])} or any"
_TYPE_SUGGESTIONS = {
    "str": "string",
    "text": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "map": "object",
}
_KEYWORDS = """
    type description default optional secret enum const format title examples deprecated readOnly writeOnly
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern
    items prefixItems minItems maxItems uniqueItems contains minContains maxContains unevaluatedItems
    properties required additionalProperties patternProperties propertyNames minProperties maxProperties
    unevaluatedProperties dependentRequired dependentSchemas allOf anyOf oneOf not if then else
    contentEncoding contentMediaType contentSchema $ref $defs $comment
""".split()  # noqa: SIM905
_ANNOTATIONS = ("title", "description", "$schema", "$id", "$comment", "examples", "default", "deprecated")
_OBJECT_KEYWORDS = """
    type properties required additionalProperties patternProperties propertyNames minProperties maxProperties
    unevaluatedProperties dependentRequired dependentSchemas allOf anyOf oneOf not if then else $defs definitions
""".split()  # noqa: SIM905


def read_fields(node: DocumentNode | None, reader: PrimitiveReader) -> FieldSet:
    """Parse the field definitions in `node` into an object schema, defaults and optional names."""
    properties: dict[str, Schema] = {}
    defaults: dict[str, Any] = {}
    optional = set()
    object_schema = node.data if node is not None and _is_object_schema(node) else None
    keywords = {} if node is None or object_schema is None else _read_object_keywords(node, reader)
    definitions: dict[str, Any] = dict(keywords.get("$defs", {}))
    for name, field_node in get_field_nodes(node, reader).items():
        entries = _read_field_keywords(field_node, reader)
        is_not_required = object_schema is not None and not (
            isinstance(required_names := object_schema.get("required"), list) and name in required_names
        )
        if (reader.read_boolean(entries.pop("optional", None)) or is_not_required) and "default" not in entries:
            optional.add(name)
        secret = reader.read_boolean(entries.pop("secret", None))
        if "default" in entries:
            defaults[name] = entries["default"].data
        properties[name] = _build_field_schema(name, field_node, entries, reader, keywords) | (
            {"writeOnly": True} if secret else {}
        )
        # A `$ref` is resolved from the root schema, so move the definitions there.
        for key, definition in properties[name].pop("$defs", {}).items():
            if definitions.setdefault(key, definition) != definition:
                reader.report.add_diagnostic(
                    get_key_node(entries["$defs"]), "schema", f'"{key}" is defined differently above'
                )
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False} | keywords
    if definitions:
        schema["$defs"] = definitions
    if required := [name for name in properties if name not in defaults and name not in optional]:
        schema["required"] = required
    return FieldSet(schema, defaults, frozenset(optional))


def get_field_nodes(node: DocumentNode | None, reader: PrimitiveReader) -> dict[str, DocumentNode]:
    """Return the definition node of each field in `node`, by name."""
    fields = reader.read_mapping(node, "names with their types, such as customer: string")
    return reader.read_mapping(fields.get("properties")) if node is not None and _is_object_schema(node) else fields


def _is_object_schema(node: DocumentNode) -> bool:
    """Return whether `node` is a complete object schema, rather than fields with names such as `type` and `title`."""
    data = node.data
    if not isinstance(data, dict):
        return False
    properties = data.get("properties")
    has_properties = isinstance(properties, dict)
    has_schemas = isinstance(properties, dict) and all(isinstance(subschema, dict) for subschema in properties.values())
    if data.get("type") == "object" and has_schemas:
        return True
    if data.get("type", "object") != "object" or not (has_properties or "type" in data or "$schema" in data):
        return False
    return any(not _is_field(data[key]) for key in data.keys() & {*_ANNOTATIONS, *_OBJECT_KEYWORDS})


def _is_field(value: Any) -> bool:
    if isinstance(value, dict):
        return all(key in _KEYWORDS or key.startswith("x-") for key in value)
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(name is None or name in (*TYPES, *_TYPE_SUGGESTIONS, "any") for name in names)


def _read_object_keywords(node: DocumentNode, reader: PrimitiveReader) -> Schema:
    """Return the constraints of a complete object schema, other than `properties` and `required`."""
    entries = reader.read_mapping(node)
    for key, child in entries.items():
        if key not in (*_ANNOTATIONS, *_OBJECT_KEYWORDS) and not key.startswith("x-"):
            message = (
                f'"{key}" is not a keyword of an object schema, and the keys beside it form one; '
                'move it under "properties", or write only names with their types'
            )
            reader.report.add_diagnostic(get_key_node(child), "schema", message)
    for name in reader.read_sequence(entries.get("required")):
        if not isinstance(name.data, str) or name.data not in reader.read_mapping(entries.get("properties")):
            reader.report.add_diagnostic(
                name, "schema", f'"required" lists {describe_node(name)}, which is not under "properties"'
            )
    copied = set(_OBJECT_KEYWORDS) - {"type", "properties", "required"}
    keywords: Schema = _normalize_null_types({key: child.data for key, child in entries.items() if key in copied})
    try:
        compile_schema(keywords)
    except ValueError as error:
        reader.report.add_diagnostic(get_location_node(node), "schema", f"the schema is invalid: {error}")
        return {}
    return keywords


def _read_field_keywords(field_node: DocumentNode, reader: PrimitiveReader) -> dict[str, DocumentNode]:
    if not isinstance(field_node.children, dict):
        return {"type": field_node}
    extensions = {key: node for key, node in field_node.children.items() if key.startswith("x-")}
    entries = (
        reader.filter_keys({key: node for key, node in field_node.children.items() if key not in extensions}, _KEYWORDS)
        | extensions
    )
    if "required" in entries and isinstance(entries["required"].data, bool):
        hint = 'a value is required unless it has a default or "optional: true"; remove "required"'
        reader.report.add_diagnostic(get_key_node(entries.pop("required")), "schema", hint)
    return entries


def _build_field_schema(
    name: str, field_node: DocumentNode, entries: dict[str, DocumentNode], reader: PrimitiveReader, root: Schema
) -> Schema:
    schema: Schema = _normalize_null_types({key: node.data for key, node in entries.items()})
    kind = schema.get("type", "any")
    kinds = kind if isinstance(kind, list) else [kind]
    if kind == "any":
        schema.pop("type", None)
    elif isinstance(kind, str) and kind not in TYPES:
        hint = (
            f'; did you mean "{_TYPE_SUGGESTIONS[kind]}"?'
            if kind in _TYPE_SUGGESTIONS
            else reader.report.suggest_name(kind, TYPES)
        )
        reader.report.add_diagnostic(
            entries["type"], "schema", f'no type "{kind}"{hint or f"; the types are {_TYPE_LIST}"}'
        )
        return {}
    elif field_node is entries["type"] and not all(type_name in TYPES for type_name in kinds):
        reader.report_mismatch(
            field_node, f"a type ({_TYPE_LIST}) or a schema such as {{type: array, items: {{type: string}}}}"
        )
        return {}
    elif kind in TYPES and schema.keys() <= {"type", "description"} and type(schema.get("description", "")) is str:
        # Skip compilation: such a schema is always valid, and most inputs have this form.
        return schema
    try:
        shared = {"$defs": root.get("$defs", {}) | schema.get("$defs", {}), "definitions": root.get("definitions", {})}
        validator = compile_schema({"properties": {name: schema}, **shared})
    except (ValueError, TypeError) as error:
        reader.report.add_diagnostic(
            get_location_node(field_node), "schema", f'the schema of "{name}" is invalid: {error}'
        )
        return {}
    default_error = next(validator.iter_errors({name: schema["default"]}), None) if "default" in schema else None
    # A null default means "optional", so it is removed from a schema that does not allow null.
    if default_error is not None and schema.pop("default") is not None:
        reader.report.add_diagnostic(
            get_location_node(entries["default"]),
            "literal",
            f"the default does not match the schema: {default_error.message}",
        )
    return schema


def _normalize_null_types(schema: Schema) -> Schema:
    """Replace None with "null" in type lists, because YAML parses the null in `type: [string, null]` as a value."""
    normalized = map_subschemas(schema, _normalize_null_types)
    if isinstance(normalized.get("type"), list):
        normalized["type"] = ["null" if item is None else item for item in normalized["type"]]
    return normalized
