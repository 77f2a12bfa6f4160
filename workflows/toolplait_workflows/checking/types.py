"""Static types. A type is the set of all possible values, so uncertainty never causes a diagnostic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

KINDS = ("string", "integer", "number", "boolean", "array", "object", "null")
_KIND_LABELS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
NUMERIC = frozenset({"integer", "number"})
# Above these limits a type drops its nested types. Otherwise its size could grow exponentially with the steps.
_MAX_NODE_COUNT = 5000
_MAX_DEPTH = 24
_MAX_TUPLE_LENGTH = 8


@dataclass(eq=False, slots=True)
class StaticType:
    """The set of values that an expression can have. Treated as immutable. A nested type of None is unknown."""

    kinds: frozenset[str]
    items: StaticType | None = None
    # The type of each item, for a list of known length.
    positions: tuple[StaticType, ...] | None = None
    fields: Mapping[str, StaticType] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    # Whether an object has only the declared fields. If not, `others` is the type of its additional values.
    closed: bool = False
    others: StaticType | None = None
    keys: StaticType | None = None
    # The allowed string values.
    choices: frozenset[str] | None = None
    node_count: int = field(init=False)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        self.node_count = self.depth = 1
        for child in (self.items, self.others, *(self.positions or ()), *self.fields.values()):
            if child is not None:
                self.node_count += child.node_count
                self.depth = max(self.depth, child.depth + 1)
        if self.node_count > _MAX_NODE_COUNT or self.depth > _MAX_DEPTH:
            self.items = self.others = self.positions = None
            self.fields = {name: StaticType(field_type.kinds) for name, field_type in self.fields.items()}
            self.node_count, self.depth = 1 + len(self.fields), 2

    def can_have_kind(self, *kinds: str) -> bool:
        """Return whether the type includes any of `kinds` or is empty, like the item type of an empty list."""
        return not self.kinds or not self.kinds.isdisjoint(kinds)

    def narrow_to_kinds(self, *kinds: str) -> StaticType:
        return self if self.kinds <= set(kinds) else replace(self, kinds=self.kinds.intersection(kinds))

    def exclude_null(self) -> StaticType:
        return self if self is ANY else self.narrow_to_kinds(*KINDS[:-1])

    @property
    def item_type(self) -> StaticType:
        return self.items or ANY

    @property
    def key_type(self) -> StaticType:
        return self.keys or ANY

    @property
    def value_type(self) -> StaticType:
        """The union of an object's value types."""
        return build_union([*self.fields.values(), *([] if self.closed else [self.others or ANY])])

    @property
    def element_type(self) -> StaticType:
        """The type that iteration yields."""
        if self is ANY:
            return ANY
        element_types = {"array": self.item_type, "object": self.key_type, "string": STRING}
        return build_union(element_types[kind] for kind in self.kinds if kind in element_types)

    def get_field_type(self, name: str) -> StaticType | None:
        return self.fields.get(name) or (None if self.closed else self.others or ANY)

    def __str__(self) -> str:
        kinds = [kind for kind in KINDS if kind in self.kinds and not (kind == "integer" and "number" in self.kinds)]
        return " or ".join(_KIND_LABELS[kind] for kind in kinds) or "nothing"


ANY = StaticType(frozenset(KINDS))
NEVER = StaticType(frozenset())
STRING, INTEGER, BOOLEAN, NULL = (StaticType(frozenset({kind})) for kind in ("string", "integer", "boolean", "null"))
NUMBER = StaticType(NUMERIC)


def build_list_type(item: StaticType) -> StaticType:
    """Return the type of a list whose items have type `item`."""
    return StaticType(frozenset({"array"}), items=item)


def build_tuple_type(*items: StaticType) -> StaticType:
    """Return the type of a fixed-length list with the item types `items`."""
    return StaticType(
        frozenset({"array"}), items=build_union(items), positions=items if len(items) <= _MAX_TUPLE_LENGTH else None
    )


def build_record_type(fields: Mapping[str, StaticType], optional: Iterable[str] = ()) -> StaticType:
    """Return a closed object type whose `fields` are required unless listed in `optional`."""
    required = frozenset(fields).difference(optional)
    return StaticType(frozenset({"object"}), fields=fields, required=required, closed=True, keys=STRING)


