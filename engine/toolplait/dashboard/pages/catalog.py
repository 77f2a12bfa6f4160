"""The catalog page, the tool page, and the form that calls a tool."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import Response

from toolplait.calls.catalog_entry import CatalogEntry
from toolplait.calls.context import Context
from toolplait.calls.run import Caller
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.results import Result
from toolplait.dashboard.app_state import PageRequest, TemplatePage
from toolplait.dashboard.forms import build_form_fields, parse_form_values, parse_json
from toolplait.dashboard.pages.metrics import build_mode_rows, get_time_range
from toolplait.dashboard.rendering import build_run_url
from toolplait.engine.engine import get_runtime
from toolplait.store.metrics.aggregation import ALL
from toolplait.store.metrics.queries import TimeSeries

_OPERATOR = Caller("operator")
_TOOLS_PER_PAGE = 100
_SEARCH_LIMIT = 30


async def show_catalog(page_request: PageRequest) -> TemplatePage:
    """Return the catalog page, filtered by the search query and the source."""
    engine, query, source = (
        page_request.state.engine,
        page_request.get_query_parameter("q"),
        page_request.get_query_parameter("source"),
    )
    entries = get_runtime(engine).catalog.entries
    names = list(entries)
    if query:
        # Search matches only whole words of tools that a model may use, so also match every tool name by substring.
        ranked = [tool.name for tool in await engine.search(query, _SEARCH_LIMIT)]
        names = list(dict.fromkeys([*ranked, *(name for name in entries if query.lower() in name.lower())]))
    matches = [entries[name] for name in names if name in entries and source in ("", entries[name].tool.source)]
    findings, page = await page_request.state.get_lint_findings(), int(page_request.get_query_number("page"))
    values = {
        "entries": matches[page * _TOOLS_PER_PAGE : (page + 1) * _TOOLS_PER_PAGE],
        "tool_count": len(matches),
        "page": page,
        "has_more": len(matches) > (page + 1) * _TOOLS_PER_PAGE,
        "query": query,
        "source": source,
        "sources": sorted({entry.tool.source for entry in entries.values()}),
        "is_lint_complete": findings is not None,
        "finding_counts": Counter((finding.tool, finding.level) for finding in findings or ()),
        "catalog_findings": [finding for finding in findings or () if finding.tool not in entries],
    }
    return TemplatePage("catalog.html", values)


async def show_tool(page_request: PageRequest, problem: str | None = None) -> TemplatePage:
    """Return the page of one tool, with its definition, metrics and call form."""
    state, name, values = page_request.state, page_request.get_path_parameter("name"), get_time_range(page_request)
    entry = get_runtime(state.engine).catalog.entries.get(name)
    modes = await state.metrics.get_series_by_mode(values["window"], name)
    # An agent or a removed tool has metrics but no definition.
    if name == ALL or (entry is None and len(modes) == 1 and not page_request.get_query_parameter("range")):
        raise ConfigError(
            str(
                get_runtime(state.engine).catalog.build_missing_tool_error(
                    name, get_runtime(state.engine).catalog.entries
                )
            )
        )
    findings, mode = await state.get_lint_findings(), page_request.get_query_parameter("mode") or ALL
    values |= {
        "name": name,
        "entry": entry,
        "fields": build_form_fields(entry.tool.input_schema, entry.secret_fields) if entry else [],
        "findings": None if findings is None else [finding for finding in findings if finding.tool == name],
        "mode": None if mode == ALL else mode,
        "series": modes.get(mode, TimeSeries()),
        "modes": build_mode_rows(modes),
        "form_values": page_request.form,
        "error_message": problem,
    }
    return TemplatePage("tool.html", values, 422 if problem else 200)


def _parse_arguments(page_request: PageRequest, entry: CatalogEntry) -> Any:
    json_text = page_request.form.get("json", "").strip()
    json_arguments = parse_json("Arguments as JSON", json_text) if json_text else {}
    if not isinstance(json_arguments, dict):
        raise ConfigError('The arguments must be a JSON object, such as {"name": "text"}.')
    return json_arguments | parse_form_values(entry.tool.input_schema, page_request.form)


class _RunIdObserver:
    """An observer that records the id of a run as soon as it starts."""

    value: str | None = None

    def started(self, call: Context) -> None:
        self.value = call.run_id

    def finished(self, call: Context, result: Result | None) -> None:
        pass


async def call_tool_from_form(page_request: PageRequest) -> TemplatePage | Response:
    """Call a tool with the submitted arguments, and redirect to its run."""
    state, name = page_request.state, page_request.get_path_parameter("name")
    if (entry := get_runtime(state.engine).catalog.entries.get(name)) is None:
        raise get_runtime(state.engine).catalog.build_missing_tool_error(name, state.engine.tools)
    try:
        # Also validate here, so that invalid input keeps the form filled in and is not counted in the tool's metrics.
        arguments = entry.validator.validate_arguments(_parse_arguments(page_request, entry))
    except (ConfigError, ToolError) as error:
        return await show_tool(page_request, str(error))
    observer = _RunIdObserver()
    future = state.start_run(
        partial(state.engine.call, name, arguments, caller=_OPERATOR, via="ui", observers=[observer])
    )
    while not (await asyncio.wait([future], timeout=1))[0]:
        # A read is recorded only once it has ended.
        with suppress(ConfigError):
            return page_request.build_redirect(
                build_run_url((await state.store.history.get_run(observer.value or "")).id)
            )
    return page_request.build_redirect(build_run_url(future.result().run_id))
