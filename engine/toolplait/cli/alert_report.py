"""The implementation of `toolplait runs --alerts`."""

from toolplait.alerts.rules import find_alerts
from toolplait.alerts.thresholds import load_effective_thresholds
from toolplait.cli.output import print_json, print_table
from toolplait.core.formatting import format_duration
from toolplait.engine.engine import Engine
from toolplait.store.metrics.queries import MetricsReader


async def print_alerts(engine: Engine, as_json: bool) -> int:
    """Print the firing alerts. Return exit code 1 if any alert is firing, and otherwise 0."""
    metrics, settings = MetricsReader(engine.store), await load_effective_thresholds(engine)
    await metrics.aggregate_new_runs()
    alerts = await find_alerts(engine, metrics, settings)
    if as_json:
        print_json({"ok": not alerts, "window": settings.window, "alerts": alerts})
    elif alerts:
        print_table(
            ("alert", f"in the last {format_duration(settings.window)}"),
            [(alert.alert, alert.message) for alert in alerts],
        )
    else:
        print(f"No alerts in the last {format_duration(settings.window)}.")
    return int(bool(alerts))
