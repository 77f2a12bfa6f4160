"""Shield an in-flight write from the cancellation of its caller."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

import anyio

from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context

logger = logging.getLogger("toolplait")

_POLL_SECONDS = 0.1


async def run_shielded_write(
    call: Context, write: Awaitable[Result]
) -> tuple[Result | BaseException, asyncio.CancelledError | None]:
    """Return the result or exception of `write`, and any deferred cancellation, which the caller must raise."""
    # A task of its own, because no cancel scope shields from `Task.cancel`. It is eager to save two loop iterations.
    task = asyncio.Task(_capture_outcome(write), loop=call.run.runtime.deadlines.loop, eager_start=True)
    if task.done():
        return task.result(), None
    try:
        return await asyncio.shield(task), None
    except asyncio.CancelledError as cancellation:
        with anyio.CancelScope(shield=True):
            await _wait_for_write(call, task)
        return cancellation if task.cancelled() else task.result(), cancellation


async def _capture_outcome(write: Awaitable[Result]) -> Result | BaseException:
    try:
        return await write
    except BaseException as error:
        # Raised in a task, `SystemExit` would stop the event loop.
        return error


async def _wait_for_write(call: Context, task: asyncio.Task[Result | BaseException]) -> None:
    """Wait for `task` until the timeout of `call`. Cancel `task` if the run's clock is paused for approval."""
    logger.warning("Run %s is cancelled, and waits for %s to finish or time out.", call.run_id, call.name)
    clock, next_check = call.run.read_clock(), monotonic() + _POLL_SECONDS
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        if monotonic() >= next_check:
            if call.run.read_clock() == clock and not task.cancelling():
                # The caller that would have answered is gone.
                task.cancel()
            clock, next_check = call.run.read_clock(), monotonic() + _POLL_SECONDS
