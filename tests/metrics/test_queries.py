import asyncio
import json
import math
import random

import pytest
from toolplait import Engine, Workflows
from toolplait.core import formatting
from toolplait.engine.engine import get_runtime
from toolplait.store.database import TransactionMode
from toolplait.store.metrics import aggregation, rollup
from toolplait.store.metrics.aggregation import ALL, UNKNOWN_TOOL
from toolplait.store.metrics.counters import CallCounters, sum_counters
from toolplait.store.metrics.queries import MetricsReader, TimeWindow
from toolplait.store.prune import prune_history

from tests.metrics.records import backdate_runs
from tests.metrics.shop import create_approval_workflow, look, often, run_fixed_cost_agent

DAY = 86400


async def get_totals(engine, seconds=DAY, metrics=None):
    metrics = metrics or MetricsReader(engine.store)
    await metrics.aggregate_new_runs()
    groupings = (
        await metrics.get_series_by_tool(TimeWindow.from_last_seconds(seconds)),
        await metrics.get_series_by_mode(TimeWindow.from_last_seconds(seconds)),
    )
    return [{name: series.total for name, series in grouping.items()} for grouping in groupings]


async def test_rates_count_each_outcome_for_its_tool_and_mode(store):
    async with Engine(look, often, store=store) as engine:
        for arguments in ({"number": 1}, {"number": 2}, {"number": -1}, {"nmber": 1}):
            await engine.call("look", arguments, mode="loop")
        await engine.call("often", {"times": 6})
        for name in ("made_up", "*"):
            await engine.call(name)
        tools, modes = await get_totals(engine)
    assert set(tools) == {"look", "often", UNKNOWN_TOOL}
    assert (tools["look"].calls, tools["look"].success_rate, tools["look"].invalid_rate) == (10, 0.8, 0.1)
    assert (tools["look"].calls_per_task, tools["often"].calls_per_task) == (2, 6)
    assert (modes["loop"].tasks, modes["loop"].success_rate, modes["loop"].invalid_rate) == (4, 0.5, 0.25)
    assert (modes["direct"].tasks, modes[ALL].tasks) == (3, 7)


async def test_invalid_argument_is_not_counted_for_parent_calls(store, tmp_path):
    flow = {"name": "flow", "input": {"given": {}}, "steps": {"only": {"call": "look", "with": {"number": "=given"}}}}
    (tmp_path / "flow.yaml").write_text(json.dumps(flow))
    async with Engine(look, Workflows(tmp_path / "flow.yaml"), store=store) as engine:
        await engine.call("flow", {"given": "one"}, mode="workflow")
        await engine.call("flow", {})
        await engine.call("call_tool", {"name": "look", "arguments": {}}, mode="search")
        tools, modes = await get_totals(engine)
    assert [tools[name].invalid for name in ("look", "flow", "call_tool")] == [2, 1, 0]
    assert [(modes[name].calls, modes[name].invalid) for name in ("workflow", "search")] == [(2, 1), (1, 1)]


async def test_run_read_in_batches_counts_as_one_task(store, monkeypatch):
    monkeypatch.setattr(aggregation, "CALLS_PER_STEP", 4)
    async with Engine(look, often, store=store) as engine:
        for times in (1, 11, 3, 13, 2):
            await engine.call("often", {"times": times})
        tools, _ = await get_totals(engine)
    assert (tools["look"].calls, tools["often"].tasks, tools["often"].calls_per_task) == (30, 5, 6)


async def test_turn_cost_is_attributed_to_agent_and_split_across_tools(store):
    async with Engine(look, store=store) as engine:
        await run_fixed_cost_agent(engine)
        tools, modes = await get_totals(engine)
    assert (modes["loop"].tokens, modes["loop"].cost, modes["loop"].calls_per_task) == (220, 1, 2)
    assert (tools["agent"].cost, tools["look"].cost, tools["look"].tokens) == (1, 0.5, 110)


async def test_a_resumed_run_counts_once_and_without_its_wait(store, tmp_path):
    async with Engine(look, create_approval_workflow(tmp_path), store=store) as engine:
        metrics, run_id = MetricsReader(engine.store), (await engine.call("flow")).run_id
        tools, _ = await get_totals(engine, metrics=metrics)
        assert (tools["look"].ok, tools["flow"].calls, tools["flow"].success_rate) == (1, 1, None)
        await backdate_runs(engine, 7200)
        await engine.answer((await engine.store.approvals.pending())[0], True)
        await engine.resume(run_id)
        tools, _ = await get_totals(engine, metrics=metrics)
    assert (tools["look"].calls, tools["flow"].calls, tools["flow"].success_rate) == (1, 1, 1)
    assert tools["flow"].p99 < 3600


async def test_concurrent_readers_count_each_run_once(store, monkeypatch):
    monkeypatch.setattr(rollup, "_RUNS_PER_BATCH", 7)
    async with Engine(look, store=store) as first_engine, Engine(look, store=store) as second_engine:
        for number in range(100):
            await first_engine.call("look", {"number": number})
        await first_engine.store.wait_for_backlog()
        for tools, _ in await asyncio.gather(
            *(get_totals(engine) for engine in (first_engine, second_engine, first_engine))
        ):
            assert tools["look"].calls == 100


async def test_metrics_survive_pruning_with_or_without_prior_query(store):
    async with Engine(look, store=store) as engine:
        await run_fixed_cost_agent(engine)
        await get_totals(engine)
        await run_fixed_cost_agent(engine)
        limits = get_runtime(engine).limits.model_copy(update={"history_size": 1})
        engine.store.flush_records()
        await engine.store.database.run_operation(
            lambda writer: prune_history(writer, limits, even_if_recent=True), TransactionMode.WRITE
        )
        assert await engine.store.history.list_runs() == []
        assert (await get_totals(engine))[1][ALL].cost == 2


async def test_each_window_counts_only_its_calls(store):
    async with Engine(look, store=store) as engine:
        for days in (15, 4, 0.3, 0):
            await engine.call("look", {"number": 1})
            await backdate_runs(engine, days * DAY)
        counts = [(await get_totals(engine, seconds))[0]["look"].calls for seconds in (3600, DAY, 7 * DAY, 30 * DAY)]
    assert counts == [1, 2, 3, 4]


def test_percentiles_of_merged_counters_are_within_error_bound():
    rng, counters = random.Random(3), [CallCounters() for _ in range(7)]
    times = sorted(rng.lognormvariate(-2, 2) for _ in range(5000))
    for seconds in times:
        rng.choice(counters).record_outcome(True, seconds)
    assert sum_counters(counters).p50 == pytest.approx(times[math.ceil(len(times) * 0.5) - 1], rel=0.022)
    assert sum_counters(counters).p99 == pytest.approx(times[math.ceil(len(times) * 0.99) - 1], rel=0.022)


def test_rounding_hides_neither_a_rare_failure_nor_a_small_cost():
    assert [formatting.format_percent(ratio) for ratio in (1, 0.99999, 0.00001, 0)] == ["100%", "99.9%", "0.1%", "0%"]
    assert [formatting.format_dollars(cost) for cost in (0, 0.00042, 1234.5)] == ["$0.00", "$0.00042", "$1,234.50"]
    assert [formatting.format_duration(seconds) for seconds in (0.0123, 0.9999, 86400)] == ["12.3 ms", "1 s", "24 h"]
