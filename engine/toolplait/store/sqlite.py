"""The SQLite dialect: a file in WAL mode, or memory for an engine with no store."""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from toolplait.core.errors import StoreError
from toolplait.store import schema
from toolplait.store.state_directory import create_private_directory

# Short, since `DatabaseExecutor` retries a locked store until each job's deadline.
_BUSY_SECONDS = 0.25
_CHECKPOINT_BYTES = 4 * 1024 * 1024
# A new owner's file exists briefly before it is locked.
_STALE_SECONDS = 60


def has_wal_reset_bug() -> bool:
    """Return whether a checkpoint concurrent with a write can lose commits: https://sqlite.org/wal.html#walresetbug."""
    version = sqlite3.sqlite_version_info
    has_backport = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not has_backport


def _stat_file(path: Path) -> tuple[tuple[int, int] | None, int]:
    """Return the (device, inode) pair and the size of `path`. The pair is None if `path` does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError, NotADirectoryError:
        return None, 0
    return (status.st_dev, status.st_ino), status.st_size


class SQLiteDialect:
    """The `DatabaseDialect` for SQLite, with lock files for run ownership."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    _connection: sqlite3.Connection

    def __init__(self, path: Path | None) -> None:
        self.name = "in memory" if path is None else str(path)
        self._path = path and path.absolute()
        self._owner = os.urandom(8).hex()
        self._owner_lock: sqlite3.Connection | None = None
        self._durable: bool | None = None
        # The paths of the database file and its write-ahead log, each with the inode that is open.
        self._open_files: dict[Path, tuple[int, int] | None] = {}
        self._must_reconnect = False
        self._manual_checkpoints = path is not None and has_wal_reset_bug()

    def open_database(self) -> None:
        if self._path is not None and not self._path.exists():
            create_private_directory(self._path.parent)
            # The WAL and shared-memory files inherit this file's mode. Closing a descriptor of a file releases the
            # process's locks on it, so only a new file is opened here.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
        self._connection = sqlite3.connect(self._path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None)
        self._durable = None
        try:
            self._initialize_database()
        except BaseException:
            self._connection.close()
            raise
        if self._path is not None:
            resolved_path = self._path.resolve()
            self._open_files = {file: _stat_file(file)[0] for file in (resolved_path, Path(f"{resolved_path}-wal"))}

    def _initialize_database(self) -> None:
        version, tables = self.execute_statement(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        ).fetchone()
        schema.check_version(version, self.name)
        if tables and not version:
            raise StoreError(f"{self.name} is another program's database. Set `store:` to a dedicated file.")
        if self._path is not None and not version:
            self._path.chmod(0o600)
        self.execute_statement("PRAGMA journal_mode = WAL").fetchone()
        if self._manual_checkpoints:
            self.execute_statement("PRAGMA wal_autocheckpoint = 0")
            self.execute_statement(f"PRAGMA journal_size_limit = {_CHECKPOINT_BYTES}")
        self.execute_statement("PRAGMA secure_delete = ON")
        self.execute_statement("PRAGMA fullfsync = ON")
        if version < len(schema.MIGRATIONS):
            self.begin_transaction(durable=True, writing=True)
            # Another process may have migrated it while this one waited.
            (version,) = self.execute_statement("PRAGMA user_version").fetchone()
            self.execute_statement(
                f"PRAGMA user_version = {schema.apply_migrations(version, self.name, self.execute_statement)}"
            )
            self.execute_statement("COMMIT")

    def close(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()
        self._open_files = {}
        if self._owner_lock is not None:
            self._owner_lock.close()
            self._owner_lock = None
            self._get_owner_file(self._owner).unlink(missing_ok=True)

    def begin_transaction(self, durable: bool, writing: bool) -> None:
        if writing and self._open_files:
            self._check_files()
        if self._must_reconnect:
            self.open_database()
            self.acquire_owner_id()
            self._must_reconnect = False
        if writing and durable != self._durable:
            self.execute_statement(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute_statement("BEGIN IMMEDIATE" if writing else "BEGIN")

    def _check_files(self) -> None:
        """Detect deleted or replaced files.

        SQLite commits to an unlinked file without an error, and loses those commits on exit.
        """
        (inode, size), (log_inode, log_size) = map(_stat_file, self._open_files)
        open_inode, open_log_inode = self._open_files.values()
        if inode == open_inode and size and log_inode == open_log_inode:
            if self._manual_checkpoints and log_size > _CHECKPOINT_BYTES:
                self._run_checkpoint()
        elif inode not in (None, open_inode) and log_inode != open_log_inode and self._is_replacement_current():
            self.close()
            self._must_reconnect = True
        else:
            # Continuing with an empty or older store would execute a retried idempotency key a second time.
            raise OSError(
                "its files were deleted or replaced while it was open. "
                "Restore them, or restart this process to continue without their runs and idempotency keys"
            )

    def _is_replacement_current(self) -> bool:
        """Return whether the file now at the path has every idempotency key and unfinished run of the open database."""
        assert self._path is not None
        statement = "SELECT id, status FROM runs WHERE key IS NOT NULL OR ended IS NULL"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", uri=True)) as replacement,
        ):
            return set(self.execute_statement(statement)) <= set(replacement.execute(statement))
        return False

    def _run_checkpoint(self) -> None:
        """Run a checkpoint while a second connection holds the write lock, so that no writer can reset the log."""
        assert self._path is not None
        with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            self.execute_statement("PRAGMA wal_checkpoint(PASSIVE)").fetchone()

    def truncate_log(self) -> None:
        """Checkpoint the write-ahead log and truncate it. An open reader or writer can prevent that."""
        with suppress(sqlite3.Error):
            if not self._manual_checkpoints:
                self.execute_statement("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                return
            # TRUNCATE checkpoints without the write lock if that is busy, so the next commit truncates the log instead.
            self._run_checkpoint()
            self.execute_statement("PRAGMA journal_size_limit = 0")
            try:
                self.execute_statement("BEGIN IMMEDIATE")
                (version,) = self.execute_statement("PRAGMA user_version").fetchone()
                self.execute_statement(f"PRAGMA user_version = {version}")
                self.execute_statement("COMMIT")
            finally:
                self._connection.rollback()
                self.execute_statement(f"PRAGMA journal_size_limit = {_CHECKPOINT_BYTES}")

    def execute_statement(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def rollback_transaction(self) -> None:
        self._connection.rollback()
        # Cached corrupt pages would outlive a repair of the file.
        self.execute_statement("PRAGMA shrink_memory")

    def is_transient_error(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.OperationalError) and _is_busy_error(error)

    def acquire_lock(self, name: str) -> None:
        """Do nothing, since a write transaction already locks the entire database."""

    def check_integrity(self, thorough: bool) -> None:
        # Read from the file, not from the page cache.
        self.execute_statement("PRAGMA shrink_memory")
        for (table,) in self.execute_statement("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            self.execute_statement(f'SELECT * FROM "{table}" LIMIT 1').fetchall()
        if thorough and (report := self.execute_statement("PRAGMA integrity_check(1)").fetchall()[0][0]) != "ok":
            raise sqlite3.DatabaseError(f"database disk image is malformed ({report.splitlines()[-1]})")

    def acquire_owner_id(self) -> str:
        """Return this process's owner id.

        The process locks a dedicated file, and the operating system releases the lock when the process exits.
        """
        if self._owner_lock is None and self._path is not None:
            file = self._get_owner_file(self._owner)
            file.parent.mkdir(mode=0o700, exist_ok=True)
            self._remove_dead_owners(file.parent)
            lock = sqlite3.connect(file, isolation_level=None)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            self._owner_lock = lock
        return self._owner

    def is_owner_alive(self, owner: str) -> bool:
        if self._path is None:
            return True
        try:
            with closing(
                sqlite3.connect(f"{self._get_owner_file(owner).as_uri()}?mode=ro", uri=True, timeout=0)
            ) as probe:
                probe.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            return _is_busy_error(error)
        return False

    def _get_owner_file(self, owner: str) -> Path:
        assert self._path is not None
        resolved_path = self._path.resolve()
        return resolved_path.with_name(f"{resolved_path.name}-owners") / owner

    def _remove_dead_owners(self, directory: Path) -> None:
        for file in directory.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > _STALE_SECONDS and not self.is_owner_alive(file.name):
                    file.unlink()


def _is_busy_error(error: sqlite3.OperationalError) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
