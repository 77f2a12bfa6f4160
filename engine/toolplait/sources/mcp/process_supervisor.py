"""The supervisor of one stdio server. It terminates the server and its descendants, even if the engine is killed.

It runs as a script whose argument is the descriptor of the control socket. The command arrives on that socket, and EOF
signals shutdown. Imports are minimal, because they delay the server's start.
"""

import marshal
import os
import select
import signal
import sys
import time

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def call_prctl(option: int, value: int) -> None:
    """Call `prctl(option, value)` on Linux; do nothing on other platforms."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def exec_server(path: str, argv: list[str], env: dict[str, str]) -> None:
    """Replace the forked process with the server, in a new process group. Exit with status 126 on failure."""
    try:
        os.setpgid(0, 0)
        # Kill the server if the supervisor itself is killed.
        call_prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(signal_number, signal.SIG_DFL)
        os.execve(path, argv, env)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(126)


class ProcessSupervisor:
    """Forks the server, reaps its descendants and terminates them on shutdown."""

    def __init__(self, path: str, argv: list[str], env: dict[str, str]) -> None:
        self.exit_status: int | None = None
        self.wakeup_read_fd, wakeup_write_fd = os.pipe()
        os.set_blocking(wakeup_write_fd, False)
        signal.set_wakeup_fd(wakeup_write_fd, warn_on_full_buffer=False)
        for signal_number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: None)
        # Descendants that leave the server's process group, as browsers do, are then reparented to the supervisor, not
        # to init.
        call_prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self.server_pid = os.fork()
        if self.server_pid == 0:
            exec_server(path, argv, env)

    def wait_for_shutdown(self, control_socket: int, engine_pid: int) -> None:
        """Block until the server or the engine exits.

        The parent PID is checked too, since a fork can keep `control_socket` open.
        """
        while self.reap_children() and self.exit_status is None and os.getppid() == engine_pid:
            ready = select.select([control_socket, self.wakeup_read_fd], [], [], 1)[0]
            if control_socket in ready or (ready and set(os.read(self.wakeup_read_fd, 512)) != {signal.SIGCHLD}):
                return

    def stop_descendants(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.reap_children() and self.exit_status is None and time.monotonic() < deadline:
            self.wait_for_signal()
        self.signal_descendants(signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.reap_children() and time.monotonic() < deadline:
            self.wait_for_signal()
        self.signal_descendants(signal.SIGKILL)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.reap_children() and time.monotonic() < deadline:
            self.wait_for_signal()
            self.signal_descendants(signal.SIGKILL)

    def wait_for_signal(self) -> None:
        if select.select([self.wakeup_read_fd], [], [], 0.05)[0]:
            os.read(self.wakeup_read_fd, 512)

    def reap_children(self) -> bool:
        """Reap the exited children, and return whether any remain."""
        try:
            while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
                if wait_result[0] == self.server_pid:
                    self.exit_status = os.waitstatus_to_exitcode(wait_result[1])
        except ChildProcessError:
            return False
        return True

    def signal_descendants(self, signal_number: int) -> None:
        descendant_pids = list_descendants() if sys.platform == "linux" and self.reap_children() else []
        for target in {-self.server_pid, *descendant_pids}:
            try:
                os.kill(target, signal_number)
            except OSError:
                continue


def list_descendants() -> list[int]:
    """Return the PIDs of all descendants of this process, read from `/proc`."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except OSError, IndexError:
            continue
    pids = [os.getpid()]
    for parent in pids:
        pids += children.pop(parent, ())
    return pids[1:]


def main() -> int:
    """Run the server under supervision and return its exit status."""
    control_socket, engine_pid = int(sys.argv[1]), os.getppid()
    os.set_inheritable(control_socket, False)
    with os.fdopen(control_socket, "rb", closefd=False) as command_stream:
        path, argv, env = marshal.load(command_stream)
    supervisor = ProcessSupervisor(path, argv, env)
    os.close(0)
    os.close(1)
    supervisor.wait_for_shutdown(control_socket, engine_pid)
    supervisor.stop_descendants()
    status = supervisor.exit_status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
