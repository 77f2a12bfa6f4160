"""JSON values in the `settings` table, which every process of a store shares."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from toolplait.core.json_codec import decode, to_json
from toolplait.store.database import DatabaseTransaction, TransactionMode
from toolplait.store.schema import SETTINGS

if TYPE_CHECKING:
    from toolplait.store.store import RunStore


def select_setting(name: str, reader: DatabaseTransaction) -> dict[str, Any]:
    """Return the JSON object stored under `name`, or an empty dict if the setting does not exist."""
    row = reader.fetch_one_row("SELECT value FROM settings WHERE name = ?", name)
    value: dict[str, Any] = decode(row[0]) if row else {}
    return value


async def load_setting(store: RunStore, name: str) -> dict[str, Any]:
    """Run `select_setting` in a read transaction."""
    return await store.history.run_query(partial(select_setting, name))


async def save_setting(store: RunStore, name: str, value: Mapping[str, Any]) -> None:
    """Durably replace the JSON object stored under `name`."""
    row = (name, to_json(value))
    await store.database.run_operation(
        lambda transaction: transaction.upsert_row(SETTINGS, row), TransactionMode.DURABLE
    )
