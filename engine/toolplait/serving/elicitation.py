"""MCP elicitation requests and responses, including in-request elicitation for protocol versions before 2026."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp_types import ElicitResult
from pydantic import ValidationError

from toolplait.calls.approve import Answer
from toolplait.core.formatting import escape_control_characters
from toolplait.serving.request_context import MCPRequest, get_stream_id

logger = logging.getLogger("toolplait")


def build_elicitation(
    message: str, form: Mapping[str, Any] | None, arguments: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the parameters of an elicitation request.

    A confirmation is a form without fields. `arguments` are those of the call to approve.
    """
    if arguments:
        message = f"{message}\n\n{json.dumps(arguments, indent=2, ensure_ascii=False)}"
    schema = {"type": "object", "properties": {}, **(form or {})}
    return {"mode": "form", "message": escape_control_characters(message), "requestedSchema": schema}


def parse_elicitation_result(reply: ElicitResult, form: Mapping[str, Any] | None) -> Answer | None:
    """Return the answer in `reply`, or None if the user dismissed the dialog."""
    if reply.action == "accept":
        return True if form is None else reply.content or {}
    return False if reply.action == "decline" else None


async def send_elicitation(
    request: MCPRequest, params: Mapping[str, Any], form: Mapping[str, Any] | None
) -> Answer | None:
    """Send an elicitation request within `request`.

    Return the answer, or None if the elicitation is dismissed or fails.
    """
    try:
        reply = await request.session.elicit_form(params["message"], params["requestedSchema"], get_stream_id(request))
    except (MCPError, ValidationError) as error:
        logger.warning("The elicitation request failed: %s", error)
        return None
    return parse_elicitation_result(reply, form)
