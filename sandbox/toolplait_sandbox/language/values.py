"""JSON encoding of a program's values."""

import builtins
import dataclasses
import datetime
import json
import math
import re
from base64 import b64encode
from collections import UserString
from collections.abc import Awaitable, Callable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from types import BuiltinMethodType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

_STRINGIFIED_TYPES = (Decimal, Fraction, UUID, PurePath, UserString, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
# `frozendict` is a builtin from Python 3.15.
DICT_TYPES = frozenset({dict, getattr(builtins, "frozendict", dict)})
_PRIMITIVE_TYPES = frozenset({str, int, bool, type(None)})
_encode_primitive = msgspec.json.Encoder().encode
# Matches the output of `json` for a key that is not a string.
_CONVERTED_KEY = re.compile(r'"(?:[-0-9][-+.e0-9]*|true|false|null)":')


def build_dict_method_error(name: str) -> TypeError:
    """Return the error for a program that read the dict method `name` instead of the key."""
    return TypeError(f'.{name} is a method of dict. Write ["{name}"] for the key, or .{name}() to call the method.')


def _convert_value(value: Any, fallback: Callable[[Any], Any]) -> Any:
    """Convert the top level of a non-JSON `value` to a JSON type, using `fallback` for unsupported types."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, _STRINGIFIED_TYPES):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Awaitable):
        raise TypeError("A coroutine was never awaited, so its value is missing.")
    if isinstance(value, BuiltinMethodType) and type(value.__self__) in DICT_TYPES:
        raise build_dict_method_error(value.__name__)
    if isinstance(value, set | frozenset):
        return sorted(value) if all(type(item) is str for item in value) else list(value)
    if isinstance(value, Iterable) and not isinstance(value, type):
        return list(value)
    return fallback(value)


def _reject_value(value: Any) -> None:
    raise TypeError(f"A value of type {type(value).__name__} is not JSON-serializable.")


def _format_object(value: Any) -> str:
    return str(value) if isinstance(value, datetime.timedelta) else repr(value)


def _normalize_value(value: Any) -> Any:
    """Convert `value` recursively to JSON types.

    This slow path handles the keys and numbers that JSON cannot represent.
    """
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        # Keys stay distinct until `_check_lossless_encoding` has compared them.
        return {_DistinctKey(_normalize_key(key)): _normalize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    return _normalize_value(_convert_value(value, _format_object))


def _normalize_key(key: Any) -> str:
    normalized = _normalize_value(key)
    if isinstance(normalized, list | dict):
        return repr(key)
    return normalized if isinstance(normalized, str) else json.dumps(normalized)


class _DistinctKey(str):
    """A string key that compares unequal to every other key, so that two keys with the same text are both encoded."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _check_lossless_encoding(text: str, root: str) -> None:
    """Raise `TypeError` with the location of a duplicate key, a NaN or an infinity in the JSON `text`."""
    # Objects are parsed as tuples of pairs, which keep duplicates.
    pending = [(root, json.loads(text, object_pairs_hook=tuple, parse_int=str))]
    while pending:
        location, value = pending.pop()
        if type(value) is float and not math.isfinite(value):
            raise TypeError(f"{location} is {value}, and JSON has no NaN or infinity.")
        if type(value) is list:
            pending += [(f"{location}[{index}]", item) for index, item in enumerate(value) if type(item) is not str]
        elif type(value) is tuple:
            keys = set()
            for key, item in value:
                if key in keys:
                    raise TypeError(f'{location} has two keys that are both "{key[:60]}" in JSON.')
                keys.add(key)
                if type(item) is not str:
                    pending.append((f"{location}.{key[:60]}", item))


_encoder = partial(json.JSONEncoder, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_encode_unconverted = _encoder(default=_reject_value).encode
_encode_converted = _encoder(default=partial(_convert_value, fallback=_reject_value), allow_nan=True).encode


def _encode_arguments_strictly(arguments: Any) -> str:
    text = _encode_converted(arguments)
    if "NaN" in text or "Infinity" in text or _CONVERTED_KEY.search(text):
        _check_lossless_encoding(text, "arguments")
    return text


def encode_call(tool: str, positional: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[bytes, bytes]:
    """Encode the positional and keyword arguments as JSON. Raise `TypeError` if a value has no exact JSON form, so that
    `tool` never receives altered data.
    """
    try:
        encoded_positional = _encode_arguments_strictly(positional).encode() if positional else b"[]"
        for value in keywords.values():
            if type(value) not in _PRIMITIVE_TYPES:
                return encoded_positional, _encode_arguments_strictly(keywords).encode()
        return encoded_positional, _encode_primitive(keywords)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{tool} was not called: its arguments must be JSON. {error}") from None


def encode_result(value: Any) -> bytes:
    """Encode `value` as JSON. A non-serializable object is encoded as its `repr`."""
    if type(value) in _PRIMITIVE_TYPES:
        return _encode_primitive(value)
    try:
        text = _encode_unconverted(value)
    except TypeError, ValueError:
        # The first attempt converted nothing, so no iterator is partially consumed.
        text = _encode_unconverted(_normalize_value(value))
        _check_lossless_encoding(text, "result")
    else:
        if _CONVERTED_KEY.search(text):
            _check_lossless_encoding(text, "result")
    return text.encode()
