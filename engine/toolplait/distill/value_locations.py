"""Locate a value in an earlier result: under a key, in a list, or inside a string."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from toolplait_workflows.language.regex import findall
from toolplait_workflows.language.strings import lines

from toolplait.core.json_codec import is_json_equal
from toolplait.distill.value_specificity import (
    ValueSpecificity,
    find_token,
    get_specificity,
    has_field_name_format,
    is_record,
    to_text,
)
from toolplait.distill.workflow_ir import LoopRef, PathOperation, ValuePath, ValueRef

_MAX_LOCATIONS = 24
_MAX_LOOP_DEPTH = 3
_LABEL = re.compile(r"(?:(?<![\w ])[A-Z])?[a-z_]+(?:[:=] ?| ?#| )[\"'`]?\Z")
_PREFIXED = re.compile(r"([A-Z]{1,6}[-_]|[a-z]{2,6}_(?=[^_]{8,}\Z)|#[A-Z]?)(\w+)", re.ASCII)


class _ListPosition(NamedTuple):
    """An index into a list, with the length of the list."""

    item_index: int
    size: int


_SearchPath = tuple[str | _ListPosition | PathOperation, ...]


def find_locations(target: Any, container: Any, base: ValueRef) -> list[ValueRef]:
    """Return the references from `base`, whose value is `container`, to `target`, the simplest first."""
    if get_specificity(target) is ValueSpecificity.NONE:
        return []
    routes = islice(_iter_search_paths(target, container, ()), _MAX_LOCATIONS)
    return list(dict.fromkeys(ref for route in routes for ref in _expand_references(base, route)))


def _iter_search_paths(target: Any, value: Any, route: _SearchPath) -> Iterator[_SearchPath]:
    if is_json_equal(value, target):
        yield route
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_search_paths(target, item, (*route, _ListPosition(index, len(value))))
    elif isinstance(value, dict) and is_record(value):
        for key in filter(has_field_name_format, value):
            yield from _iter_search_paths(target, value[key], (*route, key))
    elif isinstance(value, dict):
        yield from _iter_search_paths(target, list(value), (*route, PathOperation("keys")))
        yield from _iter_search_paths(target, list(value.values()), (*route, PathOperation("values")))
    elif type(target) is str and type(value) is int:
        if str(value) == target:
            yield (*route, PathOperation("str"))
    elif type(target) in (str, int) and type(value) is str and find_token(text := to_text(target), value) >= 0:
        convert = (PathOperation("int"),) if type(target) is int else ()
        subpaths = [()] if text == value else _iter_substring_paths(text, value)
        yield from ((*route, *subpath, *convert) for subpath in subpaths)


def _iter_substring_paths(substring: str, text: str) -> Iterator[_SearchPath]:
    if substring in (matches := lines(text)):
        yield PathOperation("lines"), _ListPosition(matches.index(substring), len(matches))
    for pattern, label in _generate_patterns(substring, text):
        if substring in (matches := findall(pattern, text)):
            yield PathOperation("findall", pattern, label), _ListPosition(matches.index(substring), len(matches))


def _generate_patterns(substring: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield `(pattern, label)` pairs that find values like `substring` in `text`, by their format or by their label."""
    if re.search(r"\s", substring):
        return
    if get_specificity(substring) is ValueSpecificity.UNIQUE and re.search(r"\d", substring):
        if prefixed := _PREFIXED.fullmatch(substring):
            start = prefixed[1] if substring[0] == "#" else rf"\b{prefixed[1]}"
            yield from ((rf"{start}\d+\b", ""), (rf"{start}\w+", ""))
        elif re.fullmatch(r"[0-9a-f]{7,}", substring) and not substring.isdigit():
            yield rf"\b[0-9a-f]{{{len(substring)}}}\b", ""
        elif re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", substring):
            yield r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b", ""
    body = r"(\d+)" if substring.isdigit() else r"(\w+)" if substring.isalnum() else r"([\w./@:+-]*\w)"
    index = find_token(substring, text)
    before = text[max(text.rfind("\n", 0, index) + 1, index - 40) : index]
    if label := _LABEL.search(before):
        # Without a word boundary, "id 17" would also match in "David 17".
        boundary = "" if before[: label.start()][-1:].isalnum() else r"\b"
        yield boundary + label[0].replace('"', r"\x22") + body, label[0]
    elif re.fullmatch(r"[ *#-]*", before):
        yield f"(?m)^{before.replace('*', '[*]')}{body}", ""


def _expand_references(base: ValueRef, route: _SearchPath) -> Iterator[ValueRef]:
    """Yield the references for `route`. A list position becomes a loop item, or the only, first or last item."""
    index = next((index for index, segment in enumerate(route) if isinstance(segment, _ListPosition)), len(route))
    path: ValuePath = (*base.path, *(segment for segment in route[:index] if not isinstance(segment, _ListPosition)))
    if index == len(route):
        yield ValueRef(base.root, path)
        return
    position = route[index]
    assert isinstance(position, _ListPosition)
    if position.size == 1:
        yield from _expand_references(ValueRef(base.root, (*path, PathOperation("only"))), route[index + 1 :])
    if position.item_index in (0, position.size - 1):
        yield from _expand_references(
            ValueRef(base.root, (*path, -1 if position.item_index else 0)), route[index + 1 :]
        )
    if len(base.loop_stack) < _MAX_LOOP_DEPTH:
        yield from _expand_references(ValueRef(LoopRef(ValueRef(base.root, path))), route[index + 1 :])
