"""Elicitation in protocol version 2026-07-28, where a request returns `input_required` and a later one has the answer.

Between the two, a workflow or a simple call is suspended in the journal, and any process on the store can resume it. A
program, a `call_tool`, or a tool that requests input mid-call stays in memory and watches the store for its answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio
from mcp_types import ElicitResult

from toolplait.calls.context import Context
from toolplait.calls.run import RunOptions
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.json_codec import decode, to_json
from toolplait.core.results import Result, ToolFailure
from toolplait.engine.engine import get_runtime
from toolplait.serving.elicitation import build_elicitation, parse_elicitation_result
from toolplait.serving.service import ToolService
from toolplait.store.records import Approval

# Above this many in-memory runs, the approval request stays in the store and its run ends `approval_required`.
_MAX_WAITING_RUNS = 1000
_POLL_INTERVAL = 0.25

type RunFunction = Callable[..., Awaitable[Result]]


@dataclass(frozen=True, slots=True)
class PendingApprovals:
    """The approval requests that a run is waiting for."""

    approvals: Sequence[Approval]

    def to_mcp_result(self) -> dict[str, Any]:
        """Return the `input_required` result. The middleware seals the `requestState` field."""
        approvals_by_key: dict[str, Approval] = {}
        for approval in self.approvals:
            key = approval.step.rpartition("/")[2] or "approve"
            approvals_by_key[approval.id if key in approvals_by_key else key] = approval
        state = {
            "run": self.approvals[0].run_id,
            "asked": {key: approval.id for key, approval in approvals_by_key.items()},
        }
        return {
            "resultType": "input_required",
            "inputRequests": build_input_requests(approvals_by_key),
            "requestState": to_json(state),
        }


@dataclass(frozen=True, slots=True)
class BackgroundRun:
    """A stored run that continues without a waiting request."""

    run_id: str


RunOutcome = Result | PendingApprovals | BackgroundRun


def build_approval_elicitation(approval: Approval) -> dict[str, Any]:
    """Return the elicitation parameters for `approval`."""
    return build_elicitation(approval.message, approval.form, None if approval.tool == "ask" else approval.arguments)


def build_input_requests(approvals_by_key: Mapping[str, Approval]) -> dict[str, Any]:
    """Return the `inputRequests` field for `approvals_by_key`."""
    return {
        key: {"method": "elicitation/create", "params": build_approval_elicitation(approval)}
        for key, approval in approvals_by_key.items()
    }


class _ActiveRun:
    """A run that executes in a separate task, so that the run can continue after the originating request ends."""

    def __init__(self, options: RunOptions) -> None:
        self.progress = options.get("progress")
        self.scope = anyio.CancelScope()
        self.run_id = ""
        self.identity: object = None
        self.pending_approval: Approval | None = None
        # The approval requests that suspended the run, and that `resume` returns to.
        self.suspended_approvals: list[Approval] = []
        self.result: Result | None = None
        self._calls: set[Context] = set()
        # Set while the run waits for user input, and after it has ended.
        self.paused = asyncio.Event()
        self.wake_event = asyncio.Event()

    def started(self, call: Context) -> None:
        self._calls.add(call)

    def finished(self, call: Context, result: Result | None) -> None:
        self._calls.discard(call)

    async def persist_run(self) -> bool:
        """Store the run so that other processes can read it.

        Return False if the run has not started, such as while waiting on an idempotency key.
        """
        root = next((call for call in self._calls if call.parent is None), None)
        if root is None or root.run.journal is None:
            return False
        self.run_id = root.run_id
        await root.run.journal.commit_run()
        return True

    def can_suspend(self, approval: Approval) -> bool:
        """Return whether the run can be suspended at `approval` and resumed there.

        Only the root call and a workflow can suspend a run. A `call_tool` without a workflow would end the run as
        failed.
        """
        kinds = {call.entry.tool.kind for call in self._calls if approval.step.startswith(f"{call.step_path}/")}
        return not kinds or kinds - {"relay"} == {"workflow"}

    async def report_progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.progress is not None:
            await self.progress(done, total, message)


class InputRequiredHandler:
    """Manages runs across `input_required` round trips."""

    def __init__(self, service: ToolService) -> None:
        self._service = service
        self._engine = service.engine
        self._waiting_runs: dict[str, _ActiveRun] = {}

    def spawn_run(self, run_function: RunFunction, options: RunOptions, *, can_ask: bool = True) -> _ActiveRun:
        active_run = _ActiveRun(options)
        approve = partial(self._wait_for_approval, active_run) if can_ask else None
        overrides = RunOptions(
            approve=approve, progress=active_run.progress and active_run.report_progress, observers=[active_run]
        )
        get_runtime(self._engine).start_task(
            self._service.run_tracked_call, self._execute_run, active_run, partial(run_function, **options | overrides)
        )
        return active_run

    async def start_run_and_wait(
        self,
        run_function: RunFunction,
        options: RunOptions,
        timeout: float | None,
        *,
        can_ask: bool = True,
        call_identity: object = None,
    ) -> RunOutcome:
        """Start a run, and wait until it ends, requests input or exceeds `timeout` seconds.

        `call_identity` distinguishes calls that share an idempotency key.
        """
        identity = None if options.get("key") is None else (options["caller"].id, options["key"], call_identity)
        for waiting_run in self._waiting_runs.values() if identity and can_ask else ():
            # The engine would block a repeated call on the first one, which is waiting for this client.
            if waiting_run.identity == identity and waiting_run.pending_approval is not None:
                return PendingApprovals([waiting_run.pending_approval])
        active_run = self.spawn_run(run_function, options, can_ask=can_ask)
        active_run.identity = identity
        return await self._wait_for_outcome(active_run, timeout)

    async def continue_run(
        self, state: str, responses: Mapping[str, object], options: RunOptions, timeout: float | None
    ) -> RunOutcome:
        """Record `responses`, and return the run's next outcome. An existing answer is not overwritten."""
        run_id, approval_ids = decode(state).values()
        active_run = self._waiting_runs.get(run_id)
        awaited_approval = active_run and active_run.pending_approval
        unanswered, dismissed = [], None
        for approval in await self._engine.store.approvals.pending(run_id):
            for key in (key for key, approval_id in approval_ids.items() if approval_id == approval.id):
                reply = responses.get(key)
                if not isinstance(reply, ElicitResult):
                    unanswered.append(approval)
                elif (answer := parse_elicitation_result(reply, approval.form)) is None:
                    dismissed = approval
                elif validation_error := await self.record_answer(approval, answer):
                    unanswered.append(replace(approval, message=f"{approval.message}\n\n{validation_error}"))
        if unanswered and not dismissed:
            return PendingApprovals(unanswered)
        if active_run is None:
            return await self._resume_stored_run(run_id, options, timeout, dismissed)
        active_run.progress = options.get("progress")
        if (
            awaited_approval is not None
            and active_run.pending_approval is awaited_approval
            and awaited_approval.id in approval_ids.values()
        ):
            active_run.paused.clear()
            active_run.wake_event.set()
        return await self._wait_for_outcome(active_run, timeout, may_ask=not dismissed)

    async def record_answer(self, approval: Approval, answer: Any) -> str | None:
        """Record `answer` for `approval`. Return the validation error message, or None."""
        try:
            # Another answer may have been recorded first.
            with suppress(ConfigError):
                await self._engine.answer(approval, answer)
        except ToolError as error:
            return error.message
        return None

    async def _execute_run(self, active_run: _ActiveRun, run_function: RunFunction) -> None:
        try:
            with active_run.scope:
                active_run.result = await run_function()
        finally:
            self._waiting_runs.pop(active_run.run_id, None)
            active_run.paused.set()

    async def _wait_for_approval(self, active_run: _ActiveRun, approval: Approval) -> None:
        """Wait for `approval` as the run's approver callback.

        Return None, since the call pipeline reads the answer from the store.
        """
        if self._engine.store.is_durable and active_run.can_suspend(approval):
            active_run.suspended_approvals.append(approval)
            return
        if len(self._waiting_runs) >= _MAX_WAITING_RUNS:
            return

        async def wait_for_answer() -> None:
            async with anyio.create_task_group() as task_group:

                async def watch_store() -> None:
                    await self._engine.store.approvals.wait_for_answer(approval.id)
                    active_run.wake_event.set()

                task_group.start_soon(watch_store)
                await active_run.wake_event.wait()
                task_group.cancel_scope.cancel()

        self._waiting_runs[approval.run_id] = active_run
        active_run.run_id, active_run.pending_approval = approval.run_id, approval
        active_run.wake_event.clear()
        active_run.paused.set()
        try:
            await self._service.wait_for_user_input(wait_for_answer, self._service.settings.answer_wait)
        finally:
            active_run.pending_approval = None
            active_run.paused.clear()

    async def _wait_for_outcome(
        self, active_run: _ActiveRun, timeout: float | None, *, may_ask: bool = True
    ) -> RunOutcome:
        try:
            while not active_run.paused.is_set():
                with anyio.move_on_after(timeout) as timeout_scope:
                    await active_run.paused.wait()
                if timeout_scope.cancelled_caught and not active_run.paused.is_set() and await active_run.persist_run():
                    return BackgroundRun(active_run.run_id)
        except asyncio.CancelledError:
            active_run.scope.cancel()
            raise
        finally:
            active_run.progress = None
        if active_run.pending_approval is not None:
            return PendingApprovals([active_run.pending_approval])
        result = active_run.result or Result(active_run.run_id, error=ToolFailure("internal", "The run was cancelled."))
        needs_approval = result.error is not None and result.error.code == "approval_required"
        return (
            PendingApprovals(active_run.suspended_approvals)
            if needs_approval and may_ask and active_run.suspended_approvals
            else result
        )

    async def _resume_stored_run(
        self, run_id: str, options: RunOptions, timeout: float | None, dismissed: Approval | None
    ) -> RunOutcome:
        """Continue a run that is suspended, finished, or running in another process."""
        history = self._engine.store.history
        try:
            while True:
                if (await history.get_run(run_id)).status != "running":
                    if dismissed:
                        return await self._engine.resume(run_id, **options)
                    outcome = await self.start_run_and_wait(partial(self._engine.resume, run_id), options, timeout)
                    is_conflict = isinstance(outcome, Result) and outcome.error and outcome.error.code == "conflict"
                    if not is_conflict or (await history.get_run(run_id)).status != "running":
                        return outcome
                elif dismissed:
                    message = (
                        f"The approval request was dismissed: "
                        f"{dismissed.message} To approve it, run `toolplait approve {run_id}`."
                    )
                    return Result(run_id, error=ToolFailure("approval_required", message))
                elif pending := await self._engine.store.approvals.pending(run_id):
                    return PendingApprovals(pending)
                elif timeout is not None:
                    return BackgroundRun(run_id)
                with anyio.move_on_after(_POLL_INTERVAL):
                    await history.wait_for(run_id)
        except ConfigError:
            message = f"Run {run_id} has ended, and its result is not stored. Do not repeat the call to get it."
            return Result(run_id, error=ToolFailure("conflict", message))
