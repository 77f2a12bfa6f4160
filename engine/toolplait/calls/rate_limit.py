"""Rate limits. The counts are in the store, so the limit applies across all processes that share it."""

import math
from typing import TYPE_CHECKING

import anyio

from toolplait.core.errors import ToolError
from toolplait.core.field_types import RateLimit

if TYPE_CHECKING:
    from toolplait.calls.context import Context

# A longer delay is returned to the caller as `retry_after`.
MAX_DELAY_SECONDS = 5.0


async def enforce_rate_limit(call: Context, rate: RateLimit) -> None:
    """Raise `ToolError` with code `rate_limited` if `call` exceeds `rate`.

    A call inside a workflow or program is throttled first.
    """
    store = call.run.runtime.store
    if not any(ancestor.entry.tool.kind in ("workflow", "program") for ancestor in call.iter_ancestors()):
        delay = await store.acquire_rate_slot(call.name, rate)
    else:
        async with call.entry.rate_queue:
            while 0 < (delay := await store.acquire_rate_slot(call.name, rate)) <= _get_max_wait(call):
                await anyio.sleep(delay)
    if delay:
        seconds = math.ceil(delay * 10) / 10 if delay < 1 else math.ceil(delay)
        message = f"{call.name} is limited to {rate.calls} calls in {rate.seconds:g} s; retry in {seconds:g} s."
        raise ToolError(message, code="rate_limited", sent=False, retry_after=delay)


def _get_max_wait(call: Context) -> float:
    remaining_seconds = call.deadline - call.run.read_clock()
    return remaining_seconds if call.cleanup else min(remaining_seconds, MAX_DELAY_SECONDS)
