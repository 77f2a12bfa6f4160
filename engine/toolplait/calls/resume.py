"""Resume a run from its journal."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from toolplait.calls.context import Context
from toolplait.calls.lifecycle import enqueue_run, execute_run
from toolplait.calls.pipeline import execute_call
from toolplait.calls.policy import check_policy
from toolplait.calls.run import LOCAL_CALLER, Caller, RunOptions, RunState
from toolplait.calls.secret_tracking import redact_result
from toolplait.core.errors import SUSPENDING_CODES, ConfigError, ToolError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.results import Result, ToolFailure
from toolplait.core.tool import Tool
from toolplait.core.write_summary import describe_writes
from toolplait.store.encryption import StoreKeyError
from toolplait.store.journal import RunJournal
from toolplait.store.replay import ReplayState, build_recorded_result

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime

_MAX_LISTED_CALLS = 20


async def resume_run(runtime: CallRuntime, run_id: str, options: RunOptions, by_worker: bool) -> Result:
    """Claim and resume the run `run_id`, or return the stored result if the run has ended."""
    try:
        if "caller" in options and (await runtime.store.history.get_run(run_id)).caller != options["caller"].id:
            raise ToolError(f"Run {run_id} belongs to another caller.", code="denied")
        if options.get("detach"):
            await runtime.store.recovery.mark_run_queued(run_id)
            return await enqueue_run(runtime, run_id)
        replay_state = await runtime.store.recovery.acquire_run(
            run_id, options.get("caller", LOCAL_CALLER).id, only_if_due=by_worker
        )
    except ToolError as error:
        return Result.from_error(run_id, error)
    except StoreKeyError as error:
        return Result(run_id, error=ToolFailure("unavailable", f"Run {run_id} cannot be resumed yet. {error}"))
    if isinstance(replay_state, Result):
        return replay_state
    original_options: RunOptions = {
        "key": replay_state.run.key,
        "caller": options.get("caller") or Caller(replay_state.run.caller, replay_state.scope),
        "session": replay_state.run.session,
        "via": replay_state.run.via,
        "mode": replay_state.run.mode,
        "guard_indirect": replay_state.guard_indirect,
    }
    run = RunState(runtime, options | original_options, run_id)
    run.trace_id, run.secrets = replay_state.run.trace_id, replay_state.secrets
    run.may_discover_secrets |= replay_state.is_encrypted
    root = Context(run, None, replay_state.run.tool, replay_state.calls[""].arguments, "", math.inf)
    root.span_id = replay_state.calls[""].span_id
    run.journal = RunJournal(root, replay_state)
    return await execute_run(root, _continue_run(root, run.journal, replay_state))


async def _continue_run(root: Context, journal: RunJournal, replay_state: ReplayState) -> Result:
    run = root.run
    journal.set_suspended_status(replay_state.run.status)
    if replay_state.unsettled_calls:
        journal.set_suspended_status("outcome_unknown")
        return Result(run.id, error=ToolFailure("outcome_unknown", _describe_unsettled_calls(run, replay_state)))
    try:
        await _restore_tools(run, replay_state)
        if replay_state.run.kind == "workflow" and replay_state.calls[""].attempts:
            # If the pipeline denied it, the run would end with its writes neither undone nor listed.
            root.entry = run.entries[root.name]
            check_policy(root)
    except (ToolError, ConfigError) as error:
        return Result(run.id, error=ToolFailure("unavailable", f"Run {run.id} cannot be resumed yet: {error}"))
    journal.set_suspended_status(None)
    if replay_state.run.kind in ("program", "agent") and replay_state.calls[""].attempts:
        return redact_result(run.secrets, await _finish_open_workflows(root, journal, replay_state))
    return await execute_call(root)


async def _restore_tools(run: RunState, replay_state: ReplayState) -> None:
    """Restore the workflow definitions that `run` started with. A failure does not change the stored run."""
    runtime = run.runtime
    for digest in {call.definition for call in replay_state.open_workflows if call.definition}:
        tools = runtime.restore_workflows(await runtime.store.history.get_definition(digest), runtime)
        run.entries = {**run.entries, **{tool.name: runtime.catalog.build_entry(tool) for tool in tools}}
    if replay_state.run.kind not in ("program", "agent") and replay_state.run.tool not in run.entries:
        raise runtime.catalog.build_missing_tool_error(replay_state.run.tool, ())


async def _finish_open_workflows(root: Context, journal: RunJournal, replay_state: ReplayState) -> Result:
    """Finish the open workflows of a program or agent task that was interrupted and cannot itself be resumed."""
    run, root_record = root.run, replay_state.calls[""]
    placeholder_tool = Tool(
        name=root.name, handler=_raise_unavailable_error, kind="program" if root_record.kind == "program" else "agent"
    )
    root.entry, root.attempts = run.runtime.catalog.build_entry(placeholder_tool), 1
    journal.start_call(root)
    outcomes = [
        (call, await root.call(call.tool, call.arguments, step=call.step[1:])) for call in replay_state.open_workflows
    ]
    for _, outcome in outcomes:
        if outcome.error is not None and outcome.error.code in SUSPENDING_CODES:
            return outcome
    if root_record.status not in {"running", "cancelled", *SUSPENDING_CODES}:
        return next((outcome for _, outcome in reversed(outcomes)), build_recorded_result(root_record))
    workflow_prefixes = tuple(f"{call.step}/" for call, _ in outcomes)
    writes = [write for write in replay_state.writes.get("", []) if not write.step.startswith(workflow_prefixes)] + (
        root.writes or []
    )
    recorded_calls = [call for call in replay_state.calls.values() if call.step and call.kind not in ("model", "ask")]
    lines = [
        f"The {root_record.kind} of run {run.id} stopped before its end, and cannot be resumed. Its recorded calls:"
    ]
    status_by_step = {call.step: "ok" if outcome.error is None else outcome.error.code for call, outcome in outcomes}
    for call in (
        replace(call, status=status_by_step.get(call.step, call.status)) for call in recorded_calls[:_MAX_LISTED_CALLS]
    ):
        lines.append(f"- {_describe_call(run, call.tool, call.arguments)}: {call.status}")
    if len(recorded_calls) > _MAX_LISTED_CALLS or not recorded_calls:
        lines.append(f"- and {len(recorded_calls) - _MAX_LISTED_CALLS:,} more" if recorded_calls else "- none")
    has_uncompensated_writes = any(write.state != "undone" for write in writes)
    message = "\n".join(lines) + describe_writes(run.id, run.secrets, writes)
    result = Result(run.id, error=ToolFailure("partial" if has_uncompensated_writes else "code_error", message))
    journal.record_call(root, result)
    return result


async def _raise_unavailable_error(_: dict[str, Any]) -> NoReturn:
    raise ToolError("The program or agent task was interrupted and cannot be executed again.", code="unavailable")


def _describe_call(run: RunState, tool: str, arguments: Any) -> str:
    return f"{tool} {truncate_text(to_text(run.secrets.redact_value(arguments)))}"


def _describe_unsettled_calls(run: RunState, replay_state: ReplayState) -> str:
    calls = "".join(
        f"\n- {_describe_call(run, call.tool, call.arguments)}"
        for call in replay_state.unsettled_calls[:_MAX_LISTED_CALLS]
    )
    completed_writes = [write for write in replay_state.writes.get("", []) if write.state == "done"]
    return (
        f"Run {run.id} stopped while these calls were in flight, so they may or may not have taken effect:{calls}\n"
        f"Verify the outcome, then run `toolplait settle {run.id} --happened` or `--did-not-happen`."
        f"{describe_writes(run.id, run.secrets, completed_writes)}"
    )
