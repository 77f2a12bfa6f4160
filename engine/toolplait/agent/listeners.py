"""In-order delivery of a task's events to its listeners."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable

from toolplait.agent.events import AgentEvent, EventListener

logger = logging.getLogger("toolplait")


class EventDispatcher:
    """Delivers events to listeners.

    Text arrives in a synchronous callback, so a background task awaits async listeners, one event at a time.
    """

    def __init__(self) -> None:
        self.callbacks: list[EventListener] = []
        self._pending: deque[tuple[Awaitable[object], str]] = deque()
        self._consumer: asyncio.Task[None] | None = None

    def emit_event(self, event: AgentEvent, run_id: str) -> None:
        for callback in self.callbacks:
            try:
                returned = callback(event)
            except Exception:
                logger.exception("A listener failed in run %s", run_id)
                continue
            if returned is not None and inspect.isawaitable(returned):
                self._pending.append((returned, run_id))
                if self._consumer is None or self._consumer.done():
                    self._consumer = asyncio.create_task(self._await_pending_listeners())

    async def wait_for_listeners(self, timeout: float) -> None:
        """Wait up to `timeout` seconds until every event has been handled."""
        if self._consumer is not None and not (await asyncio.wait([self._consumer], timeout=timeout))[0]:
            logger.error("An async listener did not finish within %g s, so it was cancelled", timeout)

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.cancel()
        while self._pending:
            if inspect.iscoroutine(awaitable := self._pending.popleft()[0]):
                awaitable.close()

    async def _await_pending_listeners(self) -> None:
        while self._pending:
            awaitable, run_id = self._pending.popleft()
            try:
                await awaitable
            except Exception:
                logger.exception("A listener failed in run %s", run_id)
