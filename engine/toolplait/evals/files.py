"""Read and write eval result files. An error names the file and the reason."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from toolplait.config.files import write_file
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import encode


def check_path_writable(path: Path) -> None:
    """Raise `ConfigError` if `path` is not writable. Called before a run, so that an invalid path loses no results."""
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(path if path.exists() else directory, os.W_OK):
        raise ConfigError(f"{path}: the path is not a writable file.")


def write_lines(path: Path, values: Iterable[object]) -> None:
    """Write `values` to `path` as JSON Lines."""
    write_file(path, b"".join(encode(value) + b"\n" for value in values))


def append_line(path: Path, value: object) -> None:
    """Append `value` to `path` as one JSON line."""
    try:
        with path.open("ab") as file:
            file.write(encode(value) + b"\n")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None


def read_lines[T](path: Path, value_type: type[T], description: str) -> list[T]:
    """Decode each line of `path` as `value_type`. A last line that a crash truncated is ignored."""
    lines = _read_text(path).split("\n")
    values = []
    for line_number, line in enumerate(lines, 1):
        try:
            values += [msgspec.json.decode(line, type=value_type)] if line.strip() else []
        except msgspec.DecodeError as error:
            if line_number < len(lines) or not line.startswith('{"case":'):
                raise ConfigError(
                    f"{path}:{line_number}: this is not {description} in toolplait's format: {error}."
                ) from None
    return values


def read_json[T](path: Path, value_type: type[T], description: str) -> T:
    """Decode the JSON file `path` as `value_type`. Raise `ConfigError` if the file is invalid."""
    try:
        return msgspec.json.decode(_read_text(path), type=value_type)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path}: this is not {description} in toolplait's format: {error}.") from None


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
