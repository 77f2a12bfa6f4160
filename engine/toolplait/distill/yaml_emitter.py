"""Format paths as expressions, and data as YAML in a handwritten style."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from toolplait_workflows.diagnostics import format_yaml_scalar

_MAX_LINE_WIDTH = 110
_PLAIN_SCALAR = re.compile(r"[A-Za-z_][\w./-]*(?: [\w./()'-]+)*", re.ASCII)
_PLAIN_SENTENCE = re.compile(r"[A-Za-z][\w./()',;\"-]*(?: [\w./()',;\"-]+)+", re.ASCII)
_RESERVED_SCALAR = re.compile(r"true|false|null|yes|no|on|off|y|n", re.I)
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]")


class ExpressionString(str):
    """An expression with its `=` prefix, or a `for` clause."""


class FoldedString(str):
    """Text with single spaces, emitted as a folded scalar if it exceeds the line width."""


class BlockMapping(dict[str, Any]):
    """A mapping that is always emitted in block style, one key per line."""


def format_access(base: str, path: Iterable[str | int]) -> str:
    """Return the expression that reads `path` from the expression `base`."""
    for key in path:
        dotted = isinstance(key, str) and key.isidentifier() and key.isascii() and not keyword.iskeyword(key)
        base += f".{key}" if dotted else f"[{json.dumps(key)}]"
    return base


def to_yaml(document: BlockMapping) -> str:
    """Serialize `document` as YAML."""
    return "".join(f"{line}\n" for line in _emit_lines(document, ""))


def _emit_lines(value: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    entries = (
        [(f"{_format_scalar(key, True)}:", item) for key, item in value.items()] if isinstance(value, dict) else None
    )
    for head, child in entries or [("-", item) for item in value]:
        if isinstance(child, FoldedString) and len(indent + head + child) >= _MAX_LINE_WIDTH:
            yield f"{indent}{head} >-"
            folded = textwrap.wrap(
                child, _MAX_LINE_WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False
            )
            yield from (f"{indent}  {line}" for line in folded)
        elif not isinstance(child, dict | list):
            yield f"{indent}{head} {_format_scalar(child, False)}"
        elif not child or ((flow := _format_flow(child)) and len(indent + head + flow) < _MAX_LINE_WIDTH):
            yield f"{indent}{head} {_format_flow(child)}"
        else:
            first, *rest = _emit_lines(child, f"{indent}  ")
            yield from [f"{indent}- {first.lstrip()}"] if head == "-" else [indent + head, first]
            yield from rest


def _format_flow(value: Any) -> str | None:
    """Return `value` in flow style, or None if block style is more readable."""
    if not isinstance(value, dict | list):
        text = _format_scalar(value, True)
        return None if isinstance(value, ExpressionString) and text != value else text
    formatted_items = [_format_flow(item) for item in (value.values() if isinstance(value, dict) else value)]
    if None in formatted_items or (value and isinstance(value, BlockMapping)):
        return None
    if isinstance(value, list):
        return f"[{', '.join(filter(None, formatted_items))}]"
    entries = (f"{_format_scalar(key, True)}: {item}" for key, item in zip(value, formatted_items, strict=True))
    return f"{{{', '.join(entries)}}}"


def _format_scalar(value: Any, in_brackets: bool) -> str:
    if isinstance(value, ExpressionString):
        return format_yaml_scalar(value, in_brackets)
    text = value if isinstance(value, str) and not _RESERVED_SCALAR.fullmatch(value) else ""
    if _PLAIN_SCALAR.fullmatch(text) or (not in_brackets and _PLAIN_SENTENCE.fullmatch(text)):
        return text
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
