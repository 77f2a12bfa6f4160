import json
import signal

import anyio
import pytest
from toolplait import ConfigError, Engine, tool
from toolplait.engine.engine import get_runtime
from toolplait.store.copy import copy_store
from toolplait.store.store import RunStore

from tests.support.cli import run_cli
from tests.support.waiting import wait_until
from tests.workers.cluster import WorkerCluster, wait_for_final_status


@pytest.fixture
def cluster(tmp_path, store):
    with WorkerCluster(tmp_path, store) as cluster:
        yield cluster


async def test_detached_call_is_queued_until_worker_starts_and_supports_follow(cluster):
    detach_result = run_cli("call", "order", "n=1", "--detach", "--key", "k", cwd=cluster.directory)
    run_id = detach_result.stdout.strip()
    assert "No worker is running" in detach_result.stderr
    async with cluster.build_engine() as engine:
        assert (await engine.call("order", {"n": "x"}, detach=True)).error.code == "invalid_arguments"
        retry_result = await engine.call("order", {"n": 1}, key="k", detach=True)
        assert (retry_result.run_id, retry_result.value) == (run_id, {"status": "queued"})
        cancelled_result = await engine.call("order", {"n": 2}, detach=True)
        await engine.store.recovery.cancel_run(cancelled_result.run_id)
    await cluster.start_worker()
    run_record = json.loads(run_cli("runs", run_id, "--follow", "--json", cwd=cluster.directory).stdout)
    assert (run_record["status"], run_record["calls"][0]["result"]) == ("ok", {"last": "1c"})
    assert cluster.count_effects() == {"1a": 1, "1b": 1, "1c": 1}


async def test_cancelled_run_finishes_in_flight_write_and_starts_no_new_write(cluster):
    await cluster.start_worker()
    async with cluster.build_engine() as engine:
        run_id = (await engine.call("order", {"n": 1, "hold": "go"}, detach=True)).run_id
        await wait_until(cluster.count_effects)
        await engine.store.recovery.cancel_run(run_id)
        # The worker polls for cancellations four times per second.
        await anyio.sleep(2)
        (cluster.directory / "go").touch()
        assert (await wait_for_final_status(engine, run_id)).status == "cancelled"
        root_call, first_call, *_ = await engine.store.history.list_calls(run_id)
    assert first_call.status == "ok"
    assert '"line":"1a"' in root_call.error
    assert cluster.count_effects() == {"1a": 1}


async def test_stopped_worker_requeues_its_workflows(cluster):
    stopped_worker = await cluster.start_worker()
    async with cluster.build_engine() as engine:
        run_id = (await engine.call("order", {"n": 1, "hold": "go"}, detach=True)).run_id
        await wait_until(cluster.count_effects)
        stopped_worker.send_signal(signal.SIGTERM)
        replacement_worker = await cluster.start_worker()
        (cluster.directory / "go").touch()
        assert (await wait_for_final_status(engine, run_id)).status == "ok"
    await wait_until(lambda: stopped_worker.poll() is not None)
    assert stopped_worker.returncode == 0
    assert (cluster.count_effects(stopped_worker), cluster.count_effects(replacement_worker)) == (
        {"1a": 1},
        {"1b": 1, "1c": 1},
    )


async def test_detached_run_suspends_for_approval_and_is_requeued(cluster):
    worker = await cluster.start_worker()
    async with cluster.build_engine() as engine:
        run_id = (await engine.call("order", {"n": 1, "ask": True}, detach=True)).run_id
        assert (await wait_for_final_status(engine, run_id)).status == "approval_required"
        (approval,) = await engine.store.approvals.pending(run_id)
        await engine.answer(approval, True)
        await engine.resume(run_id, detach=True)
        assert (await wait_for_final_status(engine, run_id)).status == "ok"
    assert cluster.count_effects(worker) == {"1a": 1, "1b": 1, "1c": 1}


async def test_an_engine_with_no_store_cannot_detach():
    async with Engine(tool(name="act")(lambda: None)) as engine:
        with pytest.raises(ConfigError, match="needs a store"):
            await engine.call("act", detach=True)


@pytest.mark.full
async def test_sqlite_store_is_fully_copied_and_runs_resume_in_postgres(tmp_path, postgres):
    async def dump_tables(store):
        def read_tables(reader):
            tables = ("runs", "calls", "notes", "definitions", "approvals", "settings")
            return {table: sorted(reader.fetch_all_rows(f"SELECT * FROM {table}"), key=repr) for table in tables}

        return await store.history.run_query(read_tables)

    url, sqlite_path = postgres.create_database(), tmp_path / ".toolplait" / "store.db"
    async with WorkerCluster(tmp_path, sqlite_path).build_engine() as engine:
        keyed_result = await engine.call("order", {"n": 1}, key="k")
        pending_result = await engine.call("order", {"n": 2, "ask": True})
        for n in range(250):
            await engine.call("nothing", {"text": f"é\0{n}%s?"})
    cluster = WorkerCluster(tmp_path, url)
    assert run_cli("store", "copy", cwd=tmp_path).returncode == 0
    async with cluster.build_engine() as engine, RunStore(sqlite_path, get_runtime(engine).limits) as original:
        assert await dump_tables(engine.store) == await dump_tables(original)
        assert (await engine.call("order", {"n": 1}, key="k")).run_id == keyed_result.run_id
        assert (await engine.resume(pending_result.run_id, approve=lambda _: True)).ok
        with pytest.raises(ConfigError, match="already holds runs"):
            await copy_store(sqlite_path, engine.store)
    assert set(cluster.count_effects().values()) == {1}
