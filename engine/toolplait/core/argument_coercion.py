"""Coercion of text arguments to the types that a JSON Schema declares."""

import math
from contextlib import suppress
from typing import Any

import msgspec
from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.traversal import collect_applicable_schemas, collect_property_schemas

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import decode, to_text

_BOOLEANS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


def coerce_argument(schema: Schema, name: str, texts: list[str]) -> Any:
    """Convert `texts` to the type of property `name` in `schema`.

    An invalid value stays a string, so that validation can report the error.
    """
    subschemas = collect_property_schemas(schema).get(name, [])
    types = _collect_types(subschemas)
    if len(texts) == 1 and ("array" not in types or "string" in types or texts[0].lstrip()[:1] == "["):
        return _coerce_text(texts[0], subschemas)
    if "array" not in types and types:
        raise ConfigError(f"{name} is given {len(texts)} times, but accepts one value.")
    if len(texts) == 1 and "," in texts[0]:
        raise ConfigError(f"""{name} accepts a list. Repeat it, as in {name}=a {name}=b, or write '{name}=["a,b"]'.""")
    items = [
        subschema for parent in subschemas for subschema in collect_applicable_schemas(schema, parent.get("items", {}))
    ]
    return [_coerce_text(text, items) for text in texts]


def _collect_types(schemas: list[Schema]) -> set[str]:
    type_keywords = [schema["type"] for schema in schemas if "type" in schema]
    return {name for keyword in type_keywords for name in ([keyword] if isinstance(keyword, str) else keyword)}


def _coerce_text(text: str, schemas: list[Schema]) -> Any:
    for choice in (
        choice for schema in schemas for choice in schema.get("enum", [schema["const"]] if "const" in schema else [])
    ):
        if to_text(choice) == text:
            return choice
    types = _collect_types(schemas)
    if "string" in types:
        # If strings are allowed too, only the exact JSON form of another type is converted: 007 stays a string.
        python_types = {"integer": int, "number": int | float, "boolean": bool, "array": list, "object": dict}
        with suppress(msgspec.DecodeError, UnicodeError):
            value = decode(text)
            has_declared_type = any(isinstance(value, python_types[name]) for name in types & python_types.keys())
            if has_declared_type and (isinstance(value, list | dict) or to_text(value) == text):
                return text if isinstance(value, bool) and "boolean" not in types else value
        return text
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    for number in (int, float) if types & {"integer", "number"} else ():
        with suppress(ValueError, OverflowError):
            if math.isfinite(number(text)):
                return number(text)
    with suppress(ValueError, RecursionError):
        return decode(text)
    return text
