"""Functions and methods for numbers, lists and objects."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeVar

from toolplait_workflows.language.decoded import get_json_type
from toolplait_workflows.language.function_registry import function, method
from toolplait_workflows.language.operators import build_object_from_pairs, check_distinct_keys, get_item, normalize_key
from toolplait_workflows.language.resource_limits import (
    ITEM_SIZE,
    ExpressionError,
    check_allocation,
    check_bit_length,
    check_value_size,
    collect_metered_items,
    iterate_metered_items,
    require_finite_number,
)

# An iterable: a list's items, an object's keys or a string's characters. Not `type` statements, because the checker
# reads these unions from the annotations at run time.
_Item = TypeVar("_Item")
Items = list[_Item] | dict[_Item, Any] | str
# A lambda, a function name, or a key path such as "status.name", which YAML accepts without quotes.
Key = Callable[[Any], Any] | str | None

_SORT_CHUNK_SIZE = 100_000
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class _MissingSentinel:
    """The type of the default value that marks an omitted argument."""

    def __repr__(self) -> str:
        return "…"


_MISSING: Any = _MissingSentinel()


def _compute_keys(items: list[Any], key: Key) -> list[Any]:
    if key is None:
        return items
    if isinstance(key, str):
        source = "item"
        for name in key.split("."):
            items, source = [get_item(item, name, source) for item in iterate_metered_items(items)], f"{source}.{name}"
        return items
    return collect_metered_items(map(key, iterate_metered_items(items)))


def _sort_items_in_chunks(items: Sequence[Any], key: Callable[[Any], Any] | None, reverse: bool) -> list[Any]:
    """Sort `items`. A sort cannot be interrupted, so a long list is sorted in chunks that the final sort merges."""
    if len(items) > _SORT_CHUNK_SIZE:
        starts = iterate_metered_items(range(0, len(items), _SORT_CHUNK_SIZE))
        items = flatten([sorted(items[start : start + _SORT_CHUNK_SIZE], key=key, reverse=reverse) for start in starts])
    return sorted(items, key=key, reverse=reverse)


def _to_hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_to_hashable, value))
    return frozenset((key, _to_hashable(item)) for key, item in value.items()) if isinstance(value, dict) else value


@function
def int_(value: str | float | bool, base: int | None = None) -> int:
    """Convert a number or a string to an integer."""
    number = int(value) if base is None else int(value, base)  # type: ignore[arg-type]
    check_bit_length(number.bit_length())
    return number


@function
def float_(value: str | float | bool) -> float:
    """Convert a string to a number."""
    return require_finite_number(float(value))


@function
def bool_(value: Any) -> bool:
    """Return false for null, zero and empty values, and true otherwise."""
    return bool(value)


@function
def type_of(value: Any) -> str:
    """Return the type name: `string`, `integer`, `number`, `boolean`, `array`, `object` or `null`."""
    return _TYPE_NAMES.get(get_json_type(value), "null")


@function
def abs_[N: float](number: N) -> N:
    """Return the absolute value of `number`."""
    return abs(number)  # type: ignore[return-value]


@function
def round_(number: float, ndigits: int | None = None) -> float:
    """Round `number` to `ndigits` decimal digits. Ties round to even."""
    check_bit_length(abs(ndigits or 0))
    return round(number, ndigits)


@function
def floor(number: float) -> int:
    """Round `number` down to an integer."""
    return math.floor(number)


@function
def ceil(number: float) -> int:
    """Round `number` up to an integer."""
    return math.ceil(number)


@function
def sum_[N: float](numbers: list[N], start: N = 0) -> N:  # type: ignore[assignment]
    """Return the sum of `numbers`."""
    if not isinstance(start, int | float):
        raise ExpressionError("sum() adds numbers; use flatten() to join lists")
    return require_finite_number(sum(numbers, start))


@function
def mean(numbers: list[float]) -> float:
    """Return the arithmetic mean of `numbers`."""
    if numbers == []:
        raise ExpressionError("mean() got an empty list")
    return require_finite_number(math.fsum(numbers) / len(numbers))


def _select_extremum(
    select: Callable[..., int], items: Any, extra_items: tuple[Any, ...], key: Key, default: Any
) -> Any:
    items = [items, *extra_items] if extra_items else list_(items)
    if items:
        return items[select(range(len(items)), key=_compute_keys(items, key).__getitem__)]
    if default is _MISSING:
        raise ExpressionError(f"{select.__name__}() got an empty list; pass default=")
    return default


@function
def min_(items: Any, *more: Any, key: Key = None, default: Any = _MISSING) -> Any:
    """Return the minimum item of a list, or the minimum of several values."""
    return _select_extremum(min, items, more, key, default)


@function
def max_(items: Any, *more: Any, key: Key = None, default: Any = _MISSING) -> Any:
    """Return the maximum item of a list, or the maximum of several values."""
    return _select_extremum(max, items, more, key, default)


@function
def len_(value: str | list[Any] | dict[Any, Any]) -> int:
    """Return the number of characters, items or keys."""
    return len(value)


@function
def any_(items: Items[Any]) -> bool:
    """Return whether any item is true."""
    return any(items)


@function
def all_(items: Items[Any]) -> bool:
    """Return whether every item is true."""
    return all(items)


@function
def first[T, D](items: list[T], default: D = _MISSING) -> T | D:
    """Return the first item. For an empty list, return `default` if provided, and otherwise raise `ExpressionError`."""
    for item in items:
        return item
    if default is _MISSING:
        raise ExpressionError("there is no first item, since the list is empty; pass a default as the second argument")
    return default


@function
def next_[T, D](items: list[T], default: D = _MISSING) -> T | D:
    """Return the first item; an alias of `first`."""
    return first(items, default)


@function
def last[T, D](items: list[T], default: D = _MISSING) -> T | D:
    """Return the last item. For an empty list, return `default` if provided, and otherwise raise `ExpressionError`."""
    if items == [] and default is _MISSING:
        raise ExpressionError("there is no last item, since the list is empty; pass a default as the second argument")
    return default if items == [] else items[-1]


@function
def list_[T](items: Items[T]) -> list[T]:
    """Return a list's items, an object's keys or a string's characters."""
    check_allocation(len(items) * ITEM_SIZE)
    return list(items)  # type: ignore[arg-type]


