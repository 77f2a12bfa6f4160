"""Forwarding of an upstream's elicitation requests to the client that requested a prompt or a resource."""

from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from mcp_types import ElicitResult

from toolplait.core.json_codec import compute_digest, decode, to_json
from toolplait.core.results import Result, ToolFailure
from toolplait.serving.elicitation import build_elicitation, parse_elicitation_result, send_elicitation
from toolplait.serving.request_context import MCPRequest, can_elicit, is_current_protocol
from toolplait.serving.service import ToolService

if TYPE_CHECKING:
    from toolplait.sources.mcp.source import MCP


class ElicitationRelay:
    """Forwards one prompt or resource request, and relays the upstream's elicitation requests.

    The forwarded request has no side effects, so the current protocol version resends the request with the accumulated
    answers.
    """

    def __init__(self, service: ToolService, request: MCPRequest) -> None:
        self._service = service
        self._request = request
        self._scope = anyio.CancelScope()
        self._input_required_result: dict[str, Any] = {}
        self._replies: dict[str, Any] = {}
        params = request.params or {}
        if is_current_protocol(request) and params.get("requestState") is not None:
            self._replies = decode(params["requestState"])
            if reply := (params.get("inputResponses") or {}).get(self._replies.pop("key")):
                self._replies[self._replies.pop("asked")] = reply

    async def send_request(self, upstream: MCP, params: dict[str, Any]) -> dict[str, Any]:
        with self._scope:
            return {"resultType": "complete"} | await upstream.send_request(
                self._request.method, params, self._request_input
            )
        return self._input_required_result

    async def _request_input(self, message: str, form: dict[str, Any] | None, key: str | None = None) -> Result:
        elicitation, answer = build_elicitation(message, form), None
        if not can_elicit(self._request, self._service.settings):
            return Result("", error=ToolFailure("approval_required", f"This client cannot ask its user: {message}"))
        if not is_current_protocol(self._request):
            send_to_client = partial(send_elicitation, self._request, elicitation, form)
            answer = await self._service.wait_for_user_input(send_to_client, self._service.settings.answer_wait)
        elif reply := self._replies.get(compute_digest(elicitation)):
            answer = parse_elicitation_result(ElicitResult.model_validate(reply), form)
        else:
            key = key or "input"
            self._input_required_result = {
                "resultType": "input_required",
                "inputRequests": {key: {"method": "elicitation/create", "params": elicitation}},
                "requestState": to_json(self._replies | {"key": key, "asked": compute_digest(elicitation)}),
            }
            self._scope.cancel()
            await anyio.sleep_forever()
        if answer is None or answer is False:
            return Result("", error=ToolFailure("denied" if answer is False else "approval_required", "Not answered."))
        return Result("", answer)
