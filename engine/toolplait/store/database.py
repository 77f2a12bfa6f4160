"""Run transactions on a dedicated thread, so that a slow disk does not block the event loop."""

import asyncio
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

from toolplait.core.errors import StoreError
from toolplait.store.encryption import StoreCipher
from toolplait.store.schema import TableSchema

logger = logging.getLogger("toolplait")
Row = tuple[Any, ...]
_ROWS_PER_STATEMENT = 128
_OUTAGE_SECONDS = 60
_RETRY_SECONDS = 0.1
_CLOSING_SECONDS = 5
# A tool's very short timeout must not fail its writes on a store that is only busy.
_MIN_TIMEOUT_SECONDS = 1.0


class TransactionMode(IntEnum):
    """Whether a transaction writes, and how durable its commit is."""

    READ = 0
    # Survives a process crash.
    WRITE = 1
    # Also survives a power failure.
    DURABLE = 2


class DatabaseDialect(Protocol):
    """The database-specific operations, which are called only on the database thread."""

    name: str
    errors: tuple[type[Exception], ...]

    def open_database(self) -> None:
        """Open the database and apply the pending schema migrations."""

    def close(self) -> None: ...

    def begin_transaction(self, durable: bool, writing: bool) -> None: ...

    def execute_statement(self, statement: str, values: Sequence[Any] = ()) -> Any:
        """Run a statement with `?` placeholders, and return a DB-API cursor."""

    def rollback_transaction(self) -> None: ...

    def is_transient_error(self, error: Exception) -> bool:
        """Return whether the operation that raised `error` could succeed if retried after a delay.

        `begin_transaction` reconnects if necessary.
        """

    def acquire_lock(self, name: str) -> None:
        """Block other write transactions that lock `name` until this transaction ends."""

    def check_integrity(self, thorough: bool) -> None:
        """Raise an exception if the stored data is corrupt. With `thorough`, read all stored data."""

    def truncate_log(self) -> None:
        """Remove overwritten data from the database's files, as far as open readers allow. It never raises.

        It must be called outside a transaction.
        """

    def acquire_owner_id(self) -> str:
        """Return the owner id under which this process owns runs.

        The id is valid until the process closes the store or exits.
        """

    def is_owner_alive(self, owner: str) -> bool: ...


class DatabaseTransaction:
    """A database transaction that batches upserts."""

    def __init__(self, dialect: DatabaseDialect, cipher: StoreCipher) -> None:
        self.dialect = dialect
        self.cipher = cipher
        self.on_rollback: list[Callable[[], None]] = []
        self.on_commit: list[Callable[[], None]] = []
        self._pending_upserts: dict[TableSchema, dict[Row, Row]] = {}

    def upsert_row(self, table: TableSchema, row: Row) -> None:
        """Queue an upsert of `row`. Rows are sent in batches, since each statement has to reacquire the GIL."""
        self._pending_upserts.setdefault(table, {})[row[: table.key_width]] = row

    def execute_statement(self, statement: str, *values: Any) -> int:
        self.flush_upserts()
        count: int = self.dialect.execute_statement(statement, values).rowcount
        return count

    def fetch_all_rows(self, statement: str, *values: Any) -> list[Row]:
        self.flush_upserts()
        rows: list[Row] = self.dialect.execute_statement(statement, values).fetchall()
        return rows

    def fetch_one_row(self, statement: str, *values: Any) -> Row | None:
        return next(iter(self.fetch_all_rows(statement, *values)), None)

    def flush_upserts(self) -> None:
        while self._pending_upserts:
            table, by_key = self._pending_upserts.popitem()
            rows = list(by_key.values())
            start = 0
            while start < len(rows):
                # Powers of two, so that only a few distinct statements are ever prepared.
                count = min(_ROWS_PER_STATEMENT, 1 << (len(rows) - start).bit_length() - 1)
                values = [value for row in rows[start : start + count] for value in row]
                self.dialect.execute_statement(table.build_upsert(count), values)
                start += count


@dataclass(slots=True)
class _DatabaseJob:
    """A queued function to run in a transaction, with its future and timeout state."""

    operation: Callable[[DatabaseTransaction], Any]
    mode: TransactionMode
    future: asyncio.Future[Any] | None
    # Transient errors are retried until this monotonic time.
    deadline: float
    timer: asyncio.TimerHandle | None = None
    # At most one of these is true, so a job that is reported as timed out is not committed.
    timed_out: bool = False
    committing: bool = False


class _JobTimedOutError(Exception):
    """Raised to roll back a transaction that contains a job whose timeout has expired."""


