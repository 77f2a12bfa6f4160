"""A workflow IR with its trace matches, from which a workflow is generated."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolplait.distill.pagination_and_polling import has_pagination_fields
from toolplait.distill.trace_index import CallGroup
from toolplait.distill.trace_matching import TraceMatch
from toolplait.distill.workflow_ir import WorkflowIR


@dataclass(frozen=True, eq=False, slots=True)
class WorkflowCandidate:
    """A workflow IR and the trace matches that support it."""

    workflow_ir: WorkflowIR
    matches: Sequence[TraceMatch]
    # The steps whose results the model is known to have used only as arguments.
    intermediate_steps: frozenset[int] = frozenset()

    def can_miss_pages(self, step: int) -> bool:
        """Return whether the tool of `step` appears to be paginated although no pagination rule was inferred."""
        has_rule = self.workflow_ir[step].tool in self.matches[0].indexed_trace.repeat_rules
        return not has_rule and any(
            has_pagination_fields(call_group.value) for _, call_group in self.list_step_calls(step)[:1]
        )

    def list_step_calls(self, step: int) -> list[tuple[TraceMatch, CallGroup]]:
        return [(match, call_group) for match in self.matches for call_group in match.step_calls[step].values()]
