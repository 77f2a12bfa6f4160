"""Standard library shims for a worker, which has no threads, no files and one event loop."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType, SimpleNamespace
from typing import Any

from toolplait_sandbox.worker.tools import ToolClient, is_coroutine_function


def build_shims(modules: Mapping[str, ModuleType], tools: ToolClient) -> dict[str, dict[str, Any]]:
    """Return the replacement members, keyed by module name and member name."""
    environment: dict[str, str] = {}

    def run(main: Awaitable[Any], **_: Any) -> Any:
        return tools.loop.run_until_complete(main)

    return {
        "asyncio": {
            "exceptions": asyncio.exceptions,
            "gather": tools.loop.gather,
            "iscoroutinefunction": is_coroutine_function,
            "new_event_loop": asyncio.get_running_loop,
            "set_event_loop": lambda _: None,
            "run": run,
            "Runner": lambda **_: nullcontext(SimpleNamespace(run=run, get_loop=asyncio.get_running_loop)),
        },
        "concurrent.futures": {"ThreadPoolExecutor": _build_thread_pool_class(tools.resolve_call)},
        "importlib": {"import_module": lambda name: get_allowed_module(name, modules)},
        "importlib.util": {"find_spec": lambda name: ModuleSpec(name, None) if name in modules else None},
        "inspect": {"iscoroutinefunction": is_coroutine_function},
        "os": {"environ": environment, "getenv": lambda key, default=None: environment.get(key, default)},
        "pathlib": {"Path": PurePosixPath},
        "sqlite3": {"connect": _connect_sqlite},
    }


def get_allowed_module(name: str, modules: Mapping[str, ModuleType]) -> ModuleType:
    """Return `modules[name]`. Raise `ModuleNotFoundError` if there is no such module."""
    if name not in modules:
        raise ModuleNotFoundError(f"No module named {name!r} in the sandbox", name=name)
    return modules[name]


def _connect_sqlite(*arguments: Any, **options: Any) -> Any:
    connection = sys.modules["sqlite3"].connect(*arguments, **options)
    # A large sort would spill to a file.
    connection.execute("pragma temp_store = memory")
    return connection


def _build_thread_pool_class(resolve_call: Callable[[Any], Any]) -> type[Executor]:
    """Return a synchronous `ThreadPoolExecutor`. `resolve_call` executes the call if a submitted function is a tool."""

    class ThreadPoolExecutor(Executor):
        """An executor that runs each function on submission, which is a valid thread schedule."""

        def __init__(
            self,
            max_workers: int | None = None,
            thread_name_prefix: str = "",
            initializer: Callable[..., object] | None = None,
            initargs: tuple[Any, ...] = (),
        ) -> None:
            if initializer is not None:
                initializer(*initargs)

        def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
            future: Future[Any] = Future()
            try:
                future.set_result(resolve_call(function(*arguments, **keywords)))
            except MemoryError:
                raise
            except Exception as error:
                future.set_exception(error)
            return future

    return ThreadPoolExecutor