class DatabaseExecutor:
    """Runs jobs in order on one thread. Jobs that are queued together share one transaction and one fsync."""

    def __init__(self, dialect: DatabaseDialect) -> None:
        self.cipher = StoreCipher()
        # True from a job's timeout until the next committed write.
        self.is_blocked = False
        # The number of transactions that failed with a database error that is not transient.
        self.error_count = 0
        self._dialect = dialect
        self._jobs: queue.SimpleQueue[_DatabaseJob | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._connected = False
        self._failing = False
        self._transient_error: Exception | None = None
        self._commit_lock = threading.Lock()
        self._closing = threading.Event()

    def run_operation[T](
        self,
        operation: Callable[[DatabaseTransaction], T],
        mode: TransactionMode = TransactionMode.READ,
        timeout: float | None = None,
    ) -> asyncio.Future[T]:
        """Queue `operation`, and return a future for its committed result or a `StoreError`.

        Cancelling the future does not stop the job. A job whose commit has not started after `timeout` seconds is
        discarded, and fails with a `StoreError`.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        seconds = _OUTAGE_SECONDS if timeout is None else max(timeout, _MIN_TIMEOUT_SECONDS)
        job = _DatabaseJob(operation, mode, future, time.monotonic() + seconds)
        if timeout is not None:
            job.timer = loop.call_later(seconds, self._expire_job, job, seconds)
        self._submit_job(job)
        return future

    def run_operation_in_background(
        self, operation: Callable[[DatabaseTransaction], object], mode: TransactionMode = TransactionMode.WRITE
    ) -> None:
        """Queue `operation` without waiting for its result. A failure is logged."""
        self._submit_job(_DatabaseJob(operation, mode, None, time.monotonic() + _OUTAGE_SECONDS))

    def close(self) -> None:
        """Finish the queued jobs and stop the thread.

        The call blocks, so that a cancellation cannot discard queued jobs.
        """
        if self._thread is not None:
            self._jobs.put(None)
            self._thread.join(_RETRY_SECONDS if self.is_blocked else _CLOSING_SECONDS)
            # From here on, transient errors are no longer retried.
            self._closing.set()
            self._thread.join()
            self._closing.clear()
            self._thread = None

    def _expire_job(self, job: _DatabaseJob, seconds: float) -> None:
        assert job.future is not None
        with self._commit_lock:
            if job.committing or job.future.done():
                return
            job.timed_out = self.is_blocked = True
        job.future.set_exception(self._build_error(self._transient_error or f"no response within {seconds:g} s"))

    def _build_error(self, reason: Exception | str) -> StoreError:
        first_line = str(reason).strip().partition("\n")[0].rstrip(".")
        return StoreError(f"The store {self._dialect.name} cannot be used: {first_line}.")

    def _submit_job(self, job: _DatabaseJob) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._process_jobs, name="toolplait-store", daemon=True)
            self._thread.start()
        self._jobs.put(job)

    def _process_jobs(self) -> None:
        pending: list[_DatabaseJob] = []
        stopping = False
        while pending or not stopping:
            received = [] if pending else [self._jobs.get()]
            while not self._jobs.empty():
                received.append(self._jobs.get())
            stopping = stopping or any(job is None for job in received)
            pending = self._run_batch(pending + [job for job in received if job is not None])
            if pending:
                self._closing.wait(_RETRY_SECONDS)
        self._dialect.close()
        self._connected = False

    def _run_batch(self, jobs: list[_DatabaseJob]) -> list[_DatabaseJob]:
        """Run `jobs` in one transaction, and return those to retry.

        A job may run twice, since a commit whose response was lost may have succeeded.
        """
        if not (jobs := [job for job in jobs if not job.timed_out]):
            return []
        try:
            results = self._run_transaction(jobs)
        except _JobTimedOutError:
            return self._run_batch(jobs)
        except Exception as error:
            return self._handle_error(jobs, error)
        self._failing, self._transient_error = False, None
        for job, result in zip(jobs, results, strict=True):
            if job.future is not None:
                _deliver_result(job, result, None)
        return []

    def _handle_error(self, jobs: list[_DatabaseJob], error: Exception) -> list[_DatabaseJob]:
        is_database_error = isinstance(error, self._dialect.errors)
        retries: list[_DatabaseJob] = []
        if is_database_error and self._dialect.is_transient_error(error):
            self._transient_error = error
            now = math.inf if self._closing.is_set() else time.monotonic()
            retries = [job for job in jobs if job.deadline > now]
            jobs = [job for job in jobs if job.deadline <= now]
            if any(job.timer for job in jobs):
                self.is_blocked = True
        elif len(jobs) > 1 and self._connected:
            # Run the jobs separately, so that one failure does not fail the others.
            for index, job in enumerate(jobs):
                if self._run_batch([job]):
                    return jobs[index:]
            return []
        elif is_database_error:
            self.error_count += 1
        if is_database_error:
            error = self._build_error(error)
        for job in jobs:
            if job.future is not None:
                _deliver_result(job, None, error)
            elif not self._failing:
                self._failing = True
                logger.error("Calls are not being recorded. %s", error)
        return retries

    def _run_transaction(self, jobs: list[_DatabaseJob]) -> list[Any]:
        dialect = self._dialect
        if not self._connected:
            dialect.open_database()
            self._connected = True
        modes = {job.mode for job in jobs}
        writing = modes != {TransactionMode.READ}
        transaction = DatabaseTransaction(dialect, self.cipher)
        try:
            dialect.begin_transaction(TransactionMode.DURABLE in modes, writing)
            results = [job.operation(transaction) for job in jobs]
            transaction.flush_upserts()
            with self._commit_lock:
                if any(job.timed_out for job in jobs):
                    raise _JobTimedOutError
                for job in jobs:
                    job.committing = True
            dialect.execute_statement("COMMIT")
        except BaseException:
            for job in jobs:
                job.committing = False
            for restore in reversed(transaction.on_rollback):
                restore()
            with suppress(*dialect.errors):
                dialect.rollback_transaction()
            raise
        if writing:
            self.is_blocked = False
        for callback in transaction.on_commit:
            callback()
        return results


def _deliver_result(job: _DatabaseJob, result: Any, error: Exception | None) -> None:
    future = job.future
    assert future is not None

    def resolve_future() -> None:
        if job.timer is not None:
            job.timer.cancel()
            job.timer = None
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    # The loop is closed if the program ended without closing the engine.
    with suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(resolve_future)
