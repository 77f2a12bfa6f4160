"""Stage 5: request approval for a tool call, or input for an ask step."""

import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from toolplait.calls.run import generate_id
from toolplait.calls.validate import ArgumentValidator
from toolplait.core import clock
from toolplait.core.errors import StoreError, ToolError
from toolplait.core.json_codec import compute_digest
from toolplait.core.results import Result, ToolFailure
from toolplait.store.prune import PENDING_LIMIT_MESSAGE
from toolplait.store.records import Approval as Approval

if TYPE_CHECKING:
    from toolplait.calls.context import Context

type Answer = bool | Mapping[str, Any]
Approver = Callable[[Approval], Awaitable[Answer | None] | Answer | None]
"""Returns True, False, or form values. None keeps the request pending in the store and suspends the run."""


async def require_approval(call: Context) -> None:
    """Request approval for `call` if the tool's settings or the run require approval.

    Raise `ToolError` unless approval is granted.
    """
    run = call.run
    is_always_required = call.entry.settings.approve
    hidden_from_client = any(ancestor.entry.tool.kind in ("program", "relay") for ancestor in call.iter_ancestors())
    if not is_always_required and not (run.guard_indirect and hidden_from_client):
        return
    async with _serialize_approval_requests(call):
        if is_always_required:
            await _obtain_answer(call, f"Allow {call.name}?", None)
        elif call.name not in run.approved_tools:
            await _obtain_answer(call, f"{call.name} is destructive. Allow it for the rest of this run?", None)
            run.approved_tools.add(call.name)


@asynccontextmanager
async def _serialize_approval_requests(call: Context) -> AsyncIterator[None]:
    """Pause the run's clock, and allow only one approval request of the run at a time."""
    with call.run.pause_clock():
        requested_at = time.monotonic()
        try:
            async with call.run.approval_lock:
                # Ancestors count only the time under the lock, since their requests wait concurrently.
                acquired_at = time.monotonic()
                try:
                    yield
                finally:
                    for ancestor in call.iter_ancestors():
                        ancestor.waited += time.monotonic() - acquired_at
        finally:
            call.waited += time.monotonic() - requested_at


async def request_user_input(call: Context) -> Result:
    """Request the user input that `call.arguments` describes. A resumed run replays the answer from the journal."""
    run, journal = call.run, call.run.journal
    if journal is not None:
        journal.start_call(call)
        if journal.replay_state is not None and (result := journal.replay_state.replay_answer(call)):
            return result
    try:
        async with _serialize_approval_requests(call):
            result = Result(run.id, await _obtain_answer(call, call.arguments["message"], call.arguments.get("form")))
    except ToolError as error:
        result = Result.from_error(run.id, error)
    except StoreError as error:
        return Result(run.id, error=ToolFailure("unavailable", f"The input request could not be stored: {error}"))
    if journal is not None:
        journal.record_answer(call, result)
    return result


def validate_answer(approval: Approval, answer: Answer) -> Answer:
    """Return `answer` with the form's defaults applied. Raise `ToolError` if it is invalid for `approval`."""
    if not isinstance(answer, bool | Mapping):
        raise ToolError(f"The answer must be True, False or a form's values, not {answer!r}.", code="invalid_arguments")
    if answer is False:
        return False
    if approval.form is None:
        if answer is not True:
            raise ToolError(
                "This approval request has no form; answer it with True or False.", code="invalid_arguments"
            )
        return True
    fields = approval.form.get("properties", {})
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return ArgumentValidator("the form", approval.form).validate_arguments(
        defaults | ({} if answer is True else dict(answer))
    )


async def _obtain_answer(call: Context, message: str, form: dict[str, Any] | None) -> Answer:
    run, store = call.run, call.run.runtime.store
    if form is not None:
        run.secrets.register_schema_fields(form)
    if run.journal is not None:
        await run.journal.commit_run()
    # A tool's input request may not identify its subject, so the answer is also bound to that tool's call.
    requesting_call = None if hasattr(call, "entry") or call.is_resumable else call.parent
    subject = (
        call.arguments if requesting_call is None else [call.arguments, requesting_call.name, requesting_call.arguments]
    )
    approval = await store.approvals.open_request(
        Approval(
            id=generate_id(),
            run_id=run.id,
            step=call.step_path,
            caller=run.caller.id,
            tool=call.name,
            arguments=run.secrets.redact_value(call.arguments),
            message=run.secrets.redact_text(message),
            form=form,
            expires=clock.get_time() + run.runtime.limits.approval_expiry,
            repeatable=not call.is_resumable,
        ),
        compute_digest(subject),
        encrypt=run.journal.lease.needs_encryption if run.journal else run.may_discover_secrets or bool(run.secrets),
    )
    answer = approval.answer
    if answer is None:
        provided_answer = run.approver(approval) if run.approver else None
        provided_answer = await provided_answer if inspect.isawaitable(provided_answer) else provided_answer
        answer = await store.approvals.consume_answer(
            approval, None if provided_answer is None else validate_answer(approval, provided_answer)
        )
    if answer is None:
        # A run that has sent writes must stay resumable, whatever the limit.
        can_reject = (
            run.journal is not None and run.journal.replay_state is None and not run.journal.lease.sent_write_count
        )
        if can_reject and await store.exceeds_pending_limit():
            store.approvals.delete_request(approval.id)
            raise ToolError(f"{call.name} was not run: {PENDING_LIMIT_MESSAGE}", code="limit_exceeded", sent=False)
        raise ToolError(_format_approval_instructions(call, approval), code="approval_required")
    if run.journal is None:
        # An unrecorded run has no finalization to delete the approval.
        store.approvals.delete_request(approval.id)
    if answer is False:
        raise ToolError(f"The user declined: {approval.message} Do not try it another way.", code="denied")
    run.secrets.register_values(answer, frozenset(run.secrets.fields))
    return answer


def _format_approval_instructions(call: Context, approval: Approval) -> str:
    prefix = f"Approval is required: {approval.message}"
    if not call.run.runtime.store.is_durable:
        return f"{prefix} No approver is available: pass `approve=` to the engine to prompt, or `store=` to wait."
    next_step = "the run then resumes automatically" if call.is_resumable else "then make the same call again"
    return f"{prefix} The user can run `toolplait approve {call.run_id}`; {next_step}."
