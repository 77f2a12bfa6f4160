"""Lossless conversion to JSON: bytes become Base64, secrets are unmasked, and lossy values are rejected."""

import dataclasses
import math
import re
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
from pydantic import BaseModel, EncodedBytes, Secret, SecretBytes, SecretStr
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, to_jsonable_python

from toolplait.core.json_codec import decode, encode, to_text, truncate_text

type SecretCallback = Callable[[str], object]
type _Node = dict[str, Any]

_SCALAR_TYPES = frozenset({str, int, bool, type(None)})
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/", "\r\n")
# With no hook, so that a failed attempt consumes no iterator.
_pack_builtins = msgspec.msgpack.Encoder(order="deterministic").encode
# The float64 marker followed by an exponent of all ones.
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


class LossyValueError(ValueError):
    """An error raised for a value that JSON encoding would alter. `path` holds the keys and indexes of that value."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str | int] = []

    def __str__(self) -> str:
        location = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in self.path)
        return f"{truncate_text(location.removeprefix('.'), 100) or 'the value'} {self.args[0]}"


def encode_lossless_json(value: Any, on_secret: SecretCallback | None = None) -> bytes:
    """Encode `value` as `to_json_value` converts it. Raise one of `json_codec.ENCODING_ERRORS` on failure."""
    # Several times faster than a traversal in Python: this MessagePack encoder rejects keys that are not strings, and
    # unlike JSON it keeps NaN. A false match only costs the traversal.
    with suppress(TypeError, OverflowError):
        if not _PACKED_NON_FINITE.search(_pack_builtins(value)):
            return encode(value)
    return encode(to_json_value(value, on_secret))


def to_json_value(value: Any, on_secret: SecretCallback | None = None) -> Any:
    """Return a copy of `value` in JSON types. `on_secret` receives the text of each pydantic secret in `value`."""
    return _JSONConverter(on_secret).convert_value(value)


class _JSONConverter:
    """Recursively converts a value to JSON types.

    With `check_only`, the converter only detects lossy values, bytes and secrets.
    """

    def __init__(self, on_secret: SecretCallback | None, *, check_only: bool = False) -> None:
        self._on_secret = on_secret
        self._check_only = check_only
        self._has_bytes_or_secret = False

    def convert_value(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if isinstance(value, float):
            if not math.isfinite(value):
                raise LossyValueError(f"is {float(value)}, and JSON has no NaN or infinity")
            return float(value)
        if isinstance(value, Mapping):
            return self._convert_mapping(value)
        if isinstance(value, list | tuple | set | frozenset | deque):
            return self._convert_items(value)
        if isinstance(value, bytes | bytearray | memoryview):
            self._has_bytes_or_secret = True
            return b64encode(value).decode()
        if isinstance(value, SecretStr | SecretBytes | Secret):
            return self._reveal_secret(value.get_secret_value())
        if isinstance(value, Enum):
            return self.convert_value(value.value)
        return value if self._check_only else self._convert_object(value)

    def _convert_object(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self._convert_model(value)
        if isinstance(value, Iterator):
            return self._convert_items(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name, msgspec.UNSET) for field in dataclasses.fields(value)}
            return self._convert_mapping(
                {name: field_value for name, field_value in fields.items() if field_value is not msgspec.UNSET}
            )
        if isinstance(value, msgspec.Raw):
            return decode(value)
        return self.convert_value(msgspec.to_builtins(value, enc_hook=self._convert_unknown_type))

    def _convert_unknown_type(self, value: Any) -> Any:
        if isinstance(value, BaseModel | SecretStr | SecretBytes | Secret | Mapping | Iterator | deque | float):
            return self.convert_value(value)
        return to_jsonable_python(value, by_alias=True)

    def _convert_items(self, items: Iterable[Any]) -> list[Any]:
        converted: list[Any] = []
        try:
            for item in items:
                converted.append(self.convert_value(item))
        except LossyValueError as error:
            error.path.insert(0, len(converted))
            raise
        return converted

    def _convert_mapping(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for key, item in mapping.items():
            name = key if type(key) is str else self._convert_key(key)
            if name in converted:
                raise LossyValueError(f'has two keys that are both "{truncate_text(name, 60)}" in JSON')
            try:
                converted[name] = self.convert_value(item)
            except LossyValueError as error:
                error.path.insert(0, name)
                raise
        return converted

    def _convert_key(self, key: Any) -> str:
        json_value = self.convert_value(key)
        if isinstance(json_value, list | dict) and not self._check_only:
            raise LossyValueError(f"has a key of type {type(key).__name__}, and a JSON key is a string")
        return to_text(json_value)

    def _reveal_secret(self, content: Any) -> Any:
        self._has_bytes_or_secret = True
        json_value = to_json_value(content)
        if self._on_secret is not None:
            self._on_secret(to_text(json_value))
            if isinstance(content, bytes):
                with suppress(UnicodeDecodeError):
                    self._on_secret(content.decode())
        return json_value

    def _convert_model(self, model: BaseModel) -> Any:
        # Only a dump in Python mode still has the NaN, the original keys and the secrets.
        checker = _JSONConverter(self._on_secret, check_only=True)
        try:
            dump = model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False)
        except TypeError:
            # A set of models, whose dumps are not hashable.
            dump = dict(model)
        checker.convert_value(dump)
        if not checker._has_bytes_or_secret:
            return to_jsonable_python(model, by_alias=True)
        return _build_serializer(type(model)).to_python(model, mode="json", by_alias=True, warnings=False)


@lru_cache(maxsize=256)
def _build_serializer(model: type[BaseModel]) -> SchemaSerializer:
    """Build a lossless serializer for `model`. The default serializer masks secrets and decodes bytes as UTF-8."""
    exact = core_schema.plain_serializer_function_ser_schema(lambda value: to_json_value(value))

    def replace_node(node: _Node) -> Any:
        if _has_custom_encoding(node, "ser_json_bytes"):
            return node
        fields = node.get("schema", {})
        allows_extras = node.get("config", {}).get("extra_fields_behavior") == "allow"
        if allows_extras and fields.get("type") == "model-fields" and "extras_schema" not in fields:
            return _rewrite_schema({**node, "schema": {**fields, "extras_schema": {"type": "any"}}}, replace_node)
        if "serialization" in node:
            function = node["serialization"].get("function")
            masks = getattr(function, "__module__", "") == Secret.__module__ and "secret" in function.__name__
            return {**node, "serialization": exact} if masks else None
        return {**node, "serialization": exact} if node["type"] in ("bytes", "any") else None

    return SchemaSerializer(_rewrite_schema(model.__pydantic_core_schema__, replace_node), _use_prebuilt=False)


def build_base64_validator(schema: Any) -> SchemaValidator | None:
    """Return a validator that decodes Base64 wherever the core schema `schema` expects bytes.

    Return None if `schema` has no bytes field.
    """
    byte_nodes = []

    def replace_node(node: _Node) -> Any:
        if _has_custom_encoding(node, "val_json_bytes"):
            return node
        if node["type"] == "union":
            choices = [choice[0] if isinstance(choice, tuple) else choice for choice in node["choices"]]
            # In `str | bytes`, text that happens to be valid Base64 has to remain text.
            if {"str", "bytes"} <= {choice["type"] for choice in choices}:
                return node
        if node["type"] != "bytes":
            return None
        byte_nodes.append(node)
        bytes_schema: Any = {key: value for key, value in node.items() if key != "ref"}
        return core_schema.no_info_before_validator_function(_decode_base64, bytes_schema, ref=node.get("ref"))

    rewritten = _rewrite_schema(schema, replace_node)
    # A nested model's prebuilt validator would ignore the rewritten schema.
    return SchemaValidator(rewritten, _use_prebuilt=False) if byte_nodes else None


def _decode_base64(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return b64decode(value.translate(_URL_SAFE_TO_STANDARD), validate=True)
    except ValueError:
        raise ValueError("bytes must be encoded as Base64") from None


def _has_custom_encoding(node: _Node, config_key: str) -> bool:
    """Return whether `node` is a type such as `Base64Bytes`, or a model whose `config_key` is "hex"."""
    function = node.get("function")
    owner = getattr(function.get("function"), "__self__", None) if isinstance(function, dict) else None
    return isinstance(owner, EncodedBytes) or node.get("config", {}).get(config_key) == "hex"


def _rewrite_schema(node: Any, replace_node: Callable[[_Node], Any]) -> Any:
    """Return a copy of the core schema `node`, replacing each node for which `replace_node` does not return None."""
    if type(node) in (list, tuple):
        return type(node)(_rewrite_schema(child, replace_node) for child in node)
    if not isinstance(node, dict):
        return node
    is_node = isinstance(node.get("type"), str)
    if is_node and (replacement := replace_node(node)) is not None:
        return replacement
    data_keys = ("default", "metadata", "expected", "members", "custom_error_context") if is_node else ()
    return {key: child if key in data_keys else _rewrite_schema(child, replace_node) for key, child in node.items()}
