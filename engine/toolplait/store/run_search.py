"""Run search. A selective filter could scan the entire store, so each search has a time limit."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from toolplait.store.database import DatabaseTransaction
from toolplait.store.history import select_runs
from toolplait.store.metrics.aggregation import DIRECT_MODE
from toolplait.store.records import UNFINISHED_STATUSES, RunRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

_ROWS_PER_SLICE = 5000
_SEARCH_TIMEOUT_SECONDS = 0.15
_NOT_OK = "status <> 'ok' AND ended IS NOT NULL"


@dataclass(frozen=True, slots=True)
class RunFilter:
    """The criteria of a run search. An empty field matches every run."""

    status: str = ""
    tool: str = ""
    mode: str = ""
    via: str = ""
    caller: str = ""
    session: str = ""


@dataclass(frozen=True, slots=True)
class RunSearchResult:
    """One page of matching runs."""

    runs: list[RunRecord]
    # The timestamp from which the next page continues, if more runs may match.
    before: float | None


async def search_runs(store: RunStore, run_filter: RunFilter, before: float, limit: int) -> RunSearchResult:
    """Return up to `limit` runs that match `run_filter` and started before the timestamp `before`, newest first."""
    return await store.history.run_query(partial(find_runs, run_filter, before, limit))


def _build_status_condition(run_filter: RunFilter) -> tuple[str, list[Any]]:
    """Return the SQL condition and parameters for the status in `run_filter`, written to match the partial indexes."""
    if not run_filter.status:
        return "1 = 1", []
    if run_filter.status in UNFINISHED_STATUSES:
        return "ended IS NULL AND status = ?", ["running" if run_filter.status == "interrupted" else run_filter.status]
    not_ok = "" if run_filter.status == "ok" else f"{_NOT_OK} AND "
    return f"{not_ok}status = ?", [run_filter.status]


def find_runs(run_filter: RunFilter, before: float, limit: int, reader: DatabaseTransaction) -> RunSearchResult:
    """Return the matching runs, newest first.

    A tool filter matches calls at any depth, and orders by the time of the call.
    """
    where, values = _build_status_condition(run_filter)
    # The rows that are scanned by time, one slice per iteration.
    source, source_values = "runs WHERE 1 = 1", []
    if run_filter.tool:
        source, source_values = "calls WHERE tool = ?", [run_filter.tool]
    elif run_filter.status in UNFINISHED_STATUSES:
        source, source_values = f"runs WHERE {where}", list(values)
    elif run_filter.status not in ("", "ok"):
        source = f"runs WHERE {_NOT_OK}"
    for column, value in (("via", run_filter.via), ("caller", run_filter.caller), ("session", run_filter.session)):
        if value:
            where, values = f"{where} AND {column} = ?", [*values, value]
    if run_filter.mode:
        where, values = f"{where} AND coalesce(mode, '{DIRECT_MODE}') = ?", [*values, run_filter.mode]

    matches: dict[str, RunRecord] = {}
    deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
    while before > 0 and time.monotonic() < deadline:
        boundary_row = reader.fetch_one_row(
            f"SELECT started FROM {source} AND started < ? ORDER BY started DESC LIMIT 1 OFFSET {_ROWS_PER_SLICE}",
            *(*source_values, before),
        )
        after = boundary_row[0] if boundary_row else 0
        for timestamp, run in _read_slice(reader, run_filter, where, values, after, before, limit + 1):
            if run_filter.status in ("", run.status) and run.id not in matches:
                if len(matches) == limit:
                    return RunSearchResult(list(matches.values()), math.nextafter(timestamp, math.inf))
                matches[run.id] = run
        before = after
    return RunSearchResult(list(matches.values()), before or None)


def _read_slice(
    reader: DatabaseTransaction,
    run_filter: RunFilter,
    where: str,
    values: list[Any],
    after: float,
    before: float,
    max_rows: int,
) -> list[tuple[float, RunRecord]]:
    # Only the owner's liveness distinguishes an interrupted run from a running one, so these queries cannot use LIMIT.
    limit = "" if run_filter.status in ("running", "interrupted") else f"LIMIT {max_rows * 2}"
    if not run_filter.tool:
        condition = f"{where} AND started >= ? AND started < ? ORDER BY started DESC {limit}"
        return [(run.started, run) for run in select_runs(reader, condition, *values, after, before)]
    calls = reader.fetch_all_rows(
        "SELECT run_id, max(started) FROM calls WHERE tool = ? AND started >= ? AND started < ? "
        f"AND EXISTS (SELECT 1 FROM runs WHERE id = calls.run_id AND {where}) GROUP BY run_id ORDER BY 2 DESC {limit}",
        *(run_filter.tool, after, before, *values),
    )
    return [(timestamp, run) for run_id, timestamp in calls for run in select_runs(reader, "id = ?", run_id)]
