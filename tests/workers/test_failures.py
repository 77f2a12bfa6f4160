"""Run 500 workflows on two workers and a real Postgres server while a worker or the server fails."""

import asyncio
import signal

import anyio
import psycopg
import pytest
from toolplait import Engine, StoreError

from tests.support.postgres import run_server
from tests.support.waiting import wait_until
from tests.workers.cluster import WorkerCluster, wait_for_final_status

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]
RUN_COUNT = 500


async def kill_worker(cluster, worker, server, engine):
    worker.kill()


async def suspend_worker(cluster, worker, server, engine):
    worker.send_signal(signal.SIGSTOP)
    owner = (cluster.directory / "worker-0.log").read_text().split()[1]
    statement = "SELECT count(*) FROM runs WHERE owner = ?"
    await wait_until(
        lambda: engine.store.history.run_query(lambda reader: reader.fetch_one_row(statement, owner) == (0,))
    )
    worker.send_signal(signal.SIGCONT)


async def restart_postgres(cluster, worker, server, engine):
    await anyio.to_thread.run_sync(server.stop)
    await anyio.sleep(1)
    await anyio.to_thread.run_sync(server.start)


@pytest.mark.parametrize("failure", [kill_worker, suspend_worker, restart_postgres])
async def test_every_run_ends_or_reports_unknown_outcome_without_duplicate_writes(tmp_path, failure):
    with run_server() as server, WorkerCluster(tmp_path, server.create_database()) as cluster:
        async with cluster.build_engine() as engine:
            run_ids = [(await engine.call("order", {"n": n}, detach=True)).run_id for n in range(RUN_COUNT)]
            target_worker, healthy_worker = await asyncio.gather(cluster.start_worker(), cluster.start_worker())
            await wait_until(
                lambda: min(cluster.count_effects(worker).total() for worker in (target_worker, healthy_worker)) > 50
            )
            assert cluster.count_effects().total() < 3 * RUN_COUNT, (
                "all writes finished before the failure was injected"
            )
            await failure(cluster, target_worker, server, engine)
            runs = [await wait_for_final_status(engine, run_id) for run_id in run_ids]
            if failure is not kill_worker:
                # Wait for the resumed worker to exit, so that any duplicate of its in-flight writes is counted.
                target_worker.terminate()
                await wait_until(lambda: target_worker.poll() is not None)
            effect_counts = cluster.count_effects()
            assert set(effect_counts.values()) == {1}
            assert {run.status for run in runs} <= {"ok", "outcome_unknown"}
            for n, run in enumerate(runs):
                calls = await engine.store.history.list_calls(run.id)
                lines = {call.arguments["line"]: call.status for call in calls if call.tool == "post"}
                assert {line for line, status in lines.items() if status == "ok"} <= effect_counts.keys()
                assert {f"{n}{step}" for step in "abc"} & effect_counts.keys() <= lines.keys()
                assert run.status == "outcome_unknown" or list(lines.values()) == ["ok"] * 3
            unknown_count = sum(run.status == "outcome_unknown" for run in runs)
            print(
                f"{failure.__name__}: {RUN_COUNT - unknown_count} ok, {unknown_count} outcome_unknown, "
                f"{effect_counts.total()} writes"
            )
            assert unknown_count <= 64


async def test_newer_store_is_rejected_unmodified(postgres):
    url = postgres.create_database()
    async with Engine(store=url):
        pass
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("UPDATE toolplait.schema_version SET version = 99")
        with pytest.raises(StoreError, match="version 99"):
            async with Engine(store=url):
                pass
        assert connection.execute("SELECT version FROM toolplait.schema_version").fetchall() == [(99,)]


async def test_unreachable_server_error_omits_password(tmp_path):
    with pytest.raises(StoreError, match="No such file") as error_info:
        async with Engine(store=f"postgresql://app:hunter2@/db?host={tmp_path}"):
            pass
    assert "hunter2" not in str(error_info.value)
