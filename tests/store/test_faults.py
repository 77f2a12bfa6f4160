"""A deleted, replaced, locked, full or corrupt store rejects writes, is reported, and recovers."""

import shutil
import sqlite3
from contextlib import closing

import psycopg
import pytest
from toolplait import Engine, tool

from tests.serving.server_harness import serve_engine
from tests.support.cli import run_cli


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "state" / "store.db"


@pytest.fixture
def payments():
    return []


@pytest.fixture
def engine(store_path, payments):
    @tool(timeout=1)
    async def pay(note: str = "") -> None:
        payments.append(note)

    return Engine(pay, store=store_path)


async def assert_write_rejected(engine, http, key=None):
    assert (await engine.call("pay", {"note": "refused" * 50_000}, key=key)).error.code == "unavailable"
    assert (await http.get("/health")).status_code == 503


async def assert_store_recovered(engine, http, payments):
    assert (await http.get("/health")).json() == {"status": "ok"}
    assert (await engine.call("pay", {"note": "first"}, key="first")).ok
    assert (await engine.call("pay", {"note": "last"}, key="retried")).ok
    assert payments == ["first", "last"]
    assert {run.status for run in await engine.store.history.list_runs()} <= {"ok", "failed"}


@pytest.mark.parametrize("key", [None, "retried"])
async def test_locked_store(engine, store_path, payments, key):
    async with serve_engine(engine) as server, server.create_http_client() as http:
        await engine.call("pay", {"note": "first"}, key="first")
        with closing(sqlite3.connect(store_path, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            await assert_write_rejected(engine, http, key)
        await assert_store_recovered(engine, http, payments)


@pytest.mark.parametrize("restore", [shutil.move, shutil.copytree])
async def test_deleted_store(engine, store_path, payments, tmp_path, restore):
    async with serve_engine(engine) as server, server.create_http_client() as http:
        await engine.call("pay", {"note": "first"}, key="first")
        await engine.store.history.list_runs()
        store_path.parent.rename(tmp_path / "moved")
        await assert_write_rejected(engine, http, "retried")
        restore(tmp_path / "moved", store_path.parent)
        await assert_store_recovered(engine, http, payments)


async def test_store_replaced_by_empty_database_rejects_writes(engine, store_path, payments):
    async with serve_engine(engine) as server, server.create_http_client() as http:
        await engine.call("pay", {"note": "first"}, key="first")
        shutil.rmtree(store_path.parent)
        async with Engine(store=store_path):
            await assert_write_rejected(engine, http, "retried")
    assert payments == ["first"]


async def test_full_store(engine, payments):
    async with serve_engine(engine) as server, server.create_http_client() as http:
        await engine.call("pay", {"note": "first"}, key="first")
        await engine.store.database.run_operation(lambda reader: reader.fetch_all_rows("PRAGMA max_page_count = 1"))
        await assert_write_rejected(engine, http)
        await engine.store.database.run_operation(
            lambda reader: reader.fetch_all_rows("PRAGMA max_page_count = 100000")
        )
        await assert_store_recovered(engine, http, payments)


@pytest.mark.parametrize("name", ["notes", "calls_by_tool"])
def test_doctor_reports_a_corrupt_table_or_index(tmp_path, name):
    (tmp_path / "toolplait.yaml").write_text("code: false\nstore: store.db\n")
    assert "did not exist" in run_cli("doctor", cwd=tmp_path).stdout
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        statement = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        (offset,) = connection.execute(statement, [name]).fetchone()
    with (tmp_path / "store.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 64)
    result = run_cli("doctor", cwd=tmp_path)
    assert (result.returncode, "malformed" in result.stdout) == (1, True)


@pytest.mark.parametrize(("version", "is_affected"), [((3, 40, 1), True), ((3, 51, 2), True), ((3, 50, 7), False)])
async def test_sqlite_with_the_wal_reset_bug_checkpoints_manually(store_path, monkeypatch, version, is_affected):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    async with Engine(tool(name="save")(lambda text: None), store=store_path) as engine:
        (interval,) = await engine.store.database.run_operation(
            lambda reader: reader.fetch_one_row("PRAGMA wal_autocheckpoint")
        )
        assert (interval == 0) == is_affected
        for _ in range(40):
            assert (await engine.call("save", {"text": "x" * 400_000})).ok
        assert store_path.with_name("store.db-wal").stat().st_size < 8_000_000


@pytest.mark.full
async def test_postgres_store_times_out_on_a_lock_and_reconnects(postgres, payments):
    url = postgres.create_database()
    pay = tool(name="pay", timeout=1)(lambda note: payments.append(note))
    async with serve_engine(engine := Engine(pay, store=url)) as server, server.create_http_client() as http:
        await engine.call("pay", {"note": "first"}, key="first")
        with psycopg.connect(url) as connection:
            connection.execute("LOCK TABLE toolplait.runs")
            await assert_write_rejected(engine, http, "retried")
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND wait_event_type = 'Lock'"
            )
        await assert_store_recovered(engine, http, payments)
