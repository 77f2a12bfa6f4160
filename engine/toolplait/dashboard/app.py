"""The dashboard's ASGI app: its routes and per-request checks."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolplait.core.errors import ConfigError, StoreError, ToolError
from toolplait.dashboard.app_state import DashboardState, PageRequest, TemplatePage
from toolplait.dashboard.pages import alerts, catalog, metrics, pending_actions, run, runs
from toolplait.dashboard.rendering import compile_templates, render_page
from toolplait.dashboard.sessions import strip_base_path
from toolplait.engine.engine import Engine, get_runtime
from toolplait.serving.credentials import BearerToken
from toolplait.serving.security_middleware import SecurityMiddleware
from toolplait.store.pending_actions import count_pending_actions

type PageHandler = Callable[[PageRequest], Awaitable[TemplatePage | Response]]

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_METRICS_PAGES: dict[str, PageHandler] = {
    "/": metrics.show_overview,
    "/metrics": metrics.show_metrics,
    "/alerts": alerts.show_alerts,
    "/tools/{name}": catalog.show_tool,
}
_RECORD_PAGES: dict[str, PageHandler] = {
    "/runs": runs.show_runs,
    "/runs/{id}": run.show_run,
    "/runs/{id}/json": run.get_call_json,
    "/waiting": pending_actions.show_pending_actions,
}
_SLOW_PAGES: dict[str, PageHandler] = {
    "/tools": catalog.show_catalog,
    "/runs/{id}/distill": run.show_distilled_workflow,
}
_FORM_HANDLERS: dict[str, PageHandler] = {
    "/approvals/{id}": pending_actions.answer_approval,
    "/runs/{id}/settle": pending_actions.settle_call,
    "/runs/{id}/resume": pending_actions.resume_run,
    "/runs/{id}/cancel": pending_actions.cancel_run,
    "/tools/{name}": catalog.call_tool_from_form,
    "/alerts": alerts.update_thresholds,
}
_LOCAL_PATH = re.compile(r"/(?![/\\])[\x21-\x7e]*")


@asynccontextmanager
async def open_dashboard(engine: Engine, operator_token: BearerToken) -> AsyncIterator[tuple[ASGIApp, DashboardState]]:
    """Yield the ASGI app and its state for the open `engine`."""
    state = DashboardState(engine, operator_token)
    compile_templates()
    await state.warm_up_catalog()
    get_runtime(engine).start_task(state.run_aggregation_loop)
    routes = [
        *(
            Route(path, partial(_handle_page_request, state, page))
            for path, page in (_METRICS_PAGES | _RECORD_PAGES | _SLOW_PAGES).items()
        ),
        *(
            Route(path, partial(_handle_page_request, state, form), methods=["POST"])
            for path, form in _FORM_HANDLERS.items()
        ),
        Route("/logout", partial(_handle_page_request, state, _handle_logout), methods=["POST"]),
        Route("/login", partial(_handle_login, state), methods=["GET", "POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Route("/{rest:path}", partial(_handle_page_request, state, _raise_not_found_error)),
    ]
    settings = state.service.settings
    secured_app = SecurityMiddleware(
        Starlette(routes=routes),
        hosts=settings.host_names,
        origins=settings.origins,
        max_body=get_runtime(engine).limits.request_size,
    )
    yield partial(_handle_asgi_request, secured_app), state


async def _handle_asgi_request(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_SECURITY_HEADERS)
        await send(message)

    await app({**scope, "path": strip_base_path(scope["path"])}, receive, send_with_headers)


async def _read_form(request: Request) -> dict[str, str]:
    # A browser sends every line break as CR LF.
    pairs = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


async def _handle_page_request(state: DashboardState, handler: PageHandler, request: Request) -> Response:
    if (session := state.sessions.find_session(request)) is None:
        current_path = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return _render_login_page(request, current_path if request.method == "GET" else "/", None)
    form = await _read_form(request) if request.method == "POST" else {}
    if request.method == "POST" and not session.is_valid_key(form.pop("_key", None)):
        problem = (
            "Nothing was changed: the form lacks this browser's session key. Sign in again, with JavaScript enabled."
        )
        return _render_login_page(request, "/", problem, 403)
    # An auto-refreshing page would repeat a failing reload every few seconds.
    if "x-live" not in request.headers:
        await state.reload_engine()
    uses_metrics = handler in _METRICS_PAGES.values()
    if uses_metrics:
        await state.refresh_metrics()
    is_lagging = uses_metrics and state.is_lagging
    pending_count = 0
    try:
        async with (
            state.metrics.aggregation_lock if uses_metrics or handler in _RECORD_PAGES.values() else nullcontext()
        ):
            page = await handler(PageRequest(state, request, session, form))
            if isinstance(page, Response):
                return page
            pending_count = await count_pending_actions(state.store)
    except (ConfigError, ToolError, StoreError) as error:
        status = 503 if isinstance(error, StoreError) else 409 if form or isinstance(error, ToolError) else 404
        page = TemplatePage("error.html", {"message": str(error)}, status)
    notice = None
    # An auto-refresh would consume the notice without displaying it.
    if "x-live" not in request.headers:
        notice, session.notice = session.notice, None
    project = config.directory.name if (config := get_runtime(state.engine).config) else ""
    layout_context = {
        "flash_message": notice,
        "pending_action_count": pending_count,
        "project": project,
        "base_path": session.base,
    }
    return render_page(request, page, layout_context | {"is_backfilling": is_lagging})


async def _raise_not_found_error(_: PageRequest) -> TemplatePage:
    raise ConfigError("There is no such page.")


def _render_login_page(request: Request, next_path: str, problem: str | None, status: int = 401) -> Response:
    response = render_page(
        request,
        TemplatePage("login.html", {"redirect_path": next_path, "error_message": problem}, status),
        {"base_path": ""},
    )
    response.headers["WWW-Authenticate"] = 'Bearer realm="toolplait"'
    return response


async def _handle_login(state: DashboardState, request: Request) -> Response:
    form = await _read_form(request)
    next_path = form["redirect_path"] if _LOCAL_PATH.fullmatch(form.get("redirect_path", "")) else "/"
    if request.method == "POST":
        if not state.sessions.operator_token.is_token_match(form.get("token", "").strip()):
            return _render_login_page(request, next_path, "That is not the operator token.")
    elif not state.sessions.consume_login_code(request.query_params.get("code", "")):
        # The home page prompts for the token, and the redirect removes the consumed code from the address bar.
        return RedirectResponse("/", 303)
    response = RedirectResponse(state.sessions.base + next_path, 303)
    state.sessions.start_session(response)
    return response


async def _handle_logout(page_request: PageRequest) -> Response:
    response = RedirectResponse(f"{page_request.session.base}/", 303)
    page_request.state.sessions.end_session(page_request.request, response)
    return response
