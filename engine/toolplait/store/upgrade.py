"""The part of the migration to schema version 2 that needs the store key: encrypting unfinished runs."""

from toolplait.store.database import DatabaseTransaction
from toolplait.store.encryption import is_encrypted
from toolplait.store.payloads import ENCRYPTED_COLUMNS

_PRIMARY_KEYS = {"runs": ("id",), "calls": ("run_id", "step"), "notes": ("run_id", "step"), "approvals": ("id",)}
# Version 1 stored `runs.secrets` as a JSON array.
_PLAIN_TEXT_RUNS = "SELECT id FROM runs WHERE ended IS NULL AND secrets LIKE '[%'"


def has_plain_text_secrets(transaction: DatabaseTransaction) -> bool:
    """Return whether any unfinished run has unencrypted secrets."""
    return transaction.fetch_one_row(f"{_PLAIN_TEXT_RUNS} LIMIT 1") is not None


def encrypt_plain_text_secrets(transaction: DatabaseTransaction) -> None:
    """Encrypt the rows of each unfinished run that has secrets in plain text. The operation is idempotent."""
    transaction.dialect.acquire_lock("upgrade")
    # The database file and its log still have pages with the plain text.
    transaction.on_commit.append(transaction.dialect.truncate_log)
    for (run_id,) in transaction.fetch_all_rows(_PLAIN_TEXT_RUNS):
        transaction.execute_statement("UPDATE runs SET turn = turn WHERE id = ?", run_id)
        for table in _PRIMARY_KEYS:
            _encrypt_rows(transaction, table, run_id)


def _encrypt_rows(transaction: DatabaseTransaction, table: str, run_id: str) -> None:
    keys, (_, columns) = _PRIMARY_KEYS[table], ENCRYPTED_COLUMNS[table]
    select = f"SELECT {', '.join(keys + columns)} FROM {table} WHERE {'id' if table == 'runs' else 'run_id'} = ?"
    assignments = ", ".join(f"{column} = ?" for column in columns)
    update = f"UPDATE {table} SET {assignments} WHERE {' AND '.join(f'{key} = ?' for key in keys)}"
    for row in transaction.fetch_all_rows(select, run_id):
        values = [
            # SQL compares an approval's answer with 'false'.
            text if is_encrypted(text) or text == "false" else transaction.cipher.encrypt_text(text, row[0])
            for text in row[len(keys) :]
        ]
        transaction.execute_statement(update, *values, *row[: len(keys)])
