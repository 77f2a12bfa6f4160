"""The security boundary: kernel-level isolation of a worker."""

import ctypes
import errno
import mmap
import os
import resource
import signal
import struct

try:
    import pyseccomp
except (OSError, RuntimeError) as error:
    raise ImportError(f"libseccomp could not be loaded ({error}); install libseccomp2 or libseccomp") from error

# The only file descriptor that a worker retains.
CHANNEL_DESCRIPTOR = 3

_libc = ctypes.PyDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_libc.syscall.restype = ctypes.c_long
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_SECCOMP_MODE_FILTER = 2
_BPF_INSTRUCTION_SIZE = 8
_CAPABILITY_VERSION = 0x20080522
_FUTEX_PRIVATE = 128
_MAP_NORESERVE = 0x4000
# Higher ids refer to the CPU clock of a process, which may not be the worker.
_STATIC_CLOCK_COUNT = 16
# The fork server closes all inherited descriptors, and opens only a few.
_MAX_DESCRIPTOR = 64
# These numbers are the same on every architecture.
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446

# Listed by name, so that libseccomp resolves the numbers. It skips names that the architecture lacks.
_ALLOWED_SYSCALLS = (
    *("brk", "munmap", "mremap"),
    *("nanosleep", "gettimeofday", "time"),
    *("select", "pselect6", "close", "getpid", "gettid", "getrandom"),
    *("rt_sigreturn", "rt_sigprocmask", "restart_syscall", "exit", "exit_group"),
)


def _check_status(status: int) -> int:
    if status < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return status


def fork_process() -> int:
    """Fork without the after-fork handlers of `os.fork`, which would copy 150 pages. There are no other threads."""
    return _check_status(_libc.fork())


def set_parent_death_signal(parent_pid: int) -> None:
    """Make the kernel kill this process when `parent_pid` exits. Exit immediately if the parent has already exited."""
    _check_status(_libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
    if os.getppid() != parent_pid:
        os._exit(1)


def build_syscall_filter(architecture: int | None = None) -> pyseccomp.SyscallFilter:
    """Return the seccomp allowlist.

    Other system calls fail with EPERM, and a call for another architecture kills the process.
    """
    syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    if architecture not in (None, pyseccomp.system_arch()):
        syscall_filter.add_arch(architecture)
        syscall_filter.remove_arch(pyseccomp.Arch.NATIVE)
    syscall_filter.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    argument, masked = pyseccomp.Arg, pyseccomp.MASKED_EQ
    for name in _ALLOWED_SYSCALLS:
        syscall_filter.add_rule(pyseccomp.ALLOW, name)
    for name in ("read", "readv", "write"):
        syscall_filter.add_rule(pyseccomp.ALLOW, name, argument(0, pyseccomp.EQ, CHANNEL_DESCRIPTOR))
    for name in ("clock_gettime", "clock_getres", "clock_nanosleep"):
        syscall_filter.add_rule(pyseccomp.ALLOW, name, argument(0, pyseccomp.LT, _STATIC_CLOCK_COUNT))
    not_executable = argument(2, masked, mmap.PROT_EXEC, 0)
    private = mmap.MAP_ANONYMOUS | mmap.MAP_PRIVATE
    # mimalloc, the allocator of free-threaded builds, adds MAP_NORESERVE.
    for flags in (private, private | _MAP_NORESERVE):
        syscall_filter.add_rule(pyseccomp.ALLOW, "mmap", not_executable, argument(3, pyseccomp.EQ, flags))
    syscall_filter.add_rule(pyseccomp.ALLOW, "mprotect", not_executable)
    syscall_filter.add_rule(pyseccomp.ALLOW, "madvise", argument(2, pyseccomp.EQ, mmap.MADV_DONTNEED))
    # Allow waiting on and waking process-private futexes.
    for operation in (0, 1, 9):
        syscall_filter.add_rule(pyseccomp.ALLOW, "futex", argument(1, masked, 0xFF, _FUTEX_PRIVATE | operation))
    return syscall_filter


class _CompiledFilter(ctypes.Structure):
    """The kernel's `sock_fprog`. libseccomp's own `load` would compile the rules again in each worker."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _compile_filter(rules: pyseccomp.SyscallFilter) -> _CompiledFilter:
    # A pipe needs no writable directory and no optional `os` function. The filter is under 1 KiB, so it never blocks.
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader:
        with os.fdopen(write_descriptor, "wb") as writer:
            rules.export_bpf(writer)
        instructions = reader.read()
    return _CompiledFilter(len(instructions) // _BPF_INSTRUCTION_SIZE, instructions)


def _create_landlock_ruleset() -> int | None:
    """Return a ruleset that denies every access that this kernel can restrict, or None if the kernel lacks Landlock."""
    version = _libc.syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    if version < 1:
        return None
    files = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    tcp = 0b11 if version >= 4 else 0
    signals_and_abstract_sockets = 0b11 if version >= 6 else 0
    handled = struct.pack("QQQ", files, tcp, signals_and_abstract_sockets)
    return _check_status(_libc.syscall(_LANDLOCK_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))


class WorkerIsolation:
    """The isolation settings, prepared once in the fork server and applied by each worker."""

    def __init__(self, memory: int) -> None:
        self._filter = _compile_filter(build_syscall_filter())
        self._ruleset = _create_landlock_ruleset()
        with open("/proc/self/statm", "rb") as sizes:  # noqa: PTH123
            self._address_space = int(sizes.read().split()[0]) * mmap.PAGESIZE + memory
        self.layers = ["process", "rlimits", "seccomp", *([] if self._ruleset is None else ["landlock"])]

    def isolate_process(self) -> None:
        self.apply_landlock()
        os.closerange(0, CHANNEL_DESCRIPTOR)
        os.closerange(CHANNEL_DESCRIPTOR + 1, _MAX_DESCRIPTOR)
        self.limit_resources()
        self.apply_seccomp()

    def drop_privileges(self) -> None:
        """Drop all capabilities, including those of root. Workers inherit this from the fork server."""
        _check_status(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        _check_status(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), bytes(24)))
        _check_status(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))

    def apply_landlock(self) -> None:
        if self._ruleset is not None:
            _check_status(_libc.syscall(_LANDLOCK_RESTRICT_SELF, self._ruleset, 0))

    def limit_resources(self) -> None:
        hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
        address_space = (
            self._address_space if hard_limit == resource.RLIM_INFINITY else min(self._address_space, hard_limit)
        )
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
        for kind in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
            resource.setrlimit(kind, (0, 0))

    def apply_seccomp(self) -> None:
        if _libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(self._filter), 0, 0) < 0:
            code = ctypes.get_errno()
            raise OSError(code, f"the kernel rejected the seccomp filter: {os.strerror(code)}")
