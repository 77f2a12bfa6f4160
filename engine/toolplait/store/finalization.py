"""Finalize a run: replace its rows with redacted plaintext, and delete the state needed only for resuming."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from hashlib import pbkdf2_hmac

from toolplait.core import clock
from toolplait.core.json_codec import decode, encode_canonical, to_json
from toolplait.core.limits import DAY
from toolplait.core.redaction import SecretTracker
from toolplait.store.database import DatabaseTransaction
from toolplait.store.encryption import StoreKeyError, is_encrypted
from toolplait.store.payloads import ENCRYPTED_PLACEHOLDER, PAYLOAD_COLUMNS, RESULT_REDACTED, load_secrets
from toolplait.store.schema import RETAINED_RESULTS

logger = logging.getLogger("toolplait")

# How long a secret result stays available to its caller, which is as long as an idempotency key is guaranteed.
RESULT_RETENTION = DAY
SLOW_DIGEST_PREFIX = "pbkdf2:"
_HASH_ROUNDS = 100_000
_ARGUMENTS = PAYLOAD_COLUMNS.index("arguments")
_RESULT_AND_BLOCKS = slice(PAYLOAD_COLUMNS.index("result"), PAYLOAD_COLUMNS.index("blocks") + 1)
_UNREADABLE_JSON = to_json(ENCRYPTED_PLACEHOLDER)
_UPDATE_PAYLOAD = (
    f"UPDATE calls SET {', '.join(f'{column} = ?' for column in PAYLOAD_COLUMNS)} WHERE run_id = ? AND step = ?"
)

type Payload = Sequence[str | None]
"""The values of `PAYLOAD_COLUMNS`."""


def compute_slow_digest(call_digest: str, caller: str, key: str | None) -> str:
    """Return the PBKDF2 digest that schema version 1 stored for a keyed call with a secret argument."""
    return (
        SLOW_DIGEST_PREFIX
        + pbkdf2_hmac("sha256", call_digest.encode(), encode_canonical([caller, key]), _HASH_ROUNDS).hex()
    )


def redact_payload(payload: Payload, secrets: SecretTracker) -> Payload:
    """Return `payload` with `secrets` redacted. A column without secrets retains its exact text."""
    return [text and _redact_json(text, secrets) for text in payload] if secrets else payload


def _redact_json(text: str, secrets: SecretTracker) -> str:
    value = decode(text)
    redacted = secrets.redact_value(value)
    return text if redacted == value else to_json(redacted)


def retain_secret_result(
    transaction: DatabaseTransaction, run_id: str, secrets: SecretTracker, original: Payload, redacted: Payload
) -> None:
    """If redaction changed the outermost call's result, keep the original, encrypted, for the run's caller."""
    if original[_RESULT_AND_BLOCKS] == redacted[_RESULT_AND_BLOCKS]:
        return
    transaction.execute_statement("UPDATE runs SET secrets = ? WHERE id = ?", RESULT_REDACTED, run_id)
    value = [text and secrets.redact_credentials(decode(text)) for text in original[_RESULT_AND_BLOCKS]]
    try:
        ciphertext = transaction.cipher.encrypt_text(to_json(value), run_id)
    except StoreKeyError as error:
        logger.warning("The secret result of run %s is not retained. %s", run_id, error)
    else:
        transaction.upsert_row(RETAINED_RESULTS, (run_id, clock.get_time() + RESULT_RETENTION, ciphertext))


def finalize_digest(transaction: DatabaseTransaction, run_id: str, original: Payload, redacted: Payload) -> None:
    """Encrypt `runs.digest` if the outermost call's arguments contain a secret, which could be guessed from the digest.

    Otherwise decrypt the digest, so that a retry with the idempotency key does not depend on the store key.
    """
    row = transaction.fetch_one_row("SELECT digest FROM runs WHERE id = ? AND digest IS NOT NULL", run_id)
    has_secret = original[_ARGUMENTS] != redacted[_ARGUMENTS]
    if row is not None and has_secret != is_encrypted(row[0]):
        convert = transaction.cipher.encrypt_text if has_secret else transaction.cipher.decrypt_text
        with suppress(StoreKeyError):
            transaction.execute_statement("UPDATE runs SET digest = ? WHERE id = ?", convert(row[0], run_id), run_id)


def delete_resume_state(transaction: DatabaseTransaction, run_id: str) -> None:
    """Delete the saved values of the run `run_id`, and its consumed or non-repeatable approvals."""
    transaction.execute_statement("DELETE FROM notes WHERE run_id = ?", run_id)
    transaction.execute_statement("DELETE FROM approvals WHERE run_id = ? AND (spent = 1 OR repeatable = 0)", run_id)


def redact_stored_calls(transaction: DatabaseTransaction, run_id: str, secrets: SecretTracker) -> None:
    """Replace the payloads that the run has in `calls` with redacted plain text."""
    statement = f"SELECT step, {', '.join(PAYLOAD_COLUMNS)} FROM calls WHERE run_id = ?"
    for step, *stored in transaction.fetch_all_rows(statement, run_id):
        try:
            original: Payload = [transaction.cipher.decrypt_text(text, run_id) for text in stored]
        except StoreKeyError:
            # A run whose key is lost can still be cancelled, or expire.
            redacted: Payload = [_UNREADABLE_JSON if is_encrypted(text) else text for text in stored]
        else:
            redacted = redact_payload(original, secrets)
            if not step:
                retain_secret_result(transaction, run_id, secrets, original, redacted)
                finalize_digest(transaction, run_id, original, redacted)
        if redacted != stored:
            transaction.execute_statement(_UPDATE_PAYLOAD, *redacted, run_id, step)


def abandon_run(
    transaction: DatabaseTransaction, run_id: str, reason: str, code: str | None = None, status: str = "cancelled"
) -> bool:
    """End the unfinished run `run_id` if no live process owns it. Return whether it was ended."""
    # An update, so that the row stays locked.
    row = transaction.fetch_one_row(
        "UPDATE runs SET turn = turn WHERE id = ? AND ended IS NULL RETURNING owner, secrets", run_id
    )
    if row is None or (row[0] is not None and transaction.dialect.is_owner_alive(row[0])):
        return False
    try:
        secrets = load_secrets(transaction.cipher, row[1], run_id)
    except StoreKeyError:
        secrets = SecretTracker()
    transaction.execute_statement(
        "UPDATE runs SET status = ?, ended = ?, owner = NULL, secrets = NULL, error_code = ?, turn = 'ended' "
        "WHERE id = ?",
        *(status, clock.get_time(), code, run_id),
    )
    transaction.execute_statement("DELETE FROM approvals WHERE run_id = ?", run_id)
    delete_resume_state(transaction, run_id)
    if row[1] is not None:
        redact_stored_calls(transaction, run_id, secrets)
    transaction.execute_statement(
        "UPDATE calls SET status = ?, error = ?, error_details = NULL WHERE run_id = ? AND step = ''",
        *(code or "cancelled", to_json(secrets.redact_text(reason) if secrets else reason), run_id),
    )
    return True
