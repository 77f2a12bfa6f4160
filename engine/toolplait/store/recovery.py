"""Take ownership of stopped runs, settle their unknown outcomes, and cancel them."""

import os
from asyncio import CancelledError
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from toolplait.core import clock
from toolplait.core.errors import SUSPENDING_CODES, ConfigError, ToolError
from toolplait.core.json_codec import decode, to_json
from toolplait.core.results import Result, ToolFailure
from toolplait.core.write_summary import build_user_cancellation_failure
from toolplait.store.database import DatabaseTransaction, TransactionMode
from toolplait.store.encryption import StoreKeyError
from toolplait.store.expiry import expire_run
from toolplait.store.finalization import abandon_run
from toolplait.store.history import build_run_not_found_error, select_calls, select_runs
from toolplait.store.payloads import RESULT_REDACTED
from toolplait.store.records import CallRecord, RunRecord
from toolplait.store.replay import ReplayState, build_recorded_result, load_replay_state
from toolplait.store.result_secrets import register_result_secrets

if TYPE_CHECKING:
    from toolplait.store.store import RunStore


class RunRecovery:
    """State transitions for runs that this process is not executing."""

    def __init__(self, store: RunStore) -> None:
        self._store = store

    async def acquire_run(self, run_id: str, caller_id: str, *, only_if_due: bool = False) -> ReplayState | Result:
        """Take ownership of the run and return its replay state, or return its result for `caller_id` if it has ended.

        Raises:
            ToolError: A live process owns the run, or `only_if_due` is set and the run is waiting for a user.
            StoreKeyError: The run's rows cannot be decrypted. The run is not changed.
        """
        fencing_token = os.urandom(8).hex()

        def acquire_ownership(transaction: DatabaseTransaction) -> ReplayState | Result:
            expire_run(transaction, run_id)
            run = _lock_stopped_run(transaction, run_id, fencing_token)
            if run.ended is not None:
                return _read_result(transaction, run, caller_id)
            if transaction.fetch_one_row("SELECT 1 FROM runs WHERE id = ? AND cancelling = 1", run_id):
                _cancel_stopped_run(transaction, run)
                return _read_result(transaction, run, caller_id)
            if only_if_due and run.status in SUSPENDING_CODES:
                raise ToolError(f"Run {run_id} is waiting for a user.", code="conflict")
            statement = "UPDATE runs SET owner = ?, turn = ?, status = 'running' WHERE id = ?"
            transaction.execute_statement(statement, transaction.dialect.acquire_owner_id(), fencing_token, run_id)
            return load_replay_state(transaction, run)

        try:
            return await self._run_transaction(acquire_ownership, TransactionMode.WRITE)
        except CancelledError:
            # The takeover commits regardless, and the run would appear to be running indefinitely.
            release_statement = "UPDATE runs SET owner = NULL WHERE id = ? AND turn = ?"
            self._store.database.run_operation_in_background(
                lambda transaction: transaction.execute_statement(release_statement, run_id, fencing_token)
            )
            raise

    async def read_result(self, run_id: str, caller_id: str) -> Result:
        """Return the result of an ended run.

        A result that contains a secret is a failure unless `caller_id` started the run.
        """
        run = await self._store.history.get_run(run_id)
        return await self._run_transaction(lambda reader: _read_result(reader, run, caller_id), TransactionMode.READ)

    async def mark_run_queued(self, run_id: str) -> None:
        def update_status(transaction: DatabaseTransaction) -> None:
            expire_run(transaction, run_id)
            _lock_stopped_run(transaction, run_id)
            changes = "status = 'queued', detached = 1, owner = NULL, turn = 'queued'"
            transaction.execute_statement(f"UPDATE runs SET {changes} WHERE id = ? AND ended IS NULL", run_id)

        await self._run_transaction(update_status, TransactionMode.DURABLE)

    async def list_unsettled_calls(self, run_id: str) -> list[CallRecord]:
        """Return the writes of the run `run_id` whose outcome a user must determine."""

        def select_unsettled_calls(transaction: DatabaseTransaction) -> list[CallRecord]:
            return load_replay_state(transaction, _lock_stopped_run(transaction, run_id), redact=True).unsettled_calls

        return await self._run_transaction(select_unsettled_calls, TransactionMode.WRITE)

    async def settle_call(self, run_id: str, step: str, *, happened: bool, result: Any = UNSET) -> None:
        """Record whether the write at `step` took effect.

        A workflow then continues with `result` if `happened` is true, and otherwise repeats the call.
        """
        if happened and step and result is UNSET:
            # A step that reads a field of null would fail, and the run would then undo its other writes.
            raise ConfigError(
                "Later steps may use this call's result. Pass it as JSON with `--result`, which may be null."
            )

        def update_outcome(transaction: DatabaseTransaction) -> None:
            replay_state = load_replay_state(transaction, _lock_stopped_run(transaction, run_id))
            call = next((call for call in replay_state.unsettled_calls if call.step == step), None)
            if call is None:
                raise ConfigError(f'Run {run_id} has no call with an unknown outcome at step "{step}".')
            outcome: tuple[str, int, str | None, str | None]
            if happened:
                # An ended run has no later step, and no longer records which parts of `result` are secret.
                value = None if result is UNSET or replay_state.run.ended is not None else result
                register_result_secrets(replay_state.secrets, replay_state.saved_values, step, value)
                outcome = ("ok", call.attempts, None, to_json(value))
            else:
                status = "cancelled" if replay_state.is_workflow_step(call) else "unavailable"
                outcome = (status, 0, to_json(f"A user confirmed that {call.tool} had no effect."), None)
                # Archive a program's nested calls too: it restarts, and must not replay them.
                nested_steps = [nested_step for nested_step in replay_state.calls if nested_step.startswith(f"{step}/")]
                for nested_step in nested_steps if status == "cancelled" else ():
                    nested_span_id = replay_state.calls[nested_step].span_id
                    archived_step = f"{step}~{call.span_id}{nested_step.removeprefix(step)}~{nested_span_id}"
                    transaction.execute_statement(
                        "UPDATE calls SET step = ? WHERE run_id = ? AND step = ?", archived_step, run_id, nested_step
                    )
            payload = list(outcome[2:])
            if replay_state.run.ended is None and (replay_state.is_encrypted or replay_state.secrets):
                payload = [transaction.cipher.encrypt_text(text, run_id) for text in payload]
                secrets = transaction.cipher.encrypt_text(to_json(replay_state.secrets.to_lists()), run_id)
                transaction.execute_statement("UPDATE runs SET secrets = ? WHERE id = ?", secrets, run_id)
            transaction.execute_statement(
                "UPDATE calls SET status = ?, attempts = ?, error = ?, result = ?, error_details = NULL "
                "WHERE run_id = ? AND step = ?",
                *(*outcome[:2], *payload, run_id, step),
            )
            # Change the fencing token, so that a stalled process cannot make the call later.
            transaction.execute_statement("UPDATE runs SET turn = 'settled', owner = NULL WHERE id = ?", run_id)
            if not step and not happened:
                # The caller of a single call decides whether to repeat it, and may reuse the key.
                abandon_run(transaction, run_id, f"A user confirmed that {call.tool} had no effect.")
                transaction.execute_statement("UPDATE runs SET key = NULL WHERE id = ?", run_id)
            elif len(replay_state.unsettled_calls) == 1:
                transaction.execute_statement(
                    "UPDATE runs SET status = 'running' WHERE id = ? AND ended IS NULL", run_id
                )

        await self._run_transaction(update_outcome, TransactionMode.DURABLE)

    async def cancel_run(self, run_id: str) -> None:
        """Cancel the run `run_id`. A running run stops once no write is in flight. Its writes are not undone."""

        def request_cancellation(transaction: DatabaseTransaction) -> None:
            if transaction.execute_statement("UPDATE runs SET cancelling = 1 WHERE id = ? AND ended IS NULL", run_id):
                (run,) = select_runs(transaction, "id = ?", run_id)
                if run.status != "running":
                    _cancel_stopped_run(transaction, run)
            else:
                status = _lock_stopped_run(transaction, run_id).status
                raise ToolError(f"Run {run_id} has already ended: {status}.", code="conflict")

        await self._run_transaction(request_cancellation, TransactionMode.DURABLE)

    async def _run_transaction[T](self, operation: Callable[[DatabaseTransaction], T], mode: TransactionMode) -> T:
        self._store.flush_records()
        return await self._store.database.run_operation(operation, mode)


