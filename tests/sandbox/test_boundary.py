"""Each isolation layer in turn, tested on files, listeners and processes that the test creates."""

import asyncio
import json
import os
import platform
import random
import signal
import socket
import struct
import subprocess
import sys

import psutil
import pytest
from toolplait import CodeMode
from toolplait.engine.engine import get_runtime
from toolplait_sandbox import protocol
from toolplait_sandbox.cpython.backend import CPythonBackend
from toolplait_sandbox.sandbox import ProgramSandbox

from tests.sandbox.harness import open_harness
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the kernel boundary is Linux's")
SECRET = "token-that-only-the-engine-holds"


def create_unrestricted_code_mode(**settings):
    code = CodeMode(**settings)
    code.sandbox = ProgramSandbox(code.settings.limits, [CPythonBackend(code.settings.limits, restricted=False)])
    return code


@pytest.fixture(scope="module")
async def unrestricted_harness():
    """Yield a harness with RestrictedPython disabled, so programs use the real builtins and modules."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENGINE_TOKEN", SECRET)
        async with open_harness(create_unrestricted_code_mode(timeout=10)) as harness:
            assert await harness.get_value("import os, socket\nlen(object.__subclasses__()) > 100") is True
            yield harness


def get_descendant_processes():
    return {child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"}


async def is_permission_denied(harness, code, **inputs):
    return "PermissionError" in (await harness.get_error(f"import os, socket\n{code}", inputs=inputs)).message


async def test_worker_cannot_access_a_file(unrestricted_harness, tmp_path):
    private_file = tmp_path / "note.txt"
    private_file.write_text("private")
    for code in ("open(path).read()", "open(path, 'w')", "os.stat(path)", "os.unlink(path)", "os.mkdir(path + '2')"):
        assert await is_permission_denied(unrestricted_harness, code, path=str(private_file)), code
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("note.txt", "private")]


async def test_worker_cannot_connect_to_a_listener(unrestricted_harness):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert await is_permission_denied(
            unrestricted_harness, "socket.socket().connect(('127.0.0.1', port))", port=listener.getsockname()[1]
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_worker_cannot_start_a_process_or_a_thread(unrestricted_harness):
    assert await is_permission_denied(unrestricted_harness, "os.fork()")
    assert await is_permission_denied(
        unrestricted_harness, "os.execv(python, [python, '-c', ''])", python=sys.executable
    )
    assert (
        "thread"
        in (await unrestricted_harness.get_error("import threading\nthreading.Thread(target=int).start()")).message
    )


async def test_worker_cannot_signal_the_engine(unrestricted_harness):
    received = []
    previous_handler = signal.signal(signal.SIGUSR2, lambda *_: received.append(1))
    try:
        assert await is_permission_denied(
            unrestricted_harness, "os.kill(engine, number)", engine=os.getpid(), number=int(signal.SIGUSR2)
        )
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)
    assert not received


async def test_worker_sees_no_environment_and_one_descriptor(unrestricted_harness):
    assert await unrestricted_harness.get_value("import os\ndict(os.environ)") == {}
    assert await is_permission_denied(
        unrestricted_harness, "open(f'/proc/{engine}/environ').read()", engine=os.getpid()
    )
    worker = psutil.Process(await unrestricted_harness.get_value("import os\nos.getpid()", session="kept"))
    assert worker.ppid() != os.getpid()
    # Only root can inspect these processes.
    if os.geteuid() == 0:
        assert "ENGINE_TOKEN" not in worker.parent().environ()
        assert worker.num_fds() == 1


async def test_worker_reads_its_own_cpu_clock_and_not_the_engines(unrestricted_harness):
    assert (
        await unrestricted_harness.get_value("import time\ntime.process_time() > 0 and time.thread_time() > 0") is True
    )
    assert await is_permission_denied(
        unrestricted_harness, "import time\ntime.clock_gettime(~engine << 3 | 2)", engine=os.getpid()
    )


async def test_worker_cannot_raise_its_limits(unrestricted_harness):
    error = await unrestricted_harness.get_error("import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))")
    assert "not allowed" in error.message or "Permission" in error.message


async def test_raw_protocol_messages_from_worker_are_subject_to_policy(unrestricted_harness):
    code = 'import os\nos.write(3, b\'["Ask",1,"wipe",{},[],false]\\n\')\nos.read(3, 999)[13:].decode()'
    assert json.loads(await unrestricted_harness.get_value(code))[0] == "denied"
    assert not unrestricted_harness.writes
    claim = 'import os, time\nos.write(3, b\'["Failed","error","","m","",7]\\n\')\ntime.sleep(5)'
    assert (await unrestricted_harness.get_error(claim)).code == "code_error"


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("os._exit(0)", "ended without a result"),
        ("os.close(3)\nwhile True: pass", "ended without a result"),
        ("sys.setrecursionlimit(10 ** 8)\nx = []\nfor _ in range(10 ** 6): x = [x]\nlen(repr(x))", ""),
        ("os.write(3, b'\\x80 garbage\\n')", "a malformed message"),
        ("while True: os.write(3, b'x' * 65536)", "a message of over"),
        ("os.write(3, b'[\"Done\",' + b'[' * 50000 + b'\\n')", "nested too deeply"),
        ('os.write(3, b\'["Ask",1,"inc",{},[],false]\\n\' * 2)', "out of order"),
        ('while True: os.write(3, b\'["Drop",1]\\n["Print",""]\\n\' * 99)', "too many messages"),
    ],
)
async def test_worker_crash_or_malformed_message_fails_only_its_run(unrestricted_harness, code, expected_message):
    error = await unrestricted_harness.get_error(f"import os, sys\n{code}")
    assert error.code == "code_error"
    assert expected_message in error.message
    assert await unrestricted_harness.get_value("await inc(x=1)") == 2


async def test_session_gets_no_cpu_between_programs(unrestricted_harness):
    code = "import os\nos.write(3, b'[\"Done\",%d]\\n' % os.getpid())\nwhile True: pass"
    worker = psutil.Process(await unrestricted_harness.get_value(code, session="busy"))
    await wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)


async def test_worker_that_blocks_the_timeout_signal_is_killed():
    async with open_harness(create_unrestricted_code_mode(timeout=0.3)) as harness:
        code = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
        assert (await harness.get_error(code)).code == "timeout"


def test_reader_returns_messages_or_raises_decode_error():
    samples = [
        protocol.Ask(1, "inc", {"x": [1.5, "é"]}, [], False),
        protocol.Print("a\n"),
        protocol.Drop(1),
        protocol.Done({"a": 1}),
    ]
    stream = b"".join(map(protocol.encode_message, [*samples, protocol.Failed("error", "w", "m", "h", 1, "n", True)]))
    rng = random.Random(5)
    outcomes = set()
    for _ in range(5000):
        data = bytearray(stream)
        changes = rng.randrange(4)
        for _ in range(changes):
            offset = rng.randrange(len(data))
            noise = rng.choice([rng.randbytes(2), b"\n", b"[" * 2000, b"1e999", b"9" * 5000, b"\\ud800", b"-", b""])
            data[offset : offset + rng.randrange(3)] = noise
        reader, split_offset = protocol.MessageReader(6000), rng.randrange(len(data))
        try:
            messages = reader.feed_data(bytes(data[:split_offset])) + reader.feed_data(bytes(data[split_offset:]))
        except protocol.MalformedMessageError:
            outcomes.add("rejected")
            assert changes
        else:
            outcomes.add("decoded")
            assert all(isinstance(message, protocol.WorkerMessage) for message in messages)
            assert changes or b"".join(map(protocol.encode_message, messages)) == stream
    assert outcomes == {"decoded", "rejected"}


SINGLE_LAYER_SCRIPT = """
import os, socket, sys
from toolplait_sandbox.worker.isolation import WorkerIsolation
layer, path, port = sys.argv[1:]
isolation = WorkerIsolation(10 ** 8)
if layer == "apply_landlock" and "landlock" not in isolation.layers:
    os._exit(99)
