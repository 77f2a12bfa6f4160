"""Jinja templates and their filters. HTML and control characters are escaped in every value."""

import time
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import msgspec
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from toolplait.core import formatting
from toolplait.core.json_codec import encode, to_text, truncate_text
from toolplait.dashboard import charts
from toolplait.dashboard.app_state import TemplatePage

_MAX_DISPLAY_LENGTH = 20_000
_STATUS_CLASSES = {
    **dict.fromkeys(("ok", "passed"), "success"),
    **dict.fromkeys(("running", "queued"), "info"),
    **dict.fromkeys(("approval_required", "outcome_unknown", "interrupted", "undone"), "warning"),
    **dict.fromkeys(("cancelled", "skipped", "not_run"), "neutral"),
}


def build_run_url(run_id: str, step: str = "") -> str:
    """Return the URL path of a run's page, with `step` selected."""
    return f"/runs/{quote(run_id, safe='')}" + (f"?{urlencode({'step': step})}" if step else "")


def _format_value(value: Any, untruncated: bool = False) -> str:
    text = value if isinstance(value, str) else msgspec.json.format(encode(value)).decode()
    if untruncated or len(text) <= _MAX_DISPLAY_LENGTH:
        return text
    return f"{text[:_MAX_DISPLAY_LENGTH]}\n… and {len(text) - _MAX_DISPLAY_LENGTH:,} more characters"


def _format_relative_time(timestamp: float) -> str:
    seconds = time.time() - timestamp
    for limit, size, unit in ((3600, 60, "min"), (86400, 3600, "h"), (7 * 86400, 86400, "d")):
        if seconds < limit:
            return "just now" if seconds < 60 else f"{seconds // size:.0f} {unit} ago"
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d}"


def _build_query_string(request: Request, **changes: object) -> str:
    query = {name: value for name, value in {**request.query_params, **changes}.items() if value not in (None, "")}
    return f"?{urlencode(query)}"


def _finalize_value(value: object) -> object:
    # A right-to-left override in an argument could misrepresent an approval request.
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return formatting.escape_control_characters(value)
    return "" if value is None else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("toolplait.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_finalize_value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "format_percent": formatting.format_percent,
    "format_duration": formatting.format_duration,
    "format_number": formatting.format_quantity,
    "format_dollars": formatting.format_dollars,
    "format_json": _format_value,
    "truncate_text": lambda value, limit=120: truncate_text(to_text(value), limit),
    "format_relative_time": _format_relative_time,
    "format_timestamp": lambda timestamp: f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}",
    "get_severity": lambda status: _STATUS_CLASSES.get(status, "danger"),
    "encode_url_component": partial(quote, safe=""),
}
_templates.globals |= {"build_run_url": build_run_url, "charts": charts}


def compile_templates() -> None:
    """Compile and cache every template."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render_page(request: Request, page: TemplatePage, layout_context: Mapping[str, Any]) -> HTMLResponse:
    """Render `page` with `layout_context` as an HTML response."""
    request_context = {
        "path": request.url.path,
        "build_query_url": partial(_build_query_string, request),
        "now": time.time(),
    }
    html = _templates.get_template(page.template).render(**request_context, **layout_context, **page.values)
    # A directory name or a tool description can contain a lone surrogate.
    return HTMLResponse(html.encode(errors="backslashreplace"), page.status)
