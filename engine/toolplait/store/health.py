"""Probe whether the store can record a write, for `/health` and `doctor`."""

import logging

import anyio
from toolplait_common.documents.loader import MIB

from toolplait.core.errors import StoreError
from toolplait.store.database import DatabaseExecutor, DatabaseTransaction, TransactionMode
from toolplait.store.encryption import ENCRYPTED_PREFIX, StoreKeyError
from toolplait.store.schema import SETTINGS

logger = logging.getLogger("toolplait")

_TIMEOUT_SECONDS = 2.0
# A small write still succeeds on a disk that has no space for a typical one.
_PADDING_BYTES = MIB


class StoreProbe:
    """A health check that writes to the database."""

    def __init__(self, database: DatabaseExecutor) -> None:
        self._database = database
        self._verified_error_count = 0
        self._lock = anyio.Lock()
        self._problem: str | None = None

    async def find_problem(self, *, thorough: bool = False) -> str | None:
        """Return the reason that the store cannot be written, or None. Concurrent callers share one probe.

        With `thorough`, and after any database error, the probe also checks every page and the free space. With
        `thorough`, it also checks that the store key decrypts the unfinished runs.
        """
        is_running = self._lock.locked()
        async with self._lock:
            if not is_running:
                try:
                    await self._run_probe(thorough)
                    if thorough:
                        await self._database.run_operation(_check_stored_ciphertexts)
                    self._problem = None
                except StoreError as error:
                    if str(error) != self._problem:
                        logger.warning("%s", error)
                    self._problem = str(error)
            return self._problem

    async def _run_probe(self, thorough: bool) -> None:
        database, error_count = self._database, self._database.error_count
        thorough = thorough or error_count != self._verified_error_count

        def write_padding(transaction: DatabaseTransaction) -> None:
            transaction.cipher.verify_key_file()
            transaction.dialect.check_integrity(thorough=False)
            transaction.upsert_row(SETTINGS, ("probe", "0" * (_PADDING_BYTES if thorough else 0)))

        await database.run_operation(write_padding, TransactionMode.WRITE, _TIMEOUT_SECONDS)
        database.run_operation_in_background(
            lambda transaction: transaction.execute_statement("DELETE FROM settings WHERE name = 'probe'")
        )
        if thorough:
            await database.run_operation(lambda _: None)
            # In a read transaction of its own, so that other processes can write during the scan.
            await database.run_operation(lambda reader: reader.dialect.check_integrity(thorough=True))
            self._verified_error_count = error_count


def _check_stored_ciphertexts(reader: DatabaseTransaction) -> None:
    """Raise `StoreKeyError` if the store key does not decrypt an unfinished run, or is missing while any row requires
    the key.
    """
    pattern = f"{ENCRYPTED_PREFIX}%"
    statement = "SELECT id, secrets FROM runs WHERE ended IS NULL AND secrets LIKE ?"
    for run_id, text in reader.fetch_all_rows(statement, pattern):
        try:
            reader.cipher.decrypt_text(text, run_id)
        except StoreKeyError as error:
            raise StoreKeyError(
                f"Run {run_id} cannot be resumed. {error} If the key is lost, run `toolplait cancel {run_id}`."
            ) from None
    has_encrypted_digest = reader.fetch_one_row("SELECT 1 FROM runs WHERE digest LIKE ? LIMIT 1", pattern)
    if has_encrypted_digest or reader.fetch_one_row("SELECT 1 FROM retained_results LIMIT 1"):
        reader.cipher.require_key()
