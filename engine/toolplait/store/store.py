"""The store facade that the engine and the commands use."""

import asyncio
import logging
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from toolplait_common.documents.loader import MIB

from toolplait.core import clock
from toolplait.core.errors import ConfigError, StoreError, require_extra
from toolplait.core.field_types import RateLimit
from toolplait.core.limits import EngineLimits
from toolplait.store.active_runs import ActiveRuns
from toolplait.store.approvals import ApprovalStore
from toolplait.store.database import DatabaseDialect, DatabaseExecutor, DatabaseTransaction, TransactionMode
from toolplait.store.encryption import StoreCipher, StoreKeyError, get_key_path
from toolplait.store.expiry import expire_runs, has_expired_rows
from toolplait.store.history import RunHistory
from toolplait.store.prune import PRUNE_INTERVAL_SECONDS, exceeds_pending_limit, is_over_capacity, prune_history
from toolplait.store.recovery import RunRecovery
from toolplait.store.schema import RATE_HITS, SETTINGS
from toolplait.store.sqlite import SQLiteDialect
from toolplait.store.upgrade import encrypt_plain_text_secrets, has_plain_text_secrets
from toolplait.store.worker_liveness import list_live_workers, register_worker

if TYPE_CHECKING:
    from toolplait.store.run_lease import RunLease

logger = logging.getLogger("toolplait")

# Reads are recorded in batches, which are flushed after this delay or at `_BATCH_BYTES`.
_BATCH_SECONDS = 0.05
_RETRY_SECONDS = 5
_BATCH_BYTES = 2 * MIB
# Calls wait for the store once this many bytes are queued.
_BACKLOG_BYTES = 16 * MIB
# The minimum size that a row counts as, since many small rows are slow to write too.
_MIN_ROW_BYTES = 8 * 1024
_MAX_EXPIRY_INTERVAL = 60
# A listing waits for expiry, and has to work while the store is locked.
_EXPIRY_TIMEOUT = 5


def _create_dialect(location: str | Path | None, limits: EngineLimits) -> DatabaseDialect:
    scheme, is_url, _ = str(location).partition("://")
    if not is_url:
        return SQLiteDialect(None if location is None else Path(location).expanduser())
    if scheme not in ("postgresql", "postgres"):
        raise ConfigError(f'store: "{scheme}://" is not a supported scheme. Use a file\'s path or a postgresql:// URL.')
    with require_extra("postgres", "A Postgres store"):
        from toolplait.store.postgres import PostgresDialect
    return PostgresDialect(str(location), limits.lease)


