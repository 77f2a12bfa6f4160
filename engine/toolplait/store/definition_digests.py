"""The last known digest of each unpinned upstream tool definition."""

from functools import partial
from typing import TYPE_CHECKING

from toolplait.core import clock
from toolplait.core.json_codec import to_json
from toolplait.store.database import DatabaseTransaction, TransactionMode
from toolplait.store.schema import SETTINGS
from toolplait.store.settings import load_setting, select_setting

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

_SETTING_NAME = "upstream definitions"

StoredDigests = dict[str, tuple[str, float]]
"""For each tool, the digest of its definition and the Unix time at which a change was last detected."""


async def record_definition_digests(store: RunStore, digests: dict[str, str]) -> StoredDigests:
    """Store `digests` (keyed by tool name) if any digest is new or changed, and return all stored entries."""
    stored: StoredDigests = await load_setting(store, _SETTING_NAME)
    if any(name not in stored or stored[name][0] != digest for name, digest in digests.items()):
        return await store.database.run_operation(partial(_update_digests, digests), TransactionMode.WRITE)
    return stored


def _update_digests(current_digests: dict[str, str], transaction: DatabaseTransaction) -> StoredDigests:
    transaction.dialect.acquire_lock(_SETTING_NAME)
    stored_digests: StoredDigests = select_setting(_SETTING_NAME, transaction)
    for name, definition_digest in current_digests.items():
        if name not in stored_digests or stored_digests[name][0] != definition_digest:
            stored_digests[name] = (definition_digest, clock.get_time() if name in stored_digests else 0)
    transaction.upsert_row(SETTINGS, (_SETTING_NAME, to_json(stored_digests)))
    return stored_digests
