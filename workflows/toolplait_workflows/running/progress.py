"""Report workflow progress to the caller."""

from time import monotonic

from toolplait_workflows.running.host import HostContext

_ITEM_REPORT_INTERVAL_SECONDS = 0.1


class ProgressReporter:
    """Counts finished top-level steps. A `for` step counts fractionally as its items finish."""

    def __init__(self, context: HostContext, total: int) -> None:
        self._context = context
        self._total = total
        self._finished_count = 0
        self._loop_fractions: dict[str, float] = {}
        self._next_report_time = 0.0

    async def on_step_finished(self, name: str) -> None:
        self._finished_count += 1
        self._loop_fractions.pop(name, None)
        await self._send_progress(name)

    async def on_item_finished(self, name: str, finished_count: int, total: int) -> None:
        if finished_count < total and monotonic() >= self._next_report_time:
            self._next_report_time = monotonic() + _ITEM_REPORT_INTERVAL_SECONDS
            self._loop_fractions[name] = finished_count / total
            await self._send_progress(f"{name}: {finished_count:,} of {total:,}")

    async def _send_progress(self, message: str) -> None:
        await self._context.progress(self._finished_count + sum(self._loop_fractions.values()), self._total, message)
