"""Store approval requests and their answers."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio

from toolplait.core import clock
from toolplait.core.json_codec import decode, to_json
from toolplait.store.database import DatabaseTransaction, Row, TransactionMode
from toolplait.store.encryption import ENCRYPTED_PREFIX, StoreCipher, StoreKeyError, is_encrypted
from toolplait.store.finalization import abandon_run
from toolplait.store.payloads import ENCRYPTED_PLACEHOLDER
from toolplait.store.records import Approval, RunRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

_COLUMNS = "id, run_id, step, caller, tool, arguments, message, form, expires, repeatable, answer"
_POLL_SECONDS = 0.1
_UNANSWERED = "answer IS NULL AND expires > ?"


def _decode_approval(cipher: StoreCipher, row: Row) -> Approval:
    """Decode `row`. Without the store key, the approval's message is `ENCRYPTED_PLACEHOLDER`."""
    *names, arguments, message, form, expires, repeatable, answer = row
    try:
        values = [text and decode(cipher.decrypt_text(text, row[0])) for text in (arguments, message, form, answer)]
    except StoreKeyError:
        values = [{}, ENCRYPTED_PLACEHOLDER, None, None]
    fields: list[Any] = [*names, *values[:3], expires, bool(repeatable), values[3]]
    return Approval(*fields)


def _encode_answer(transaction: DatabaseTransaction, approval_id: str, answer: bool | Mapping[str, Any]) -> str:
    """Encode `answer`, encrypting form values if the request is encrypted.

    Raise `StoreKeyError` if the request cannot be decrypted.
    """
    text = to_json(answer)
    row = transaction.fetch_one_row("SELECT message FROM approvals WHERE id = ?", approval_id)
    if row is None or not is_encrypted(row[0]):
        return text
    transaction.cipher.decrypt_text(row[0], approval_id)
    return text if isinstance(answer, bool) else transaction.cipher.encrypt_text(text, approval_id)


def _find_approval(transaction: DatabaseTransaction, request: Approval, digest: str) -> Approval | None:
    """Return the stored request of this step, or an unconsumed approval of the same call from another run."""
    rows = transaction.fetch_all_rows(
        f"SELECT digest, {_COLUMNS} FROM approvals WHERE (digest = ? OR digest LIKE '{ENCRYPTED_PREFIX}%') "
        "AND caller = ? AND tool = ? AND (run_id = ? AND step = ? AND (spent = 1 OR expires > ?) "
        "OR repeatable = ? AND repeatable = 1 AND spent = 0 AND answer <> 'false' AND expires > ?"
        ") ORDER BY answer IS NULL, run_id <> ?",
        *(digest, request.caller, request.tool, request.run_id, request.step, clock.get_time()),
        *(int(request.repeatable), clock.get_time(), request.run_id),
    )
    for row in rows:
        with suppress(StoreKeyError):
            if transaction.cipher.decrypt_text(row[0], row[1]) == digest:
                return _decode_approval(transaction.cipher, row[1:])
    return None


def should_resume_after_answer(run: RunRecord, approvals: Iterable[Approval], approved: bool) -> bool:
    """Return whether `run` should be resumed after `approvals` are answered.

    The caller of an approved single call is likely to repeat it, so resuming would execute it twice.
    """
    return run.status == "approval_required" and not (approved and all(approval.repeatable for approval in approvals))


