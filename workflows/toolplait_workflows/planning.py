"""Plan which steps can run concurrently while preserving sequential semantics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from toolplait_workflows.model import StepBlock, WorkflowStep
from toolplait_workflows.parsing.steps import DEFAULT_CONCURRENCY
from toolplait_workflows.tool_metadata import EffectTraits, ToolFinder, ToolMetadata

_HAS_EFFECT = ~EffectTraits.CALLS
# Steps with these traits are never cancelled because another step failed.
MUST_FINISH = EffectTraits.CHANGES | EffectTraits.ASKS | EffectTraits.CLEANS_UP
_SEQUENTIAL_TRAITS = EffectTraits.CHANGES | EffectTraits.ASKS | EffectTraits.WAITS
_TRAITS_BY_KIND = {"ask": EffectTraits.ASKS, "wait": EffectTraits.WAITS, "check": EffectTraits.GUARDS}


@dataclass(frozen=True, slots=True)
class PlanStage:
    """Steps that can run concurrently. A stage starts when the previous stage has finished."""

    steps: Sequence[WorkflowStep]
    # For each step, the indexes of the steps that depend on it.
    dependents: Sequence[Sequence[int]]
    # False if no two steps can be pending at the same time, in which case they run sequentially.
    is_concurrent: bool
    must_finish: bool


class StepPlanner:
    """Computes the traits of steps and groups them into stages."""

    def __init__(self, find_tool: ToolFinder) -> None:
        self._find_tool = find_tool
        self._traits: dict[WorkflowStep, EffectTraits] = {}

    def get_tool(self, step: WorkflowStep) -> ToolMetadata:
        return self._find_tool(step.tool) or ToolMetadata(step.tool)

    def get_traits(self, step: WorkflowStep) -> EffectTraits:
        if step not in self._traits:
            traits = _TRAITS_BY_KIND.get(step.kind, EffectTraits.NONE)
            if step.kind == "call":
                traits |= self.get_tool(step).traits
            if step.again is not None and step.again.interval is not None:
                traits |= EffectTraits.POLLS
            if step.block is not None:
                traits |= self.get_block_traits(step.block)
            for nested_step in filter(None, (step.otherwise, step.undo)):
                traits |= self.get_traits(nested_step)
            if EffectTraits.CALLS in traits and not (step.symbol.used or step.is_block_output):
                traits |= EffectTraits.GUARDS
            self._traits[step] = traits
        return self._traits[step]

    def get_block_traits(self, block: StepBlock) -> EffectTraits:
        traits = EffectTraits.CLEANS_UP if block.cleanup else EffectTraits.NONE
        for step in (*block.steps, *block.cleanup):
            traits |= self.get_traits(step)
        return traits

    def get_concurrency(self, step: WorkflowStep) -> int:
        """Return the maximum number of concurrent items in the `for` loop of `step`."""
        traits = self.get_traits(step)
        return step.concurrency or (
            DEFAULT_CONCURRENCY if EffectTraits.CALLS in traits and not traits & _SEQUENTIAL_TRAITS else 1
        )

    def plan_stages(self, block: StepBlock) -> list[PlanStage]:
        return [self._build_stage(steps) for steps in self._group_steps(block)]

    def _classify_step(self, step: WorkflowStep, parallel: bool) -> Literal["alone", "effect", "read", "value"]:
        traits = self.get_traits(step)
        if not traits & _HAS_EFFECT:
            return "read" if traits else "value"
        return "effect" if parallel and step.kind in ("call", "steps") and EffectTraits.ASKS not in traits else "alone"

    def _group_steps(self, block: StepBlock) -> Iterator[list[WorkflowStep]]:
        group: list[WorkflowStep] = []
        group_role = "value"
        for step in block.steps:
            role = self._classify_step(step, block.parallel)
            if group and ("alone" in (role, group_role) or ("value" not in (role, group_role) and role != group_role)):
                yield group
                group, group_role = [], "value"
            group.append(step)
            group_role = group_role if role == "value" else role
        if group:
            yield group

    def _build_stage(self, steps: list[WorkflowStep]) -> PlanStage:
        must_finish = any(self.get_traits(step) & MUST_FINISH for step in steps)
        if len(steps) == 1:
            return PlanStage(steps, [()], False, must_finish)
        indexes = {step.symbol.slot: index for index, step in enumerate(steps)}
        is_blocking = [bool(self.get_traits(step)) for step in steps]
        dependents: list[list[int]] = [[] for _ in steps]
        # For each step, the maximum number of blocking steps on a dependency chain that ends with it.
        chain_lengths: list[int] = []
        for index, step in enumerate(steps):
            dependencies = [indexes[slot] for slot in step.uses | step.after if slot in indexes]
            chain_lengths.append(
                max((chain_lengths[source] for source in dependencies), default=0) + is_blocking[index]
            )
            for source in dependencies:
                dependents[source].append(index)
        return PlanStage(steps, dependents, max(chain_lengths) < sum(is_blocking), must_finish)
