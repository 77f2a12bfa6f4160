"""Arrange the steps of a workflow IR in blocks: which steps share a `for`, and where each condition is placed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.workflow_ir import LoopRef, StepCondition, StepResultRef, count_common_loops, is_nested_in


@dataclass(eq=False, slots=True)
class LayoutNode:
    """A call, or a loop that contains other nodes."""

    step: int | None = None
    loop: LoopRef | None = None
    children: list[LayoutNode] = field(default_factory=list)
    conditions: list[StepCondition] = field(default_factory=list)
    # Whether its error is collected in the output instead of failing the run.
    collects_errors: bool = False
    name: str = ""

    def list_steps(self) -> list[int]:
        return [node.step for node in self.iter_nodes() if node.step is not None]

    def iter_nodes(self) -> Iterator[LayoutNode]:
        yield self
        for child in self.children:
            yield from child.iter_nodes()


def build_layout(candidate: WorkflowCandidate, writes: set[int]) -> LayoutNode:
    """Return the block tree for `candidate`. `writes` has the indexes of its write steps."""
    root = LayoutNode()
    stack = [root]
    paths = []
    for step_index, step in enumerate(candidate.workflow_ir):
        del stack[_count_shared_loops(candidate, step_index) + 1 :]
        for loop in step.loop_stack[len(stack) - 1 :]:
            stack[-1].children.append(node := LayoutNode(loop=loop))
            stack.append(node)
        stack[-1].children.append(leaf := LayoutNode(step_index))
        paths.append([*stack[1:], leaf])
    sources = {source for step in candidate.workflow_ir for source in step.get_source_steps()}
    for step_index, (step, path) in enumerate(zip(candidate.workflow_ir, paths, strict=True)):
        for condition in step.conditions:
            target_node = next(node for node in path if _can_attach_condition(candidate, node, condition))
            target_node.conditions += [condition] * (condition not in target_node.conditions)
        if step.speculative:
            covers_iteration = (step_index in sources or len(path[-2].children) == 1) and writes.isdisjoint(
                path[-2].list_steps()
            )
            path[-2 if covers_iteration else -1].collects_errors = covers_iteration or step_index not in sources
    return root


def _count_shared_loops(candidate: WorkflowCandidate, step_index: int) -> int:
    """Return the number of loops that the step at `step_index` shares with the previous step.

    A loop is shared if the step reads from the loop, or if the calls of the two steps interleave in the loop.
    """
    if step_index == 0:
        return 0
    workflow_ir = candidate.workflow_ir
    common = count_common_loops(workflow_ir[step_index].loop_stack, workflow_ir[step_index - 1].loop_stack)
    for match in candidate.matches:
        previous_positions, positions = (
            [call_group.position for call_group in match.step_calls[index].values()]
            for index in (step_index - 1, step_index)
        )
        if previous_positions and positions and min(positions) < max(previous_positions):
            return common
    required_depths = (
        len(ref.origin.loop_stack)
        for step in workflow_ir[step_index:]
        for ref in step.iter_refs()
        if isinstance(ref.origin, StepResultRef)
        and ref.origin.step < step_index
        and is_nested_in(step.loop_stack, ref.origin.loop_stack)
    )
    return min(max(required_depths, default=0), common)


def _can_attach_condition(candidate: WorkflowCandidate, node: LayoutNode, condition: StepCondition) -> bool:
    if node.loop is None:
        return True
    steps, item = node.list_steps(), condition.item
    if not all(condition in candidate.workflow_ir[step].conditions for step in steps):
        return False
    is_defined_inside = item is not None and isinstance(item.root, StepResultRef) and item.root.step in steps
    return item is None or (is_nested_in(node.loop.loop_stack, item.loop_stack) and not is_defined_inside)
