"""`tools/list` and `tools/call`."""

from functools import partial
from typing import Any

from mcp_types import CallToolRequestParams, PaginatedRequestParams

from toolplait.calls.approve import Answer
from toolplait.calls.run import Caller, RunOptions, generate_id
from toolplait.core.errors import StoreError, ToolError
from toolplait.core.json_codec import compute_digest
from toolplait.core.results import Result, ToolFailure
from toolplait.engine.engine import get_runtime
from toolplait.serving.elicitation import send_elicitation
from toolplait.serving.input_required import (
    BackgroundRun,
    InputRequiredHandler,
    PendingApprovals,
    build_approval_elicitation,
)
from toolplait.serving.pagination import build_page
from toolplait.serving.request_context import (
    MCPRequest,
    can_elicit,
    get_request_caller,
    get_stream_id,
    is_current_protocol,
)
from toolplait.serving.result_encoding import build_call_result, build_error_call_result
from toolplait.serving.service import ToolService
from toolplait.serving.tasks import TasksExtension
from toolplait.store.records import Approval
from toolplait.transport.jsonrpc import Json

IDEMPOTENCY_META_KEY = "toolplait/idempotency-key"


class ToolRequestHandler:
    """The handlers of `tools/list` and `tools/call`."""

    def __init__(self, service: ToolService) -> None:
        self._service = service
        self._input_handler = InputRequiredHandler(service)
        self.tasks = TasksExtension(service, self._input_handler)
        self._stdio_session = generate_id()

    def get_input_schema(self, name: str) -> Json | None:
        entry = get_runtime(self._service.engine).catalog.entries.get(name)
        return None if entry is None else entry.tool.input_schema

    async def list_tools(self, request: MCPRequest, params: PaginatedRequestParams) -> Json:
        service = self._service
        tools = service.get_listed_tools(get_request_caller(request))

        def build_listing(name: str) -> Json:
            return service.get_tool_adapter(name).listing | {"description": tools[name].description}

        return build_page("tools", tools, build_listing, params.cursor, service.settings.page_size)

    async def call_tool(self, request: MCPRequest, params: CallToolRequestParams) -> Json:
        caller = get_request_caller(request)
        try:
            adapter = self._service.get_tool_adapter(self._service.resolve_tool(params.name, caller).name)
            outcome = await self._service.run_tracked_call(
                self._execute_call, request, params, self._build_run_options(request, caller)
            )
        except ToolError as error:
            return build_error_call_result(ToolFailure(error.code, error.message, error.retry_after), {})
        except StoreError as error:
            return build_error_call_result(ToolFailure("unavailable", str(error)), {})
        return build_call_result(outcome, adapter) if isinstance(outcome, Result) else outcome

    def _build_run_options(self, request: MCPRequest, caller: Caller) -> RunOptions:
        meta: Any = (request.params or {}).get("_meta") or {}
        token = meta.get("progressToken")
        report_progress = partial(
            request.session.send_progress_notification, token, related_request_id=get_stream_id(request)
        )
        session: str | None = self._stdio_session
        if request.request is not None:
            # Hash the session id, since the raw value would let a reader of the history join the session.
            header = request.request.headers.get("mcp-session-id")
            session = header and compute_digest(header)[:20]
        return self._service.build_run_options(
            caller=caller,
            key=meta.get(IDEMPOTENCY_META_KEY),
            via="mcp",
            session=session,
            progress=None if token is None else report_progress,
        )

    async def _execute_call(
        self, request: MCPRequest, params: CallToolRequestParams, options: RunOptions
    ) -> Result | Json:
        call = partial(self._service.engine.call, params.name, params.arguments)
        can_ask = can_elicit(request, self._service.settings)
        if not is_current_protocol(request):
            return await call(**options | {"approve": partial(self._request_approval, request) if can_ask else None})
        task_threshold = self.tasks.get_task_threshold(request)
        outcome: Result | PendingApprovals | BackgroundRun
        if params.request_state is not None:
            if not self._service.settings.elicit:
                # The state may come from a replica with other settings, or from before a restart.
                raise ToolError("This server accepts answers from its operator only.", code="approval_required")
            # Answers are accepted only with the sealed state that identifies their approval requests.
            outcome = await self._input_handler.continue_run(
                params.request_state, params.input_responses or {}, options, task_threshold
            )
        elif task_threshold is not None and await self.tasks.should_use_worker(params.name):
            outcome = await self.tasks.enqueue_call(call, options)
        elif can_ask or task_threshold is not None:
            outcome = await self._input_handler.start_run_and_wait(
                call, options, task_threshold, can_ask=can_ask, call_identity=(params.name, params.arguments)
            )
        else:
            return await call(**options)
        if isinstance(outcome, BackgroundRun):
            return await self.tasks.build_created_result(outcome.run_id)
        return outcome.to_mcp_result() if isinstance(outcome, PendingApprovals) else outcome

    async def _request_approval(self, request: MCPRequest, approval: Approval) -> Answer | None:
        send_to_client = partial(send_elicitation, request, build_approval_elicitation(approval), approval.form)
        return await self._service.wait_for_user_input(
            send_to_client, get_runtime(self._service.engine).limits.approval_expiry
        )
