"""JSON encoding, decoding, comparison and hashing."""

from hashlib import sha256
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python


def _convert_to_jsonable(value: object) -> Any:
    if value is None or isinstance(value, bool | tuple | frozenset):
        # These reach the hook only as dict keys, and msgspec would pass the converted key to it again indefinitely.
        raise TypeError(f"a JSON key is a string, not {truncate_text(repr(value), 60)}")
    return to_jsonable_python(value, by_alias=True)


encode = msgspec.json.Encoder(enc_hook=_convert_to_jsonable).encode
decode = msgspec.json.Decoder().decode
# Equal values encode to equal bytes, regardless of key order.
encode_canonical = msgspec.json.Encoder(enc_hook=_convert_to_jsonable, order="sorted").encode

# The exceptions that `encode` raises for a value that is not JSON-serializable.
ENCODING_ERRORS = (TypeError, ValueError, RecursionError, OverflowError, msgspec.EncodeError)


def to_json(value: object) -> str:
    """Return `value` as a compact JSON string."""
    return encode(value).decode()


def to_text(value: object) -> str:
    """Return `value` unchanged if it is a string, and otherwise as compact JSON."""
    return value if isinstance(value, str) else to_json(value)


def compute_digest(value: object) -> str:
    """Return the SHA-256 hex digest of the canonical JSON of `value`."""
    return sha256(encode_canonical(value)).hexdigest()


def is_json_equal(left: object, right: object) -> bool:
    """Return whether `left` and `right` are equal as JSON values, where true differs from 1."""
    if left != right:
        return False
    if isinstance(left, dict) and isinstance(right, dict):
        return all(is_json_equal(value, right[name]) for name, value in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return all(map(is_json_equal, left, right, strict=True))
    return isinstance(left, bool) == isinstance(right, bool)


def truncate_text(text: str, limit: int = 200) -> str:
    """Truncate `text` to `limit` characters, including a trailing ellipsis."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
