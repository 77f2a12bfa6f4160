"""The host's connection to one worker process."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

# Small enough that a worker that floods the host cannot monopolize the event loop.
_CHUNK_SIZE = 1 << 16
_SCHEDULER_CLOCK = 2


class WorkerConnection:
    """A non-blocking socket to a worker. `on_data` receives the worker's output, and empty bytes once at EOF."""

    def __init__(self, pid: int, descriptor: int) -> None:
        self.pid = pid
        self.on_data: Callable[[bytes], None] | None = None
        # Whether the worker has exited, or has sent data while no program was running.
        self.is_invalid = False
        # After its parent exits, the pid may be reused by an unrelated process.
        self.is_orphaned = False
        self.unsent_bytes = 0
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
        self._socket.setblocking(False)
        self._socket.set_inheritable(False)
        self._backlog: deque[memoryview] = deque()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(descriptor, self._read_socket)

    def send_data(self, data: bytes) -> None:
        if not self._backlog:
            sent = self._send_chunk(data)
            if sent == len(data):
                return
            self._loop.add_writer(self._socket, self._send_backlog)
            self._backlog.append(memoryview(data)[sent:])
        else:
            self._backlog.append(memoryview(data))
        self.unsent_bytes += len(self._backlog[-1])

    def send_signal(self, signal_number: int) -> None:
        if not self.is_orphaned:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def get_cpu_seconds(self) -> float:
        """Return the worker's CPU time, from the clock id that `clock_getcpuclockid` would return."""
        try:
            return time.clock_gettime(~self.pid << 3 | _SCHEDULER_CLOCK)
        except OSError:
            return 0.0

    def close(self) -> None:
        self.is_invalid = True
        self._loop.remove_reader(self._socket)
        if self._backlog:
            self._loop.remove_writer(self._socket)
            self._backlog.clear()
        self._socket.close()

    def _read_socket(self) -> None:
        try:
            data = self._socket.recv(_CHUNK_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data or self.on_data is None:
            self.is_invalid = True
            self._loop.remove_reader(self._socket)
        if self.on_data is not None:
            self.on_data(data)

    def _send_chunk(self, data: bytes | memoryview) -> int:
        try:
            return self._socket.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except OSError:
            # The read callback will detect the closed connection.
            return len(data)

    def _send_backlog(self) -> None:
        while self._backlog:
            sent = self._send_chunk(self._backlog[0])
            self.unsent_bytes -= sent
            if sent < len(self._backlog[0]):
                self._backlog[0] = self._backlog[0][sent:]
                return
            self._backlog.popleft()
        self._loop.remove_writer(self._socket)
