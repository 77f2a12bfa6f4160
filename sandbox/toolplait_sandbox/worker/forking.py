"""Forking and isolation of workers."""

import gc
import os
import random
import socket
from collections.abc import Callable

from toolplait_sandbox.worker.isolation import (
    CHANNEL_DESCRIPTOR,
    WorkerIsolation,
    fork_process,
    set_parent_death_signal,
)
from toolplait_sandbox.worker.runner import ProgramRunner
from toolplait_sandbox.worker.warmup import run_warmup

# Enough for the interpreter to specialise the bytecode that every run executes.
_SERVER_WARMUP_COUNT = 12
# Programs build large lists of small dicts, and are short-lived.
_GC_THRESHOLD = 50_000
_SEND_BUFFER_SIZE = 4 << 20
# With consecutive runs, a program arrives within this time, and a warm-up would only delay it.
_WARMUP_DELAY = 0.003


class WorkerFactory:
    """A factory that forks isolated workers from a warmed-up process."""

    def __init__(self, memory: int, restricted: bool) -> None:
        self.child_pids: set[int] = set()
        # Reserve the descriptor number.
        os.dup2(2, CHANNEL_DESCRIPTOR)
        self._runner = ProgramRunner(CHANNEL_DESCRIPTOR, restricted)
        self._runner.install_event_loop()
        for _ in range(_SERVER_WARMUP_COUNT):
            gc.collect()
            gc.freeze()
            run_warmup(self._runner)
        gc.set_threshold(_GC_THRESHOLD)
        self._isolation = WorkerIsolation(memory)
        self._isolation.drop_privileges()
        self.layers = [*self._isolation.layers, *(["restrictedpython"] if restricted else [])]
        gc.collect()
        gc.freeze()

    def fork_worker(self, target: Callable[[], None]) -> tuple[int, socket.socket]:
        """Run `target` in an isolated process. Return its pid and the host's end of its channel."""
        parent_pid = os.getpid()
        worker_socket, host_socket = socket.socketpair()
        with worker_socket:
            try:
                host_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_SIZE)
                pid = fork_process()
            except OSError:
                host_socket.close()
                raise
            if pid == 0:
                try:
                    os.dup2(worker_socket.fileno(), CHANNEL_DESCRIPTOR)
                    random.seed()
                    set_parent_death_signal(parent_pid)
                    self._isolation.isolate_process()
                    target()
                except Exception as error:
                    # The self-test reports this as the failure reason.
                    os.write(CHANNEL_DESCRIPTOR, f"{type(error).__name__}: {error}".encode())
                finally:
                    os._exit(1)
        self.child_pids.add(pid)
        return pid, host_socket

    def serve_programs(self) -> None:
        runner = self._runner
        runner.install_event_loop()
        if not runner.channel.poll_input(_WARMUP_DELAY):
            run_warmup(runner)
        while True:
            runner.serve_program()
