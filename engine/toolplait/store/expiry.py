"""End runs whose approval has expired, and delete expired approvals and retained results."""

from typing import TYPE_CHECKING

from toolplait.core import clock
from toolplait.core.write_summary import describe_writes
from toolplait.store.database import DatabaseTransaction
from toolplait.store.finalization import abandon_run
from toolplait.store.history import select_runs
from toolplait.store.replay import load_replay_state

if TYPE_CHECKING:
    from toolplait.store.records import RunRecord

# Runs with an expired approval and no valid one. A run that is `running` may have lost its process while it waited.
_EXPIRED = (
    "ended IS NULL AND status IN ('approval_required', 'running') "
    "AND id IN (SELECT run_id FROM approvals WHERE spent = 0 GROUP BY run_id HAVING max(expires) <= ?)"
)
# An unfinished run keeps its expired approvals, since they are what marks it as expired.
_ORPHANED_APPROVALS = (
    "approvals WHERE spent = 0 AND expires <= ? AND run_id NOT IN (SELECT id FROM runs WHERE ended IS NULL)"
)
_EXPIRED_RESULTS = "retained_results WHERE expires <= ?"


def has_expired_rows(transaction: DatabaseTransaction) -> bool:
    """Return whether `expire_runs` may have rows to process, using only read queries."""
    now = clock.get_time()
    return bool(_select_expired_runs(transaction, now)) or any(
        transaction.fetch_one_row(f"SELECT 1 FROM {rows} LIMIT 1", now)
        for rows in (_ORPHANED_APPROVALS, _EXPIRED_RESULTS)
    )


def expire_runs(transaction: DatabaseTransaction) -> None:
    """End every run whose approval has expired, and delete expired rows. The store key is not required."""
    now = clock.get_time()
    for run in _select_expired_runs(transaction, now):
        expire_run(transaction, run.id)
    for rows in (_ORPHANED_APPROVALS, _EXPIRED_RESULTS):
        transaction.execute_statement(f"DELETE FROM {rows}", now)


def expire_run(transaction: DatabaseTransaction, run_id: str) -> None:
    """End the run `run_id` if its approval has expired.

    The idempotency key is released unless the run sent a write.
    """
    # Locked before the check, since another process may be taking the run over.
    transaction.execute_statement("UPDATE runs SET turn = turn WHERE id = ?", run_id)
    for run in select_runs(transaction, f"id = ? AND {_EXPIRED}", run_id, clock.get_time()):
        replay_state = load_replay_state(transaction, run, redact=True)
        if replay_state.unsettled_calls:
            # A user must settle these writes first.
            return
        writes = replay_state.writes.get("", [])
        message = f"Run {run_id} ended because its approval expired (limits.approval_expiry)."
        message += describe_writes(run_id, replay_state.secrets, writes)
        is_ended = abandon_run(transaction, run_id, message, "partial" if writes else "denied", status="failed")
        if is_ended and not replay_state.sent_write_count:
            transaction.execute_statement("UPDATE runs SET key = NULL WHERE id = ?", run_id)


def _select_expired_runs(transaction: DatabaseTransaction, now: float) -> list[RunRecord]:
    return [run for run in select_runs(transaction, f"{_EXPIRED} ORDER BY id", now) if run.status != "running"]
