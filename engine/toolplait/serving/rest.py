"""The REST routes: tools and their runs for callers, and approvals for the operator."""

import math
from functools import partial
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from toolplait.calls.run import Caller
from toolplait.core.errors import ConfigError, ErrorCode, ToolError
from toolplait.core.json_codec import decode, encode
from toolplait.core.results import Result
from toolplait.engine.engine import get_runtime
from toolplait.serving.credentials import RequestAuthenticator, get_base_url
from toolplait.serving.openapi import build_openapi_document
from toolplait.serving.security_middleware import RequestRejectedError
from toolplait.serving.service import ToolService
from toolplait.serving.status_codes import HTTP_STATUSES
from toolplait.serving.tool_presentation import has_media
from toolplait.store.approvals import should_resume_after_answer
from toolplait.store.records import RunRecord
from toolplait.telemetry.propagation import trace_http_request


class RESTRoutes:
    """The handlers of the REST routes."""

    def __init__(self, service: ToolService, credentials: RequestAuthenticator) -> None:
        self._service = service
        self._engine = service.engine
        self._credentials = credentials
        self.routes = [
            Route("/tools/{name}", self._handle_call, methods=["POST"]),
            Route("/openapi.json", self._handle_openapi),
            Route("/runs/{id}", self._handle_get_run),
            Route("/runs/{id}/cancel", self._handle_cancel_run, methods=["POST"]),
            Route("/approvals", self._list_approvals),
            Route("/approvals/{id}", self._handle_approval_answer, methods=["POST"]),
        ]

    async def _handle_call(self, request: Request) -> Response:
        # Authenticate first, so that only an authenticated caller's trace is joined.
        handler = partial(self._call_tool, await self._credentials.authenticate_caller(request), request)
        tracing = get_runtime(self._engine).tracing
        return await (
            handler()
            if tracing is None
            else trace_http_request(tracing, handler, "POST", "/tools/{name}", request.headers)
        )

    async def _call_tool(self, caller: Caller, request: Request) -> Response:
        tool = self._service.resolve_tool(request.path_params["name"], caller)
        key = request.headers.get("idempotency-key")
        if key is not None and len(key) > 1 and key[0] == key[-1] == '"':
            # The specification requires quotes around the value, but most clients omit them.
            key = key[1:-1]
        detach = "respond-async" in request.headers.get("prefer", "") or request.query_params.get("detach") == "true"
        options = self._service.build_run_options(caller=caller, key=key, via="rest", detach=detach)
        call = partial(self._engine.call, tool.name, await _read_json_object(request), **options)
        try:
            result = await self._service.run_tracked_call(call)
        except ConfigError as error:
            raise RequestRejectedError(400, "invalid_arguments", f"This server cannot queue a run: {error}") from None
        response = _build_result_response(result)
        if detach and result.ok:
            response.status_code = 202
            response.headers["Location"] = f"{get_base_url(request, self._service.settings)}/runs/{result.run_id}"
        return response

    async def _handle_openapi(self, request: Request) -> Response:
        caller = await self._credentials.authenticate_caller(request)
        server_url = get_base_url(request, self._service.settings)
        return build_json_response(
            build_openapi_document(self._service, caller, server_url, secured=self._credentials.is_required)
        )

    async def _handle_get_run(self, request: Request) -> Response:
        """Return the status and result of a run, such as one that was detached or required approval."""
        run = await self._find_run(request)
        calls = await self._engine.store.history.list_calls(run.id)
        root_call = next((call for call in calls if not call.step), None)
        error = run.error_code and {"code": run.error_code, "message": root_call and root_call.error}
        outcome = {"ok": run.status == "ok", "value": root_call and root_call.result, "error": error, "run_id": run.id}
        if run.status == "ok" and not self._credentials.is_operator(request):
            # The history is redacted, but the run's caller is entitled to the unredacted result.
            result = await self._engine.store.recovery.read_result(run.id, run.caller)
            failure = result.error and {"code": result.error.code, "message": result.error.message}
            outcome |= {"ok": result.ok, "value": result.value, "error": failure}
        return build_json_response({**outcome, "status": run.status, "tool": run.tool})

    async def _handle_cancel_run(self, request: Request) -> Response:
        await self._engine.store.recovery.cancel_run((await self._find_run(request)).id)
        return await self._handle_get_run(request)

    async def _find_run(self, request: Request) -> RunRecord:
        owner = (
            None
            if self._credentials.is_operator(request)
            else (await self._credentials.authenticate_caller(request)).id
        )
        if (run := await self._service.find_run(request.path_params["id"], owner)) is None:
            raise RequestRejectedError(404, "invalid_arguments", "There is no such run of this caller.")
        return run

    async def _list_approvals(self, request: Request) -> Response:
        await self._credentials.require_operator(request)
        return build_json_response(await self._engine.store.approvals.pending())

    async def _handle_approval_answer(self, request: Request) -> Response:
        await self._credentials.require_operator(request)
        body = await _read_json_object(request)
        if body.keys() != {"answer"}:
            raise RequestRejectedError(
                422, "invalid_arguments", 'Send {"answer": true}, false, or the values of the form.'
            )
        approval = await self._engine.store.approvals.get_approval(request.path_params["id"])
        if approval is None:
            raise RequestRejectedError(
                404, "invalid_arguments", "There is no such approval request. GET /approvals lists the pending ones."
            )
        try:
            await self._engine.answer(approval, body["answer"])
        except ConfigError as error:
            raise RequestRejectedError(409, "conflict", str(error)) from None
        approved = body["answer"] is not False
        run = await self._service.find_run(approval.run_id, None)
        should_resume = (
            run is not None and should_resume_after_answer(run, [approval], approved) and not self._service.draining
        )
        if run is not None and should_resume and not await self._engine.store.approvals.pending(run.id):
            get_runtime(self._engine).start_task(
                self._service.run_tracked_call, partial(self._engine.resume, run.id, detach=run.detached)
            )
        return build_json_response({"run_id": approval.run_id, "approved": approved})


def build_json_response(value: object, status: int = 200, media_type: str = "application/json") -> Response:
    """Return a response with `value` encoded as JSON."""
    return Response(encode(value), status, media_type=media_type)


def build_rejection(
    code: ErrorCode, message: str, retry_after: float | None = None, run_id: str | None = None
) -> RequestRejectedError:
    """Return the HTTP error for `code`, with a Retry-After header if `retry_after` is set."""
    headers = {} if retry_after is None else {"Retry-After": str(max(1, math.ceil(retry_after)))}
    return RequestRejectedError(HTTP_STATUSES[code], code, message, headers, run_id)


def _build_result_response(result: Result) -> Response:
    if result.error is not None:
        return build_rejection(
            result.error.code, result.error.message, result.error.retry_after, result.run_id
        ).response
    body = {"ok": True, "value": msgspec.Raw(result.json), "error": None, "run_id": result.run_id}
    return build_json_response({**body, "blocks": result.content_blocks} if has_media(result) else body)


async def _read_json_object(request: Request) -> dict[str, Any]:
    try:
        body = await request.body()
        value = decode(body) if body else {}
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise RequestRejectedError(400, "invalid_arguments", f"The body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ToolError(
            f"The request body must be a JSON object, got {type(value).__name__}.", code="invalid_arguments"
        )
    return value
