"""The MCP tasks extension: a long call returns its run id, and any process on the store can report its status."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import anyio
from mcp import MCPError, Method
from mcp.server import Server
from mcp_types import INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY, ElicitResult, RequestParams
from mcp_types import Result as MCPResult
from pydantic import ConfigDict, Field

from toolplait.calls.run import LOCAL_CALLER, RunOptions
from toolplait.core.errors import ToolError
from toolplait.core.results import Result
from toolplait.engine.engine import get_runtime
from toolplait.serving.elicitation import parse_elicitation_result
from toolplait.serving.input_required import BackgroundRun, InputRequiredHandler, RunFunction, build_input_requests
from toolplait.serving.request_context import MCPRequest, can_elicit, get_request_caller, is_current_protocol
from toolplait.serving.result_encoding import build_call_result
from toolplait.serving.service import ToolService
from toolplait.store.records import RunRecord
from toolplait.transport.jsonrpc import Json

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MS = 500


class _TaskParams(RequestParams):
    """The parameters of the `tasks/*` methods."""

    task_id: str
    input_responses: dict[str, Annotated[ElicitResult | Any, Field(union_mode="left_to_right")]] | None = None


class _AnyResult(MCPResult):
    """An MCP result that allows arbitrary fields."""

    model_config = ConfigDict(extra="allow")


def _has_tasks(request: MCPRequest) -> bool:
    capabilities = request.session.client_capabilities
    return (
        is_current_protocol(request) and capabilities is not None and TASKS_EXTENSION in (capabilities.extensions or ())
    )


class TasksExtension:
    """The handlers of the MCP tasks extension."""

    def __init__(self, service: ToolService, input_handler: InputRequiredHandler) -> None:
        self._service = service
        self._engine = service.engine
        self._input_handler = input_handler

    def register_methods(self, server: Server[Any]) -> None:
        server.extensions[TASKS_EXTENSION] = {}
        for name, handler in (("get", self._get_task), ("update", self._update_task), ("cancel", self._cancel_task)):
            method = Method(f"tasks/{name}", _TaskParams, _AnyResult, name_param="taskId")
            server.add_method(method, partial(self._dispatch_request, handler))

    def get_task_threshold(self, request: MCPRequest) -> float | None:
        """Return the seconds after which a call becomes a task, or None if calls of `request` never become tasks."""
        return self._service.settings.task_after if _has_tasks(request) and self._engine.store.is_durable else None

    async def should_use_worker(self, name: str) -> bool:
        """Return whether `name` is a workflow and a worker is running.

        Only a workflow can be resumed after its process exits.
        """
        is_workflow = get_runtime(self._engine).catalog.entries[name].tool.kind == "workflow"
        return is_workflow and await self._engine.store.has_live_workers()

    async def enqueue_call(self, call: RunFunction, options: RunOptions) -> Result | BackgroundRun:
        queued = await call(**options | {"detach": True, "progress": None})
        if not queued.ok:
            return queued
        with anyio.move_on_after(self._service.settings.task_after):
            if (await self._engine.store.history.wait_for(queued.run_id)).ended is not None:
                return await self._engine.resume(queued.run_id, caller=options.get("caller", LOCAL_CALLER))
        return BackgroundRun(queued.run_id)

    async def build_created_result(self, run_id: str) -> Json:
        return self._serialize_task(await self._engine.store.history.get_run(run_id), "working") | {
            "resultType": "task"
        }

    async def _dispatch_request(
        self,
        handler: Callable[[MCPRequest, RunRecord, _TaskParams], Awaitable[Json]],
        request: MCPRequest,
        params: _TaskParams,
    ) -> Any:
        if not _has_tasks(request):
            error_data: Json = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
            raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {TASKS_EXTENSION}.", error_data)
        run = await self._service.find_run(params.task_id, get_request_caller(request).id)
        # A task's approval requests can be answered in band, so only a run started through MCP counts as a task.
        if run is None or run.via != "mcp":
            raise MCPError(INVALID_PARAMS, "There is no such task.")
        return await handler(request, run, params)

    async def _get_task(self, request: MCPRequest, run: RunRecord, _: _TaskParams) -> Json:
        if run.status == "cancelled":
            return self._serialize_task(run, "cancelled")
        if run.ended is not None or run.status == "outcome_unknown":
            result = await self._engine.resume(run.id, caller=get_request_caller(request))
            adapter = (
                self._service.get_tool_adapter(run.tool)
                if run.tool in get_runtime(self._engine).catalog.entries
                else None
            )
            return self._serialize_task(run, "completed") | {"result": build_call_result(result, adapter)}
        if not (pending := await self._engine.store.approvals.pending(run.id)):
            self._resume_run_if_ready(request, run)
            return self._serialize_task(run, "working")
        if can_elicit(request, self._service.settings):
            requests = build_input_requests({approval.id: approval for approval in pending})
            return self._serialize_task(run, "input_required") | {"inputRequests": requests}
        return self._serialize_task(run, "working") | {"statusMessage": f"It waits for `toolplait approve {run.id}`."}

    async def _update_task(self, request: MCPRequest, run: RunRecord, params: _TaskParams) -> Json:
        approvals = self._engine.store.approvals
        for approval in await approvals.pending(run.id) if can_elicit(request, self._service.settings) else ():
            if isinstance(reply := (params.input_responses or {}).get(approval.id), ElicitResult):
                answer = parse_elicitation_result(reply, approval.form)
                if answer is not None and (
                    validation_error := await self._input_handler.record_answer(approval, answer)
                ):
                    raise MCPError(INVALID_PARAMS, validation_error)
        if not await approvals.pending(run.id):
            self._resume_run_if_ready(request, run)
        return {}

    async def _cancel_task(self, _: MCPRequest, run: RunRecord, __: _TaskParams) -> Json:
        # It may have ended already.
        with suppress(ToolError):
            await self._engine.store.recovery.cancel_run(run.id)
        return {}

    def _resume_run_if_ready(self, request: MCPRequest, run: RunRecord) -> None:
        """Resume `run` if the run's approvals are answered or the owning process has exited.

        Detached runs are recovered by workers.
        """
        should_resume = run.status == "approval_required" or (run.status == "interrupted" and not run.detached)
        if should_resume and not self._service.draining:
            options = RunOptions(caller=get_request_caller(request), detach=run.detached)
            self._input_handler.spawn_run(
                partial(self._engine.resume, run.id), options, can_ask=can_elicit(request, self._service.settings)
            )

    def _serialize_task(self, run: RunRecord, status: str) -> Json:
        created, updated = (
            datetime.fromtimestamp(timestamp, UTC).isoformat() for timestamp in (run.started, run.ended or run.started)
        )
        return {
            "taskId": run.id,
            "status": status,
            "createdAt": created,
            "lastUpdatedAt": updated,
            "ttlMs": int(get_runtime(self._engine).limits.history_age * 1000),
            "pollIntervalMs": _POLL_MS,
        }
