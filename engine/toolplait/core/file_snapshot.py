"""Detect that a file's content differs from what was loaded."""

import ast
import os
import time
from pathlib import Path

# A file system stamps files with a coarse clock, so two writes within one tick can have the same metadata.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


class FileSnapshot:
    """The latest `content` of a file, or None if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.content: bytes | None = None
        self._name = os.fsencode(path)
        self._signature: tuple[int, ...] | None = None
        self.reload_content()

    def reload_content(self) -> bool:
        """Reload the file if it was modified, and return whether `content` changed.

        An unmodified file requires only one `stat` call.
        """
        try:
            status = os.stat(self._name)  # noqa: PTH116
            signature = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
            if signature == self._signature:
                return False
            tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
            is_stable = abs(time.time_ns() - status.st_ctime_ns) > tick
            content: bytes | None = self.path.read_bytes()
            self._signature = signature if is_stable else None
        except OSError:
            content = self._signature = None
        changed, self.content = content != self.content, content
        return changed


def is_equivalent_python_source(first: bytes | None, second: bytes | None) -> bool:
    """Return whether the sources `first` and `second` differ at most in comments and formatting."""
    if first == second:
        return True
    try:
        return first is not None and second is not None and ast.dump(ast.parse(first)) == ast.dump(ast.parse(second))
    except SyntaxError, ValueError, RecursionError:
        return False