@function
def range_(start: int, stop: int | None = None, step: int = 1) -> list[int]:
    """Return the integers from `start` up to but excluding `stop`. With one argument they start at 0."""
    numbers = range(start) if stop is None else range(start, stop, step)
    check_allocation((numbers.stop - numbers.start) // numbers.step * ITEM_SIZE)
    return list(numbers)


@function
def sorted_[T](items: Items[T], key: Key = None, reverse: bool = False) -> list[T]:
    """Return the items in sorted order."""
    item_list = list_(items)
    if key is None:
        return _sort_items_in_chunks(item_list, None, reverse)
    return [
        item_list[index]
        for index in _sort_items_in_chunks(range(len(item_list)), _compute_keys(item_list, key).__getitem__, reverse)
    ]


@function
def reversed_[T](items: Items[T]) -> list[T]:
    """Return the items in reverse order."""
    return list_(items)[::-1]


@function
def unique[T](items: Items[T], key: Key = None) -> list[T]:
    """Return the items without duplicates, preserving their order."""
    item_list = list_(items)
    seen: dict[Any, T] = {}
    for item, value in iterate_metered_items(
        zip(item_list, check_value_size(_compute_keys(item_list, key)), strict=True)
    ):
        seen.setdefault(_to_hashable(value), item)
    return list(seen.values())


@function
def flatten[T](lists: list[list[T]]) -> list[T]:
    """Concatenate `lists`, one level deep."""
    if not isinstance(lists, list) or any(not isinstance(sublist, list) for sublist in lists):
        raise ValueError("the argument must be a list of lists")
    check_allocation(sum(map(len, lists)) * ITEM_SIZE)
    return list(chain.from_iterable(lists))


@function
def chunks[T](items: list[T], size: int) -> list[list[T]]:
    """Split `items` into lists of `size` items."""
    if size < 1:
        raise ValueError("the size must be at least 1")
    return [items[start : start + size] for start in iterate_metered_items(range(0, len(items), size))]


@function
def enumerate_(items: Items[Any], start: int = 0) -> list[list[Any]]:
    """Return pairs of an index and an item."""
    return collect_metered_items(map(list, enumerate(items, start)))


@function
def zip_(*lists: Items[Any]) -> list[list[Any]]:
    """Group the items of `lists` by index, stopping at the end of the shortest list."""
    return collect_metered_items(map(list, zip(*lists, strict=False)))


@function
def group_by[T](items: list[T], key: Key) -> dict[Any, list[T]]:
    """Return an object that maps each value of `key` to the items that have it."""
    groups: dict[Any, list[T]] = {}
    group_keys = _compute_keys(items, key)
    check_distinct_keys(group_keys)
    for item, value in iterate_metered_items(zip(items, group_keys, strict=True)):
        groups.setdefault(normalize_key(value), []).append(item)
    return groups


@function
def count_by(items: list[Any], key: Key = None) -> dict[Any, int]:
    """Return an object that maps each value of `key` to the number of items that have it."""
    return {value: len(group) for value, group in group_by(items, key).items()}


@function
def index_by[T](items: list[T], key: Key) -> dict[Any, T]:
    """Return an object that maps each value of `key` to the last item that has it, for joins."""
    return build_object_from_pairs(zip(_compute_keys(items, key), items, strict=True))


@function
def dict_(pairs: list[list[Any]] | dict[Any, Any]) -> dict[Any, Any]:
    """Build an object from key-value pairs."""
    return build_object_from_pairs(pairs.items() if isinstance(pairs, dict) else pairs)


@function
def pick(mapping: dict[Any, Any], *keys: str) -> dict[Any, Any]:
    """Return `mapping` with only those of `keys` that it contains."""
    return {key: mapping[key] for key in keys if dict.__contains__(mapping, key)}


@function
def without(mapping: dict[Any, Any], *keys: str) -> dict[Any, Any]:
    """Return `mapping` without `keys`."""
    return {key: value for key, value in iterate_metered_items(mapping.items()) if key not in keys}


@function
def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    """Return the value at `path`, a sequence of keys and indexes, or `default` if any is missing."""
    try:
        for segment in path:
            value = value[segment]
    except LookupError, TypeError:
        return default
    return value


@method
def get[V, D](mapping: dict[Any, V], name: Any, default: D = None) -> V | D:  # type: ignore[assignment]
    return mapping.get(normalize_key(name), default)


@method
def keys[T](mapping: dict[T, Any]) -> list[T]:
    return list(mapping.keys())


@method
def values[V](mapping: dict[Any, V]) -> list[V]:
    return list(mapping.values())


@method
def items(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [[key, value] for key, value in iterate_metered_items(mapping.items())]


@method
def count(whole: str | list[Any], part: Any) -> int:
    return whole.count(part)


@method
def index(whole: str | list[Any], part: Any) -> int:
    return whole.index(part)
