"""Polling for state that another task, thread or process changes."""

import inspect
from collections.abc import Awaitable, Callable

import anyio

_POLL_INTERVAL = 0.01


async def wait_until[T](predicate: Callable[[], T | Awaitable[T]], *, timeout: float = 60) -> T:
    """Call the sync or async `predicate` until its value is truthy, and return that value.

    Raises `AssertionError` with the predicate's location and last value after `timeout` seconds.
    A synchronous test calls it with `anyio.run(wait_until, predicate)`.
    """
    value = None
    with anyio.move_on_after(timeout):
        while True:
            result = predicate()
            value = await result if inspect.isawaitable(result) else result
            if value:
                return value
            await anyio.sleep(_POLL_INTERVAL)
    code = getattr(predicate, "__code__", None)
    description = f"at {code.co_filename}:{code.co_firstlineno}" if code else repr(predicate)
    raise AssertionError(
        f"Timed out after {timeout:g} s waiting for the predicate {description}. Last value: {value!r}"
    )
