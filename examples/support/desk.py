"""The support desk's SQLite database: seeded on first use, and modified only in transactions."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from generate import populate_database
from toolplait import Context, ToolError


class SupportDatabase:
    """Transactional access to the SQLite file at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def begin_read(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._open_transaction("BEGIN")

    def begin_write(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a transaction that acquires the write lock before its first read, so no check is stale at the time of
        the write.
        """
        return self._open_transaction("BEGIN IMMEDIATE")

    def run_once(self, context: Context, operation: Callable[[sqlite3.Connection], Any]) -> Any:
        """Run `operation` once per idempotency key. A retry, for example after a crash, returns the stored result."""
        key = json.dumps([context.caller.id, context.key])
        request = json.dumps([context.name, context.arguments], sort_keys=True)
        with self.begin_write() as db:
            if stored_request := db.execute("SELECT request, result FROM requests WHERE key = ?", [key]).fetchone():
                if stored_request["request"] != request:
                    raise ToolError("That idempotency key was used for another call. Use a new key.", code="conflict")
                return json.loads(stored_request["result"])
            result = operation(db)
            db.execute("INSERT INTO requests VALUES (?, ?, ?)", [key, request, json.dumps(result)])
            return result

    def reset(self) -> None:
        with closing(self._connect()) as db, closing(sqlite3.connect(":memory:")) as seed_database:
            seed_database.deserialize(_build_seed_database())
            seed_database.backup(db)

    @contextmanager
    def _open_transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with closing(self._connect()) as db:
            if _is_empty(db):
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    # Another call may have seeded it while this one waited for the lock.
                    if _is_empty(db):
                        populate_database(db)
            with db:
                db.execute(begin)
                yield db

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(exist_ok=True)
        db = sqlite3.connect(self.path, timeout=30, isolation_level=None)
        db.row_factory = sqlite3.Row
        return db


def fetch_rows(db: sqlite3.Connection, query: str, *values: object) -> list[Any]:
    """Run `query` with `values` and return its rows as dicts."""
    return [dict(row) for row in db.execute(query, values)]


def _is_empty(db: sqlite3.Connection) -> bool:
    return not fetch_rows(db, "SELECT name FROM sqlite_schema LIMIT 1")


@cache
def _build_seed_database() -> bytes:
    with closing(sqlite3.connect(":memory:")) as db:
        populate_database(db)
        db.commit()
        return db.serialize()
