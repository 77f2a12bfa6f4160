"""Copy a SQLite store into an empty store of any dialect."""

from contextlib import closing
from pathlib import Path

from toolplait.core.errors import ConfigError
from toolplait.store.database import DatabaseTransaction, Row, TransactionMode
from toolplait.store.encryption import StoreCipher, is_encrypted
from toolplait.store.payloads import ENCRYPTED_COLUMNS
from toolplait.store.sqlite import SQLiteDialect
from toolplait.store.store import RunStore

_ROWS_PER_STATEMENT = 100


async def copy_store(path: Path, target: RunStore) -> dict[str, int]:
    """Atomically copy the store at `path` to `target`, and return the row count of each table.

    Encrypted values are re-encrypted with the key of `target`.
    """
    if not path.is_file():
        raise ConfigError(f"There is no store at {path}.")

    # Opening the store upgrades it, so no plain text from schema version 1 is copied.
    async with RunStore(path, target.limits) as source_store:
        source_cipher = source_store.database.cipher

    def copy_tables(transaction: DatabaseTransaction) -> dict[str, int]:
        with closing(SQLiteDialect(path)) as source:
            source.open_database()
            # Take the write lock, so that no rows are added during the copy.
            source.begin_transaction(durable=False, writing=True)
            _require_idle_store(source)
            transaction.dialect.acquire_lock("copy")
            if transaction.fetch_one_row("SELECT 1 FROM runs LIMIT 1"):
                raise ConfigError(f"The store {transaction.dialect.name} already holds runs. Copy into an empty one.")
            tables = source.execute_statement(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
            )
            return {table: _copy_table(source, source_cipher, transaction, table) for (table,) in tables.fetchall()}

    return await target.database.run_operation(copy_tables, TransactionMode.DURABLE)


def _require_idle_store(source: SQLiteDialect) -> None:
    for run_id, status, owner in source.execute_statement(
        "SELECT id, status, owner FROM runs WHERE ended IS NULL"
    ).fetchall():
        if status == "queued" or (owner is not None and source.is_owner_alive(owner)):
            raise ConfigError(f"Run {run_id} is {status}. Let it finish or cancel it, then copy the store.")


def _copy_table(source: SQLiteDialect, source_cipher: StoreCipher, transaction: DatabaseTransaction, table: str) -> int:
    transaction.execute_statement(f"DELETE FROM {table}")
    cursor = source.execute_statement(f"SELECT * FROM {table}")
    columns = [column[0] for column in cursor.description]
    id_column, encrypted_columns = ENCRYPTED_COLUMNS.get(table, (columns[0], ()))
    id_index = columns.index(id_column)

    def reencrypt_row(row: Row) -> Row:
        return tuple(
            transaction.cipher.encrypt_text(source_cipher.decrypt_text(value, row[id_index]), row[id_index])
            if column in encrypted_columns and is_encrypted(value)
            else value
            for column, value in zip(columns, row, strict=True)
        )

    copied = 0
    while rows := cursor.fetchmany(_ROWS_PER_STATEMENT):
        placeholders = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {placeholders}"
        copied += transaction.execute_statement(statement, *(value for row in rows for value in reencrypt_row(row)))
    return copied
