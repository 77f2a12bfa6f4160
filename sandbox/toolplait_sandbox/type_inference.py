"""Inference of a tool's result type from its results. Only keys and types are recorded, never data.

A key can be data, as in `{"alice": 3, "bob": 5}`, so ambiguous keys are omitted.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from toolplait_sandbox.common_field_names import COMMON_FIELD_NAMES

_MAX_FIELDS = 100
_SAMPLE_SIZE = 24
_MAX_DEPTH = 6
_MAX_VALUES = 2000
_MAX_ANNOTATION_LENGTH = 2000
_FIELD_NAME = re.compile(r"[_$@]{0,2}[A-Za-z]++(?:[_-][A-Za-z]++|_?\d{1,3}(?![\dA-Za-z]))*+")
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SCALARS = {b'"': "str", b"t": "bool", b"f": "bool", b"n": "None"}
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_dict = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def extract_tokens(text: str) -> set[str]:
    """Return the lowercase, singular words of `text`, so that the name `list_widgets` matches the key `widget`."""
    return {token.lower().removesuffix("s") for token in _TOKEN.findall(text)}


@dataclass(slots=True)
class InferredType:
    """The union of the types observed at one location in a tool's results."""

    scalars: dict[str, None] = field(default_factory=dict)
    items: InferredType | None = None
    # `fields` describes dicts whose keys are field names, and `values` dicts whose keys are data.
    fields: dict[str, InferredType] | None = None
    values: InferredType | None = None
    empty_dict: bool = False
    seen: int = 0
    records: int = 0

    def format_annotation(self) -> str:
        texts = (self._format_annotation_to_depth(depth) for depth in range(_MAX_DEPTH, -1, -1))
        return next(text for text in texts if len(text) <= _MAX_ANNOTATION_LENGTH)

    def _format_annotation_to_depth(self, depth: int) -> str:
        choices = [name for name in self.scalars if name != "None" and (name != "int" or "float" not in self.scalars)]
        if self.items is not None:
            choices.append(
                f"list[{self.items._format_annotation_to_depth(depth - 1)}]" if depth and self.items.seen else "list"
            )
        if depth and self.values is not None:
            choices.append(f"dict[str, {self.values._format_annotation_to_depth(depth - 1)}]")
        elif depth and self.fields:
            keys = {
                name + "?" * (inferred_type.seen < self.records): inferred_type
                for name, inferred_type in self.fields.items()
            }
            formatted_fields = (
                f"{json.dumps(key)}: {inferred_type._format_annotation_to_depth(depth - 1)}"
                for key, inferred_type in keys.items()
            )
            choices.append(f"{{{', '.join(formatted_fields)}}}")
        elif self.empty_dict or self.fields or self.values:
            choices.append("dict")
        # A value that has only been null so far may have any type.
        return " | ".join([*choices, *({"None"} & self.scalars.keys())]) if choices else "Any"


class TypeInferrer:
    """A sampler that infers the type of one result.

    The JSON is decoded lazily, so a large result is never fully materialized.
    """

    def __init__(self, vocabulary: Collection[str], arguments: Collection[str]) -> None:
        self._vocabulary = vocabulary
        self._arguments = arguments
        self._remaining_values = _MAX_VALUES

    def update_type(self, inferred_type: InferredType, result: bytes) -> None:
        self._add_values(inferred_type, [msgspec.Raw(result)], 0)

    def _add_values(self, inferred_type: InferredType, siblings: list[msgspec.Raw], depth: int) -> None:
        """Merge `siblings`, the values at one location such as one field of every row, into `inferred_type`."""
        self._remaining_values -= len(siblings)
        can_descend = depth < _MAX_DEPTH and self._remaining_values > 0
        inferred_type.seen += len(siblings)
        items: list[msgspec.Raw] = []
        dicts: list[dict[str, msgspec.Raw]] = []
        for value in siblings:
            kind = _get_type_name(value)
            if kind == "list":
                inferred_type.items = inferred_type.items or InferredType()
                items += _sample_values(_decode_list(value)) if can_descend else ()
            elif kind == "dict":
                inferred_type.empty_dict = True
                dicts += [_decode_dict(value)] if can_descend else ()
            else:
                inferred_type.scalars[kind] = None
        if items and inferred_type.items is not None:
            self._add_values(inferred_type.items, _sample_values(items), depth + 1)
        if any(dicts):
            self._add_dicts(inferred_type, dicts, depth + 1)

    def _add_dicts(self, inferred_type: InferredType, dicts: list[dict[str, msgspec.Raw]], depth: int) -> None:
        columns: dict[str, list[msgspec.Raw]] = {}
        if inferred_type.values is None and max(map(len, dicts)) <= _MAX_FIELDS:
            for record in dicts:
                for key, value in record.items():
                    columns.setdefault(key, []).append(value)
        names = self._select_field_names(columns, len(dicts))
        if names and len(names | (inferred_type.fields or {}).keys()) <= _MAX_FIELDS:
            inferred_type.fields = inferred_type.fields or {}
            inferred_type.records += len(dicts)
            for name in filter(names.__contains__, columns):
                self._add_values(inferred_type.fields.setdefault(name, InferredType()), columns[name], depth)
        else:
            # Once any key has been classified as data, the keys recorded earlier are unreliable too.
            inferred_type.fields, inferred_type.values = None, inferred_type.values or InferredType()
            self._add_values(
                inferred_type.values, _sample_values([value for record in dicts for value in record.values()]), depth
            )

    def _select_field_names(self, columns: dict[str, list[msgspec.Raw]], row_count: int) -> set[str]:
        names = {key for key in columns if len(key) <= 40 and _FIELD_NAME.fullmatch(key)}
        recognized_names = {key for key in names if self._is_recognized_name(key)}
        names -= {key for key in names - recognized_names if key in self._arguments}
        kinds = {_get_type_name(values[0]).replace("float", "int") for values in columns.values()} - {"None"}
        if len(kinds) > 1:
            # A mapping has values of one type. A record with irregular keys is partly a mapping.
            return names if len(names) == len(columns) else recognized_names
        in_every_row = row_count > 1 and all(len(values) == row_count for values in columns.values())
        plausible = len(recognized_names) * 2 > len(names) or (recognized_names and in_every_row)
        return names if plausible and len(names) == len(columns) else set()

    def _is_recognized_name(self, key: str) -> bool:
        """Return whether the last word of `key` is a known field name, as in `widget_count` but not `user_jane`."""
        last_token = _TOKEN.findall(key)[-1].lower().removesuffix("s")
        numbered = key[-1].isdigit() and not key.endswith(("256", "512", "64", "md5", "sha1"))
        return not numbered and (last_token in COMMON_FIELD_NAMES or last_token in self._vocabulary)


def _get_type_name(value: msgspec.Raw) -> str:
    first_byte = bytes(memoryview(value)[:1])
    if first_byte in b"[{":
        return "list" if first_byte == b"[" else "dict"
    return _SCALARS.get(first_byte) or ("int" if bytes(value).lstrip(b"-").isdigit() else "float")


def _sample_values(values: list[msgspec.Raw]) -> list[msgspec.Raw]:
    return values if len(values) <= _SAMPLE_SIZE else [*values[: _SAMPLE_SIZE // 2], *values[-_SAMPLE_SIZE // 2 :]]
