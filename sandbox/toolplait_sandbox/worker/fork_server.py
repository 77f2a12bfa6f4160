"""The fork server, from which workers are forked. It never receives a program, a result or a credential.

It reads the commands `fork` and `reap PID` from standard input, and exits with all its workers at EOF. Standard output
is a socket, on which it sends a handshake and then each new worker's descriptor.
"""

import json
import os
import signal
import socket
import sys
import time
from select import select
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolplait_sandbox.worker.forking import WorkerFactory

_REAP_INTERVAL = 0.05


def main(settings: dict[str, Any]) -> None:
    """Initialize the fork server from `settings`, and process commands until standard input closes."""
    host = socket.socket(fileno=1)
    try:
        factory = _create_worker_factory(settings)
    except Exception as error:
        host.send(json.dumps({"error": f"{type(error).__name__}: {error}"}).encode())
        return
    try:
        host.send(json.dumps({"layers": factory.layers}).encode())
        _process_commands(host, factory)
    finally:
        for pid in factory.child_pids:
            os.kill(pid, signal.SIGKILL)
        for pid in factory.child_pids:
            os.waitpid(pid, 0)
        os._exit(0)


def _create_worker_factory(settings: dict[str, Any]) -> WorkerFactory:
    os.environ.clear()
    # If TZ is set, the C library caches the zone. Otherwise it would reopen the file and fall back to UTC.
    os.putenv("TZ", settings["zone"])
    time.tzset()
    # asyncio would import it, and a worker does not need it.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    from toolplait_sandbox.worker.forking import WorkerFactory
    from toolplait_sandbox.worker.isolation import set_parent_death_signal
    from toolplait_sandbox.worker.selftest import run_self_test

    set_parent_death_signal(settings["parent"])
    factory = WorkerFactory(settings["memory"], settings["restricted"])
    run_self_test(factory)
    return factory


def _process_commands(host: socket.socket, factory: WorkerFactory) -> None:
    buffer = b""
    pids_to_reap: set[int] = set()
    while True:
        if select([0], (), (), _REAP_INTERVAL if pids_to_reap else None)[0]:
            if not (data := os.read(0, 4096)):
                return
            *commands, buffer = (buffer + data).split(b"\n")
            for command in commands:
                if command == b"fork":
                    _send_new_worker(host, factory)
                else:
                    # The pid stays reserved until it is reaped, so the host cannot signal an unrelated process.
                    pids_to_reap.add(int(command.removeprefix(b"reap ")))
        reaped = {pid for pid in pids_to_reap if os.waitpid(pid, os.WNOHANG)[0]}
        pids_to_reap -= reaped
        factory.child_pids -= reaped


def _send_new_worker(host: socket.socket, factory: WorkerFactory) -> None:
    try:
        pid, channel = factory.fork_worker(factory.serve_programs)
    except OSError as error:
        host.send(json.dumps({"error": f"no process could be started ({error.strerror})"}).encode())
        return
    with channel:
        socket.send_fds(host, [b'{"pid":%d}' % pid], [channel.fileno()])
