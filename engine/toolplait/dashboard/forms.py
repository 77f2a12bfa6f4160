"""Generation of form fields from an object schema, and parsing of the submitted values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.traversal import collect_applicable_schemas, list_unconditional_schemas

from toolplait.core.argument_coercion import coerce_argument
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import decode, to_text
from toolplait.core.secret_fields import find_secret_fields

# Separates a tool's arguments from the form's other fields.
_ARGUMENT_PREFIX = "argument."


@dataclass(frozen=True, slots=True)
class FormField:
    """The form control for one schema property."""

    name: str
    control: Literal["line", "text", "json", "choice", "secret"]
    types: str
    required: bool
    description: str
    default: str
    choices: tuple[str, ...]

    @property
    def input_name(self) -> str:
        return _ARGUMENT_PREFIX + self.name


def build_form_fields(schema: Schema, secret: frozenset[str] = frozenset()) -> list[FormField]:
    """Return a form field for each property of `schema`."""
    secret |= find_secret_fields(schema)
    unconditional = list_unconditional_schemas(schema, ReferenceResolver(schema))
    required = {name for subschema in unconditional for name in subschema.get("required", ())}
    properties = {
        name: property_schema
        for subschema in collect_applicable_schemas(schema)
        for name, property_schema in subschema.get("properties", {}).items()
    }
    return [
        _build_field(name, list(collect_applicable_schemas(schema, property_schema)), name in required, name in secret)
        for name, property_schema in properties.items()
    ]


def _build_field(name: str, subschemas: list[Schema], required: bool, secret: bool) -> FormField:
    declared_types = [subschema["type"] for subschema in subschemas if "type" in subschema]
    types = list(
        dict.fromkeys(
            type_name
            for declared_type in declared_types
            for type_name in ([declared_type] if isinstance(declared_type, str) else declared_type)
        )
    )
    types = [type_name for type_name in types if type_name != "null"]
    choices = tuple(
        to_text(choice) for subschema in subschemas for choice in subschema.get("enum", ()) if choice is not None
    )
    choices = choices or (("true", "false") if types == ["boolean"] else ())
    nested = bool({"array", "object"} & set(types)) and "string" not in types
    control: Any = (
        "secret" if secret else "choice" if choices else "json" if nested else "text" if "string" in types else "line"
    )
    description = next((str(subschema["description"]) for subschema in subschemas if "description" in subschema), "")
    default = next(
        (to_text(subschema["default"]) for subschema in subschemas if subschema.get("default") is not None), ""
    )
    return FormField(
        name, control, " or ".join(types) or "any", required, description, "" if secret else default, choices
    )


def parse_json(label: str, text: str) -> Any:
    """Decode `text` as JSON. Raise `ConfigError`, prefixed with `label`, if it is invalid."""
    try:
        return decode(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f'{label}: {error}. Expected JSON, such as ["a", "b"] or {{"name": "text"}}.') from None


def parse_form_values(schema: Schema, form: Mapping[str, str]) -> dict[str, Any]:
    """Return the arguments in `form`, omitting empty fields.

    An invalid value stays a string, so that validation can report the error.
    """
    values = {}
    for field in build_form_fields(schema):
        if text := form.get(field.input_name):
            nested = field.types in ("array", "object")
            values[field.name] = parse_json(field.name, text) if nested else coerce_argument(schema, field.name, [text])
    return values
