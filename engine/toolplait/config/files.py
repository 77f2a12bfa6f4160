"""Read and atomically replace a project's files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolplait_common.documents.loader import DocumentError, ParsedDocument, load_document, read_content

from toolplait.core.errors import ConfigError
from toolplait.core.validation import KeyPath


def read_document(path: Path) -> tuple[Any, Callable[[KeyPath], str]]:
    """Return the data of the file at `path`, and a function that returns `FILE:LINE:COL` for a key path."""
    document = open_document(path)
    return document.data, document.format_location


def open_document(path: Path) -> ParsedDocument:
    """Parse the YAML or JSON file at `path`. Raise `ConfigError` if it cannot be read or parsed."""
    try:
        return load_document(read_content(path), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    except DocumentError as error:
        raise ConfigError(str(error)) from None


def write_file(path: Path, content: bytes) -> None:
    """Atomically write `content` to `path`, preserving an existing file's mode and any symbolic links to it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            # Such as /dev/stdout.
            path.write_bytes(content)
            return
        target = path.resolve()
        temporary_path = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with temporary_path.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path} could not be written: {error.strerror}.") from None
