"""Tests for the SQLite store file."""

import sqlite3
import stat
from contextlib import closing

import pytest
from toolplait import Context, Engine, StoreError, tool
from toolplait.store import schema
from toolplait.store.database import TransactionMode


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / ".toolplait" / "store.db"


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def build_pay_tool():
    payments = []
    return tool(name="pay")(lambda note="": payments.append(note)), payments


async def test_the_store_is_private_in_wal_mode_and_ignored_by_git(store_path):
    async with Engine(build_pay_tool()[0], store=store_path) as engine:
        await engine.call("pay")
        assert {
            stat.S_IMODE(path.stat().st_mode) for path in store_path.parent.glob("store.db*") if path.is_file()
        } == {0o600}
    assert execute_sql(store_path, "PRAGMA journal_mode") == [("wal",)]
    assert (store_path.parent / ".gitignore").read_text() == "*\n"


async def test_write_and_preceding_reads_are_persisted_before_write_is_sent(store_path):
    stored_rows = []

    @tool
    def pay() -> None:
        stored_rows.extend(execute_sql(store_path, "SELECT tool, status FROM calls WHERE step <> '' ORDER BY started"))

    @tool(effect="read")
    async def job(context: Context) -> None:
        await context.call("look")
        await context.call("pay")

    async with Engine(pay, job, tool(name="look", effect="read")(lambda: 1), store=store_path) as engine:
        await engine.call("job")
    assert stored_rows == [("look", "ok"), ("pay", "running")]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "version 99.*Upgrade toolplait"), ("CREATE TABLE t (a)", "another program's")],
)
async def test_newer_or_foreign_database_is_rejected_unmodified(tmp_path, statement, message):
    file = tmp_path / "other.db"
    execute_sql(file, statement)
    original_state = file.read_bytes(), file.stat().st_mode
    with pytest.raises(StoreError, match=message):
        async with Engine(store=file):
            pass
    assert (file.read_bytes(), file.stat().st_mode) == original_state
    assert list(tmp_path.iterdir()) == [file]


async def test_migration_preserves_runs_and_rolls_back_on_failure(store_path, monkeypatch):
    async with Engine(build_pay_tool()[0], store=store_path) as engine:
        result = await engine.call("pay")
    released_migrations = list(schema.MIGRATIONS)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released_migrations, ("ALTER TABLE runs ADD label TEXT", "NOT SQL")])
    with pytest.raises(StoreError):
        async with Engine(store=store_path):
            pass
    assert execute_sql(store_path, "PRAGMA user_version") == [(len(released_migrations),)]
    monkeypatch.setattr(schema, "MIGRATIONS", [*released_migrations, ("ALTER TABLE runs ADD label TEXT",)])
    async with Engine(store=store_path) as engine:
        assert (await engine.store.history.get_run(result.run_id)).status == "ok"
    assert execute_sql(store_path, "SELECT label, user_version FROM runs, pragma_user_version") == [
        (None, len(released_migrations) + 1)
    ]


async def test_store_open_error_includes_location_and_reason(tmp_path):
    (tmp_path / "text").write_text("not a database, though long enough to be taken for one " * 9)
    for location, reason in [
        (tmp_path / "text" / "store.db", "Not a directory"),
        (tmp_path / "text", "not a database"),
    ]:
        with pytest.raises(StoreError, match=f"{location}.*{reason}"):
            async with Engine(store=location):
                pass


@pytest.mark.parametrize(("pragma", "cause"), [("max_page_count = 1", "disk is full"), ("query_only = 1", "readonly")])
async def test_write_is_not_executed_if_recording_fails(store_path, pragma, cause):
    pay, payments = build_pay_tool()
    async with Engine(pay, store=store_path) as engine:
        await engine.store.database.run_operation(
            lambda transaction: transaction.fetch_all_rows(f"PRAGMA {pragma}"), TransactionMode.READ
        )
        error = (await engine.call("pay", {"note": "x" * 100_000})).error
    assert error.code == "unavailable"
    assert "pay was not run" in error.message
    assert cause in error.message
    assert payments == []
