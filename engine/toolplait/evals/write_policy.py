"""The policy for which real writes a case may make."""

from toolplait.calls.runtime import CallRuntime
from toolplait.core.tool import Tool
from toolplait.evals.cases import EvalCase
from toolplait.evals.tool_resolution import find_matching_tools, resolve_leaf_tools


def can_write(case: EvalCase, allow_writes: bool) -> bool:
    """Return whether `case` may make any real write."""
    return not case.read_only and (allow_writes or bool(case.reset))


def get_write_policy_error(runtime: CallRuntime, case: EvalCase, tool: Tool, allow_writes: bool) -> str | None:
    """Return the reason why `case` may not call the write `tool`, or None.

    A reset applies only to the tools that `case` names.
    """
    if case.read_only:
        return f"{tool.name} writes, and this case is read_only. Mock it, or remove read_only."
    if allow_writes:
        return None
    if not case.reset:
        return (
            f"{tool.name} makes real writes, and nothing undoes them. Add a `reset`, `mock` it, or pass --allow-writes."
        )
    declared_tools = [
        *case.expected_tools,
        *(name for pattern in case.may_call for name in find_matching_tools(runtime, pattern)),
    ]
    if tool.name in resolve_leaf_tools(runtime, declared_tools):
        return None
    return (
        f"{tool.name} writes, and its case does not name it. If the reset undoes it, add it to `may_call`. "
        "Otherwise `mock` it, or pass --allow-writes."
    )
