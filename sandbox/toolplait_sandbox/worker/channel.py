"""The worker's side of its connection to the host."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from select import select

from toolplait_sandbox import protocol

_CHUNK_SIZE = 1 << 16
# This many prints are sent immediately, so they survive a kill. Later prints are batched.
_MAX_UNBUFFERED_PRINTS = 200
_PRINT_BUFFER_SIZE = 4096


class HostChannel:
    """A buffered, blocking connection to the host."""

    def __init__(self, descriptor: int) -> None:
        self.send_buffer: list[bytes] = []
        self.is_writing = False
        self._descriptor = descriptor
        self._discards_output = False
        self._receive_buffer = b""
        self._read_offset = 0

    @contextmanager
    def replay_input(self, frames: bytes) -> Iterator[None]:
        """Read from `frames` instead of the host, and discard all output."""
        self._receive_buffer, self._read_offset, self._discards_output = frames, 0, True
        yield
        self._discards_output = False

    def flush_output(self) -> None:
        self.is_writing = True
        data = b"" if self._discards_output else b"".join(self.send_buffer)
        self.send_buffer.clear()
        sent = os.write(self._descriptor, data)
        while sent < len(data):
            sent += os.write(self._descriptor, memoryview(data)[sent:])
        self.is_writing = False

    def send_message(self, message: protocol.WorkerMessage) -> None:
        self.send_buffer.append(protocol.encode_message(message))
        self.flush_output()

    @property
    def has_buffered_input(self) -> bool:
        return self._read_offset < len(self._receive_buffer)

    def poll_input(self, timeout: float) -> bool:
        return self.has_buffered_input or bool(select([self._descriptor], (), (), timeout)[0])

    def receive_frame(self) -> tuple[int, int, bytes | bytearray]:
        while len(self._receive_buffer) - self._read_offset < protocol.HEADER.size:
            chunk = os.read(self._descriptor, _CHUNK_SIZE) or os._exit(0)
            self._receive_buffer, self._read_offset = self._receive_buffer[self._read_offset :] + chunk, 0
        kind, number, length = protocol.HEADER.unpack_from(self._receive_buffer, self._read_offset)
        start = self._read_offset + protocol.HEADER.size
        self._read_offset = start + length
        if self._read_offset <= len(self._receive_buffer):
            return kind, number, self._receive_buffer[start : self._read_offset]
        try:
            payload = bytearray(length)
        except MemoryError:
            # The rest of the frame cannot be separated from the next frame, so the program must not catch this error.
            os.write(self._descriptor, OUT_OF_MEMORY)
            os._exit(1)
        filled = len(self._receive_buffer) - start
        payload[:filled] = self._receive_buffer[start:]
        self._receive_buffer, self._read_offset = b"", 0
        while filled < length:
            filled += os.readv(self._descriptor, [memoryview(payload)[filled:]]) or os._exit(0)
        return kind, number, payload


OUT_OF_MEMORY = protocol.encode_message(protocol.Failed("memory"))


class OutputStream(io.TextIOBase):
    """The worker's replacement for standard output and standard error."""

    encoding = "utf-8"

    def __init__(self, channel: HostChannel) -> None:
        self._channel = channel
        self._chunks: list[str] = []
        self._size = 0
        self.lines_sent = 0

    def writable(self) -> bool:
        return True

    def reconfigure(self, **_: object) -> None:
        """Ignore the options. The stream is already UTF-8 and line-buffered."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._chunks.append(text)
        self._size += len(text)
        if self._size > _PRINT_BUFFER_SIZE or (self.lines_sent < _MAX_UNBUFFERED_PRINTS and text.endswith("\n")):
            self.lines_sent += 1
            self.flush()
        return len(text)

    def flush(self) -> None:
        if self._chunks:
            text = "".join(self._chunks)
            self._chunks.clear()
            self._size = 0
            for start in range(0, len(text), _CHUNK_SIZE):
                self._channel.send_message(protocol.Print(escape_surrogates(text[start : start + _CHUNK_SIZE])))


def escape_surrogates(text: str) -> str:
    """Return `text` with lone surrogates escaped."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
