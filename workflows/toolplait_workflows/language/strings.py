"""Functions and methods for strings, lines, JSON and encodings."""

import base64
import json
from collections.abc import Callable
from hashlib import sha256 as _sha256
from html import escape as _escape_html
from typing import Any
from urllib import parse as urls

import msgspec

from toolplait_workflows.language.decoded import restore_source_text
from toolplait_workflows.language.function_registry import function, method
from toolplait_workflows.language.resource_limits import (
    ITEM_SIZE,
    ExpressionError,
    check_allocation,
    check_comparison_count,
    check_value_size,
    get_meter,
    iterate_metered_items,
)


@function
def str_(value: Any) -> str:
    """Convert `value` to a string as Python does. Use `to_json` for lists and objects."""
    return str(check_value_size(restore_source_text(value)))


@function
def lines(text: str) -> list[str]:
    """Return the non-blank lines of `text`, without line endings. `.splitlines()` includes blank lines."""
    check_allocation(str.count(text, "\n") * ITEM_SIZE)
    return [line.removesuffix("\r") for line in iterate_metered_items(text.split("\n")) if line.strip()]


@function
def between(text: str, start: str, end: str) -> str:
    """Return the substring after the first `start` and before the next `end`.

    Raises `ExpressionError` if either delimiter is missing.
    """
    _, start_match, rest = text.partition(start)
    substring, end_match, _ = rest.partition(end)
    if not end_match:
        raise ExpressionError(f"between() found no {end if start_match else start!r} in {(rest or text)[:200]!r}")
    return substring


@function
def truncate(text: str, length: int) -> str:
    """Limit `text` to `length` characters, ending in `…` if it was truncated."""
    return text if len(text) <= length else (text[: max(length - 1, 0)] + "…")[: max(length, 0)]


@function
def json_(text: str) -> Any:
    """Parse `text` as JSON. It may be inside a Markdown code fence."""
    body = text.strip()
    if body.startswith("```") and body.endswith("```"):
        body = body[3:-3].removeprefix("json")
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError as error:
        raise ExpressionError(f"json() could not parse {text[:100]!r}: {error}") from None


@function
def to_json(value: Any, indent: int | None = None) -> str:
    """Serialize `value` as JSON."""
    if indent is not None and not 0 <= indent <= 8:
        raise ExpressionError("to_json() accepts an indent of 0 to 8")
    separators = (",", ":") if indent is None else None
    return json.dumps(check_value_size(value), indent=indent, separators=separators, ensure_ascii=False)


@function
def quote(value: str | float) -> str:
    """Return a double-quoted string literal for a query language such as JQL, CQL or GitHub search. Not for SQL."""
    if type(value) not in (str, int, float):
        raise TypeError
    return json.dumps(str(value), ensure_ascii=False)


@function
def url_quote(text: str) -> str:
    """Percent-encode `text` as one URL component."""
    return urls.quote(text, safe="")


@function
def url_unquote(text: str) -> str:
    """Decode the percent-encoding in `text`."""
    get_meter().check_operation_length(len(text))
    return urls.unquote(text)


@function
def html_escape(text: str) -> str:
    """Escape `text` for HTML or XML, including attribute values."""
    return _escape_html(text)


@function
def to_base64(text: str) -> str:
    """Encode `text` as UTF-8 and then as Base64."""
    return base64.b64encode(text.encode()).decode()


@function
def from_base64(text: str) -> str:
    """Decode Base64 data as a UTF-8 string."""
    return base64.b64decode("".join(text.split()), validate=True).decode()


@function
def sha256(text: str) -> str:
    """Return the SHA-256 digest of `text` in hexadecimal."""
    return _sha256(text.encode()).hexdigest()


def _register_string_methods(names: str, wrap_method: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    for name in names.split():
        body = wrap_method(getattr(str, name))
        body.__name__ = name
        method(body)


def _wrap_case_conversion(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def convert_case(text: str) -> str:
        return str(string_method(text))

    return convert_case


def _wrap_predicate(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def apply_predicate(text: str) -> bool:
        return bool(string_method(text))

    return apply_predicate


def _wrap_strip(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def strip_characters(text: str, characters: str | None = None) -> str:
        check_comparison_count(text, characters)
        return str(string_method(text, characters))

    return strip_characters


def _wrap_affix_removal(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def remove_affix(text: str, part: str) -> str:
        return str(string_method(text, part))

    return remove_affix


def _wrap_affix_predicate(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def has_affix(text: str, part: str | list[str]) -> bool:
        return bool(string_method(text, tuple(part) if isinstance(part, list) else part))

    return has_affix


def _wrap_find(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def find_substring(text: str, part: str, start: int | None = None, end: int | None = None) -> int:
        if string_method is str.rfind:
            check_comparison_count(text, part)
        return int(string_method(text, part, start, end))

    return find_substring


def _wrap_split(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def split_string(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
        if string_method is str.rsplit:
            check_comparison_count(text, sep)
        # A list that reaches this length exceeds the size limit and is rejected.
        split_limit = get_meter().limits.value_size // ITEM_SIZE
        return list(string_method(text, sep, maxsplit if 0 <= maxsplit < split_limit else split_limit))

    return split_string


def _wrap_partition(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def partition_string(text: str, sep: str) -> list[str]:
        if string_method is str.rpartition:
            check_comparison_count(text, sep)
        return list(string_method(text, sep))

    return partition_string


def _wrap_padding(string_method: Callable[..., Any]) -> Callable[..., Any]:
    def pad_string(text: str, width: int, fill: str = " ") -> str:
        check_allocation(width)
        return str(string_method(text, width, fill))

    return pad_string


_register_string_methods("lower upper title capitalize casefold", _wrap_case_conversion)
_register_string_methods("isdigit isalpha isalnum isspace islower isupper", _wrap_predicate)
_register_string_methods("strip lstrip rstrip", _wrap_strip)
_register_string_methods("removeprefix removesuffix", _wrap_affix_removal)
_register_string_methods("startswith endswith", _wrap_affix_predicate)
_register_string_methods("find rfind", _wrap_find)
_register_string_methods("split rsplit", _wrap_split)
_register_string_methods("partition rpartition", _wrap_partition)
_register_string_methods("ljust rjust center", _wrap_padding)


@method
def splitlines(text: str) -> list[str]:
    check_allocation(str.count(text, "\n") * ITEM_SIZE)
    return text.splitlines()


@method
def zfill(text: str, width: int) -> str:
    check_allocation(width)
    return text.zfill(width)


@method
def replace(text: str, old: str, new: str, count: int = -1) -> str:
    occurrence_count = str.count(text, old)
    check_allocation(
        len(text) + (occurrence_count if count < 0 else min(occurrence_count, count)) * (len(new) - len(old))
    )
    return text.replace(old, new, count)


@method
def join(separator: str, parts: list[str] | dict[str, Any] | str) -> str:
    if isinstance(parts, list):
        parts = list(map(restore_source_text, iterate_metered_items(parts)))
    check_allocation(
        len(separator) * len(parts) + sum(len(part) for part in iterate_metered_items(parts) if type(part) is str)
    )
    return separator.join(parts)
