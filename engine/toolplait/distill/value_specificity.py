"""Estimate the specificity of a value from its format: whether two occurrences could be a coincidence."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from toolplait.core.json_codec import encode_canonical, to_json
from toolplait.core.redaction import REDACTED
from toolplait.search.tokenizer import split_words

_WORD = re.compile(r"[^\W\d]+(?:-[^\W\d]+)*")
_FIELD = re.compile(r"[$@]?[^\W\d]+(?:(?:-|\d{1,2})[^\W\d]+)*_?\d{0,2}")
_TOKENS = (re.compile(r"[^\s\"'`,;()\[\]<>{}|]*\w"), re.compile(r"\w(?:[\w.@-]*\w)?"), re.compile(r"\w+"))
IDENTIFIER_TOKENS = frozenset("id ids key keys number uuid sku code slug login name sha ref".split())  # noqa: SIM905


class ValueSpecificity(IntEnum):
    """How unlikely it is that two equal values are unrelated."""

    # Booleans, null and empty values.
    NONE = 0
    # A small or round number, one or two letters, or a redaction placeholder.
    SMALL = 1
    WORD = 2
    UNIQUE = 3


def get_specificity(value: Any) -> ValueSpecificity:
    """Return the specificity of `value`. For a container, return the maximum over its leaves."""
    if isinstance(value, dict | list):
        return max((get_specificity(leaf) for _, leaf in iter_leaves(value)), default=ValueSpecificity.NONE)
    if value is None or value == "" or isinstance(value, bool):
        return ValueSpecificity.NONE
    text = to_text(value)
    if REDACTED in text:
        return ValueSpecificity.SMALL
    if re.fullmatch(r"-?[\d.]+", text):
        return ValueSpecificity.UNIQUE if len(re.sub(r"\D", "", text).strip("0")) >= 4 else ValueSpecificity.SMALL
    if _WORD.fullmatch(text) and (text.istitle() or text in (text.lower(), text.upper())):
        return ValueSpecificity.WORD if len(text) > 2 else ValueSpecificity.SMALL
    return ValueSpecificity.UNIQUE if len(text) > 1 else ValueSpecificity.SMALL


def to_text(value: Any) -> str:
    """Return `value` as a string, using JSON for anything other than a string or a number."""
    return value if isinstance(value, str) else str(value) if type(value) in (int, float) else to_json(value)


def count_distinct_values(values: list[Any]) -> int:
    """Return the number of distinct JSON values in `values`."""
    return len({encode_canonical(value) for value in values})


def iter_leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield `(path, leaf)` for each scalar in `value`."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(child, (*path, key))
    else:
        yield path, value


def extract_tokens(value: Any) -> dict[str, None]:
    """Return, in order, each leaf of `value` as a string and each substring that could be a separate value."""
    tokens_seen: dict[str, None] = {}
    for _, leaf in iter_leaves(value):
        text = to_text(leaf)
        tokens_seen[text] = None
        if not text.isalnum():
            tokens_seen |= dict.fromkeys(token for pattern in _TOKENS for token in pattern.findall(text))
    return tokens_seen


def find_token(substring: str, text: str, start: int = 0) -> int:
    """Return the index of the first occurrence of `substring` in `text`, from `start`, that is not inside a longer
    word, or -1.
    """
    while (index := text.find(substring, start)) >= 0:
        end = index + len(substring)
        escaped = text[max(index - 2, 0) : index] in ("\\n", "\\t")
        if (escaped or not text[index - 1 : index].isalnum()) and not text[end : end + 1].isalnum():
            return index
        start = index + 1
    return -1


def is_record(mapping: dict[str, Any]) -> bool:
    """Return whether the keys of `mapping` are mostly field names rather than data such as ids."""
    return not mapping or 2 * sum(map(has_field_name_format, mapping)) > len(mapping)


def has_field_name_format(key: str) -> bool:
    """Return whether `key` has the format of a field name."""
    return _FIELD.fullmatch(key) is not None and not re.fullmatch(r"[A-Za-z]_?\d+", key)


def is_identifier_name(name: str) -> bool:
    """Return whether `name` ends in a token such as `id` or `key`."""
    return not IDENTIFIER_TOKENS.isdisjoint(split_words(name)[-1:])
