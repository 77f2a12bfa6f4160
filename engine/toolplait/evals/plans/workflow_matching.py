"""Find workflows that implement a plan without being named in it, such as a newly distilled one.

A real model would use the description. The scripted model cannot, so it matches on the tools that the workflow calls.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from toolplait.core.json_codec import encode_canonical
from toolplait.core.tool import Tool
from toolplait.engine.engine import get_runtime
from toolplait.evals.expressions import JSONExpression
from toolplait.evals.plans.actions import normalize_json
from toolplait.evals.plans.plan_schema import TaskPlan, WorkflowCall
from toolplait.evals.tool_resolution import resolve_leaf_tools

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine


def find_matching_workflows(engine: Engine, plan: TaskPlan, variables: Mapping[str, Any]) -> Iterator[WorkflowCall]:
    """Yield the workflows that call exactly the tools of `plan`, have their required inputs, and use all needed
    `variables`.
    """
    required_variables = {name for step in plan.steps.values() for name in step.dependencies if name in variables}
    workflows_by_tools = get_runtime(engine).catalog.get_view(
        "workflows by reach", lambda: _index_by_leaf_tools(engine)
    )
    for workflow in workflows_by_tools.get(frozenset(resolve_leaf_tools(get_runtime(engine), plan.tools)), ()):
        schema, available = workflow.input_schema, _collect_initial_inputs(plan, variables)
        inputs = {name: available[name] for name in schema.get("properties", ()) if name in available}
        used_variables = {name for expression in inputs.values() for name in expression.names}
        if inputs.keys() >= set(schema.get("required", ())) and required_variables <= used_variables:
            yield WorkflowCall.model_construct(call=workflow.name, with_=inputs)


def _index_by_leaf_tools(engine: Engine) -> dict[frozenset[str], list[Tool]]:
    workflows: dict[frozenset[str], list[Tool]] = {}
    for tool in engine.tools.values():
        if tool.kind == "workflow":
            workflows.setdefault(frozenset(resolve_leaf_tools(get_runtime(engine), [tool.name])), []).append(tool)
    return workflows


def _collect_initial_inputs(plan: TaskPlan, variables: Mapping[str, Any]) -> dict[str, JSONExpression]:
    """Return, by name, the task variables and each argument that depends on no result and has a single value."""
    values: dict[str, dict[bytes, JSONExpression]] = {}
    for step in plan.steps.values():
        for name, expression in step.with_.items():
            if expression.names <= variables.keys() - {step.for_ and step.for_.name}:
                values.setdefault(name, {})[encode_canonical(normalize_json(expression(variables)))] = expression
    arguments = {name: variants.popitem()[1] for name, variants in values.items() if len(variants) == 1}
    return {name: JSONExpression.from_value(f"={name}") for name in variables} | arguments
