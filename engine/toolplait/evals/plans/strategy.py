"""Select the execution strategy of the scripted model from the available tools."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from toolplait.agent.model import ModelToolDefinitions
from toolplait.core.tool_names import RUN_CODE
from toolplait.evals.plans.actions import ActionGenerator, PlanFailedError, PlannedCall, parse_result
from toolplait.evals.plans.direct_calls import evaluate_arguments, execute_plan_with_calls
from toolplait.evals.plans.plan_schema import PlanRegistry, TaskPlan, WorkflowCall
from toolplait.evals.plans.program_generation import execute_plan_with_programs
from toolplait.evals.plans.workflow_matching import find_matching_workflows
from toolplait.sources.builtin.search_tools import CALL_TOOL, SEARCH_TOOLS

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

# The number of sequential call turns from which a program justifies its extra tokens.
_MIN_PROGRAM_DEPTH = 3


class PlanStrategy:
    """Selects how to execute a plan: a matching workflow if one exists, a program for a loop or a long sequence, and
    otherwise direct calls.
    """

    def __init__(self, engine: Engine, plans: PlanRegistry, definitions: ModelToolDefinitions) -> None:
        self._engine, self._plans, self._tools = engine, plans, engine.tools
        self._published = definitions.by_name
        self._has_call_tool = CALL_TOOL in self._published

    def execute_plan(self, plan: TaskPlan, variables: Mapping[str, Any]) -> ActionGenerator[Any]:
        if not plan.tools:
            return (yield from execute_plan_with_calls(plan, variables, self._tools))
        if workflow_call := self._find_workflow(plan, variables):
            return (yield from self._route_calls([workflow_call.call], self._call_workflow(workflow_call, variables)))
        missing = [name for name in plan.tools if name not in self._published and not self._has_call_tool]
        if RUN_CODE in self._published and (missing or _should_use_program(plan)):
            described = set(re.findall(r"(\w+)\(", self._published[RUN_CODE].description))
            yield from self._search_tools(name for name in plan.tools if name not in described)
            return (yield from execute_plan_with_programs(plan, variables, self._tools))
        if missing:
            raise PlanFailedError(f"No available workflow matches this task, and {missing[0]} is not available.")
        return (yield from self._route_calls(plan.tools, execute_plan_with_calls(plan, variables, self._tools)))

    def _find_workflow(self, plan: TaskPlan, variables: Mapping[str, Any]) -> WorkflowCall | None:
        if plan.workflow is not None:
            return plan.workflow if self._is_workflow_available(plan.workflow.call) else None
        matches = find_matching_workflows(self._engine, plan, variables) if plan.is_workflow_substitutable else ()
        unclaimed = (match for match in matches if match.call not in self._plans.named_workflows)
        return next((match for match in unclaimed if self._is_workflow_available(match.call)), None)

    def _is_workflow_available(self, name: str) -> bool:
        return (
            name in self._tools
            and self._tools[name].kind == "workflow"
            and (self._has_call_tool or name in self._published)
        )

    def _call_workflow(self, workflow_call: WorkflowCall, variables: Mapping[str, Any]) -> ActionGenerator[Any]:
        (reply,) = yield [PlannedCall(workflow_call.call, evaluate_arguments(workflow_call.with_, variables))]
        return workflow_call.answer({**variables, "result": parse_result(workflow_call.call, reply, self._tools)})

    def _route_calls(self, names: Iterable[str], actions: ActionGenerator[Any]) -> ActionGenerator[Any]:
        """Run `actions`, first searching for the unpublished tools in `names` and then calling those through
        `call_tool`.
        """
        yield from self._search_tools(names)
        replies: Any = None
        while True:
            try:
                calls = actions.send(replies)
            except StopIteration as finished:
                return finished.value
            replies = yield [
                call
                if call.name in self._published
                else PlannedCall(CALL_TOOL, {"name": call.name, "arguments": call.arguments})
                for call in calls
            ]

    def _search_tools(self, names: Iterable[str]) -> ActionGenerator[None]:
        """Search for the unpublished tools in `names`: by keywords first, as a model would, then by exact name."""
        unresolved = [name for name in names if name not in self._published]
        for separator in (" ", "_"):
            if not unresolved or SEARCH_TOOLS not in self._published:
                break
            replies = yield [PlannedCall(SEARCH_TOOLS, {"query": name.replace("_", separator)}) for name in unresolved]
            hits = [hit for reply in replies for hit in parse_result(SEARCH_TOOLS, reply, {})["tools"]]
            resolved = {hit["name"] for hit in hits if "signature" in hit or "input_schema" in hit}
            unresolved = [name for name in unresolved if name not in resolved]
        if unresolved:
            raise PlanFailedError(f"{unresolved[0]} is not available, and no search finds it.")


def _should_use_program(plan: TaskPlan) -> bool:
    """Return whether `plan` paginates, loops with no `judge` step, or has a long call sequence with no `judge` step."""
    has_judge = any(step.judge for step in plan.steps.values())
    depth: dict[str, int] = {}
    for name, step in plan.steps.items():
        if step.again or (step.for_ and not has_judge):
            return True
        dependency_depth = max((depth.get(used, 0) for used in step.dependencies), default=0)
        depth[name] = 0 if step.judge else dependency_depth + (step.call is not None)
    return max(depth.values()) >= _MIN_PROGRAM_DEPTH
