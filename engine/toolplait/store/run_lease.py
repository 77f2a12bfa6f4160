"""A process's lease on one run: its queued rows, and the exclusive right to write them."""

from collections import deque
from typing import NamedTuple

from toolplait.core import clock
from toolplait.core.errors import StoreError
from toolplait.core.json_codec import to_json
from toolplait.store.database import DatabaseTransaction, Row
from toolplait.store.finalization import (
    delete_resume_state,
    finalize_digest,
    redact_payload,
    redact_stored_calls,
    retain_secret_result,
)
from toolplait.store.payloads import PAYLOAD_COLUMNS
from toolplait.store.protocols import JournaledCall
from toolplait.store.prune import require_capacity
from toolplait.store.replay import ReplayState
from toolplait.store.rows import ROW_OVERHEAD_BYTES, build_call_row, sanitize_name
from toolplait.store.schema import CALLS, DEFINITIONS, NOTES, RUNS, TableSchema


class StopState(NamedTuple):
    """The status, end time and error code with which a run stops."""

    status: str
    ended: float | None = None
    error_code: str | None = None


_RUNNING = StopState("running")
_PAYLOAD_START = len(CALLS.columns) - len(PAYLOAD_COLUMNS)


class RunLease:
    """Queues a run's rows for the database thread, and requeues them after a failed commit.

    Once a write's intent is committed, all earlier rows are too. Each takeover sets a new fencing token in `runs.turn`,
    and only its holder can write, which excludes a stalled process. Methods that accept a transaction run on the
    database thread.
    """

    def __init__(self, root: JournaledCall, replay_state: ReplayState | None) -> None:
        self._root = root
        self._run = root.run
        self._store = root.run.runtime.store
        self._rows: deque[tuple[TableSchema, Row]] = deque()
        self._started = clock.get_time()
        self._fencing_token = replay_state.fencing_token if replay_state else ""
        self._size = replay_state.size if replay_state else ROW_OVERHEAD_BYTES
        self.call_count = replay_state.run.calls if replay_state else 0
        self.stop_state: StopState | None = None
        # None after a failed commit, which may have succeeded.
        self.is_stored: bool | None = replay_state is not None
        self.is_released = False
        # Excludes writes that are known to be safe to resend.
        self.sent_write_count = 0 if replay_state is None else replay_state.sent_write_count
        self.has_resume_state = replay_state is not None
        self.call_digest: str | None = None
        # A secret field of the result can echo an argument, which is stored before the result is known.
        entry = self._run.entries.get(root.name)
        self._expects_secrets = bool((replay_state and replay_state.is_encrypted) or (entry and entry.secret_fields))

    @property
    def needs_encryption(self) -> bool:
        """Whether the run's data contains a secret, or a value that may later be registered as a secret."""
        return self._expects_secrets or self._run.may_discover_secrets or bool(self._run.secrets)

    def queue_row(self, table: TableSchema, row: Row, size: int) -> None:
        self._rows.append((table, row))
        self._size += size
        self._store.schedule_save(self, size)

    def claim_run(self, transaction: DatabaseTransaction) -> Row | None:
        """Store the run before it starts.

        If another run has the same idempotency key, return the id and digest of that run instead.
        """
        run = self._run
        if run.key is not None:
            transaction.dialect.acquire_lock(f"key {run.caller.id} {run.key}")
            statement = "SELECT id, digest FROM runs WHERE caller = ? AND key = ? AND id <> ?"
            if existing_run := transaction.fetch_one_row(statement, run.caller.id, run.key, run.id):
                return existing_run[0], transaction.cipher.decrypt_text(existing_run[1], existing_run[0])
        require_capacity(transaction, self._store.limits)
        row, size = build_call_row(self._root, "running")
        self._size += size
        self.write_rows(transaction)
        transaction.upsert_row(CALLS, self._encrypt_row(transaction, CALLS, row) if self.needs_encryption else row)
        return None

    def write_rows_or_raise(self, transaction: DatabaseTransaction) -> None:
        self.write_rows(transaction)
        if self.is_released:
            raise StoreError(f"Run {self._run.id} has ended, or another process has taken it over.")

    def write_rows(self, transaction: DatabaseTransaction) -> None:
        # Read before the queue, which is then sure to hold every row from before the stop.
        stop = self.stop_state
        if self.is_released or (self.is_stored and not self._rows and stop is None):
            return
        rows = [self._rows.popleft() for _ in range(len(self._rows))]
        stored = self.is_stored

        def requeue_rows() -> None:
            self._rows.extendleft(reversed(rows))
            self.is_stored, self.is_released = stored or None, False
            self._store.definitions.clear()

        transaction.on_rollback.append(requeue_rows)
        if stored is None:
            stored = transaction.fetch_one_row("SELECT 1 FROM runs WHERE id = ?", self._run.id) is not None
        self.is_stored, self.is_released = True, stop is not None
        needs_encryption, has_ended = self.needs_encryption, bool(stop and stop.ended)
        if not self._write_run(transaction, stop, stored, encrypt=needs_encryption and not has_ended):
            self.is_released = True
            return
        if has_ended and needs_encryption and stored:
            redact_stored_calls(transaction, self._run.id, self._run.secrets)
        for table, row in rows:
            if table is DEFINITIONS:
                self._store.definitions.add(row[0])
            elif table is NOTES and has_ended:
                continue
            elif needs_encryption:
                row = self._redact_row(transaction, row) if has_ended else self._encrypt_row(transaction, table, row)
            transaction.upsert_row(table, row)
        if has_ended and self.has_resume_state:
            delete_resume_state(transaction, self._run.id)

    def _encrypt_row(self, transaction: DatabaseTransaction, table: TableSchema, row: Row) -> Row:
        start = _PAYLOAD_START if table is CALLS else table.key_width
        return (*row[:start], *(transaction.cipher.encrypt_text(text, self._run.id) for text in row[start:]))

    def _redact_row(self, transaction: DatabaseTransaction, row: Row) -> Row:
        run, step, original = self._run, row[1], list(row[_PAYLOAD_START:])
        redacted = redact_payload(original, run.secrets)
        if not step:
            retain_secret_result(transaction, run.id, run.secrets, original, redacted)
            if self.call_digest is not None:
                finalize_digest(transaction, run.id, original, redacted)
        return (*row[:_PAYLOAD_START], *redacted)

    def _write_run(
        self, transaction: DatabaseTransaction, stop: StopState | None, stored: bool, *, encrypt: bool
    ) -> bool:
        """Insert or update the run's row. Return False if this lease no longer owns the run."""
        run, root = self._run, self._root
        status, ended, error_code = stop or _RUNNING
        owner = None if stop else transaction.dialect.acquire_owner_id()
        # A failure that sent no write releases its key for a retry.
        key = None if status in ("failed", "cancelled") and not self.sent_write_count else run.key
        secrets = transaction.cipher.encrypt_text(to_json(run.secrets.to_lists()), run.id) if encrypt else None
        mutable_columns = (ended, error_code, self.call_count, self._size, owner, secrets, key, run.trace_id)
        if stored and stop is None:
            # Only columns that no index holds, so that a write's commit has few pages.
            statement = "UPDATE runs SET calls = ?, size = ?, secrets = ?, trace_id = ? WHERE id = ? AND turn = ?"
            values = (self.call_count, self._size, secrets, run.trace_id, run.id, self._fencing_token)
            return transaction.execute_statement(statement, *values) == 1
        if stored:
            statement = (
                "UPDATE runs SET status = ?, ended = ?, error_code = ?, calls = ?, size = ?, owner = ?, secrets = ?, "
                "key = ?, trace_id = ? WHERE id = ? AND turn = ?"
            )
            return transaction.execute_statement(statement, status, *mutable_columns, run.id, self._fencing_token) == 1
        if encrypt:
            # Only for a new run: a stored one must still be able to record the outcomes of its writes.
            transaction.cipher.verify_key_file()
        entry = getattr(root, "entry", None) or run.entries.get(root.name)
        scope = None if run.caller.tools is None else to_json(run.caller.tools)
        digest = transaction.cipher.encrypt_text(self.call_digest, run.id) if encrypt else self.call_digest
        row = (
            run.id, status, sanitize_name(root.name), entry.tool.kind if entry else "tool", run.via, run.mode,
            run.caller.id, run.session and sanitize_name(run.session), self._started, *mutable_columns,
            digest, scope, int(run.guard_indirect), int(status == "queued"), self._fencing_token, 0,
        )  # fmt: skip
        transaction.upsert_row(RUNS, row)
        return True
