"""Rollups in the `tallies` table. Each ended run is added once, by the first process that reads or prunes it.

Recording a call therefore has no extra cost, a page reads few rows, and metrics outlive their runs.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

from toolplait.core import clock
from toolplait.core.json_codec import to_json
from toolplait.core.limits import DAY
from toolplait.store.database import DatabaseTransaction, Row
from toolplait.store.metrics.aggregation import (
    ALL,
    CALLS_PER_STEP,
    CounterCells,
    IncrementalAggregator,
    iter_id_batches,
)
from toolplait.store.metrics.counters import CallCounters, decode_counters
from toolplait.store.schema import TableSchema

# Retention in seconds by bucket size. Each size is a multiple of the previous one.
BUCKET_RETENTION = {300: DAY / 4, 3600: 3 * DAY, 6 * 3600: 16 * DAY, 24 * 3600: 400 * DAY}
_COUNTERS_TABLE = TableSchema("tallies", ("grain", "mode", "period", "tool", "tally"), 4)
# Saving a batch blocks writers for a time proportional to its cells and runs.
_CELLS_PER_BATCH = 1800
_RUNS_PER_BATCH = 5000


def get_min_bucket_seconds(age: float) -> int:
    """Return the smallest bucket size that is retained for data of `age` seconds."""
    for bucket_seconds, retention_seconds in BUCKET_RETENTION.items():
        if age < retention_seconds:
            return bucket_seconds
    return max(BUCKET_RETENTION)


def _get_period_start(now: float, timestamp: float) -> int:
    bucket_seconds = get_min_bucket_seconds(now - timestamp)
    return int(timestamp // bucket_seconds) * bucket_seconds


class RollupBatch:
    """A batch of ended runs that are not aggregated yet.

    Reading takes no lock, so only `save_counters` blocks writers.
    """

    def __init__(self, runs: Sequence[Row], full: bool = False) -> None:
        """Create a batch from `runs`, whose items are (id, mode, call count)."""
        self.ids = [run[0] for run in runs]
        self.is_full = full
        self.is_saved = False
        self._now = clock.get_time()
        self._cells: CounterCells = defaultdict(CallCounters)
        aggregator_runs = [(run_id, mode, calls, self._cells) for run_id, mode, calls in runs]
        self.aggregator = IncrementalAggregator(aggregator_runs, partial(_get_period_start, self._now))

    def get_next_size(self, size: int) -> int:
        """Return the call count of the next batch.

        Older calls fall into longer periods, so more of them share each row.
        """
        estimated_size = size * _CELLS_PER_BATCH // max(len(self._cells), 1)
        return max(min(estimated_size, 2 * size, 10 * CALLS_PER_STEP), CALLS_PER_STEP)

    @cached_property
    def rows(self) -> dict[tuple[int, str, int], dict[str, CallCounters]]:
        """The counters at every retained bucket size, under their own mode and under `ALL`."""
        rows: dict[tuple[int, str, int], dict[str, CallCounters]] = defaultdict(lambda: defaultdict(CallCounters))
        for (start, mode, tool), counters in self._cells.items():
            for bucket_seconds, retention_seconds in BUCKET_RETENTION.items():
                if self._now - start < retention_seconds:
                    rows[bucket_seconds, mode, start - start % bucket_seconds][tool].add_counters(counters)
                    if tool != ALL:
                        rows[bucket_seconds, ALL, start - start % bucket_seconds][tool].add_counters(counters)
        return rows

    def save_counters(self, transaction: DatabaseTransaction) -> None:
        """Add the counters to the table, unless another process has aggregated one of the runs.

        In that case the next batch contains the remaining runs.
        """
        transaction.dialect.acquire_lock("tallies")
        count = "SELECT count(*) FROM runs WHERE counted = 0 AND id IN"
        uncounted = sum(
            transaction.fetch_all_rows(f"{count} ({placeholders})", *ids)[0][0]
            for placeholders, ids in iter_id_batches(self.ids)
        )
        self.is_saved = uncounted == len(self.ids)
        if not self.is_saved:
            return
        for placeholders, ids in iter_id_batches(self.ids):
            transaction.execute_statement(f"UPDATE runs SET counted = 1 WHERE id IN ({placeholders})", *ids)
        sums = []
        for key, counters_by_tool in self.rows.items():
            stored = _load_counters(transaction, key, list(counters_by_tool))
            for tool, counters in counters_by_tool.items():
                # The batch is not modified, since a failed commit runs this again.
                stored.setdefault(tool, CallCounters()).add_counters(counters)
                sums.append((*key, tool, to_json(stored[tool])))
        for row in sums:
            transaction.upsert_row(_COUNTERS_TABLE, row)


def _load_counters(
    transaction: DatabaseTransaction, key: tuple[int, str, int], tools: list[str]
) -> dict[str, CallCounters]:
    select = "SELECT tool, tally FROM tallies WHERE grain = ? AND mode = ? AND period = ? AND tool IN"
    return {
        tool: decode_counters(text)
        for placeholders, batch in iter_id_batches(tools)
        for tool, text in transaction.fetch_all_rows(f"{select} ({placeholders})", *key, *batch)
    }


def _select_uncounted_runs(transaction: DatabaseTransaction, ids: Sequence[str]) -> list[Row]:
    select = "SELECT id, mode, calls, counted FROM runs WHERE id IN"
    rows = (
        row
        for placeholders, batch in iter_id_batches(ids)
        for row in transaction.fetch_all_rows(f"{select} ({placeholders})", *batch)
    )
    return [row[:3] for row in rows if not row[3]]


def select_next_batch(reader: DatabaseTransaction, size: int = CALLS_PER_STEP) -> RollupBatch | None:
    """Return a batch of about `size` calls, or None.

    The newest runs are first, so that recent metrics are complete first.
    """
    runs, calls, max_runs = [], 0, min(size // 2, _RUNS_PER_BATCH)
    for run in reader.fetch_all_rows(
        "SELECT id, mode, calls FROM runs WHERE counted = 0 AND ended IS NOT NULL ORDER BY started DESC LIMIT ?",
        max_runs,
    ):
        runs.append(run)
        if (calls := calls + run[2] + 1) >= size:
            break
    return RollupBatch(runs, calls >= size or len(runs) == max_runs) if runs else None


def aggregate_runs(transaction: DatabaseTransaction, ids: Sequence[str]) -> None:
    """Aggregate the ended runs in `ids` that are not counted yet, before they are deleted."""
    transaction.dialect.acquire_lock("tallies")
    if runs := _select_uncounted_runs(transaction, ids):
        batch = RollupBatch(runs)
        while not batch.aggregator.is_done:
            batch.aggregator.read_next_step(transaction)()
        batch.save_counters(transaction)
        delete_expired_counters(transaction)


def delete_expired_counters(transaction: DatabaseTransaction) -> None:
    """Delete the counters that are older than the retention of their bucket size."""
    transaction.dialect.acquire_lock("tallies")
    for bucket_seconds, retention_seconds in BUCKET_RETENTION.items():
        transaction.execute_statement(
            "DELETE FROM tallies WHERE grain = ? AND period < ?",
            bucket_seconds,
            int(clock.get_time() - retention_seconds - bucket_seconds),
        )
