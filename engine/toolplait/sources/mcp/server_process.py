"""The process of a stdio server, run under a process supervisor."""

import asyncio
import logging
import marshal
import os
import re
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from toolplait.core.json_codec import truncate_text
from toolplait.sources.mcp.launch_command import LaunchCommand
from toolplait.transport.line_pipe import LinePipe

logger = logging.getLogger("toolplait")

_SUPERVISOR_SCRIPT = str(Path(__file__).with_name("process_supervisor.py"))
_STOP_TIMEOUT_SECONDS = 5
_MAX_LOG_LINE_SIZE = 64 * 1024
_TAIL_LINES = 5
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_GROUP_MARGIN = re.compile(r"^\s+\| ")
# The frames of a Python or Node stack trace, which would displace the error message from the log tail.
_STACK_FRAME = re.compile(r"Traceback \(most|\s+(?:File \"|at |[+^~])|    |During handling|Node\.js v|\W*$")


class ServerProcess:
    """A supervised stdio server process. The caller owns the `stdin` and `stdout` file descriptors."""

    def __init__(self, name: str, command: LaunchCommand, redact_text: Callable[[str], str]) -> None:
        self._name = name
        self._redact_text = redact_text
        self._log_tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._exited = anyio.Event()
        self._control_socket, child_socket = socket.socketpair()
        (child_stdin, self.stdin), (self.stdout, child_stdout), (stderr, child_stderr) = (os.pipe() for _ in range(3))
        try:
            # Use a new session, so that only the engine receives Ctrl-C and can shut down in order.
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR_SCRIPT, str(child_socket.fileno())],
                stdin=child_stdin,
                stdout=child_stdout,
                stderr=child_stderr,
                cwd=command.cwd,
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        except OSError:
            self._control_socket.close()
            for descriptor in (self.stdin, self.stdout, stderr):
                os.close(descriptor)
            raise
        finally:
            child_socket.close()
            for descriptor in (child_stdin, child_stdout, child_stderr):
                os.close(descriptor)
        self._stderr = LinePipe(stderr, None, _MAX_LOG_LINE_SIZE, self.record_log_line, lambda *_: None, lambda: None)
        with suppress(OSError):
            self._control_socket.sendall(marshal.dumps((command.path, [command.path, *command.arguments], command.env)))
        asyncio.get_running_loop().add_reader(self._control_socket, self._on_supervisor_exit)

    def record_log_line(self, line: bytes) -> None:
        """Redact and log a non-protocol output `line`, and retain the line for error messages."""
        text = self._redact_text(_TERMINAL_CODE.sub("", line.decode(errors="replace")))
        logger.debug("%s: %s", self._name, text)
        text = _GROUP_MARGIN.sub("", text)
        if not _STACK_FRAME.match(text):
            self._log_tail.append(truncate_text(text.strip(), 400))

    @property
    def recent_output(self) -> str:
        return " It last wrote:" + "".join(f"\n  {line}" for line in self._log_tail) if self._log_tail else ""

    async def describe_exit(self) -> str:
        with anyio.move_on_after(0.5):
            await self._exited.wait()
        if not self._exited.is_set():
            return "its process closed its output"
        status = self._supervisor.wait()
        killed_by = -status if status < 0 else status - 128
        if killed_by in list(signal.Signals):
            return f"its process was killed by {signal.Signals(killed_by).name}"
        return f"its process exited with status {status}"

    async def stop_process(self) -> None:
        """Stop the server process, whose stdin must already be closed.

        The supervisor completes the shutdown even if the calling task is cancelled.
        """
        try:
            with suppress(OSError):
                self._control_socket.shutdown(socket.SHUT_WR)
            with anyio.move_on_after(_STOP_TIMEOUT_SECONDS, shield=True):
                await self._exited.wait()
        finally:
            asyncio.get_running_loop().remove_reader(self._control_socket)
            self._control_socket.close()
            self._stderr.close()
        if self._exited.is_set():
            self._supervisor.wait()

    def _on_supervisor_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._control_socket)
        self._exited.set()
