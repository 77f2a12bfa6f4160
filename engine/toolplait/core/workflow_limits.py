"""Convert the engine's limits to workflow limits."""

from toolplait_workflows.limits import WorkflowLimits

from toolplait.core.limits import EngineLimits


def build_workflow_limits(limits: EngineLimits) -> WorkflowLimits:
    """Return the workflow and expression limits from the engine's `limits`."""
    return WorkflowLimits(
        size=limits.workflow_size,
        nesting=limits.workflow_nesting,
        expanded_size=limits.workflow_expanded_size,
        expression_length=limits.expression_length,
        expression_time=limits.expression_time,
        value_size=limits.value_size,
        held_size=limits.held_size,
    )
