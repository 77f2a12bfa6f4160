"""Normalize tool names to Python identifiers that every model provider accepts."""

import keyword
import re
from hashlib import sha256

RUN_CODE = "run_code"

_MAX_NAME_LENGTH = 64
_INVALID_CHARACTER = re.compile(r"[^A-Za-z0-9_]")


def to_identifier(name: str) -> str:
    """Return `name` as an ASCII identifier of at most 64 characters.

    A longer name is truncated and suffixed with a hash.
    """
    normalized = _INVALID_CHARACTER.sub("_", name)
    if not normalized[:1].isidentifier():
        normalized = f"_{normalized}"
    if keyword.iskeyword(normalized):
        normalized += "_"
    if len(normalized) > _MAX_NAME_LENGTH:
        normalized = f"{normalized[: _MAX_NAME_LENGTH - 9]}_{sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return normalized


def normalize_prefix(prefix: str) -> str:
    """Return the string that starts the name of every tool with `prefix`."""
    return to_identifier(f"{prefix.rstrip('_')}_") if prefix else ""


def build_upstream_name(prefix: str, name: str) -> str:
    """Return `<prefix>_<name>` as an identifier.

    `prefix` is omitted if it is empty or `name` already starts with it.
    """
    start = normalize_prefix(prefix)
    return to_identifier(name if _INVALID_CHARACTER.sub("_", name).startswith(start) else start + name)
