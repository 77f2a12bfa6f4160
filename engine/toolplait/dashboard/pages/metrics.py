"""The overview page, and the metrics page for tools and modes."""

from typing import Any

from toolplait.alerts.rules import find_alerts
from toolplait.alerts.thresholds import load_effective_thresholds
from toolplait.core.limits import DAY
from toolplait.dashboard.app_state import PageRequest, TemplatePage
from toolplait.store.metrics.aggregation import ALL
from toolplait.store.metrics.queries import TimeSeries, TimeWindow
from toolplait.store.run_search import RunFilter, search_runs

_TIME_RANGES = {"1h": 3600, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_SORT_COLUMNS = ("calls", "success", "p50", "p99", "invalid_rate", "calls_per_task", "tokens", "cost")
_TOOLS_PER_PAGE = 100


def get_time_range(page_request: PageRequest) -> dict[str, Any]:
    """Return the template values for the requested time range, 24h by default."""
    name = (
        page_request.get_query_parameter("range")
        if page_request.get_query_parameter("range") in _TIME_RANGES
        else "24h"
    )
    return {
        "time_range": name,
        "time_ranges": list(_TIME_RANGES),
        "window": TimeWindow.from_last_seconds(_TIME_RANGES[name]),
    }


def build_mode_rows(modes: dict[str, TimeSeries]) -> list[tuple[str, TimeSeries]]:
    """Return the items of `modes` sorted by name, without the total."""
    return sorted((mode, series) for mode, series in modes.items() if mode != ALL)


async def show_overview(page_request: PageRequest) -> TemplatePage:
    """Return the overview page."""
    state, values = page_request.state, get_time_range(page_request)
    modes, tools = (
        await state.metrics.get_series_by_mode(values["window"]),
        await state.metrics.get_series_by_tool(values["window"]),
    )
    failing = sorted((item for item in tools.items() if item[1].total.failed), key=lambda item: -item[1].total.failed)
    values |= {
        "alerts": await find_alerts(state.engine, state.metrics, await load_effective_thresholds(state.engine)),
        "catalog_problems": [problem for problem in state.engine.problems if problem.code != "definition_changed"],
        "series": modes[ALL],
        "modes": build_mode_rows(modes),
        "failing_tools": failing[:8],
        "runs": (await search_runs(state.store, RunFilter(), 1e12, 8)).runs,
    }
    return TemplatePage("overview.html", values)


async def show_metrics(page_request: PageRequest) -> TemplatePage:
    """Return the metrics page."""
    state, values = page_request.state, get_time_range(page_request)
    mode = page_request.get_query_parameter("mode") or ALL
    order = (
        page_request.get_query_parameter("sort")
        if page_request.get_query_parameter("sort") in _SORT_COLUMNS
        else "calls"
    )
    modes, tools = (
        await state.metrics.get_series_by_mode(values["window"]),
        await state.metrics.get_series_by_tool(values["window"], mode),
    )

    def get_sort_key(item: tuple[str, TimeSeries]) -> tuple[bool, float, str]:
        value = getattr(item[1].total, "success_rate" if order == "success" else order)
        return value is None, (value or 0) * (1 if order == "success" else -1), item[0]

    page = int(page_request.get_query_number("page"))
    values |= {
        "mode": None if mode == ALL else mode,
        "sort_key": order,
        "series": modes.get(mode, TimeSeries()),
        "modes": build_mode_rows(modes),
        "tools": sorted(tools.items(), key=get_sort_key)[page * _TOOLS_PER_PAGE : (page + 1) * _TOOLS_PER_PAGE],
        "page": page,
        "has_more": len(tools) > (page + 1) * _TOOLS_PER_PAGE,
    }
    return TemplatePage("metrics.html", values)
