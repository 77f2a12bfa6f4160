"""Find the workflow inputs that flow into secret fields of tools."""

from collections.abc import Iterator

from toolplait_workflows.model import ValueNode, Workflow, WorkflowStep
from toolplait_workflows.tool_metadata import ToolFinder


def find_secret_inputs(workflow: Workflow, find_tool: ToolFinder) -> frozenset[str]:
    """Return the inputs of `workflow` that are marked secret or flow into a tool's secret field."""
    fields = workflow.inputs.schema.get("properties", {})
    marked = {name for name, field in fields.items() if field.get("writeOnly") or field.get("format") == "password"}
    source_slots: dict[str, set[str]] = {}
    stack: list[str] = []
    for step in workflow.body.iterate_steps():
        source_slots.setdefault(step.symbol.slot, set()).update(_iterate_source_slots(step))
        if step.loop is not None:
            source_slots |= {symbol.slot: set(step.loop.items.uses) for symbol in step.loop.names}
        if step.tool and (tool := find_tool(step.tool)) is not None and tool.secret_fields:
            for value in filter(None, (step.arguments, step.again.arguments if step.again else None)):
                stack += _iterate_secret_slots(value.root, tool.secret_fields, in_secret_field=False)
    secret_slots: set[str] = set()
    while stack:
        if (slot := stack.pop()) not in secret_slots:
            secret_slots.add(slot)
            stack += source_slots.get(slot, ())
    return frozenset(marked | (secret_slots & fields.keys()))


def _iterate_source_slots(step: WorkflowStep) -> Iterator[str]:
    """Yield the slots that the value of `step` derives from. A tool result does not derive from its arguments."""
    step_value = step.operand if step.kind == "value" else step.block.output if step.block else None
    for value in filter(None, (step_value, step.keep, step.fallback)):
        yield from value.uses
    if step.block is not None and step.block.output is None and step.block.steps:
        yield step.block.steps[-1].symbol.slot


def _iterate_secret_slots(value_node: ValueNode, fields: frozenset[str], in_secret_field: bool) -> Iterator[str]:
    if isinstance(value_node.children, dict):
        for name, child in value_node.children.items():
            yield from _iterate_secret_slots(child, fields, in_secret_field or name in fields)
    elif value_node.children is not None:
        for child in value_node.children:
            yield from _iterate_secret_slots(child, fields, in_secret_field)
    elif not value_node.literal and (in_secret_field or any(field in value_node.node.text for field in fields)):
        # An expression that contains a secret field's name may be building the object that holds it.
        yield from (symbol.slot for symbol in value_node.names.values())
