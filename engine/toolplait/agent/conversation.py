"""A conversation: one or more tasks that share a transcript."""

from dataclasses import dataclass, field

from toolplait.agent.images import ImageBudget
from toolplait.agent.model import ToolResult, Transcript
from toolplait.agent.tool_set import ToolSet
from toolplait.calls.run import Caller, generate_id
from toolplait.core.redaction import SecretTracker


@dataclass(eq=False, slots=True)
class Conversation:
    """The state that consecutive tasks share.

    Pass a run's `conversation` to `Agent.run` to continue it, even after a task that stopped without an answer.
    """

    transcript: Transcript
    tool_set: ToolSet
    image_budget: ImageBudget
    # These cannot change: thinking blocks are specific to a model, and the tool list to a mode and a caller.
    model: str
    mode: str
    caller: Caller
    id: str = field(default_factory=generate_id)
    # The results of the last turn's calls, not yet sent to the model.
    pending_results: list[ToolResult] = field(default_factory=list)
    # A secret from one task can reappear in the next.
    secrets: SecretTracker | None = None
    busy: bool = False
