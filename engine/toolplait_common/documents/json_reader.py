"""Parse JSON, including the comments and trailing commas that desktop clients allow."""

import json
import math
import re
from typing import Any

from toolplait_common.documents.tree import DocumentError, DocumentNode, TreeBuilder

# An unclosed string or comment matches to its end, so that no text is scanned twice.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_TOKEN = re.compile(rf"{_STRING}|[\[\]{{}}\n]|[^\s\[\]{{}},:]+")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class LocationRequiredError(Exception):
    """Raised if the fast reader finds a possible error that only `build_tree` can locate."""


def strip_json_extensions(text: str) -> str:
    """Replace comments and trailing commas with spaces, preserving the offsets of all other characters."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[1]) if match[1] else match[0], text)
    return text


def parse_json_without_locations(text: str, max_nesting: int) -> Any:
    """Parse `text` without source locations. Raises `json.JSONDecodeError` or `LocationRequiredError`."""
    try:
        data = json.loads(
            text,
            object_pairs_hook=_build_unique_mapping,
            parse_float=_parse_finite_float,
            parse_constant=_parse_finite_float,
        )
    except json.JSONDecodeError:
        raise
    except ValueError, RecursionError:
        raise LocationRequiredError from None
    level = [data]
    for _ in range(max_nesting):
        child_groups = (
            container.values() if type(container) is dict else container
            for container in level
            if type(container) in (dict, list)
        )
        level = [value for values in child_groups for value in values if type(value) in (dict, list)]
    if level or _SURROGATE_ESCAPE.search(text):
        raise LocationRequiredError
    return data


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError
    return mapping


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


def check_syntax(text: str) -> None:
    """Raise `json.JSONDecodeError` if `text` is not valid JSON. `build_tree` enforces the nesting limit."""
    try:
        json.loads(text, parse_int=str)
    except RecursionError:
        return


def build_tree(text: str, builder: TreeBuilder) -> DocumentNode:
    """Parse the valid JSON `text` into a tree of nodes with source locations."""
    line, line_start = 1, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        node = DocumentNode(None, line, match.start() - line_start + 1, token[0] if token[0] in '"[{' else "")
        if token == "\n":
            line, line_start = line + 1, match.end()
        elif token in ("{", "["):
            node.data = {} if token == "{" else []
            builder.open_collection(node)
        elif token in ("}", "]"):
            builder.close_collection()
        else:
            try:
                node.data = json.loads(token, parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
            except ValueError:
                raise builder.build_error(node, f"{token[:60]} is not a valid JSON number") from None
            node.text = node.data if node.style else token
            builder.add_scalar(node)
    return builder.root


def convert_decode_error(error: json.JSONDecodeError, name: str) -> DocumentError:
    """Convert `error` to a `DocumentError` for the file `name`."""
    reason = error.msg.removesuffix(" at").removesuffix(" starting")
    if "escape" in reason:
        reason += "; in JSON a backslash is written twice"
    return DocumentError(name, error.lineno, error.colno, f"this is not JSON: {reason[0].lower()}{reason[1:]}")
