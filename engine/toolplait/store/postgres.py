"""The Postgres dialect, for a store that many machines share. Its tables live in the schema `toolplait`."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from toolplait.core.errors import ConfigError
from toolplait.store import schema

Connection = psycopg.Connection[tuple[Any, ...]]
# After a server restart, owners have this many seconds to reacquire their locks.
RESTART_GRACE_SECONDS = 3.0
_HEARTBEAT_SECONDS = 0.5


def _compute_lock_id(name: str) -> int:
    return int.from_bytes(sha256(f"toolplait {name}".encode()).digest()[:8], signed=True)


@lru_cache(maxsize=512)
def _convert_placeholders(statement: str) -> bytes:
    return statement.replace("%", "%%").replace("?", "%s").encode()


class PostgresDialect:
    """The `DatabaseDialect` for Postgres, with advisory locks for run ownership."""

    errors: tuple[type[Exception], ...] = (psycopg.Error,)
    _connection: Connection

    def __init__(self, url: str, lease: float) -> None:
        try:
            connection_info = conninfo_to_dict(url)
        except psycopg.Error:
            # The library's message quotes the URL, including the password.
            raise ConfigError("store: this is not a URL like postgresql://USER:PASSWORD@HOST:PORT/DATABASE.") from None
        if "@" in f"{connection_info.get('host', '')}{connection_info.get('dbname', '')}".lstrip("@"):
            # Part of the password was parsed as the host or database name, which messages display.
            raise ConfigError("store: in the URL's user and password, write @ as %40 and / as %2F.")
        host, port = connection_info.get("host", ""), connection_info.get("port", 5432)
        self.name = f"postgresql://{host}:{port}/{connection_info.get('dbname', '')}"
        self._url = url
        self._lease_ms = int(lease * 1000)
        self._owner = os.urandom(8).hex()
        self._heartbeat_thread: threading.Thread | None = None
        self._closing = threading.Event()

    def _open_connection(self, timeout_setting: str) -> Connection:
        """Open a session with `timeout_setting` set to the lease duration, so that the server ends the session if this
        process stalls.
        """
        connection = psycopg.connect(
            self._url, autocommit=True, connect_timeout=10, tcp_user_timeout=self._lease_ms, client_encoding="utf8"
        )
        try:
            connection.execute(f"SET search_path = toolplait; SET {timeout_setting} = {self._lease_ms}".encode())
        except BaseException:
            connection.close()
            raise
        return connection

    def open_database(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()
        self._connection = self._open_connection("idle_in_transaction_session_timeout")
        version = self._get_schema_version()
        schema.check_version(version, self.name)
        if version < len(schema.MIGRATIONS):
            with self._connection.transaction():
                self.acquire_lock("migration")
                if self.execute_statement("SELECT to_regnamespace('toolplait')").fetchone() == (None,):
                    self.execute_statement("CREATE SCHEMA toolplait")
                self.execute_statement("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
                version = schema.apply_migrations(self._get_schema_version(), self.name, self.execute_statement)
                self.execute_statement("DELETE FROM schema_version")
                self.execute_statement("INSERT INTO schema_version VALUES (?)", [version])

    def _get_schema_version(self) -> int:
        if self.execute_statement("SELECT to_regclass('toolplait.schema_version')").fetchone() == (None,):
            return 0
        version: int = self.execute_statement("SELECT coalesce(max(version), 0) FROM schema_version").fetchall()[0][0]
        return version

    def close(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()
        if self._heartbeat_thread is not None:
            self._closing.set()
            self._heartbeat_thread.join()
            self._heartbeat_thread = None
            self._closing.clear()

    def begin_transaction(self, durable: bool, writing: bool) -> None:
        """Begin a transaction, reconnecting if required.

        Every commit is durable, since other machines act on what they read.
        """
        if self._connection.closed:
            self.open_database()
        self.execute_statement("BEGIN")

    def execute_statement(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[tuple[Any, ...]]:
        return self._connection.execute(_convert_placeholders(statement), values)

    def rollback_transaction(self) -> None:
        self._connection.rollback()

    def is_transient_error(self, error: Exception) -> bool:
        deadlock = isinstance(error, psycopg.errors.DeadlockDetected)
        return hasattr(self, "_connection") and (self._connection.closed or deadlock)

    def acquire_lock(self, name: str) -> None:
        self.execute_statement("SELECT pg_advisory_xact_lock(?)", [_compute_lock_id(name)])

    def check_integrity(self, thorough: bool) -> None:
        """Check for a missing or locked table. The server verifies its own pages."""
        self.execute_statement("SELECT 1 FROM runs, calls, approvals LIMIT 1")

    def truncate_log(self) -> None:
        """Do nothing, since the server manages its own log."""

    def acquire_owner_id(self) -> str:
        """Return this process's owner id.

        The session lock is released immediately on exit, or after the lease duration if the process stalls.
        """
        if self._heartbeat_thread is None:
            self._heartbeat_thread = threading.Thread(
                target=self._send_heartbeats, args=[self._acquire_owner_lock()], daemon=True
            )
            self._heartbeat_thread.start()
        return self._owner

    def _acquire_owner_lock(self) -> Connection:
        connection = self._open_connection("idle_session_timeout")
        try:
            connection.execute("SELECT pg_advisory_lock(%s)", [_compute_lock_id(self._owner)])
        except BaseException:
            connection.close()
            raise
        return connection

    def _send_heartbeats(self, connection: Connection) -> None:
        while not self._closing.wait(min(_HEARTBEAT_SECONDS, self._lease_ms / 4000)):
            with suppress(psycopg.Error):
                connection.execute("SELECT 1")
            if connection.closed:
                with suppress(psycopg.Error):
                    connection = self._acquire_owner_lock()
        connection.close()

    def is_owner_alive(self, owner: str) -> bool:
        if owner == self._owner:
            return True
        statement = (
            "SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time()) < ? "
            "OR NOT pg_try_advisory_xact_lock_shared(?)"
        )
        return bool(
            self.execute_statement(statement, [RESTART_GRACE_SECONDS, _compute_lock_id(owner)]).fetchall()[0][0]
        )
