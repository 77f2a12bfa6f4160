"""The MCP client protocol over one transport, current or legacy: handshake, pagination, progress, elicitation and
notifications.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from importlib import metadata
from itertools import count
from typing import Any, cast

import anyio

from toolplait.core.errors import ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.sources.mcp.elicitation import (
    ElicitationCallback,
    ElicitationTarget,
    current_elicitation_target,
    forward_elicitation,
    handle_elicitation,
)
from toolplait.sources.mcp.transport import VERSION_KEY, ConnectionLostError, Transport, UpstreamRPCError
from toolplait.sources.mcp.watchdog import CURRENT_DELIVERY, ServerWatchdog
from toolplait.transport.jsonrpc import METHOD_NOT_FOUND, Json
from toolplait.transport.result_decoding import MalformedResponseError

logger = logging.getLogger("toolplait")

ProgressCallback = Callable[[float, float | None, str | None], Awaitable[None]]

CURRENT_PROTOCOL_VERSION = "2026-07-28"
_LEGACY_PROTOCOL_VERSIONS = ("2024-10-07", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

_CLIENT_INFO = {"name": "toolplait", "version": metadata.version("toolplait")}
_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}}
_REQUEST_META = {
    VERSION_KEY: CURRENT_PROTOCOL_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": _CAPABILITIES,
}
_LIST_METHODS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "resourceTemplates": "resources/templates/list",
}
_MAX_LIST_ITEMS = 100_000
_MAX_ELICITATION_ROUNDS = 10
_PROGRESS_BACKLOG = 1000


class UpstreamSession:
    """One protocol session with an upstream MCP server."""

    transport: Transport

    def __init__(self, on_notification: Callable[[str, Json], None], redact_value: Callable[[Any], Any]) -> None:
        self.uses_current_protocol = False
        self.watchdog = ServerWatchdog()
        self.capabilities: Json = {}
        self._on_notification = on_notification
        self._redact_value = redact_value
        self._elicitation_targets: dict[ElicitationTarget, None] = {}
        self._progress_handlers: dict[str, Callable[[Json], None]] = {}
        self._progress_tokens = count(1)

    async def perform_handshake(self, protocol: str, probe_timeout: float | None) -> None:
        handshake = None
        if protocol != "legacy":
            with anyio.move_on_after(probe_timeout if protocol == "auto" else None):
                handshake = await self._discover_server()
            if handshake is None and protocol == "modern":
                raise ToolError(
                    f"it does not support protocol version {CURRENT_PROTOCOL_VERSION}. Remove `protocol: modern`."
                )
        if handshake is None:
            try:
                handshake = await self._initialize_legacy_session()
            except UpstreamRPCError:
                # A server that was only slow to start has already adopted the protocol version of the probe.
                if protocol == "legacy" or (handshake := await self._discover_server()) is None:
                    raise
        capabilities = handshake.get("capabilities")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}

    async def _discover_server(self) -> Json | None:
        try:
            result = await self.transport.send_request("server/discover", {"_meta": _REQUEST_META})
        except ToolError as error:
            if isinstance(error, ConnectionLostError) or not error.sent:
                raise
            return None
        versions = result.get("supportedVersions")
        self.uses_current_protocol = isinstance(versions, list) and CURRENT_PROTOCOL_VERSION in versions
        return result if self.uses_current_protocol else None

    async def _initialize_legacy_session(self) -> Json:
        params = {
            "protocolVersion": _LEGACY_PROTOCOL_VERSIONS[-1],
            "capabilities": _CAPABILITIES,
            "clientInfo": _CLIENT_INFO,
        }
        handshake = await self.transport.send_request("initialize", params)
        if (version := handshake.get("protocolVersion")) not in _LEGACY_PROTOCOL_VERSIONS:
            raise ToolError(f"it uses the unsupported protocol version {truncate_text(repr(version), 40)}.")
        self.transport.version = version
        await self.transport.send_notification("notifications/initialized")
        return handshake

    def has_feature(self, capability: str, feature: str) -> bool:
        features = self.capabilities.get(capability)
        return isinstance(features, dict) and features.get(feature) is True

    async def list_items(self, kind: str) -> list[Any]:
        """Fetch all pages of `kind`: `tools`, `prompts`, `resources` or `resourceTemplates`."""
        items: list[Any] = []
        cursors: set[str] = set()
        params: Json = {}
        while True:
            try:
                page = await self.send_request(_LIST_METHODS[kind], params)
            except UpstreamRPCError as error:
                if not params and (error.rpc_code == METHOD_NOT_FOUND or kind not in self.capabilities):
                    return []
                raise
            page_items, cursor = page.get(kind) or [], page.get("nextCursor")
            if not isinstance(page_items, list):
                raise MalformedResponseError(f"its list of {kind} is not a list, but {type(page_items).__name__}")
            items += page_items
            # Go servers send an empty cursor on the last page.
            if cursor is None or cursor == "":
                return items
            if str(cursor) in cursors or len(items) + len(cursors) > _MAX_LIST_ITEMS:
                raise MalformedResponseError(
                    f"its list of {kind} does not end: a page repeats, or it has over {_MAX_LIST_ITEMS:,} items"
                )
            cursors.add(str(cursor))
            params = {"cursor": cursor}

    def build_subscription_filter(self, uris: Collection[str]) -> Json:
        """Return the `subscriptions/listen` filter, which a current-protocol server needs to send notifications."""
        subscription_filter: Json = {
            f"{capability}ListChanged": True
            for capability in _LIST_METHODS
            if self.has_feature(capability, "listChanged")
        }
        return subscription_filter | ({"resourceSubscriptions": list(uris)} if uris else {})

    async def send_request(
        self, method: str, params: Json, ask: ElicitationCallback | None = None, owner: object = None
    ) -> Json:
        if self.uses_current_protocol:
            params = {**params, "_meta": {**params["_meta"], **_REQUEST_META} if "_meta" in params else _REQUEST_META}
            result = await self.transport.send_request(method, params)
            if result.get("resultType", "complete") != "complete":
                result = await self._resolve_input_requests(method, params, result, ask)
        elif ask is None:
            result = await self.transport.send_request(method, params)
        else:
            result = await self._send_request_with_elicitation(method, params, ElicitationTarget(ask, owner or ask))
        self.watchdog.message_count += 1
        # A tool result may be passed to another tool, so it is redacted only when it leaves the run.
        return result if method == "tools/call" else cast(Json, self._redact_value(result))

    async def send_request_with_progress(
        self, method: str, params: Json, ask: ElicitationCallback, owner: object, progress: ProgressCallback
    ) -> Json:
        """Send a request, forward its progress notifications to `progress` in order, and then return the result."""
        token = f"p{next(self._progress_tokens)}"
        reports: deque[Json] = deque(maxlen=_PROGRESS_BACKLOG)
        outcome: list[Json | ToolError] = []
        wake_event = anyio.Event()

        def enqueue_report(report: Json) -> None:
            reports.append(report)
            wake_event.set()

        async def run_request() -> None:
            try:
                meta = {**params.get("_meta", {}), "progressToken": token}
                outcome.append(await self.send_request(method, {**params, "_meta": meta}, ask, owner))
            except ToolError as error:
                outcome.append(error)
            wake_event.set()

        self._progress_handlers[token] = enqueue_report
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run_request)
                while reports or not outcome:
                    if reports:
                        await _forward_progress(self._redact_value(reports.popleft()), progress)
                    else:
                        wake_event = anyio.Event()
                        await wake_event.wait()
        finally:
            del self._progress_handlers[token]
        if isinstance(outcome[0], ToolError):
            raise outcome[0]
        return outcome[0]

    async def _resolve_input_requests(
        self, method: str, params: Json, result: Json, ask: ElicitationCallback | None
    ) -> Json:
        """Answer the input requests in `result` and resend the request until the server returns a complete result."""
        round_count = 0
        if (delivery := CURRENT_DELIVERY.get()) is not None:
            delivery.acknowledged = True
        while (kind := result.get("resultType", "complete")) != "complete":
            input_requests = self._redact_value(result.get("inputRequests") or {})
            if kind != "input_required" or not isinstance(input_requests, dict):
                raise MalformedResponseError(
                    f"its result has an unsupported resultType ({truncate_text(str(kind), 40)})"
                )
            round_count += bool(input_requests)
            if round_count > _MAX_ELICITATION_ROUNDS:
                raise ToolError(f"The server still required input after {_MAX_ELICITATION_ROUNDS} elicitation rounds.")
            retry_params: Json = (
                {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
            )
            for key, input_request in input_requests.items():
                if not isinstance(input_request, dict) or input_request.get("method") != "elicitation/create":
                    raise ToolError("The server requests sampling or roots, which toolplait does not support.")
                elicitation_params = input_request.get("params")
                answer = await forward_elicitation(
                    ask, elicitation_params if isinstance(elicitation_params, dict) else {}, key
                )
                retry_params.setdefault("inputResponses", {})[key] = answer
            if not input_requests:
                await anyio.sleep(0.1)
            try:
                result = await self.transport.send_request(method, params | retry_params)
            except ToolError as error:
                # The server received the earlier rounds.
                error.sent = True
                raise
        return result

    async def _send_request_with_elicitation(self, method: str, params: Json, target: ElicitationTarget) -> Json:
        self._elicitation_targets[target] = None
        token = current_elicitation_target.set(target)
        try:
            result = await self.transport.send_request(method, params)
        except UpstreamRPCError as error:
            raise (target.unanswered_error or error) from None
        finally:
            current_elicitation_target.reset(token)
            del self._elicitation_targets[target]
            for callback in target.on_end:
                callback()
        if target.unanswered_error is not None and result.get("isError"):
            raise target.unanswered_error
        return result

    def handle_notification(self, method: str, params: Json) -> None:
        if method != "notifications/progress":
            self._on_notification(method, self._redact_value(params))
            return
        self.watchdog.message_count += 1
        if (enqueue_report := self._progress_handlers.get(str(params.get("progressToken")))) is not None:
            enqueue_report(params)

    async def handle_request(self, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        if method != "elicitation/create":
            raise UpstreamRPCError(METHOD_NOT_FOUND, f"toolplait does not support {truncate_text(method, 60)}.")
        try:
            return await handle_elicitation(self._elicitation_targets, self._redact_value(params))
        except UpstreamRPCError:
            raise
        except Exception:
            logger.exception("A server's elicitation request could not be forwarded")
            return {"action": "cancel"}


async def _forward_progress(report: Json, progress: ProgressCallback) -> None:
    completed, total, message = report.get("progress"), report.get("total"), report.get("message")
    if isinstance(completed, int | float):
        # A failing progress callback must not fail the call.
        with suppress(Exception):
            total = total if isinstance(total, int | float) else None
            await progress(completed, total, message if isinstance(message, str) else None)