isolation.drop_privileges()
getattr(isolation, layer)()
allowed = 0
for bit, attempt in enumerate([lambda: open(path), lambda: socket.socket().connect(("127.0.0.1", int(port)))]):
    try:
        attempt()
        allowed |= 1 << bit
    except OSError:
        pass
os._exit(allowed)
"""


@pytest.mark.parametrize("layer", ["drop_privileges", "apply_seccomp", "apply_landlock", "limit_resources"])
def test_each_kernel_layer_blocks_access_independently(layer, tmp_path):
    (private_file := tmp_path / "note.txt").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SINGLE_LAYER_SCRIPT, layer, private_file, str(listener.getsockname()[1])]
        allowed = subprocess.run(command, check=False).returncode
    if allowed == 99:
        pytest.skip("this kernel has no Landlock")
    older_landlock = layer == "apply_landlock" and tuple(map(int, platform.release().split(".")[:2])) < (6, 7)
    # Both attempts succeed with only `drop_privileges`, so in the other cases the layer causes the failure.
    assert allowed == (0b11 if layer == "drop_privileges" else 0b10 if older_landlock else 0)


@pytest.mark.parametrize(
    ("architecture", "allowed", "denied"),
    [("X86_64", {0, 1, 9, 270}, {41, 56, 57, 59, 62, 257}), ("AARCH64", {63, 64, 72, 222}, {56, 131, 198, 220, 221})],
)
def test_filter_is_built_for_both_architectures(architecture, allowed, denied, tmp_path):
    """The numbers are those of read, write, mmap and pselect6, and of openat, socket, clone, exec and a kill."""
    import pyseccomp
    from toolplait_sandbox.worker.isolation import build_syscall_filter

    with (tmp_path / "filter").open("wb") as file:
        build_syscall_filter(getattr(pyseccomp.Arch, architecture)).export_bpf(file)
    jump_if_equal = 0x15
    program = struct.iter_unpack("HBBI", (tmp_path / "filter").read_bytes())
    compared = {value for operation, _, _, value in program if operation == jump_if_equal}
    assert allowed | {getattr(pyseccomp.Arch, architecture)} <= compared
    assert not denied & compared


async def test_sandbox_that_fails_its_self_test_runs_nothing(tmp_path, monkeypatch, caplog):
    (tmp_path / "pyseccomp.py").write_text(
        "from unittest.mock import MagicMock\n\ndef __getattr__(name):\n    return MagicMock()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyseccomp", raising=False)
    monkeypatch.setattr(
        "toolplait_sandbox.cpython.fork_server_client._LIBRARIES", ("pyseccomp", "toolplait_sandbox", "msgspec")
    )
    async with open_harness(backend="cpython") as harness:
        error = await harness.get_error("await save(text='a')")
        assert (error.code, harness.writes) == ("unavailable", [])
        assert "self-test failed" in error.message
        assert "self-test failed" in caplog.text
        assert (await harness.code.get_status())["ok"] is False
    async with open_harness() as harness:
        assert await harness.get_value("await inc(x=1)") == 2
        assert "Monty" in get_runtime(harness.engine).catalog.entries["run_code"].tool.description


async def test_sandbox_starts_lazily_survives_fork_server_exit_and_leaks_nothing():
    existing_processes, descriptors = get_descendant_processes(), psutil.Process().num_fds()
    async with open_harness(backend="cpython") as harness:
        assert get_descendant_processes() - existing_processes == set()
        await harness.get_value("1")
        (fork_server,) = (set(psutil.Process().children()) & get_descendant_processes()) - existing_processes
        running = asyncio.create_task(harness.get_error("await wait_at_barrier(parties=1)\nwhile True: pass"))
        await harness.release.wait()
        fork_server.kill()
        assert "ended without a result" in (await running).message
        await wait_until(lambda: fork_server.status() == psutil.STATUS_ZOMBIE)
        for n in range(100):
            assert await harness.get_value(f"{n}") == n
        (fork_server,) = (set(psutil.Process().children()) & get_descendant_processes()) - existing_processes
        await wait_until(lambda: len(fork_server.children()) == 2)
        await harness.get_value("1", session="open at the end")
        sandbox_processes = get_descendant_processes() - existing_processes
    assert not any(process.is_running() for process in sandbox_processes)
    assert psutil.Process().num_fds() <= descriptors


async def test_program_runs_after_fork_server_exits_while_event_loop_is_blocked():
    existing_processes = get_descendant_processes()
    async with open_harness(backend="cpython") as harness:
        await harness.get_value("1")
        (fork_server,) = (set(psutil.Process().children()) & get_descendant_processes()) - existing_processes
        await wait_until(lambda: len(fork_server.children()) == 2)
        fork_server.kill()
        os.waitid(os.P_PID, fork_server.pid, os.WEXITED | os.WNOWAIT)
        assert await harness.get_value("2") == 2


ENGINE_SCRIPT = """
import asyncio, os, sys
from toolplait import CodeMode, Engine, tool

@tool
async def ready() -> None:
    print("ready", flush=True)

async def main():
    async with Engine(ready, CodeMode(backend="cpython")) as engine:
        await engine.call("run_code", {"code": "kept = 1", "session": "s"})
        await engine.call("run_code", {"code": "await ready()\\nwhile True: pass"})

asyncio.run(main())
"""


async def test_no_process_outlives_a_killed_engine():
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with subprocess.Popen([sys.executable, "-c", ENGINE_SCRIPT], stdout=subprocess.PIPE) as engine:
        assert engine.stdout.readline() == b"ready\n"
        child_processes = psutil.Process(engine.pid).children(recursive=True)
        engine.kill()
    assert len(child_processes) >= 3
    await wait_until(lambda: all(map(has_exited, child_processes)))
