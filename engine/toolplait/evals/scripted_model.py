"""The `scripted` model, which executes the plans in the eval files through the real agent loop.

It is stateless and has no access to a case's expectations: each turn is computed from the transcript alone.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from toolplait_workflows.expressions import ExpressionError

from toolplait.agent.model import Model, ModelError, Prompt, TokenCounts, ToolCall, Transcript, Turn
from toolplait.agent.request_size import estimate_message_tokens, estimate_request_size
from toolplait.core.json_codec import to_text
from toolplait.engine.engine import get_runtime
from toolplait.evals.plans.actions import ActionGenerator, PlanFailedError
from toolplait.evals.plans.plan_schema import PlanRegistry, TaskPlan
from toolplait.evals.plans.strategy import PlanStrategy
from toolplait.evals.suite import list_configured_files, load_suite

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

_NO_PLAN_MESSAGE = (
    "scripted is not a real model: it runs only the tasks that have a plan in the eval files, and no plan matches "
    "this one. For a real model, set `model: anthropic:ID` (or openai:ID, or chat:ID) in the config, or pass --model."
)


def create_scripted_model(engine: Engine) -> Model:
    """Return a scripted model with the plans from the eval files in the config of `engine`."""
    return ScriptedModel(
        engine, load_suite(list_configured_files(config) if (config := get_runtime(engine).config) else []).plans
    )


class ScriptedModel(Model):
    """A simulated model that executes predefined plans."""

    name = "scripted"
    simulated = True

    def __init__(self, engine: Engine, plans: PlanRegistry) -> None:
        self._engine, self._plans = engine, plans

    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        messages = transcript.messages
        start, plan, plan_inputs = self._find_current_task(messages)
        plan_steps = PlanStrategy(self._engine, self._plans, transcript.tools).execute_plan(plan, plan_inputs)
        turn = _compute_next_turn(plan_steps, messages[start + 1 :], len(messages))
        if turn.text:
            on_text(turn.text)
        return Turn(turn.text, turn.calls, turn.stop, _estimate_token_counts(transcript, turn), model=self.name)

    def _find_current_task(self, messages: Sequence[Prompt | Turn]) -> tuple[int, TaskPlan, dict[str, Any]]:
        """Return the index, plan and inputs of the latest task in `messages`.

        The agent loop may have added paragraphs around the task text.
        """
        for index, message in reversed(list(enumerate(messages))):
            if isinstance(message, Prompt) and message.text:
                for text in dict.fromkeys([*message.text.split("\n\n"), message.text]):
                    if plan_match := self._plans.find_plan(text):
                        return index, *plan_match
                if not message.results:
                    break
        raise ModelError(_NO_PLAN_MESSAGE)


def _compute_next_turn(plan_steps: ActionGenerator[Any], since_task: Sequence[Prompt | Turn], number: int) -> Turn:
    try:
        calls = next(plan_steps)
        for message in since_task:
            if isinstance(message, Prompt):
                calls = plan_steps.send(list(message.results))
    except StopIteration as finished:
        return Turn(to_text(finished.value).strip() or "Done.")
    except PlanFailedError as reason:
        return Turn(str(reason), stop="refused")
    except ExpressionError as error:
        return Turn(f"The plan does not fit the results: {error}.", stop="refused")
    return Turn(calls=tuple(ToolCall(f"call_{number}_{n}", call.name, call.arguments) for n, call in enumerate(calls)))


def _estimate_token_counts(transcript: Transcript, turn: Turn) -> TokenCounts:
    """Estimate token counts for a warm prompt cache that has the previous request, or initially the tools and
    instructions.
    """
    total_tokens = estimate_request_size(transcript).total
    new_tokens = sum(map(estimate_message_tokens, transcript.messages[-2:]))
    return TokenCounts(
        total_tokens,
        estimate_message_tokens(turn),
        cache_read=total_tokens - new_tokens,
        cache_write=new_tokens,
        estimated=True,
    )
