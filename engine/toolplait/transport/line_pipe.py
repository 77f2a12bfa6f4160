"""Line-based I/O on a pair of file descriptors, directly on the event loop, without threads, tasks or queues."""

import asyncio
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

# Below the size at which malloc turns to mmap, which would cost more than the read.
_READ_SIZE = 64 * 1024
_LARGE_PIPE_SIZE = 1024 * 1024
_MAX_BACKLOG_SIZE = 1024 * 1024
EXCERPT_SIZE = 256


class LinePipe:
    """A line reader and writer that owns both descriptors. It calls `on_line` for each line and `on_end` at end of
    input.

    A line longer than `limit` is discarded, and `on_long_line` receives its first and last bytes.
    """

    def __init__(
        self,
        read_fd: int,
        write_fd: int | None,
        limit: int,
        on_line: Callable[[bytes], None],
        on_long_line: Callable[[bytes, bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._read_fd, self._write_fd = read_fd, -1 if write_fd is None else write_fd
        self._limit = limit
        self._on_line, self._on_long_line, self._on_end = on_line, on_long_line, on_end
        self._partial_line: list[bytes | memoryview] = []
        self._partial_line_size = 0
        self._write_buffer = bytearray()
        self._drained = asyncio.Event()
        self._drained.set()
        self._is_file = False
        if write_fd is not None:
            self._was_blocking = os.get_blocking(write_fd)
            os.set_blocking(write_fd, False)
        try:
            self._loop.add_reader(read_fd, self._read_lines)
        except PermissionError:
            # epoll does not support regular files, which are always readable.
            self._is_file = True
            self._loop.call_soon(self._read_lines)

    def write_line(self, line: bytes) -> None:
        """Write or buffer `line` and a newline. Raise `BrokenPipeError` if the pipe is closed."""
        if self._write_fd < 0:
            raise BrokenPipeError
        sent = 0 if self._write_buffer else self._write_bytes_nonblocking(line, b"\n")
        if sent <= len(line):
            if not self._write_buffer:
                _enlarge_pipe(self._write_fd)
                self._drained.clear()
                self._loop.add_writer(self._write_fd, self._flush_buffer)
            self._write_buffer += memoryview(line)[sent:]
            self._write_buffer += b"\n"

    def withdraw_lines(self, lines: Collection[bytes]) -> set[bytes]:
        """Remove and return the items of `lines` that the reader has not started to read."""
        if self._write_fd < 0 or not lines:
            return set()
        unread = (_drain_pipe(self._write_fd) + self._write_buffer).split(b"\n")[:-1]
        withdrawn = set(lines).intersection(unread)
        self._write_buffer.clear()
        self._loop.remove_writer(self._write_fd)
        self._drained.set()
        if remaining := [line for line in unread if line not in withdrawn]:
            with suppress(BrokenPipeError):
                self.write_line(b"\n".join(remaining))
        return withdrawn

    @property
    def is_backlogged(self) -> bool:
        return len(self._write_buffer) > _MAX_BACKLOG_SIZE

    async def wait_until_drained(self) -> None:
        """Wait until the write buffer is empty or the pipe is closed."""
        await self._drained.wait()

    def close_writer(self) -> None:
        if self._write_fd >= 0:
            self._loop.remove_writer(self._write_fd)
            # A terminal's mode is shared with the shell.
            os.set_blocking(self._write_fd, self._was_blocking)
            os.close(self._write_fd)
            self._write_fd = -1
            self._write_buffer.clear()
            self._drained.set()

    def close_reader(self) -> None:
        if self._read_fd >= 0:
            self._loop.remove_reader(self._read_fd)
            os.close(self._read_fd)
            self._read_fd = -1
            self._on_end()

    def close(self) -> None:
        self.close_writer()
        self.close_reader()

    def _write_bytes_nonblocking(self, *chunks: bytes | bytearray) -> int:
        try:
            return os.writev(self._write_fd, chunks)
        except BlockingIOError:
            return 0
        except OSError:
            self.close_writer()
            raise BrokenPipeError from None

    def _flush_buffer(self) -> None:
        try:
            del self._write_buffer[: self._write_bytes_nonblocking(self._write_buffer)]
        except BrokenPipeError:
            return
        if not self._write_buffer:
            self._loop.remove_writer(self._write_fd)
            self._drained.set()

    def _read_lines(self) -> None:
        if self._read_fd < 0:
            return
        try:
            data = os.read(self._read_fd, _LARGE_PIPE_SIZE if self._partial_line else _READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        # The last line needs no newline. Memory views and `find` avoid the copy and slow scan of `split` on long lines.
        lines = data or b"\n"
        view, start = memoryview(lines), 0
        while (end := lines.find(b"\n", start)) >= 0:
            self._finish_line(view[start:end])
            start = end + 1
        if start < len(lines):
            self._buffer_chunk(view[start:])
        if not data:
            self.close_reader()
        elif self._is_file:
            self._loop.call_soon(self._read_lines)

    def _buffer_chunk(self, chunk: memoryview) -> None:
        if not self._partial_line and len(chunk) > _READ_SIZE // 2:
            _enlarge_pipe(self._read_fd)
        self._partial_line.append(chunk)
        self._partial_line_size += len(chunk)
        if self._partial_line_size > self._limit:
            buffered = b"".join(self._partial_line)
            self._partial_line = [buffered[:EXCERPT_SIZE], buffered[-EXCERPT_SIZE:]]

    def _finish_line(self, chunk: memoryview) -> None:
        self._buffer_chunk(chunk)
        chunks, size = self._partial_line, self._partial_line_size
        self._partial_line, self._partial_line_size = [], 0
        if size > self._limit:
            self._on_long_line(*map(bytes, chunks))
        elif size:
            self._on_line(b"".join(chunks))


def _drain_pipe(write_fd: int) -> bytes:
    """Read back the unread bytes in the kernel's pipe buffer. Only Linux supports this."""
    if sys.platform != "linux":
        return b""
    try:
        read_fd = os.open(f"/proc/self/fd/{write_fd}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A single read is atomic, so the other reader cannot take bytes from the middle.
            return os.read(read_fd, 2 * _LARGE_PIPE_SIZE)
        finally:
            os.close(read_fd)
    except OSError:
        return b""


def _enlarge_pipe(descriptor: int) -> None:
    """Enlarge the pipe buffer to reduce wake-ups for long lines.

    Done on demand, because a user's pipes share a size quota.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _LARGE_PIPE_SIZE)
