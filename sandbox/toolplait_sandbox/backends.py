"""Backend selection, and the description of each backend's Python dialect."""

import sys
from typing import Literal

from toolplait_sandbox.interface import BackendName, SandboxBackend, SandboxLimits

DIALECTS: dict[BackendName, str] = {
    "cpython": (
        f"It is CPython {sys.version_info.major}.{sys.version_info.minor} with asyncio and the pure standard modules "
        "(json, re, math, datetime, zoneinfo, collections, itertools, csv, ...)."
    ),
    "monty": (
        "It is Monty, a subset of Python: no `yield`, `del`, `async with`, method decorators or exception subclasses, "
        "and of asyncio only gather, create_task, sleep and run. Modules, each in part: json, re, math, statistics, "
        "datetime (UTC), time, decimal, collections, itertools, functools, bisect, csv, base64, hashlib, copy, random, "
        "typing, dataclasses."
    ),
}


def get_backend_candidates(choice: BackendName | Literal["auto"]) -> list[BackendName]:
    """Return the names of the backends to try for `choice`, in order of preference."""
    if choice != "auto":
        return [choice]
    return ["cpython", "monty"] if sys.platform == "linux" else ["monty"]


def create_backend(name: BackendName, limits: SandboxLimits) -> SandboxBackend:
    """Import and instantiate the backend `name`."""
    if name == "cpython":
        from toolplait_sandbox.cpython.backend import CPythonBackend

        return CPythonBackend(limits)
    from toolplait_sandbox.monty.backend import MontyBackend

    return MontyBackend(limits)