class ApprovalStore:
    """Reads and writes the `approvals` table."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._database = store.database

    async def open_request(self, request: Approval, digest: str, *, encrypt: bool) -> Approval:
        """Return the stored approval that matches `request`, inserting it if it is new.

        An existing answer is consumed.
        """

        def find_or_insert_approval(transaction: DatabaseTransaction) -> Approval:
            transaction.dialect.acquire_lock(f"approval {digest}")
            existing = _find_approval(transaction, request, digest)
            if existing is None:
                # A remaining expired request would end the run.
                statement = "DELETE FROM approvals WHERE run_id = ? AND spent = 0 AND expires <= ?"
                transaction.execute_statement(statement, request.run_id, clock.get_time())
                texts = [*map(to_json, (request.arguments, request.message, request.form)), digest]
                if encrypt:
                    texts = [transaction.cipher.encrypt_text(text, request.id) for text in texts]
                transaction.execute_statement(
                    "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, 0)",
                    *(request.id, request.run_id, request.step, request.caller, request.tool),
                    *(*texts[:3], request.expires, texts[3], int(request.repeatable)),
                )
                return request
            if existing.answer is not None:
                transaction.execute_statement(
                    "UPDATE approvals SET spent = 1, run_id = ?, step = ? WHERE id = ?",
                    *(request.run_id, request.step, existing.id),
                )
                if existing.run_id != request.run_id and not existing.step:
                    abandon_run(transaction, existing.run_id, f"The approved call was made by run {request.run_id}.")
            return replace(existing, run_id=request.run_id, step=request.step)

        return await self._database.run_operation(find_or_insert_approval, TransactionMode.WRITE)

    async def consume_answer(self, approval: Approval, provided_answer: bool | Mapping[str, Any] | None) -> Any:
        """Consume and return the stored answer of `approval`, or else `provided_answer`.

        Return None if there is neither.
        """

        def mark_answer_consumed(transaction: DatabaseTransaction) -> Any:
            text = None if provided_answer is None else _encode_answer(transaction, approval.id, provided_answer)
            row = transaction.fetch_one_row(
                "UPDATE approvals SET spent = 1, answer = coalesce(answer, ?) WHERE id = ? AND run_id = ? "
                "AND spent = 0 AND expires > ? AND coalesce(answer, ?) IS NOT NULL RETURNING answer",
                *(text, approval.id, approval.run_id, clock.get_time(), text),
            )
            return row and decode(transaction.cipher.decrypt_text(row[0], approval.id))

        return await self._database.run_operation(mark_answer_consumed, TransactionMode.WRITE)

    def delete_request(self, approval_id: str) -> None:
        self._database.run_operation_in_background(
            lambda transaction: transaction.execute_statement("DELETE FROM approvals WHERE id = ?", approval_id)
        )

    async def record_answer(self, approval_id: str, answer: bool | Mapping[str, Any]) -> bool:
        """Record an answer that `Engine.answer` has validated. Return False if the request is no longer pending."""

        def update_answer(transaction: DatabaseTransaction) -> int:
            statement = f"UPDATE approvals SET answer = ? WHERE id = ? AND {_UNANSWERED}"
            text = _encode_answer(transaction, approval_id, answer)
            return transaction.execute_statement(statement, text, approval_id, clock.get_time())

        return bool(await self._database.run_operation(update_answer, TransactionMode.DURABLE))

    async def get_approval(self, approval_id: str) -> Approval | None:
        """Return the approval `approval_id` with its answer, or None if the run has consumed the approval and ended."""
        return next(iter(await self._select_approvals("id = ?", approval_id)), None)

    async def wait_for_answer(self, approval_id: str) -> bool:
        """Wait for an answer from any process. Return False if the request expired or was withdrawn."""
        while (approval := await self.get_approval(approval_id)) is not None and approval.expires > clock.get_time():
            if approval.answer is not None:
                return True
            await anyio.sleep(_POLL_SECONDS)
        return False

    async def pending(self, run_id: str | None = None) -> list[Approval]:
        """List the pending approvals.

        Args:
            run_id: If set, only the approvals of this run are returned.

        Returns:
            The unanswered, unexpired approvals, oldest first.
        """
        await self._store.apply_expiry()
        if run_id is None:
            return await self._select_approvals(_UNANSWERED, clock.get_time())
        return await self._select_approvals(f"{_UNANSWERED} AND run_id = ?", clock.get_time(), run_id)

    async def _select_approvals(self, condition: str, *values: Any) -> list[Approval]:
        statement = f"SELECT {_COLUMNS} FROM approvals WHERE {condition} ORDER BY expires"
        return await self._database.run_operation(
            lambda reader: [_decode_approval(reader.cipher, row) for row in reader.fetch_all_rows(statement, *values)]
        )
