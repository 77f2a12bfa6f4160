"""Results decoded from a tool's text, which return that text when a program uses them as a string."""

from collections.abc import Callable
from typing import Any

import msgspec

from toolplait_sandbox.interface import SOURCE_TEXT_KEY
from toolplait_sandbox.language import values

# Excludes `title`, `format` and similar names, which a program may use as keys.
_STRING_METHODS = (
    "split rsplit splitlines strip lstrip rstrip startswith endswith replace find rfind lower upper casefold encode "
    "partition rpartition removeprefix removesuffix"
)


class _DecodedValue:
    """The base class that adds string behaviour to a decoded dict or list."""

    __slots__ = ()

    def __str__(self) -> str:
        text = _get_source_text(self)
        return repr(self) if text is None else text

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, str):
            return _require_source_text(self) + other
        return list.__add__(self, other) if isinstance(self, list) and isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return other + _require_source_text(self) if isinstance(other, str) else NotImplemented


class DecodedDict(_DecodedValue, dict[str, Any]):
    """A dict that retains the text that it was decoded from."""

    __slots__ = ("_source",)

    def __missing__(self, key: Any) -> str:
        if type(key) is slice:
            return _require_source_text(self)[key]
        raise KeyError(key)


class DecodedList(_DecodedValue, list[Any]):
    """A list that retains the text that it was decoded from."""

    __slots__ = ("_source",)
    # Otherwise `+=` would resolve to `__add__`, and copy the list.
    __iadd__ = list.__iadd__


DICT_TYPES = values.DICT_TYPES | {DecodedDict}


def _build_string_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: getattr(_require_source_text(self), name)(*arguments, **keywords)


for _name in _STRING_METHODS.split():
    setattr(_DecodedValue, _name, _build_string_method(_name))
for _class, _name in ((DecodedDict, "dict"), (DecodedList, "list")):
    _class.__name__ = _class.__qualname__ = _name
    _class.__module__ = "builtins"


def attach_source(value: Any, source: bytes) -> Any:
    """Return `value` as a `DecodedDict` or `DecodedList` that retains `source`."""
    decoded: Any = DecodedDict(value) if type(value) is dict else DecodedList(value)
    decoded._source = source
    return decoded


def _get_source_text(value: Any) -> str | None:
    """Return the source text of `value`, or None if the program has modified `value`."""
    try:
        unchanged = msgspec.json.encode(msgspec.json.decode(value._source)) == msgspec.json.encode(value)
    except AttributeError, TypeError, ValueError, msgspec.MsgspecError:
        return None
    return str(value._source, "utf-8") if unchanged else None


def _require_source_text(value: Any) -> str:
    if (text := _get_source_text(value)) is None:
        raise TypeError(f"This {type(value).__name__} differs from the tool's text. Use json.dumps() to get a string.")
    return text


def mark_decoded_values(value: Any, marked: list[Any]) -> Any:
    """Return a copy of `value` with each unmodified decoded value replaced by its source text.

    Append the replaced values to `marked`.
    """
    if isinstance(value, _DecodedValue) and (text := _get_source_text(value)) is not None:
        marked.append(value)
        return {SOURCE_TEXT_KEY: text}
    if type(value) is dict:
        return {key: mark_decoded_values(item, marked) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return [mark_decoded_values(item, marked) for item in value]
    return value
