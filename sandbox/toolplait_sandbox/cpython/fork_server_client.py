"""The host's client of the fork server, and its pool of spare workers."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync

from toolplait_sandbox.cpython.worker_connection import WorkerConnection
from toolplait_sandbox.interface import BackendUnavailableError

_LIBRARIES = ("toolplait_sandbox", "msgspec", "RestrictedPython", "pyseccomp", "tzdata")
_BOOTSTRAP_CODE = (
    "import json, sys; settings = json.loads(sys.argv[1]); sys.path += settings['path']; "
    "from toolplait_sandbox.worker.fork_server import main; main(settings)"
)
_SPARE_COUNT = 2
# Killing a worker and forking the next are delayed this long, so that the last run's result is sent first.
_MAINTENANCE_DELAY = 0.001
_START_TIMEOUT = 60.0


class ForkServerClient:
    """The client that launches the fork server and requests workers from it."""

    def __init__(self, memory: int, restricted: bool) -> None:
        self._ended = False
        self._loop = asyncio.get_running_loop()
        self._handshake: asyncio.Future[list[str]] = self._loop.create_future()
        self._connections: set[WorkerConnection] = set()
        self._spares: deque[WorkerConnection] = deque()
        self._released: list[WorkerConnection] = []
        self._waiters: deque[asyncio.Future[WorkerConnection]] = deque()
        self._pending_fork_count = 0
        self._maintenance_timer: asyncio.TimerHandle | None = None
        self._socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with child_socket:
            try:
                self._process = _launch_fork_server(child_socket, memory, restricted)
            except OSError:
                self._socket.close()
                raise
        assert self._process.stderr is not None
        self._stderr = self._process.stderr
        # Nothing reads it until the process has exited, and that read must not block the event loop.
        os.set_blocking(self._stderr.fileno(), False)
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read_message)

    @property
    def is_alive(self) -> bool:
        # The event loop may not have detected the closed socket yet, and the spare workers exit with the server.
        if self._process.poll() is not None:
            self._shut_down_server(self._describe_exit())
        return not self._ended

    async def wait_until_ready(self) -> list[str]:
        """Wait for the self-test to pass, and return the isolation layers."""
        with anyio.move_on_after(_START_TIMEOUT):
            return await self._handshake
        raise BackendUnavailableError(f"its process did not start within {_START_TIMEOUT:g} s")

    async def acquire_worker(self) -> WorkerConnection:
        while self._spares:
            connection = self._spares.popleft()
            if not connection.is_invalid:
                # Replenish now, so that a long run does not leave the next one without a spare worker.
                if not self._spares:
                    self._maintain_pool()
                return connection
            self.release_worker(connection)
        waiter: asyncio.Future[WorkerConnection] = self._loop.create_future()
        self._waiters.append(waiter)
        self._maintain_pool()
        try:
            with anyio.move_on_after(_START_TIMEOUT):
                return await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and waiter.exception() is None:
                self.release_worker(waiter.result())
            raise
        raise BackendUnavailableError(f"no worker started within {_START_TIMEOUT:g} s")

    def release_worker(self, connection: WorkerConnection) -> None:
        if not self._ended:
            self._released.append(connection)
            self._maintenance_timer = self._maintenance_timer or self._loop.call_later(
                _MAINTENANCE_DELAY, self._maintain_pool
            )
        else:
            connection.close()

    async def aclose(self) -> None:
        self._shut_down_server("it was closed")
        if self._handshake.cancelled() or self._handshake.exception() is not None:
            self._process.kill()
        try:
            await run_sync(self._process.wait, 5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            await run_sync(self._process.wait)

    def _maintain_pool(self) -> None:
        if self._maintenance_timer is not None:
            self._maintenance_timer.cancel()
            self._maintenance_timer = None
        fork_count = max(_SPARE_COUNT + len(self._waiters) - len(self._spares) - self._pending_fork_count, 0)
        self._pending_fork_count += fork_count
        commands = b"fork\n" * fork_count
        for connection in self._released:
            connection.send_signal(signal.SIGKILL)
            connection.close()
            self._connections.remove(connection)
            commands += b"reap %d\n" % connection.pid
        self._released.clear()
        assert self._process.stdin is not None
        # If the server has exited, `_read_message` will detect it.
        with suppress(BrokenPipeError):
            self._process.stdin.write(commands)

    def _read_message(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 1)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._shut_down_server(self._describe_exit())
            return
        message = json.loads(data)
        if "layers" in message:
            if not self._handshake.done():
                self._handshake.set_result(message["layers"])
            self._maintain_pool()
        elif not self._handshake.done():
            self._shut_down_server(message["error"])
        else:
            self._pending_fork_count -= 1
            self._handle_fork_reply(message, descriptors)

    def _handle_fork_reply(self, message: dict[str, Any], descriptors: list[int]) -> None:
        while self._waiters and self._waiters[0].done():
            self._waiters.popleft()
        if descriptors:
            connection = WorkerConnection(message["pid"], descriptors[0])
            self._connections.add(connection)
            if self._waiters:
                self._waiters.popleft().set_result(connection)
            else:
                self._spares.append(connection)
            return
        if "pid" in message:
            # The worker's descriptor was not received, so the worker exits by itself.
            assert self._process.stdin is not None
            self._process.stdin.write(b"reap %d\n" % message["pid"])
        if self._waiters:
            reason = message.get("error", "this process has too many open files")
            self._waiters.popleft().set_exception(BackendUnavailableError(reason))

    def _describe_exit(self) -> str:
        lines = [] if self._ended else (self._stderr.read(1 << 16) or b"").decode(errors="replace").strip().splitlines()
        return f"its process ended: {lines[-1]}" if lines else "its process ended"

    def _shut_down_server(self, reason: str) -> None:
        """Fail all waiters with `reason` and close the connection.

        The fork server kills its workers on exit; the kernel kills the workers if the server is killed.
        """
        if self._ended:
            return
        self._ended = True
        if self._maintenance_timer is not None:
            self._maintenance_timer.cancel()
        waiters: list[asyncio.Future[Any]] = [self._handshake, *self._waiters]
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(BackendUnavailableError(reason))
        for connection in self._connections:
            connection.is_orphaned = True
        for connection in (*self._spares, *self._released):
            connection.close()
        self._spares.clear()
        self._loop.remove_reader(self._socket)
        self._socket.close()
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._stderr.close()


def _launch_fork_server(reply_socket: socket.socket, memory: int, restricted: bool) -> subprocess.Popen[bytes]:
    """Start an interpreter with a minimal environment, no `site` or `.pth` file, and the paths of its libraries."""
    settings = {
        "path": list(dict.fromkeys(filter(None, map(_find_import_directory, _LIBRARIES)))),
        "parent": os.getpid(),
        "zone": os.environ.get("TZ", ":/etc/localtime"),
        "memory": memory,
        "restricted": restricted,
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-S", "-X", "utf8", "-c", _BOOTSTRAP_CODE, json.dumps(settings)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=reply_socket.fileno(),
        stderr=subprocess.PIPE,
        cwd="/",
        # Some builds cannot start without these two, and a JIT needs executable memory, which the filter denies.
        env={name: os.environ[name] for name in ["LD_LIBRARY_PATH", "PYTHONHOME"] if name in os.environ}
        | {"PYTHON_JIT": "0"},
        # Only the engine receives Ctrl-C, and it then stops its programs gracefully.
        start_new_session=True,
    )


def _find_import_directory(library: str) -> str | None:
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        return None
    return str(Path(spec.origin).absolute().parents[1 if spec.submodule_search_locations else 0])
