"""Pending operator actions: approval requests to answer, outcomes to settle and runs to resume."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec import UNSET
from starlette.responses import Response

from toolplait.calls.approve import Answer
from toolplait.core.errors import ConfigError, ToolError
from toolplait.dashboard.app_state import DashboardState, PageRequest, TemplatePage
from toolplait.dashboard.forms import FormField, build_form_fields, parse_form_values, parse_json
from toolplait.dashboard.rendering import build_run_url
from toolplait.store.approvals import should_resume_after_answer
from toolplait.store.pending_actions import list_stopped_runs
from toolplait.store.records import Approval, CallRecord, RunRecord

_MAX_DISPLAYED = 25
# Finding a run's unsettled calls reads all of its calls, so a longer run is scanned only on request.
_MAX_CALLS_TO_SCAN = 1000
# Long enough for most runs to finish, so that the next page shows their result.
_RESUME_TIMEOUT = 2.0


@dataclass(slots=True)
class PendingActions:
    """The approval requests, unsettled calls and stopped runs that need an operator."""

    approvals: list[tuple[Approval, list[FormField]]] = field(default_factory=list)
    unsettled_calls: list[CallRecord] = field(default_factory=list)
    # Stopped runs that are too long to scan, and those that only need to be resumed.
    unscanned_runs: list[RunRecord] = field(default_factory=list)
    resumable_runs: list[RunRecord] = field(default_factory=list)

    def add_approvals(self, approvals: list[Approval]) -> None:
        self.approvals += [
            (approval, build_form_fields(approval.form or {})) for approval in approvals[:_MAX_DISPLAYED]
        ]

    async def add_stopped_run(self, state: DashboardState, run: RunRecord, force_scan: bool = False) -> None:
        if run.calls > _MAX_CALLS_TO_SCAN and not force_scan:
            self.unscanned_runs.append(run)
            return
        # It may have been resumed since it was listed.
        with suppress(ToolError):
            unsettled_calls = await state.store.recovery.list_unsettled_calls(run.id)
            self.unsettled_calls += unsettled_calls[:_MAX_DISPLAYED]
            self.resumable_runs += [] if unsettled_calls else [run]


async def collect_pending_actions(state: DashboardState, run: RunRecord, *, force_scan: bool) -> PendingActions:
    """Return the pending actions of `run`. With `force_scan`, scan the calls of `run` regardless of the call count."""
    actions = PendingActions()
    actions.add_approvals(await state.store.approvals.pending(run.id))
    if run.status in ("interrupted", "outcome_unknown") or (
        run.status == "approval_required" and not actions.approvals
    ):
        await actions.add_stopped_run(state, run, force_scan)
    return actions


async def show_pending_actions(page_request: PageRequest) -> TemplatePage:
    """Return the page of pending actions."""
    state, actions = page_request.state, PendingActions()
    approvals, stopped = await state.store.approvals.pending(), await list_stopped_runs(state.store)
    actions.add_approvals(approvals)
    for run in stopped[:_MAX_DISPLAYED]:
        await actions.add_stopped_run(state, run)
    omitted_count = sum(max(len(items) - _MAX_DISPLAYED, 0) for items in (approvals, stopped))
    return TemplatePage("pending_actions.html", {"pending_actions": actions, "remaining_count": omitted_count})


def _redirect_to_previous_page(page_request: PageRequest, run_id: str, notice: str, tone: str = "success") -> Response:
    return page_request.build_redirect(
        "/waiting" if page_request.form.get("from") == "/waiting" else build_run_url(run_id), notice, tone
    )


async def _resume_run_and_redirect(page_request: PageRequest, run: RunRecord, confirmation: str) -> Response:
    future = page_request.state.start_run(partial(page_request.state.engine.resume, run.id, detach=run.detached))
    await asyncio.wait([future], timeout=_RESUME_TIMEOUT)
    if not future.done() or (future.result().ok and run.detached):
        return _redirect_to_previous_page(page_request, run.id, f"{confirmation} The run continues.")
    if (error := future.result().error) is None:
        return _redirect_to_previous_page(page_request, run.id, f"{confirmation} The run has finished.")
    # Only the stored error message is redacted, so it is displayed on the run's page instead.
    if (
        error.code in ("unavailable", "conflict")
        and (await page_request.state.store.history.get_run(run.id)).ended is None
    ):
        hint = f"`toolplait resume {run.id}` prints the reason."
        return _redirect_to_previous_page(
            page_request, run.id, f"{confirmation} The run cannot resume yet ({error.code}). {hint}", "warning"
        )
    return _redirect_to_previous_page(
        page_request, run.id, f"{confirmation} The run has stopped with {error.code}.", "warning"
    )


async def answer_approval(page_request: PageRequest) -> Response:
    """Record the submitted answer to an approval request, and resume the requesting run if it can be resumed."""
    engine, store = page_request.state.engine, page_request.state.store
    approval = await store.approvals.get_approval(page_request.get_path_parameter("id"))
    if approval is None:
        raise ConfigError("This approval request was already answered, or has expired.")
    if page_request.form.get("answer") not in ("approve", "decline"):
        raise ConfigError("The form must have answer=approve or answer=decline.")
    approved = page_request.form["answer"] == "approve"
    try:
        answer_value: Answer = (
            parse_form_values(approval.form, page_request.form) if approved and approval.form is not None else approved
        )
        await engine.answer(approval, answer_value)
    except (ConfigError, ToolError) as error:
        return _redirect_to_previous_page(page_request, approval.run_id, f"Nothing was answered. {error}", "danger")
    confirmation = "Approved." if approved else "Declined."
    try:
        run = await store.history.get_run(approval.run_id)
    except ConfigError:
        return page_request.build_redirect("/waiting", confirmation)
    # No caller will repeat a call that was started from the dashboard.
    is_dashboard_call = run.via == "ui" and run.status == "approval_required"
    if (
        is_dashboard_call or should_resume_after_answer(run, [approval], approved)
    ) and not await store.approvals.pending(run.id):
        return await _resume_run_and_redirect(page_request, run, confirmation)
    is_repeatable = approved and approval.repeatable and run.status != "running"
    return _redirect_to_previous_page(
        page_request, run.id, f"{confirmation} The same call is now approved, once." if is_repeatable else confirmation
    )


async def settle_call(page_request: PageRequest) -> Response:
    """Record whether a write took effect, and resume its run if no unsettled call remains."""
    store, run_id, step = (
        page_request.state.store,
        page_request.get_path_parameter("id"),
        page_request.form.get("step", ""),
    )
    if page_request.form.get("happened") not in ("yes", "no"):
        raise ConfigError("The form must have happened=yes or happened=no.")
    happened, text = page_request.form["happened"] == "yes", page_request.form.get("result", "").strip()
    try:
        result = parse_json("The result", text) if happened and text else UNSET
        await store.recovery.settle_call(run_id, step, happened=happened, result=result)
    except (ConfigError, ToolError) as error:
        return _redirect_to_previous_page(page_request, run_id, f"Nothing was settled. {error}", "danger")
    run = await store.history.get_run(run_id)
    if run.ended is None and not await store.recovery.list_unsettled_calls(run_id):
        return await _resume_run_and_redirect(page_request, run, "Settled.")
    return _redirect_to_previous_page(page_request, run_id, "Settled.")


async def resume_run(page_request: PageRequest) -> Response:
    """Resume the run in the request path."""
    return await _resume_run_and_redirect(
        page_request, await page_request.state.store.history.get_run(page_request.get_path_parameter("id")), "Resumed."
    )


async def cancel_run(page_request: PageRequest) -> Response:
    """Cancel the run in the request path."""
    await page_request.state.store.recovery.cancel_run(page_request.get_path_parameter("id"))
    return _redirect_to_previous_page(
        page_request, page_request.get_path_parameter("id"), "Cancelled. Its writes are not undone."
    )
