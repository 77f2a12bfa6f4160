"""The startup self-test: checks that a worker runs Python and that the kernel isolates it."""

import errno
import os
import signal
import socket
from collections.abc import Callable

from toolplait_sandbox.worker.forking import WorkerFactory
from toolplait_sandbox.worker.isolation import CHANNEL_DESCRIPTOR
from toolplait_sandbox.worker.warmup import EXPECTED_OUTPUT_SUFFIX, WARMUP_FRAMES

_TIMEOUT = 30.0
_SUCCESS_MARKER = b"isolated\n"


def run_self_test(factory: WorkerFactory) -> None:
    """Raise `RuntimeError` if a worker from `factory` is not isolated or cannot run a program."""
    probe_output = _run_worker(factory, _probe_isolation, b"", _SUCCESS_MARKER)
    if probe_output != _SUCCESS_MARKER:
        reason = probe_output.decode() or "an isolated worker exited without output"
        raise RuntimeError(f"its self-test failed: {reason}")
    output = _run_worker(factory, factory.serve_programs, WARMUP_FRAMES, EXPECTED_OUTPUT_SUFFIX)
    if not output.endswith(EXPECTED_OUTPUT_SUFFIX):
        raise RuntimeError(f"its self-test failed: an isolated worker returned the unexpected output {output[-500:]!r}")


def _run_worker(factory: WorkerFactory, target: Callable[[], None], request: bytes, expected_suffix: bytes) -> bytes:
    pid, channel = factory.fork_worker(target)
    response = b""
    with channel:
        channel.settimeout(_TIMEOUT)
        try:
            if request:
                channel.sendall(request)
                channel.shutdown(socket.SHUT_WR)
            while not response.endswith(expected_suffix) and (chunk := channel.recv(4096)):
                response += chunk
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            factory.child_pids.remove(pid)
    return response


def _probe_isolation() -> None:
    """Attempt forbidden operations and report those that succeed.

    Each is harmless: it opens this file, creates an unconnected socket, forks, or sends signal 0.
    """
    attempts: dict[str, Callable[[], object]] = {
        "open a file": lambda: os.open(__file__, os.O_RDONLY),
        "create a socket": socket.socket,
        "start a process": lambda: os.fork() or os._exit(0),
        "send a signal": lambda: os.kill(os.getpid(), 0),
    }
    permitted = [name for name, attempt in attempts.items() if not _is_operation_denied(attempt)]
    permitted += ["read environment variables"] if os.environ else []
    os.write(
        CHANNEL_DESCRIPTOR, f"a worker was able to {', '.join(permitted)}".encode() if permitted else _SUCCESS_MARKER
    )


def _is_operation_denied(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError as error:
        return error.errno == errno.EPERM
    return False
