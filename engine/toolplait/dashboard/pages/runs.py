"""The list of runs."""

import math
import re
from dataclasses import fields

from starlette.responses import Response

from toolplait.dashboard.app_state import PageRequest, TemplatePage
from toolplait.dashboard.rendering import build_run_url
from toolplait.engine.engine import get_runtime
from toolplait.modes import MODES
from toolplait.store.metrics.aggregation import DIRECT_MODE
from toolplait.store.records import UNFINISHED_STATUSES
from toolplait.store.run_search import RunFilter, search_runs

_RUNS_PER_PAGE = 50
_RUN_ID = re.compile(r"[0-9a-f]{20}")


async def show_runs(page_request: PageRequest) -> TemplatePage | Response:
    """Return the list of matching runs, or redirect to a run if the tool filter is a run id."""
    run_filter = RunFilter(**{field.name: page_request.get_query_parameter(field.name) for field in fields(RunFilter)})
    if (
        _RUN_ID.fullmatch(run_filter.tool)
        and run_filter.tool not in get_runtime(page_request.state.engine).catalog.entries
    ):
        return page_request.build_redirect(build_run_url(run_filter.tool))
    before = page_request.get_query_number("before", math.inf)
    search_result = await search_runs(page_request.state.store, run_filter, min(before, 1e12), _RUNS_PER_PAGE)
    values = {
        "search_result": search_result,
        "run_filter": run_filter,
        "is_filtered": run_filter != RunFilter(),
        "is_first_page": before == math.inf,
        "search_timed_out": search_result.before is not None and len(search_result.runs) < _RUNS_PER_PAGE,
        "statuses": ("ok", "failed", "cancelled", *UNFINISHED_STATUSES),
        "modes": (*MODES, DIRECT_MODE),
        "tools": list(get_runtime(page_request.state.engine).catalog.entries)[:2000],
    }
    return TemplatePage("runs.html", values)
