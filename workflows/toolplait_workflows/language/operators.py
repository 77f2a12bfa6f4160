"""The runtime helpers that compiled expressions call instead of Python's operators."""

import re
from collections.abc import Collection, Iterable
from enum import Enum
from itertools import islice
from typing import Any

from toolplait_common.suggestions import format_suggestion

from toolplait_workflows.language.decoded import get_json_type, restore_source_text
from toolplait_workflows.language.resource_limits import (
    ITEM_SIZE,
    ExpressionError,
    check_allocation,
    check_bit_length,
    check_value_size,
    collect_metered_items,
    describe_type,
    get_meter,
    iterate_metered_items,
    require_finite_number,
    track_allocation,
)

_MAX_LISTED_KEYS = 30
_JSON_KEY_NAMES = {None: "null", True: "true", False: "false"}
_WIDTH = re.compile(r"\d+")


class OmitSentinel(Enum):
    """The value of `omit`, and of an optional input that was not provided."""

    OMIT = "omit"


OMIT = OmitSentinel.OMIT


def replace_omit_with_null(value: Any) -> Any:
    """Return None if `value` is `OMIT`, and otherwise `value`."""
    return None if value is OMIT else value


def remove_omitted_entries(values: Any) -> Any:
    """Return the list or dictionary `values` without its `OMIT` entries."""
    if isinstance(values, dict):
        return {key: value for key, value in values.items() if value is not OMIT}
    return [value for value in values if value is not OMIT]


def describe_keys(key: object, keys: Iterable[object]) -> str:
    """Return an error message suffix that lists `keys` and suggests the closest match for `key`."""
    names = [str(name)[:60] for name in islice(keys, 200)]
    formatted_names = ", ".join(names[:_MAX_LISTED_KEYS]) + (", …" if len(names) > _MAX_LISTED_KEYS else "")
    return (f"; it has {formatted_names}" if names else "; it is empty") + format_suggestion(str(key), names)


def get_item(value: Any, key: Any, source: str) -> Any:
    """Return `value[key]`, or raise an `ExpressionError` that refers to `value` as `source`."""
    try:
        return value[key]
    except LookupError, TypeError:
        if isinstance(value, dict) and (key is None or type(key) is bool) and normalize_key(key) in value:
            return value[normalize_key(key)]
    label = f'"{key[:80]}"' if type(key) is str else describe_type(key) if isinstance(key, (list, dict)) else repr(key)
    if isinstance(value, dict):
        raise ExpressionError(f"{source} has no key {label}{describe_keys(key, value)}")
    if isinstance(value, (list, str)) and type(key) is int:
        raise ExpressionError(f"{source} has no item {key}; its length is {len(value)}")
    raise ExpressionError(
        f"{source} is {describe_type(value)}, so it has no {'key' if type(key) is str else 'item'} {label}"
    )


def require_iterable(value: Any, source: str) -> Any:
    """Return `value` if iterable, and otherwise raise an `ExpressionError` that refers to `value` as `source`."""
    if not isinstance(value, (list, dict, str)):
        raise ExpressionError(f"{source} is {describe_type(value)}, not a list")
    return value


def spread_items(value: Any, source: str) -> Any:
    """Return the items of `value` for the `*` operator, enforcing the size limit."""
    check_allocation(len(require_iterable(value, source)) * ITEM_SIZE)
    return track_allocation(list(value))


def add_values(left: Any, right: Any) -> Any:
    """Return `left + right`, enforcing the size limit."""
    if type(left) is str or type(right) is str:
        left, right = restore_source_text(left), restore_source_text(right)
    if isinstance(left, (str, list)) and get_json_type(right) is get_json_type(left):
        return track_allocation(left + right)
    return require_finite_number(left + right)


def subtract_values(left: Any, right: Any) -> Any:
    """Return `left - right`, which must be finite."""
    return require_finite_number(left - right)


