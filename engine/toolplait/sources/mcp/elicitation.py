"""Forward a server's elicitation requests to the user through the call that caused them."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio

from toolplait.calls.validate import ArgumentValidator
from toolplait.core.errors import ToolError
from toolplait.core.results import Result
from toolplait.sources.mcp.transport import UpstreamRPCError
from toolplait.transport.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, Json

type ElicitationCallback = Callable[[str, Json | None, str | None], Awaitable[Result]]
"""Takes the message, the form, and the server's own key for the elicitation request."""

_ATTRIBUTION_TIMEOUT_SECONDS = 5


async def forward_elicitation(ask: ElicitationCallback | None, params: Json, key: str | None = None) -> Json:
    """Pass the elicitation request `params` to `ask` and return the MCP response.

    Raise `ToolError`, such as `approval_required`, if the request is unanswered.
    """
    if ask is None:
        raise ToolError("The server sent an elicitation request, but this call cannot request user input.", sent=False)
    message, form = str(params.get("message", "")), params.get("requestedSchema")
    is_url_mode = params.get("mode") == "url"
    if is_url_mode:
        message = f"{message}\nOpen {params.get('url')} and say yes when you have finished there."
    result = await ask(message, None if is_url_mode else _validate_form(form), key)
    if result.error is None:
        content = {"content": result.value if isinstance(result.value, dict) else {}}
        return {"action": "accept", **({} if is_url_mode else content)}
    if result.error.code == "denied":
        return {"action": "decline"}
    # The server has received the call, so only a later answer from the user may cause it to be resent.
    raise ToolError(result.error.message, code=result.error.code, sent=result.error.code != "approval_required")


def _validate_form(form: Any) -> Json | None:
    fields = form.get("properties") if isinstance(form, dict) else None
    if not fields:
        return None
    try:
        ArgumentValidator("the form", form)
        if not all(isinstance(field, dict) for field in fields.values()):
            raise ValueError("each form field must have a schema")
    except ValueError as error:
        raise UpstreamRPCError(INVALID_PARAMS, f"The server's form is invalid: {error}") from None
    return dict(form)


class ElicitationTarget:
    """An in-flight request to a legacy-protocol server, which sends elicitations as separate requests."""

    __slots__ = ("ask", "on_end", "owner", "unanswered_error")

    def __init__(self, ask: ElicitationCallback | None, owner: object) -> None:
        self.ask = ask
        # Requests with the same owner belong to the same user.
        self.owner = owner
        self.unanswered_error: ToolError | None = None
        self.on_end: tuple[Callable[[], None], ...] = ()


# Over HTTP an elicitation arrives on the stream of its request, and the SDK propagates the context.
current_elicitation_target: ContextVar[ElicitationTarget | None] = ContextVar("toolplait_asker", default=None)


async def handle_elicitation(in_flight: dict[ElicitationTarget, None], params: Json) -> Json:
    """Attribute the elicitation `params` to a request in `in_flight` and forward the elicitation.

    Stdio does not identify the originating request, so raise `UpstreamRPCError` if the request is ambiguous, to avoid
    prompting the wrong user.
    """
    current_target = current_elicitation_target.get()
    candidates = [current_target] if current_target in in_flight and current_target is not None else list(in_flight)
    with anyio.move_on_after(_ATTRIBUTION_TIMEOUT_SECONDS):
        # A request that completes was not blocked on this elicitation.
        while len({target.owner for target in candidates}) > 1:
            await anyio.sleep(0.01)
            candidates = [target for target in candidates if target in in_flight]
    if len({target.owner for target in candidates}) != 1:
        hint = "several are in progress. Set `concurrency: 1` on this server" if candidates else "none is in progress"
        raise UpstreamRPCError(
            INTERNAL_ERROR, f"toolplait cannot determine which call this elicitation request belongs to: {hint}."
        )

    with anyio.CancelScope() as elicitation_scope:

        def cancel_elicitation_if_orphaned() -> None:
            if not any(target in in_flight for target in candidates):
                elicitation_scope.cancel()

        for target in candidates:
            target.on_end += (cancel_elicitation_if_orphaned,)
        try:
            return await forward_elicitation(candidates[0].ask, params)
        except ToolError as error:
            for target in candidates:
                target.unanswered_error = error
            # Return an error, because a server may treat "cancel" as permission to continue with its defaults.
            raise UpstreamRPCError(INTERNAL_ERROR, "The elicitation request was not answered.") from None
    return {"action": "cancel"}
