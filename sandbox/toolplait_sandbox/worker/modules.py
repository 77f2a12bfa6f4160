"""The modules that a program can import. The fork server preloads them, because a worker cannot open files."""

import io
import pathlib
import sys
import zoneinfo
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from toolplait_sandbox.worker.preloading import preload_modules
from toolplait_sandbox.worker.stdlib_shims import build_shims
from toolplait_sandbox.worker.tools import ToolClient

_FULL_MODULES = """
    __future__ abc annotationlib argparse array ast base64 binascii bisect bz2 calendar cmath codecs collections
    collections.abc colorsys compression compression.zstd concurrent configparser contextlib contextvars copy csv
    dataclasses datetime decimal difflib email email.errors email.header email.message email.mime
    email.mime.application email.mime.base email.mime.multipart email.mime.text email.parser email.policy email.utils
    enum errno fnmatch fractions functools graphlib gzip hashlib heapq hmac html html.entities html.parser http
    http.cookies io ipaddress itertools json json.decoder json.encoder keyword locale logging lzma math math.integer
    mimetypes numbers operator pathlib posixpath pprint queue quopri random re reprlib secrets shlex sqlite3
    statistics string string.templatelib struct tarfile textwrap time token tokenize tomllib traceback types typing
    unicodedata urllib urllib.error urllib.parse uuid warnings weakref xml xml.dom xml.dom.minidom xml.etree
    xml.etree.ElementTree xml.sax xml.sax.saxutils zipfile zlib zoneinfo
""".split()  # noqa: SIM905
_PARTIAL_MODULES = {
    "asyncio": """
        ALL_COMPLETED FIRST_COMPLETED FIRST_EXCEPTION Barrier BoundedSemaphore CancelledError Condition Event Future
        InvalidStateError LifoQueue Lock PriorityQueue Queue QueueEmpty QueueFull Semaphore Task TaskGroup TimeoutError
        all_tasks as_completed create_task current_task ensure_future get_event_loop get_running_loop
        iscoroutine isfuture shield sleep timeout timeout_at to_thread wait wait_for
    """,
    "concurrent.futures": "ALL_COMPLETED FIRST_COMPLETED FIRST_EXCEPTION Future TimeoutError as_completed wait",
    "gc": "collect",
    "importlib": "",
    "importlib.util": "",
    "inspect": """
        Parameter Signature cleandoc get_annotations getdoc getfullargspec getmembers getmro isabstract isasyncgen
        isasyncgenfunction isawaitable isbuiltin isclass iscoroutine isfunction isgenerator isgeneratorfunction ismethod
        ismodule isroutine signature unwrap
    """,
    "os": "PathLike curdir extsep fsdecode fsencode fspath linesep name pardir pathsep sep urandom",
    "os.path": "abspath basename commonpath commonprefix dirname isabs join normcase normpath relpath sep split "
    "splitdrive splitext",
    "platform": "python_implementation python_version python_version_tuple",
    "sys": "argv byteorder exc_info exception exit float_info getrecursionlimit getsizeof intern maxsize maxunicode "
    "platform set_int_max_str_digits setrecursionlimit stderr stdout version version_info",
    "threading": "BoundedSemaphore Condition Event Lock RLock Semaphore current_thread get_ident local",
    "timeit": "default_timer repeat timeit",
    "unittest": "SkipTest TestCase TestLoader TestResult TestSuite TextTestRunner defaultTestLoader expectedFailure "
    "main skip skipIf skipUnless",
}
ALLOWED_MODULES = (*_FULL_MODULES, *_PARTIAL_MODULES)
_EXCLUDED_MEMBERS = {
    "open",
    "open_code",
    "FileIO",
    "CodeType",
    "FrameType",
    "FileHandler",
    "Path",
    "PosixPath",
    "WindowsPath",
}
_IN_MEMORY_MEMBERS = {name: {"open"} for name in ("bz2", "compression.zstd", "gzip", "lzma", "tarfile")} | {
    "zipfile": {"Path"}
}


def _build_stream_property(name: str) -> property:
    return property(lambda _: getattr(sys, name), lambda _, stream: setattr(sys, name, stream))


class _SysProxy(ModuleType):
    """A `sys` proxy whose streams delegate to the real module, so that `print` uses a stream that a program assigns."""

    stdout = _build_stream_property("stdout")
    stderr = _build_stream_property("stderr")


def load_modules(tools: ToolClient) -> dict[str, ModuleType]:
    """Return a proxy for each allowed module, without its private names and imported modules."""
    preload_modules(ALLOWED_MODULES)
    sys.argv[:] = ["program"]
    # Which modules exist depends on the version and build of Python.
    modules = {name: _build_module_proxy(name, dir(sys.modules[name])) for name in _FULL_MODULES if name in sys.modules}
    modules |= {name: _build_module_proxy(name, names.split()) for name, names in _PARTIAL_MODULES.items()}
    modules["sys"].__class__ = _SysProxy
    for name, members in build_shims(modules, tools).items():
        if name in modules:
            vars(modules[name]).update(members)
    vars(modules["zoneinfo"])["available_timezones"] = _preload_time_zones()
    import_module("mimetypes").init([])
    for name, module in modules.items():
        parent, _, child_name = name.rpartition(".")
        if parent:
            setattr(modules[parent], child_name, module)
    return modules


def _build_module_proxy(name: str, names: list[str]) -> ModuleType:
    original, module = import_module(name), ModuleType(name)
    members = {member_name: vars(original)[member_name] for member_name in names if member_name in vars(original)}
    for member_name in _EXCLUDED_MEMBERS - _IN_MEMORY_MEMBERS.get(name, set()):
        members.pop(member_name, None)
    vars(module).update(
        (member_name, value)
        for member_name, value in members.items()
        if member_name[0] != "_" and not isinstance(value, ModuleType)
    )
    return module


def _preload_time_zones() -> Any:
    """Make `zoneinfo` read from memory, and return a replacement for `available_timezones`."""
    spec = find_spec("tzdata")
    assert spec is not None and spec.origin is not None
    directory = pathlib.Path(spec.origin).parent
    zones = {name: (directory / "zoneinfo" / name).read_bytes() for name in (directory / "zones").read_text().split()}

    def load_tzdata(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath([])
    vars(import_module("zoneinfo._common"))["load_tzdata"] = load_tzdata
    return lambda: set(zones)
