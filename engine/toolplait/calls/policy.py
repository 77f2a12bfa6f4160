"""Stage 3: authorize a call against the tool's settings and the caller's scopes."""

import logging
from typing import TYPE_CHECKING

from toolplait.core.errors import ToolError

if TYPE_CHECKING:
    from toolplait.calls.catalog_entry import CatalogEntry
    from toolplait.calls.context import Context
    from toolplait.calls.run import Caller
    from toolplait.calls.runtime import PolicyMonitor

logger = logging.getLogger("toolplait")


def get_policy_error(entry: CatalogEntry, caller: Caller, *, by_workflow: bool = False) -> ToolError | None:
    """Return the error that denies `caller` the tool of `entry`, or None if the call is allowed."""
    name = entry.tool.name
    if entry.settings.deny:
        return ToolError(f"{name} is denied by the configuration. Do not try it another way.", code="denied")
    if entry.settings.hidden and not by_workflow:
        return ToolError(f"{name} can only be called by workflows. Call a workflow that uses it.", code="denied")
    if not entry.tool.builtin and not caller.can_call(name):
        return ToolError(f"{name} is not among the tools that this caller may use.", code="denied")
    return None


def check_policy(call: Context) -> None:
    """Raise `ToolError` if policy denies `call`, and log a warning if its tool is deprecated."""
    by_workflow = call.parent is not None and call.parent.entry.tool.kind == "workflow"
    if error := get_policy_error(call.entry, call.caller, by_workflow=by_workflow):
        raise error
    if deprecated := call.entry.settings.deprecated:
        hint = f" ({deprecated})" if isinstance(deprecated, str) else ""
        logger.warning("%s is deprecated%s; called by %s in run %s", call.name, hint, call.caller.id, call.run_id)


def check_config(call: Context, monitor: PolicyMonitor) -> None:
    """Raise `ToolError` if the tool of `call` is affected by a file change that this process cannot apply."""
    if (reason := monitor.get_tool_rejection(call.entry.declared)) is None:
        return
    if call.is_resumable:
        # This code suspends the workflow. Any other code would fail it, and its undo steps would be rejected too.
        hint = f"Then continue with `toolplait resume {call.run_id}`."
        raise ToolError(f"{call.name} was not called: {reason} {hint}", code="approval_required", sent=False)
    raise ToolError(f"{call.name} was not called: {reason}", code="unavailable", sent=False)


def recheck_policy(call: Context, monitor: PolicyMonitor) -> None:
    """Check the policy for `call` again, since the config files may have changed during the wait for approval."""
    monitor.apply_changes()
    check_config(call, monitor)
    entry = call.run.runtime.catalog.update_entry(call.entry)
    if entry is not call.entry:
        call.entry = entry
        check_policy(call)
