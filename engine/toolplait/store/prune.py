"""Keep the store within `limits.history_age` and `limits.history_size`. An unfinished run is never deleted."""

from collections.abc import Sequence

from toolplait.core import clock
from toolplait.core.errors import StoreError
from toolplait.core.json_codec import to_json
from toolplait.core.limits import DAY, EngineLimits
from toolplait.store.database import DatabaseTransaction
from toolplait.store.expiry import expire_runs
from toolplait.store.metrics.rollup import aggregate_runs
from toolplait.store.schema import SETTINGS

PRUNE_INTERVAL_SECONDS = 600.0
CAPACITY_MESSAGE = (
    "limits.history_size is used up by unfinished runs and the idempotency keys of the last day. "
    "Raise it, or finish or cancel runs."
)
PENDING_LIMIT_MESSAGE = (
    "unfinished runs use more than half of limits.history_size, so no more can wait for approval. "
    "Answer or cancel some (`toolplait approve` lists them), or raise the limit."
)
_COMPACTED_MESSAGE = (
    "The call with this idempotency key was already made, and its result was removed to keep the store within "
    "limits.history_size. Do not repeat the call."
)
# A caller may still retry with its key, so size alone compacts a keyed run younger than this instead of deleting it.
_KEY_RETENTION_SECONDS = DAY
# The size of a compacted run: its own row, and its outermost call without payloads.
_COMPACTED_BYTES = 700
_BATCH_SIZE = 500
# Writers wait while this runs, so a large backlog is cleared over several transactions.
_TIME_BUDGET_SECONDS = 0.5


def prune_history(transaction: DatabaseTransaction, limits: EngineLimits, even_if_recent: bool = False) -> None:
    """Delete or compact ended runs that exceed `limits`.

    Do nothing if the history was pruned recently, unless `even_if_recent` is true.
    """
    transaction.dialect.acquire_lock("prune")
    now = clock.get_time()
    expire_runs(transaction)
    last = transaction.fetch_one_row("SELECT value FROM settings WHERE name = 'pruned'")
    if (
        last is not None
        and now - float(last[0]) < min(PRUNE_INTERVAL_SECONDS, limits.history_age)
        and not even_if_recent
    ):
        return
    excess = transaction.fetch_all_rows("SELECT coalesce(sum(size), 0) FROM runs")[0][0] - limits.history_size
    while clock.get_time() - now < _TIME_BUDGET_SECONDS:
        freed = _delete_batch(transaction, now, now - limits.history_age, excess)
        if freed is None and excess > 0:
            freed = _compact_batch(transaction, excess)
        if freed is None:
            transaction.upsert_row(SETTINGS, ("pruned", str(now)))
            transaction.upsert_row(SETTINGS, ("over capacity", str(int(excess > 0))))
            return
        excess -= freed
    # The backlog is not cleared, so the next call must not be skipped as recent.
    transaction.execute_statement("DELETE FROM settings WHERE name IN ('pruned', 'over capacity')")


def is_over_capacity(transaction: DatabaseTransaction, limits: EngineLimits) -> bool:
    """Return whether the runs that cannot be pruned exceed `limits.history_size`."""
    statement = "SELECT 1 FROM settings WHERE name = 'over capacity' AND value = '1'"
    if transaction.fetch_one_row(statement) is None:
        return False
    prune_history(transaction, limits, even_if_recent=True)
    return transaction.fetch_one_row(statement) is not None


def require_capacity(transaction: DatabaseTransaction, limits: EngineLimits) -> None:
    """Raise `StoreError` if there is no capacity for another keyed or queued run."""
    if is_over_capacity(transaction, limits):
        raise StoreError(CAPACITY_MESSAGE)


def exceeds_pending_limit(transaction: DatabaseTransaction, limits: EngineLimits) -> bool:
    """Return whether unfinished runs exceed half of `limits.history_size`. The rest is reserved for other runs."""
    ((size,),) = transaction.fetch_all_rows("SELECT coalesce(sum(size), 0) FROM runs WHERE ended IS NULL")
    return bool(size > limits.history_size // 2)


def _delete_batch(transaction: DatabaseTransaction, now: float, age_cutoff: float, excess: int) -> int | None:
    """Delete the oldest runs and return their size, or None if no run can be deleted."""
    oldest = transaction.fetch_all_rows(
        "SELECT id, size, ended FROM runs WHERE started < ? AND ended < ? AND (key IS NULL OR ended < ?) "
        "ORDER BY started LIMIT ?",
        *[now if excess > 0 else age_cutoff] * 2,
        max(age_cutoff, now - _KEY_RETENTION_SECONDS),
        _BATCH_SIZE,
    )
    run_ids, freed = [], 0
    for run_id, size, ended in oldest:
        if freed < excess or ended < age_cutoff:
            run_ids.append(run_id)
            freed += size
    if not run_ids:
        return None
    placeholders = _delete_child_rows(transaction, run_ids)
    transaction.execute_statement(f"DELETE FROM calls WHERE run_id IN ({placeholders})", *run_ids)
    transaction.execute_statement(f"DELETE FROM runs WHERE id IN ({placeholders})", *run_ids)
    return freed


def _compact_batch(transaction: DatabaseTransaction, excess: int) -> int | None:
    """Remove the payloads of the oldest keyed runs and return the bytes freed, or None if no run can be compacted."""
    statement = "SELECT id, size FROM runs WHERE key IS NOT NULL AND ended IS NOT NULL AND size > ? ORDER BY started"
    run_ids, freed = [], 0
    for run_id, size in transaction.fetch_all_rows(f"{statement} LIMIT ?", _COMPACTED_BYTES, _BATCH_SIZE):
        if freed < excess:
            run_ids.append(run_id)
            freed += size - _COMPACTED_BYTES
    if not run_ids:
        return None
    placeholders = _delete_child_rows(transaction, run_ids)
    transaction.execute_statement(f"DELETE FROM calls WHERE step <> '' AND run_id IN ({placeholders})", *run_ids)
    transaction.execute_statement(
        "UPDATE calls SET status = CASE WHEN status = 'ok' THEN 'conflict' ELSE status END, "
        f"arguments = '{{}}', error = ?, result = NULL, blocks = NULL WHERE run_id IN ({placeholders})",
        *(to_json(_COMPACTED_MESSAGE), *run_ids),
    )
    transaction.execute_statement(f"UPDATE runs SET size = ? WHERE id IN ({placeholders})", _COMPACTED_BYTES, *run_ids)
    return freed


def _delete_child_rows(transaction: DatabaseTransaction, run_ids: Sequence[str]) -> str:
    """Delete the runs' approvals and retained results, and return the SQL placeholders for `run_ids`."""
    # Costs and rates outlive the runs that they came from.
    aggregate_runs(transaction, run_ids)
    placeholders = ", ".join("?" * len(run_ids))
    for table in ("approvals", "retained_results"):
        transaction.execute_statement(f"DELETE FROM {table} WHERE run_id IN ({placeholders})", *run_ids)
    return placeholders
