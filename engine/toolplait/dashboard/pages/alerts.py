"""The alerts page: active alerts and their thresholds."""

from collections.abc import Mapping

from starlette.responses import Response

from toolplait.alerts.rules import find_alerts
from toolplait.alerts.thresholds import (
    get_configured_thresholds,
    load_effective_thresholds,
    load_threshold_overrides,
    save_threshold_overrides,
)
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import format_dollars, format_duration, format_percent
from toolplait.dashboard.app_state import PageRequest, TemplatePage

# The label and value formatter of each key under `alerts:`.
_THRESHOLDS = {
    "success": ("Success under", format_percent),
    "p99": ("p99 over", format_duration),
    "invalid_arguments": ("Invalid arguments over", format_percent),
    "calls_per_task": ("Calls per task over, in baselines", "{:g}".format),
    "budget": ("Cost in a window over", format_dollars),
    "deprecated": ("A deprecated tool in use", lambda _: "on"),
    "changed_definition": ("A changed upstream definition", lambda _: "on"),
    "window": ("Window", format_duration),
    "baseline_window": ("Baseline, from the time before", format_duration),
    "min_calls": ("Minimum calls to evaluate a tool", str),
}


async def show_alerts(
    page_request: PageRequest, form_values: Mapping[str, str] | None = None, problem: str | None = None
) -> TemplatePage:
    """Return the alerts page, with `form_values` in the threshold fields."""
    engine = page_request.state.engine
    settings, configured = await load_effective_thresholds(engine), get_configured_thresholds(engine)
    if form_values is None:
        form_values = await load_threshold_overrides(engine)
    thresholds = [
        (
            key,
            label,
            "off" if (value := getattr(configured, key)) is None or value is False else format_value(value),
            form_values.get(key),
        )
        for key, (label, format_value) in _THRESHOLDS.items()
    ]
    alerts = await find_alerts(engine, page_request.state.metrics, settings)
    values = {"alerts": alerts, "settings": settings, "thresholds": thresholds, "error_message": problem}
    return TemplatePage("alerts.html", values, 422 if problem else 200)


async def update_thresholds(page_request: PageRequest) -> TemplatePage | Response:
    """Save the submitted thresholds, or show the page again with the validation error."""
    form_values = {key: text for key in _THRESHOLDS if (text := page_request.form.get(key, "").strip().lower())}
    try:
        await save_threshold_overrides(page_request.state.engine, form_values)
    except ConfigError as error:
        return await show_alerts(page_request, form_values, str(error))
    return page_request.build_redirect("/alerts", "Saved. `toolplait runs --alerts` uses these thresholds too.")
