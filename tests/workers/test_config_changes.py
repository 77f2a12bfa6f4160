"""Tests that a worker with outdated files returns runs to the queue for an up-to-date worker."""

import pytest

from tests.support.waiting import wait_until
from tests.workers.cluster import WorkerCluster, wait_for_final_status


@pytest.mark.timeout(180)
async def test_an_outdated_worker_returns_runs_to_the_queue(tmp_path):
    with WorkerCluster(tmp_path, "store.db") as cluster:
        outdated_worker = await cluster.start_worker()
        tools_path = tmp_path / "cluster_tools.py"
        tools_path.write_text(tools_path.read_text().replace("0.03", "0.0"))
        async with cluster.build_engine() as engine:
            run_id = (await engine.call("order", {"n": 1}, detach=True)).run_id
            await wait_until(lambda: "cluster_tools.py changed" in (tmp_path / "worker-0.log").read_text())
            await cluster.start_worker()
            assert (await wait_for_final_status(engine, run_id)).status == "ok"
        assert cluster.count_effects() == {"1a": 1, "1b": 1, "1c": 1}
        assert not cluster.count_effects(worker=outdated_worker)
