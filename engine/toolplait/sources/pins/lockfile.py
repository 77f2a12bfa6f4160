"""The lock file, which stores the accepted definitions of upstream tools."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from toolplait.config.files import write_file
from toolplait.core.errors import ConfigError

Definition = dict[str, Any]
Definitions = dict[str, Definition]
"""Keyed by the upstream's tool name."""


class LockFile(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a lock file: the accepted tool definitions of each source."""

    version: Literal[1] = 1
    # By `mcpServers.NAME` or `openapi.NAME`.
    sources: dict[str, Definitions] = {}


def get_lock_path(config: Path) -> Path:
    """Return the path of the lock file for the config file `config`."""
    return config.with_suffix(".lock")


def read_lock(path: Path) -> LockFile:
    """Read the lock file at `path`; a missing file is empty.

    Raise `ConfigError` if it is corrupt, since ignoring it would unpin tools.
    """
    try:
        return msgspec.json.decode(path.read_bytes().decode("utf-8-sig"), type=LockFile)
    except FileNotFoundError:
        return LockFile()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ConfigError(
            f"{path}: this is not a valid lock file ({error}). Restore it, or delete it and run `toolplait pin`."
        ) from None


def write_lock(path: Path, lock: LockFile) -> None:
    """Write `lock` to `path` as indented JSON."""
    # Escape non-ASCII characters, so that invisible ones are visible in review.
    text = json.dumps(msgspec.to_builtins(lock), indent=2)
    write_file(path, f"{text}\n".encode())
