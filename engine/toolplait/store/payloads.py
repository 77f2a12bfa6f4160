"""The columns that can hold a secret, and how they are decrypted and redacted for display."""

from collections.abc import Callable
from typing import Any

from toolplait.core.json_codec import decode
from toolplait.core.redaction import SecretTracker
from toolplait.store.database import DatabaseTransaction
from toolplait.store.encryption import StoreCipher, StoreKeyError

# The last columns of `calls`, each with JSON text or NULL.
PAYLOAD_COLUMNS = ("arguments", "error", "result", "blocks", "error_details")
# For each table, the column that its ciphertexts are bound to, and the columns that can be encrypted.
ENCRYPTED_COLUMNS = {
    "runs": ("id", ("secrets", "digest")),
    "calls": ("run_id", PAYLOAD_COLUMNS),
    "notes": ("run_id", ("value",)),
    "approvals": ("id", ("arguments", "message", "form", "answer", "digest")),
    "retained_results": ("run_id", ("value",)),
}
# The value of `runs.secrets` for an ended run whose result in `calls` had a secret redacted.
RESULT_REDACTED = "null"
# Shown in place of a value that the store key does not decrypt.
ENCRYPTED_PLACEHOLDER = "[encrypted]"


def load_secrets(cipher: StoreCipher, text: str | None, run_id: str) -> SecretTracker:
    """Parse `text`, the value of `runs.secrets`. Raise `StoreKeyError` if `text` cannot be decrypted."""
    if text is None or text == RESULT_REDACTED:
        return SecretTracker()
    return SecretTracker.from_lists(decode(cipher.decrypt_text(text, run_id)))


def create_redacting_decoder(transaction: DatabaseTransaction, run_id: str) -> Callable[[str], Any]:
    """Return a function that decodes and redacts a payload column of the run `run_id`.

    Without the store key, the function returns `ENCRYPTED_PLACEHOLDER`.
    """
    cipher = transaction.cipher
    row = transaction.fetch_one_row("SELECT secrets FROM runs WHERE id = ?", run_id)
    try:
        secrets = load_secrets(cipher, row[0] if row else None, run_id)
    except StoreKeyError:
        return lambda _: ENCRYPTED_PLACEHOLDER

    def decode_redacted_payload(text: str) -> Any:
        try:
            value = decode(cipher.decrypt_text(text, run_id))
        except StoreKeyError:
            return ENCRYPTED_PLACEHOLDER
        return secrets.redact_value(value) if secrets else value

    return decode_redacted_payload
