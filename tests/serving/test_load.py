"""The load benchmark at a reduced size."""

import pytest

from benchmarks.load import run_load


@pytest.mark.full
async def test_concurrent_clients_get_correct_results_or_expected_errors_when_upstream_is_killed(tmp_path):
    report = await run_load(tmp_path, clients=21, calls=600, kills=1)
    assert report.unexpected_results == []
    assert (report.outcomes.total(), report.kills, report.recovered) == (600, 1, True)
    assert report.outcomes["right"] > 250
    assert "Traceback" not in (tmp_path / "server.log").read_text()