def _cancel_stopped_run(transaction: DatabaseTransaction, run: RunRecord) -> None:
    """End `run` with an error that lists its writes. Release the idempotency key if `run` sent no write."""
    replay_state = load_replay_state(transaction, run, redact=True)
    failure = build_user_cancellation_failure(run.id, replay_state.secrets, replay_state.writes.get("", []))
    if abandon_run(transaction, run.id, failure.message, failure.code) and not replay_state.sent_write_count:
        transaction.execute_statement("UPDATE runs SET key = NULL WHERE id = ?", run.id)


def _lock_stopped_run(transaction: DatabaseTransaction, run_id: str, fencing_token: str | None = None) -> RunRecord:
    """Lock and return the run, or raise `ToolError` if it is running.

    `fencing_token` allows a takeover to be retried after a lost commit response.
    """
    locked = transaction.fetch_one_row("UPDATE runs SET turn = turn WHERE id = ? RETURNING turn", run_id)
    if locked is None:
        raise build_run_not_found_error(run_id)
    (run,) = select_runs(transaction, "id = ?", run_id)
    if run.status == "running" and locked[0] != fencing_token:
        raise ToolError(f"Run {run_id} is still running in a live process.", code="conflict")
    return run


def _read_result(transaction: DatabaseTransaction, run: RunRecord, caller_id: str) -> Result:
    (call,) = select_calls(transaction, run.id, redact=False, step="")
    is_redacted = transaction.fetch_one_row("SELECT 1 FROM runs WHERE id = ? AND secrets = ?", run.id, RESULT_REDACTED)
    if not is_redacted or call.status != "ok":
        return build_recorded_result(call)
    row = transaction.fetch_one_row(
        "SELECT value FROM retained_results WHERE run_id = ? AND expires > ?", run.id, clock.get_time()
    )
    if row is None or caller_id != run.caller:
        reason = "is no longer retained" if row is None else f'only its caller "{run.caller}" can read'
        message = f"Run {run.id} succeeded, but its result held a secret, which {reason}. Do not repeat the call."
        return Result(run.id, error=ToolFailure("conflict", message))
    try:
        value, blocks = decode(transaction.cipher.decrypt_text(row[0], run.id))
    except StoreKeyError as error:
        message = f"Run {run.id} succeeded, but its result cannot be decrypted. {error}"
        return Result(run.id, error=ToolFailure("unavailable", message))
    return Result(run.id, value, content_blocks=blocks)