def build_mapping_type(keys: StaticType, values: StaticType) -> StaticType:
    """Return an open object type with the key type `keys` and the value type `values`."""
    coerced_kinds = {"string"} if keys.kinds & {"boolean", "null"} else set()
    return StaticType(frozenset({"object"}), others=values, keys=StaticType(keys.kinds | coerced_kinds))


def infer_literal_type(value: Any) -> StaticType:
    """Return the type of the JSON value `value`."""
    if isinstance(value, list):
        return build_tuple_type(*map(infer_literal_type, value))
    if isinstance(value, dict):
        return build_record_type({name: infer_literal_type(child) for name, child in value.items()})
    if isinstance(value, str):
        return StaticType(STRING.kinds, choices=frozenset({value}))
    return {bool: BOOLEAN, int: INTEGER, float: NUMBER}.get(type(value), NULL)


def build_union(types: Iterable[StaticType]) -> StaticType:
    """Return the union of `types`."""
    return reduce(_merge_types, types, NEVER)


def _merge_types(left: StaticType, right: StaticType) -> StaticType:
    if left is right or not right.kinds or left is ANY:
        return left
    if not left.kinds or right is ANY:
        return right
    attributes: dict[str, Any] = {}
    if lists := [operand for operand in (left, right) if "array" in operand.kinds]:
        attributes["items"] = build_union(operand.item_type for operand in lists)
        first, last = lists[0].positions, lists[-1].positions
        if first is not None and last is not None and len(first) == len(last):
            attributes["positions"] = tuple(map(_merge_types, first, last, strict=True))
    if objects := [operand for operand in (left, right) if "object" in operand.kinds]:
        names = dict.fromkeys(name for operand in objects for name in operand.fields)
        if len(names) <= _MAX_NODE_COUNT // 10 or len(objects) == 1:
            attributes["fields"] = {
                name: build_union(operand.get_field_type(name) or NEVER for operand in objects) for name in names
            }
            attributes["required"] = objects[0].required & objects[-1].required
            attributes["closed"] = all(operand.closed for operand in objects)
            attributes["others"] = (
                None if attributes["closed"] else build_union(e.others or ANY for e in objects if not e.closed)
            )
        attributes["keys"] = build_union(operand.key_type for operand in objects)
    choice_sets = [operand.choices for operand in (left, right) if "string" in operand.kinds]
    if (
        choice_sets
        and choice_sets[0] is not None
        and choice_sets[-1] is not None
        and len(choice_sets[0]) + len(choice_sets[-1]) <= 200
    ):
        attributes["choices"] = choice_sets[0] | choice_sets[-1]
    return StaticType(left.kinds | right.kinds, **attributes)


def find_mismatch(actual: StaticType, expected: StaticType, path: str = "") -> str | None:
    """Return why no value of type `actual` matches `expected`, or None. `path` names the value in the message."""
    shared = actual.kinds & expected.kinds
    if not actual.kinds or not expected.kinds or actual is ANY or expected is ANY:
        return None
    # Two nullable types do not match merely because both include null.
    if not shared or (shared == {"null"} and len(actual.kinds) > 1 and len(expected.kinds) > 1):
        keys = ", ".join(actual.fields) if "object" in actual.kinds else ""
        return f"{path} must be {expected}, not {actual}{keys and f' (it has the keys {keys})'}"
    shared -= {"null"}
    if shared == {"array"}:
        return find_mismatch(actual.item_type, expected.item_type, f"each item of {path}")
    if shared == {"string"} and actual.choices and expected.choices and actual.choices.isdisjoint(expected.choices):
        formatted_choices = [
            ", ".join(f'"{choice}"' for choice in sorted(side.choices or ())[:20]) for side in (expected, actual)
        ]
        return f"{path} must be one of {formatted_choices[0]}, not {formatted_choices[1]}"
    return _find_object_mismatch(actual, expected, path) if shared == {"object"} else None


def _find_object_mismatch(actual: StaticType, expected: StaticType, path: str) -> str | None:
    if actual.closed and (missing := sorted(expected.required - actual.fields.keys())):
        return f'{path} needs the key "{missing[0]}"'
    for name, actual_field in actual.fields.items():
        if (expected_field := expected.get_field_type(name)) is None:
            if name in actual.required:
                return f'{path} cannot have the key "{name}"'
        elif name in actual.required and (
            problem := find_mismatch(actual_field, expected_field, f'"{name}" in {path}')
        ):
            return problem
    return None