class RunStore:
    """Stores runs, calls and approvals.

    Without `location` it is in memory, with only keyed runs, approvals and rate limits.
    """

    def __init__(self, location: str | Path | None, limits: EngineLimits) -> None:
        self.location = location
        self.is_durable = location is not None
        self.is_shared = "://" in str(location)
        self.limits = limits
        self.database = DatabaseExecutor(_create_dialect(location, limits))
        self.database.cipher = StoreCipher(get_key_path(location))
        self.active_runs = ActiveRuns(self.database)
        self.history = RunHistory(self)
        self.approvals = ApprovalStore(self)
        self.recovery = RunRecovery(self)
        # Digests of the workflow definitions that this process has stored.
        self.definitions: set[str] = set()
        self._unsaved_leases: dict[RunLease, None] = {}
        # Cumulative byte counts. The database thread updates the last.
        self._queued_bytes = self._submitted_bytes = self._written_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._retries: dict[RunLease, asyncio.TimerHandle] = {}
        self._expiry_task: asyncio.Task[None] | None = None
        self._next_prune = 0.0
        self._bytes_since_prune = 0

    async def __aenter__(self) -> Self:
        if self.is_durable:
            try:
                if await self.database.run_operation(has_plain_text_secrets):
                    await self._encrypt_version_1_runs()
            except BaseException:
                self.database.close()
                raise
            self._expiry_task = asyncio.create_task(self._apply_expiry_periodically())
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._expiry_task is not None:
            self._expiry_task.cancel()
        self.active_runs.close()
        for timer in self._retries.values():
            timer.cancel()
        for lease in self._retries:
            self.schedule_save(lease, 0)
        self.flush_records()
        self.database.close()

    async def _encrypt_version_1_runs(self) -> None:
        try:
            await self.database.run_operation(encrypt_plain_text_secrets, TransactionMode.DURABLE)
        except StoreKeyError as error:
            logger.warning("The secrets of unfinished runs are still stored in plain text. %s", error)

    async def apply_expiry(self) -> bool:
        """End the runs whose approval has expired.

        Return False if nothing has expired or the store cannot be written.
        """
        with suppress(StoreError):
            if await self.database.run_operation(has_expired_rows):
                await self.database.run_operation(expire_runs, TransactionMode.WRITE, timeout=_EXPIRY_TIMEOUT)
                return True
        return False

    async def _apply_expiry_periodically(self) -> None:
        """Apply expiry at intervals. An idle process never prunes, and would retain expired secrets indefinitely."""
        while True:
            await asyncio.sleep(min(max(self.limits.approval_expiry, 1), _MAX_EXPIRY_INTERVAL))
            await self.apply_expiry()

    def schedule_save(self, lease: RunLease, size: int) -> None:
        self._unsaved_leases[lease] = None
        self._queued_bytes += max(size, _MIN_ROW_BYTES)
        self._bytes_since_prune += size
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush_records)
        elif self._queued_bytes - self._submitted_bytes > _BATCH_BYTES:
            self.flush_records()

    def retry_final_write(self, lease: RunLease) -> None:
        """Retry writing the final status of `lease` until the write succeeds.

        Until then the run appears to be running.
        """
        self._retries.pop(lease, None)
        if not lease.is_released:
            self.database.run_operation_in_background(lease.write_rows)
            self._retries[lease] = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.retry_final_write, lease)

    @property
    def is_backlogged(self) -> bool:
        return self._queued_bytes - self._written_bytes > _BACKLOG_BYTES and not self.database.is_blocked

    async def wait_for_backlog(self) -> None:
        """Wait until queued records are written, so that they cannot accumulate in memory without bound."""
        self.flush_records()
        with suppress(StoreError):
            await self.database.run_operation(lambda _: None)

    def flush_records(self) -> None:
        """Submit the queued records to the database thread. Any later query includes them."""
        if self._timer is None:
            return
        self._timer.cancel()
        leases, self._unsaved_leases, self._timer = self._unsaved_leases, {}, None
        for lease in leases:
            self.database.run_operation_in_background(lease.write_rows)
        self._submitted_bytes = byte_count = self._queued_bytes
        self.database.run_operation_in_background(
            lambda _: setattr(self, "_written_bytes", byte_count), TransactionMode.READ
        )
        has_grown = self._bytes_since_prune > self.limits.history_size / 20
        if has_grown or time.monotonic() > self._next_prune:
            self._next_prune, self._bytes_since_prune = time.monotonic() + PRUNE_INTERVAL_SECONDS, 0
            self.database.run_operation_in_background(
                lambda transaction: prune_history(transaction, self.limits, even_if_recent=has_grown)
            )

    async def get_dialect_name(self) -> str:
        """Return the name of the database backend."""
        return await self.database.run_operation(lambda reader: reader.dialect.name)

    async def is_over_capacity(self) -> bool:
        """Return whether the runs that cannot be pruned exceed `limits.history_size`."""
        return await self.database.run_operation(
            lambda writer: is_over_capacity(writer, self.limits), TransactionMode.WRITE
        )

    async def exceeds_pending_limit(self) -> bool:
        """Return whether unfinished runs occupy more than half of `limits.history_size`."""
        return await self.database.run_operation(lambda reader: exceeds_pending_limit(reader, self.limits))

    async def register_worker(self) -> str:
        """Register this process as a worker, unregister dead workers, and return this worker's ID."""
        return await self.database.run_operation(register_worker, TransactionMode.WRITE)

    async def has_live_workers(self) -> bool:
        """Return whether any registered worker process is alive."""
        return bool(await self.history.run_query(list_live_workers))

    async def find_dead_workers(self, worker_ids: Collection[str]) -> list[str]:
        """Return the ids in `worker_ids` whose process is no longer alive."""
        return await self.database.run_operation(
            lambda reader: [worker_id for worker_id in worker_ids if not reader.dialect.is_owner_alive(worker_id)]
        )

    async def acquire_rate_slot(self, tool: str, rate: RateLimit) -> float:
        """Count a call to `tool` and return 0, or return the seconds until `rate` allows another call."""

        def record_hit(transaction: DatabaseTransaction) -> float:
            transaction.dialect.acquire_lock("rates")
            now = clock.get_time()
            (last_slot,) = transaction.fetch_all_rows(
                "SELECT coalesce(max(slot), 0) FROM rate_hits WHERE tool = ?", tool
            )[0]
            # The call made `rate.calls` calls earlier must be outside the window.
            window_start_slot = last_slot + 1 - rate.calls
            hit = transaction.fetch_one_row(
                "SELECT at FROM rate_hits WHERE tool = ? AND slot = ?", tool, window_start_slot
            )
            if hit is not None and hit[0] + rate.seconds > now:
                return float(min(hit[0] + rate.seconds - now, rate.seconds))
            transaction.execute_statement("DELETE FROM rate_hits WHERE tool = ? AND slot <= ?", tool, window_start_slot)
            transaction.upsert_row(RATE_HITS, (tool, last_slot + 1, now))
            return 0

        return await self.database.run_operation(record_hit, TransactionMode.WRITE, timeout=self.limits.call_timeout)

    async def get_shared_secret(self, name: str) -> bytes:
        """Return the 32 random bytes for `name` that all processes of this store share.

        They are generated on first use.
        """

        def load_or_create_secret(transaction: DatabaseTransaction) -> bytes:
            transaction.dialect.acquire_lock("secret")
            row = transaction.fetch_one_row("SELECT value FROM settings WHERE name = ?", f"secret {name}")
            if row is None:
                row = (os.urandom(32).hex(),)
                transaction.upsert_row(SETTINGS, (f"secret {name}", *row))
            return bytes.fromhex(row[0])

        return await self.database.run_operation(load_or_create_secret, TransactionMode.DURABLE)
