"""Preloading of the modules that the standard library imports lazily, because a worker cannot open files."""

import dis
import gc
import pkgutil
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import resolve_name

# These need files, the network, processes or a terminal. Blocking them keeps the preloaded set small.
BLOCKED_MODULES = """
    _aix_support _ios_support _osx_support _pyrepl concurrent.futures.interpreter concurrent.futures.process doctest
    ftplib http.cookiejar importlib.metadata importlib.readers importlib.resources multiprocessing pdb plistlib
    py_compile pydoc readline rlcompleter site ssl tkinter urllib.request webbrowser
""".split()  # noqa: SIM905
# C code or `__import__` loads these on first use, so no import statement names them.
_IMPORTED_BY_NAME = ("_pydecimal", "_pylong", "_strptime", "copyreg", "sqlite3.dump", "xml.sax.expatreader")
_ENCODING_PREFIXES = (
    *("ascii", "utf_", "latin_", "iso8859_", "cp125", "cp437", "cp850", "mac_roman", "koi8_r", "idna", "punycode"),
    *("shift_jis", "gbk", "euc_kr", "unicode_escape", "raw_unicode", "hex_", "base64_", "rot_13", "zlib_"),
)
_IMPORT_OPCODE = dis.opmap["IMPORT_NAME"]
# Python 3.15 binds a `lazy import` to an instance of this type until its first use.
_LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)


def preload_modules(names: Iterable[str]) -> None:
    """Import each available module in `names`, and every module that they import lazily or inside a function."""
    encodings = (f"encodings.{module.name}" for module in pkgutil.iter_modules(import_module("encodings").__path__))
    prefixes = tuple(f"encodings.{prefix}" for prefix in _ENCODING_PREFIXES)
    _import_available_modules([*names, *_IMPORTED_BY_NAME, *(name for name in encodings if name.startswith(prefixes))])
    for name in BLOCKED_MODULES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    scanned: set[str] = set()
    while pending := _list_loaded_modules() - scanned:
        scanned |= pending
        for name in pending:
            _resolve_lazy_imports(sys.modules[name])
        _import_available_modules(sorted(_collect_function_imports(pending)))


def _import_available_modules(names: Iterable[str]) -> None:
    for name in names:
        with suppress(ImportError):
            import_module(name)


def _list_loaded_modules() -> set[str]:
    return {
        name
        for name, module in sys.modules.items()
        if module is not None and name.partition(".")[0] in sys.stdlib_module_names and name not in BLOCKED_MODULES
    }


def _resolve_lazy_imports(module: types.ModuleType) -> None:
    for name in [name for name, value in vars(module).items() if type(value) is _LAZY_IMPORT_TYPE]:
        with suppress(ImportError):
            getattr(module, name)


def _collect_function_imports(module_names: set[str]) -> set[str]:
    """Return the absolute module names that import statements in the functions of `module_names` may load."""
    imports: set[str] = set()
    for function in gc.get_objects():
        if type(function) is types.FunctionType and function.__globals__.get("__name__") in module_names:
            imports.update(_iterate_imports(function.__code__, function.__globals__.get("__package__")))
    return imports


def _iterate_imports(code: types.CodeType, package: str | None) -> Iterator[str]:
    if _IMPORT_OPCODE in code.co_code[::2]:
        # `modulefinder` uses this too. `dis.get_instructions` takes ten times as long.
        for name, level, members, *_ in dis._find_imports(code):  # type: ignore[attr-defined]
            module_name = resolve_name("." * level + name, package)
            yield module_name
            # In `from package import name`, the name may be a submodule.
            module = sys.modules.get(module_name)
            yield from (f"{module_name}.{member}" for member in members or () if not hasattr(module, member))
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _iterate_imports(constant, package)
