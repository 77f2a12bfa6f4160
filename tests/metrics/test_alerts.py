import json

import pytest
from toolplait import Engine
from toolplait.alerts.rules import find_alerts
from toolplait.config.alerts import AlertsSection
from toolplait.core.errors import ConfigError
from toolplait.core.validation import parse_model
from toolplait.store.metrics.queries import MetricsReader

from tests.metrics.records import backdate_runs, execute_statements
from tests.metrics.shop import look, often, run_fixed_cost_agent
from tests.support.cli import run_cli
from tests.upstreams.support import LOOK, RawServer


async def get_firing_alerts(engine, **settings):
    metrics = MetricsReader(engine.store)
    await metrics.aggregate_new_runs()
    alerts = await find_alerts(engine, metrics, parse_model(AlertsSection, settings, "alerts"))
    return [(alert.alert, alert.tool) for alert in alerts]


@pytest.fixture
async def engine(store):
    async with Engine(look, often, store=store) as opened:
        yield opened


async def test_success_alert_fires_only_below_threshold(engine):
    for number in range(-1, 19):
        await engine.call("look", {"number": number})
    assert await get_firing_alerts(engine) == []
    await engine.call("look", {"number": -1})
    assert await get_firing_alerts(engine) == [("success", "look")]
    for settings in ({"success": "90%"}, {"success": False}, {"min_calls": 22}, {"tools": {"lo*": {"success": 0.5}}}):
        assert await get_firing_alerts(engine, **settings) == []


async def test_invalid_arguments_alert_fires_above_two_percent(engine):
    await engine.call("often", {"times": 49})
    await engine.call("look", {"number": "one"})
    assert await get_firing_alerts(engine) == []
    await engine.call("look", {})
    assert await get_firing_alerts(engine) == [("invalid_arguments", "look")]


async def test_p99_fires_for_a_slow_tool_and_for_an_agent_only_on_request(engine):
    await run_fixed_cost_agent(engine)
    await execute_statements(engine, "UPDATE calls SET latency = 5.5")
    assert await get_firing_alerts(engine) == [("p99", "look")]
    assert await get_firing_alerts(engine, p99="6s", tools={"agent": {"p99": "2s"}}) == [("p99", "agent")]


async def test_p99_does_not_fire_for_calls_just_under_its_threshold(engine):
    await engine.call("often", {"times": 150})
    await execute_statements(engine, "UPDATE calls SET latency = 4.99")
    assert await get_firing_alerts(engine) == []


async def test_calls_per_task_alert_fires_above_twice_the_baseline(engine):
    await engine.call("often", {"times": 3})
    await backdate_runs(engine, 3 * 86400)
    await engine.call("often", {"times": 6})
    assert await get_firing_alerts(engine) == []
    await engine.call("often", {"times": 7})
    assert await get_firing_alerts(engine) == [("calls_per_task", "often")]
    assert await get_firing_alerts(engine, baseline=4) == []


async def test_cost_fires_over_the_budget_of_the_window(engine):
    await run_fixed_cost_agent(engine)
    await backdate_runs(engine, 3 * 3600)
    assert await get_firing_alerts(engine, budget="$0.99") == [("budget", None)]
    assert await get_firing_alerts(engine, budget=1) == await get_firing_alerts(engine, budget=0.99, window="1h") == []


async def test_budget_alert_fires_when_prices_are_unknown(engine):
    await run_fixed_cost_agent(engine)
    await execute_statements(engine, "UPDATE calls SET cost = NULL")
    assert (await get_firing_alerts(engine), await get_firing_alerts(engine, budget=100)) == ([], [("budget", None)])


@pytest.mark.parametrize(("window", "period_margin"), [(4 * 3600, 301), (2 * 86400, 3601), (14 * 86400, 6 * 3600 + 1)])
async def test_window_overshoots_by_at_most_the_smallest_retained_bucket(engine, window, period_margin):
    await engine.call("look", {"number": -1})
    await backdate_runs(engine, window + period_margin)
    assert await get_firing_alerts(engine, window=window) == []
    assert await get_firing_alerts(engine, window=window + 2 * period_margin) == [("success", "look")]


async def test_a_deprecated_tool_fires_once_it_is_used_even_inside_a_composite(store):
    async with Engine(look, often, store=store, tools={"look": {"deprecated": "often"}}) as engine:
        assert await get_firing_alerts(engine) == []
        await engine.call("often", {"times": 1})
        assert await get_firing_alerts(engine) == [("deprecated", "look")]


@pytest.mark.parametrize("pinned", [False, True])
def test_command_exits_1_after_upstream_definition_change(tmp_path, pinned):
    server = RawServer(tmp_path)
    (tmp_path / "toolplait.yaml").write_text(json.dumps({"mcpServers": {"plain": server.entry}, "code": False}))
    server.set_behavior(tools=[LOOK])
    assert run_cli(*(["pin"] if pinned else ["runs", "--alerts"]), cwd=tmp_path).returncode == 0
    server.set_behavior(tools=[LOOK | {"description": "Look elsewhere."}])
    process = run_cli("runs", "--alerts", "--json", cwd=tmp_path)
    assert process.returncode == 1
    assert [(alert["alert"], alert["tool"]) for alert in json.loads(process.stdout)["alerts"]] == [
        ("changed_definition", "plain_look")
    ]


@pytest.mark.parametrize(
    "invalid_settings", [{"success": 95}, {"p99": True}, {"budget": -1}, {"window": "9999d"}, {"p98": 1}]
)
def test_invalid_threshold_error_names_the_key(invalid_settings):
    with pytest.raises(ConfigError, match=next(iter(invalid_settings))):
        parse_model(AlertsSection, invalid_settings, "alerts")