def multiply_values(left: Any, right: Any) -> Any:
    """Return `left * right`, enforcing the size and bit length limits."""
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, (str, list)) and isinstance(times, int) and repeated:
            check_allocation(
                times * (len(repeated) if type(repeated) is str else get_meter().estimate_size(repeated, {}))
            )
            return track_allocation(left * right)
    if type(left) is int and type(right) is int:
        check_bit_length(left.bit_length() + right.bit_length())
    return require_finite_number(left * right)


def divide_values(left: Any, right: Any) -> Any:
    """Return `left / right`, which must be finite."""
    return require_finite_number(left / right)


def floor_divide_values(left: Any, right: Any) -> Any:
    """Return `left // right`, which must be finite."""
    return require_finite_number(left // right)


def compute_remainder(left: Any, right: Any) -> Any:
    """Return `left % right`, rejecting string formatting."""
    if type(left) is str:
        raise ExpressionError('% does not format strings; use an f-string, such as f"{n} orders"')
    return left % right


def compute_power(left: Any, right: Any) -> Any:
    """Return `left ** right`, enforcing the bit length limit."""
    if isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
        check_bit_length((left.bit_length() - 1) * right)
    return require_finite_number(left**right)


def format_value(value: Any, conversion: str, spec: str) -> str:
    """Format `value` as an f-string field with `conversion` and `spec`, enforcing the size limit."""
    for width in _WIDTH.findall(spec):
        check_allocation(float(width))
    if isinstance(value, (list, dict)):
        value = check_value_size(value if conversion in ("r", "a") else restore_source_text(value))
    if conversion:
        value = str(value) if conversion == "s" else repr(value) if conversion == "r" else ascii(value)
    return track_allocation(format(value, spec))


def join_strings(*segments: str) -> str:
    """Concatenate the `segments` of an f-string, enforcing the size limit."""
    return track_allocation("".join(segments))


def collect_pairs(pairs: Iterable[list[Any]]) -> dict[Any, Any]:
    """Build the object of a dictionary comprehension from `pairs`, enforcing the size limit."""
    return build_object_from_pairs(collect_metered_items(pairs))


def build_object_from_pairs(pairs: Iterable[Any]) -> dict[Any, Any]:
    """Build an object from `pairs`. Metered, because numbers with equal hashes make each insertion slow."""
    pair_list = [(key, value) for key, value in iterate_metered_items(pairs)]
    check_distinct_keys([key for key, _ in pair_list])
    return {normalize_key(key): value for key, value in iterate_metered_items(pair_list)}


def check_distinct_keys(keys: Collection[Any]) -> None:
    """Raise `ExpressionError` if two of `keys`, such as 1 and "1", are the same key in JSON."""
    key_types = set(map(type, keys))
    if str not in key_types or len(key_types) == 1:
        return
    string_keys = {key for key in iterate_metered_items(keys) if type(key) is str}
    for key in iterate_metered_items(keys):
        if type(key) is not str and (text := str(normalize_key(key))) in string_keys:
            raise ExpressionError(f'the keys {text} and "{text}" are the same key in JSON; convert them to one type')


def build_object(*entries: Any) -> dict[Any, Any]:
    """Build a dictionary display with computed keys. Each entry is a `[key, value]` list or the operand of `**`."""
    return build_object_from_pairs(
        pair for entry in entries for pair in (entry.items() if isinstance(entry, dict) else [entry])
    )


def merge_objects(left: Any, right: Any) -> Any:
    """Return `left | right`, enforcing the size limit and distinct JSON keys."""
    merged = track_allocation(left | right)
    if isinstance(merged, dict):
        check_distinct_keys(merged)
    return merged


def has_member(item: Any, container: Any) -> bool:
    """Return `item in container`, normalizing `item` if `container` is an object."""
    return (normalize_key(item) if isinstance(container, dict) else item) in container


def normalize_key(key: Any) -> Any:
    """Return `key` as an object key. Numbers stay numeric until serialization, so joins on IDs need no conversion."""
    if isinstance(key, (list, dict)):
        raise ExpressionError(f"a key must be a string or a number, not {describe_type(key)}")
    return _JSON_KEY_NAMES[key] if key is None or type(key) is bool else key
