"""Queries for the approvals and stopped runs that require an operator's action."""

from typing import TYPE_CHECKING

from toolplait.core import clock
from toolplait.store.database import DatabaseTransaction
from toolplait.store.history import select_runs
from toolplait.store.records import RunRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore


async def list_stopped_runs(store: RunStore) -> list[RunRecord]:
    """Return the runs whose status is `interrupted` or `outcome_unknown`, oldest first."""
    return await store.history.run_query(_select_stopped_runs)


async def count_pending_actions(store: RunStore) -> int:
    """Return the number of unanswered, unexpired approvals plus the number of stopped runs."""
    return await store.history.run_query(_select_pending_count)


def _select_stopped_runs(reader: DatabaseTransaction) -> list[RunRecord]:
    runs = select_runs(reader, "ended IS NULL AND status IN ('outcome_unknown', 'running')")
    return sorted((run for run in runs if run.status != "running"), key=lambda run: run.started)


def _select_pending_count(reader: DatabaseTransaction) -> int:
    ((approval_count,),) = reader.fetch_all_rows(
        "SELECT count(*) FROM approvals WHERE answer IS NULL AND expires > ?", clock.get_time()
    )
    return int(approval_count) + len(_select_stopped_runs(reader))
