"""Query the metrics of a time window."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import anyio

from toolplait.core import clock
from toolplait.store.database import DatabaseTransaction, Row, TransactionMode
from toolplait.store.metrics.aggregation import ALL, CALLS_PER_STEP, CounterCells, IncrementalAggregator
from toolplait.store.metrics.counters import CallCounters, decode_counters, sum_counters
from toolplait.store.metrics.rollup import (
    BUCKET_RETENTION,
    delete_expired_counters,
    get_min_bucket_seconds,
    select_next_batch,
)
from toolplait.store.store import RunStore

_MAX_PERIODS = 40
_MIN_BUCKET_SECONDS = min(BUCKET_RETENTION)
_CLEANUP_INTERVAL_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class TimeWindow:
    """Consecutive periods of `bucket_seconds` seconds, from `start` up to but excluding `end`."""

    bucket_seconds: int
    start: int
    end: int

    @classmethod
    def from_last_seconds(cls, seconds: float, *, finest: bool = False) -> Self:
        """Return the window that covers the last `seconds`. It can start up to one period earlier.

        The bucket size suits a chart or, with `finest`, is the smallest that is retained for that long.
        """
        now = clock.get_time()
        max_spans = {
            bucket_seconds: retention_seconds - bucket_seconds if finest else bucket_seconds * _MAX_PERIODS
            for bucket_seconds, retention_seconds in BUCKET_RETENTION.items()
        }
        bucket_seconds = next(
            (bucket_seconds for bucket_seconds in BUCKET_RETENTION if seconds <= max_spans[bucket_seconds]),
            max(BUCKET_RETENTION),
        )
        return cls(
            bucket_seconds,
            int((now - seconds) // bucket_seconds) * bucket_seconds,
            int(now // bucket_seconds + 1) * bucket_seconds,
        )

    def get_preceding_window(self, seconds: float) -> TimeWindow:
        """Return the window of `seconds` that precedes this window without overlap."""
        bucket_seconds = max(
            self.bucket_seconds, get_min_bucket_seconds(clock.get_time() - self.start + seconds + max(BUCKET_RETENTION))
        )
        end = self.start // bucket_seconds * bucket_seconds
        return TimeWindow(bucket_seconds, int((end - seconds) // bucket_seconds) * bucket_seconds, end)

    @property
    def periods(self) -> range:
        return range(self.start, self.end, self.bucket_seconds)


class TimeSeries:
    """The counters of one tool or mode, by period start."""

    def __init__(self) -> None:
        self.by_period: dict[int, CallCounters] = {}

    def add_counters(self, period: int, counters: CallCounters) -> None:
        self.by_period.setdefault(period, CallCounters()).add_counters(counters)

    @cached_property
    def total(self) -> CallCounters:
        return sum_counters(self.by_period.values())


def _get_finest_period(timestamp: float) -> int:
    return int(timestamp // _MIN_BUCKET_SECONDS) * _MIN_BUCKET_SECONDS


class _OpenRun(NamedTuple):
    """The cached counters of an unfinished run, and the row that they were computed from."""

    state: Row
    cells: CounterCells


class MetricsReader:
    """Reads metrics. Ended runs come from the `tallies` table; unfinished runs can change, so they are aggregated in
    memory.
    """

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._open_runs: dict[str, _OpenRun] = {}
        self._next_cleanup = 0.0
        # Aggregation acquires this for each step, so its holder has exclusive use of the database thread.
        self.aggregation_lock = anyio.Lock()

    async def aggregate_new_runs(self) -> None:
        """Aggregate the runs that were recorded since the previous call."""
        query, database = self._store.history.run_query, self._store.database
        await self._count_open_runs()
        size = CALLS_PER_STEP
        while True:
            async with self.aggregation_lock:
                batch = await query(partial(select_next_batch, size=size))
            if batch is None:
                break
            await self._run_aggregator(batch.aggregator)
            async with self.aggregation_lock:
                # Computed in a separate step, so that writers and pages do not wait for both this and the save.
                _ = batch.rows
            async with self.aggregation_lock:
                await database.run_operation(batch.save_counters, TransactionMode.WRITE)
            if batch.is_saved and not batch.is_full:
                break
            size = batch.get_next_size(size)
        if time.monotonic() > self._next_cleanup:
            self._next_cleanup = time.monotonic() + _CLEANUP_INTERVAL_SECONDS
            await database.run_operation(delete_expired_counters, TransactionMode.WRITE)

    async def _run_aggregator(self, aggregator: IncrementalAggregator) -> None:
        while not aggregator.is_done:
            async with self.aggregation_lock:
                (await self._store.history.run_query(aggregator.read_next_step))()

    async def _count_open_runs(self) -> None:
        statement = "SELECT id, mode, calls, status, size FROM runs WHERE ended IS NULL"
        rows = await self._store.history.run_query(lambda reader: reader.fetch_all_rows(statement))
        unchanged = {row[0]: cached for row in rows if (cached := self._open_runs.get(row[0])) and cached.state == row}
        changed = {row[0]: _OpenRun(row, defaultdict(CallCounters)) for row in rows if row[0] not in unchanged}
        runs = [(run_id, run.state[1], run.state[2], run.cells) for run_id, run in changed.items()]
        await self._run_aggregator(IncrementalAggregator(runs, _get_finest_period))
        self._open_runs = unchanged | changed

    async def get_series_by_tool(self, window: TimeWindow, mode: str = ALL) -> dict[str, TimeSeries]:
        """Return the time series of each tool in `window`, for `mode` or for all modes."""
        series_by_key = await self._store.history.run_query(partial(self._read_series, window, mode, None))
        return {tool: series for (_, tool), series in series_by_key.items() if tool != ALL}

    async def get_series_by_mode(self, window: TimeWindow, tool: str = ALL) -> dict[str, TimeSeries]:
        """Return each mode's time series of runs, or of calls to `tool`. The key `ALL` has their sum."""
        series_by_key = await self._store.history.run_query(partial(self._read_series, window, None, tool))
        modes = {mode: series for (mode, _), series in series_by_key.items() if mode != ALL}
        combined = TimeSeries()
        for series in modes.values():
            for period, counters in series.by_period.items():
                combined.add_counters(period, counters)
        return modes | {ALL: combined}

    def _read_series(
        self, window: TimeWindow, mode: str | None, tool: str | None, reader: DatabaseTransaction
    ) -> dict[tuple[str, str], TimeSeries]:
        series_by_key: dict[tuple[str, str], TimeSeries] = defaultdict(TimeSeries)
        for row_mode, row_tool, period, text in reader.fetch_all_rows(
            "SELECT mode, tool, period, tally FROM tallies WHERE grain = ? AND period >= ? AND period < ? AND "
            + ("tool = ?" if mode is None else "mode = ?"),
            *(window.bucket_seconds, window.start, window.end, mode or tool),
        ):
            series_by_key[row_mode, row_tool].by_period[period] = decode_counters(text)
        # After the table, so that a run that has just ended and been counted is not added a second time.
        for (run_id,) in reader.fetch_all_rows("SELECT id FROM runs WHERE ended IS NULL"):
            for (start, cell_mode, cell_tool), counters in (
                self._open_runs[run_id].cells.items() if run_id in self._open_runs else ()
            ):
                if window.start <= start < window.end and mode in (None, ALL, cell_mode) and tool in (None, cell_tool):
                    series_by_key[mode or cell_mode, cell_tool].add_counters(
                        start - start % window.bucket_seconds, counters
                    )
        return series_by_key
