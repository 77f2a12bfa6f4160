"""Objects and lists decoded from a tool's text result, which revert to that text where a string is expected."""

from typing import Any

import msgspec


class DecodedDict(dict[str, Any]):
    """A dictionary that retains its JSON source text."""

    __slots__ = ("source_text",)
    source_text: str


class DecodedList(list[Any]):
    """A list that retains its JSON source text."""

    __slots__ = ("source_text",)
    source_text: str


# Python's own error messages name the class.
DecodedDict.__name__, DecodedList.__name__ = "dict", "list"
DECODED_TYPES = frozenset({DecodedDict, DecodedList})


def attach_source_text(value: Any, source_text: str | None) -> Any:
    """Return `value`, with `source_text` attached if `value` is a dictionary or a list."""
    if source_text is None or type(value) not in (dict, list):
        return value
    decoded = DecodedDict(value) if type(value) is dict else DecodedList(value)
    decoded.source_text = source_text
    return decoded


def restore_source_text(value: Any) -> Any:
    """Return the JSON source text of `value`, or `value` itself if no source text is attached."""
    if type(value) not in DECODED_TYPES:
        return value
    # Checked lazily: the text that accompanies structured content may differ from that content.
    try:
        return value.source_text if msgspec.json.decode(value.source_text) == value else value
    except msgspec.DecodeError, RecursionError:
        return value


def get_json_type(value: object) -> type:
    """Return the type of `value`, mapping the decoded subclasses to `dict` and `list`."""
    value_type = type(value)
    return dict if value_type is DecodedDict else list if value_type is DecodedList else value_type
