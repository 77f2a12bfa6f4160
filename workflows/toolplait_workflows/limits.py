"""Size and evaluation limits for workflows."""

from dataclasses import dataclass

from toolplait_common.documents.loader import MIB


@dataclass(frozen=True, slots=True)
class WorkflowLimits:
    """The limits on a workflow file and on the evaluation of its expressions."""

    size: int = MIB
    nesting: int = 32
    expanded_size: int = 16 * MIB
    expression_length: int = 64 * 1024
    # In seconds of CPU time.
    expression_time: float = 5.0
    # The maximum size of one value that an expression creates.
    value_size: int = 64 * MIB
    # The maximum total size of the live values of one expression, `for`, `again` or block.
    held_size: int = 256 * MIB


DEFAULT_LIMITS = WorkflowLimits()
