"""Serialize values in OpenAPI parameter styles. Only the style's delimiters remain unescaped."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from toolplait.core.json_codec import to_text

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def format_scalar(value: Any) -> str:
    """Format `value` as a string, with None as the empty string."""
    # JSON Schema accepts 3.0 as an integer, but a service may not.
    return "" if value is None else to_text(int(value) if type(value) is float and value.is_integer() else value)


def escape_value(value: Any) -> str:
    """Format `value` as a percent-encoded string."""
    return quote(format_scalar(value), safe="")


def join_values(value: Any, style: str, explode: bool, encode_value: Callable[[Any], str], separator: str = ",") -> str:
    """Serialize a list, object or scalar `value` as one delimited string."""
    if style in _DELIMITERS:
        separator = encode_value(_DELIMITERS[style])
    if isinstance(value, dict):
        return separator.join(
            f"{encode_value(key)}{'=' if explode else separator}{encode_value(item)}" for key, item in value.items()
        )
    return separator.join(map(encode_value, value)) if isinstance(value, list) else encode_value(value)


def serialize_path_parameter(name: str, value: Any, style: str, explode: bool) -> str:
    """Serialize the path parameter `name` in `style`."""
    if style == "label":
        return "." + join_values(value, style, explode, escape_value, "." if explode else ",")
    if style == "matrix":
        return "".join(
            f";{key}={text}" if text else f";{key}" for key, text in serialize_pairs(name, value, "form", explode)
        )
    return join_values(value, style, explode, escape_value)


def serialize_pairs(
    name: str, value: Any, style: str, explode: bool, encode_value: Callable[[Any], str] = escape_value
) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs that `value` adds to a query string or form."""
    if style == "deepObject":
        yield from _serialize_deep_object(name, value, encode_value)
    elif explode and isinstance(value, dict):
        for key, item in value.items():
            if item is not None:
                yield from serialize_pairs(
                    key, item if isinstance(item, list) else format_scalar(item), style, True, encode_value
                )
    elif explode and isinstance(value, list):
        yield from ((encode_value(name), encode_value(item)) for item in value)
    else:
        yield encode_value(name), join_values(value, style, False, encode_value)


def _serialize_deep_object(name: str, value: Any, encode_value: Callable[[Any], str]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _serialize_deep_object(f"{name}[{key}]", item, encode_value)
    elif value is not None:
        yield encode_value(name), encode_value(value)
