"""Parsing of JSON options and `NAME=VALUE` arguments from the command line."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import decode, truncate_text


def parse_json_option(option: str, text: str) -> Any:
    """Decode the JSON in `text`, in the file `@PATH`, or on standard input if `text` is `-`."""
    try:
        if text == "-" or text.startswith("@"):
            content = sys.stdin.buffer.read() if text == "-" else Path(text[1:]).read_bytes()
            text = content.decode("utf-8-sig")
        return decode(text)
    except OSError as error:
        raise ConfigError(f"{option}: {error.filename}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"""{option}: {error}. Expected JSON, such as '{{"name": "text"}}'.""") from None


def split_pairs(pairs: Iterable[str]) -> dict[str, list[str]]:
    """Group the values of `NAME=VALUE` strings by name."""
    texts: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise ConfigError(
                f'"{truncate_text(pair, 60)}" is not an argument. Write NAME=VALUE, or use --args with JSON.'
            )
        texts.setdefault(name, []).append(text)
    return texts
