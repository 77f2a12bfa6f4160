"""The on-disk cache of embedding vectors: a SQLite file that is separate from the run store."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path

logger = logging.getLogger("toolplait")

_MAX_CACHED_VECTORS = 100_000


class VectorCache:
    """Serialized vectors by key. All methods block. A `path` of None disables the cache."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def load_vectors(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """Return the vector for each of `keys` that is in the cache."""

        def select_vectors(database: sqlite3.Connection) -> None:
            for key in keys:
                if row := database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone():
                    vectors[key] = row[0]

        vectors: dict[bytes, bytes] = {}
        self._run_transaction(select_vectors)
        return vectors

    def save_vectors(self, vectors: Mapping[bytes, bytes]) -> None:
        """Insert `vectors`, and evict the oldest rows that exceed the size limit."""

        def insert_vectors(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())
            database.execute(
                "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MAX_CACHED_VECTORS]
            )

        self._run_transaction(insert_vectors)

    def _run_transaction(self, operation: Callable[[sqlite3.Connection], None]) -> None:
        """Run `operation` in a transaction. An error, such as a read-only directory, disables the cache."""
        if (path := self._path) is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
                operation(database)
        except (OSError, sqlite3.Error) as error:
            self._path = None
            logger.warning("Search vectors are not cached: %s: %s. The file is safe to delete.", path, error)
