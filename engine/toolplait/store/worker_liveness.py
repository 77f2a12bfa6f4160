"""The registry of live workers."""

from toolplait.store.database import DatabaseTransaction
from toolplait.store.schema import SETTINGS


def _list_registered_workers(transaction: DatabaseTransaction) -> list[str]:
    return [worker for (worker,) in transaction.fetch_all_rows("SELECT value FROM settings WHERE name LIKE 'worker %'")]


def list_live_workers(transaction: DatabaseTransaction) -> list[str]:
    """Return the ids of the registered workers that are alive."""
    return [worker for worker in _list_registered_workers(transaction) if transaction.dialect.is_owner_alive(worker)]


def register_worker(transaction: DatabaseTransaction) -> str:
    """Register this process as a worker, remove dead workers, and return this worker's id."""
    worker_id = transaction.dialect.acquire_owner_id()
    registered = _list_registered_workers(transaction)
    if worker_id not in registered:
        transaction.upsert_row(SETTINGS, (f"worker {worker_id}", worker_id))
    for worker in registered:
        if not transaction.dialect.is_owner_alive(worker):
            transaction.execute_statement("DELETE FROM settings WHERE name = ?", f"worker {worker}")
    return worker_id
