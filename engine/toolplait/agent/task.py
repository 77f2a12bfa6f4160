"""The loop of one task: request a turn and execute its calls, until the model answers or a limit is reached."""

import asyncio
import random
import time
from collections.abc import Sequence
from typing import Any

import anyio

from toolplait.agent.budget import BudgetExceededError, CostBudget
from toolplait.agent.conversation import Conversation
from toolplait.agent.dispatch import CallDispatcher, build_skipped_result, resolve_call_target
from toolplait.agent.events import AgentEvent, CallsAnswered, EventListener, TextArrived, TurnEnded, TurnStarted
from toolplait.agent.listeners import EventDispatcher
from toolplait.agent.model import IncompleteResponseError, Model, ModelError, Prompt, ToolCall, Turn
from toolplait.agent.repeat_detection import RepeatDetector
from toolplait.agent.result_truncation import truncate_middle
from toolplait.agent.run_result import TaskStoppedError, TaskStopReason, TaskUsage
from toolplait.agent.structured_output import OutputType
from toolplait.agent.turn_records import record_turn
from toolplait.calls.context import Context
from toolplait.calls.run import generate_random_hex
from toolplait.config.agent import AgentSection
from toolplait.core.errors import ErrorCode
from toolplait.core.json_codec import truncate_text
from toolplait.core.results import Result

_INITIAL_BACKOFF = 0.5
_MAX_BACKOFF = 8.0
_random = random.SystemRandom()


class AgentTask:
    """Runs one task, and observes the run's calls to detect a required tool called in a program or a workflow."""

    _call: Context

    def __init__(
        self,
        model: Model,
        settings: AgentSection,
        conversation: Conversation,
        output: OutputType | None,
        required_tool: str | None,
        listener: EventListener | None,
    ) -> None:
        self.usage = TaskUsage()
        self.stop_reason: TaskStopReason | None = None
        self.answer: Any = None if output else ""
        self._model, self._settings, self._conversation, self._output = model, settings, conversation, output
        self._transcript = conversation.transcript
        self._budget = CostBudget(settings.max_cost, "agent.max_cost")
        self._repeat_detector = RepeatDetector(settings.max_repeats)
        self._pending_required_tool = required_tool
        self.listeners = EventDispatcher()
        self.listeners.callbacks += [listener] if listener else []
        # Text for the next prompt.
        self._pending_text: list[str] = []
        self._recorded_message_count = len(self._transcript.messages)
        self._retried_reasons: set[TaskStopReason] = set()

    def started(self, call: Context) -> None:
        pass

    def finished(self, call: Context, result: Result | None) -> None:
        if call.name == self._pending_required_tool and call.parent is not None and result is not None and result.ok:
            self._pending_required_tool = None

    async def run_loop(self, arguments: dict[str, Any], call: Context) -> dict[str, Any]:
        self._call = call
        self.listeners.callbacks += [
            observer.agent_event for observer in call.run.observers if hasattr(observer, "agent_event")
        ]
        if (previous_secrets := self._conversation.secrets) is not None:
            call.run.secrets.register_values(list(previous_secrets.values), frozenset(), is_secret=True)
        self._conversation.secrets = call.run.secrets
        self._transcript.output_schema = self._output.schema if self._output else None
        self._transcript.answer_due = False
        self._pending_text.append(arguments["task"])
        if self._pending_required_tool:
            self._pending_text.append(self._format_required_tool_prompt(self._pending_required_tool))
        if self._output:
            self._pending_text.append(self._output.instruction)
        try:
            while True:
                turn = await self._request_turn_with_retries()
                if await self._handle_turn(turn):
                    self.stop_reason = "answered"
                    return {"answer": turn.text}
                self._check_budgets()
        except TaskStoppedError as error:
            self.stop_reason = error.stop_reason
            raise
        finally:
            # The call references this handler, and the cycle would retain the conversation until a full garbage
            # collection.
            del self._call

    async def _request_turn_with_retries(self) -> Turn:
        self._append_prompt()
        retry_count = 0
        while True:
            try:
                async with self._budget.reserve_turn(self._model, self._transcript) as charge_turn:
                    return charge_turn(await self._request_turn())
            except BudgetExceededError as error:
                raise TaskStoppedError("max_cost", error.message) from None
            except ModelError as error:
                if not isinstance(error, IncompleteResponseError) or retry_count == self._settings.retries:
                    raise TaskStoppedError("model_error", error.message, error.code) from None
            backoff = min(_INITIAL_BACKOFF * 2.0 ** min(retry_count, 10), _MAX_BACKOFF) * _random.uniform(0.5, 1)
            await anyio.sleep(min(backoff, self._get_remaining_time()))
            retry_count += 1

    def _append_prompt(self) -> None:
        conversation, run = self._conversation, self._call.run
        # No call is in flight between turns, so the run can switch to the current catalog.
        run.entries = run.runtime.catalog.entries
        text = ""
        # While the provider's program waits for results, a message may contain only results.
        last_message = self._transcript.messages[-1] if conversation.pending_results else None
        program_waits = isinstance(last_message, Turn) and any(call.from_code for call in last_message.calls)
        if not program_waits and (self._pending_text or conversation.pending_results):
            change_notice = truncate_middle(
                conversation.tool_set.consume_change_notice(), self._settings.max_result_characters
            )
            text = "\n\n".join(filter(None, [change_notice, *self._pending_text]))
            self._pending_text = []
        if text or conversation.pending_results:
            self._transcript.messages.append(Prompt(text, tuple(conversation.pending_results)))
            conversation.pending_results = []

    async def _request_turn(self) -> Turn:
        seconds_left = self._get_remaining_time()
        start = TurnStarted(
            self._call, self.usage.turns + 1, generate_random_hex(8), self._model.name, self._transcript
        )
        self._emit_event(start)
        started, start_counter = time.time(), time.perf_counter()
        turn, problem = None, "cancelled"
        try:
            async with asyncio.timeout(seconds_left):
                turn = await self._model.respond(self._transcript, self._handle_text_chunk)
            self.usage.add_turn(turn)
            return turn
        except TimeoutError:
            problem = "timeout"
            raise self._build_timeout_error() from None
        except ModelError as error:
            problem = error.message
            raise
        finally:
            ended = TurnEnded(start, time.perf_counter() - start_counter, turn, None if turn else problem)
            self.usage.model_seconds += ended.seconds
            if self._call.run.journal is not None:
                record_turn(ended, self._transcript.messages[self._recorded_message_count :], started)
                self._recorded_message_count = len(self._transcript.messages)
            self._emit_event(ended)

    async def _handle_turn(self, turn: Turn) -> bool:
        """Process `turn`, and return whether it is the final answer."""
        if self._output is None:
            self.answer = turn.text
        if turn.stop not in ("done", "paused") or (turn.stop == "done" and not turn.calls and not turn.text.strip()):
            self._discard_turn(turn)
            return False
        self._retried_reasons -= {"cut_off", "malformed"}
        self._transcript.messages.append(turn)
        if turn.calls:
            await self._run_calls(turn.calls)
            return False
        return turn.stop == "done" and not self._pending_text and self._validate_answer(turn.text)

    def _discard_turn(self, turn: Turn) -> None:
        """Discard the invalid `turn` without executing its calls. At most `turn.text` is added to the transcript."""
        if turn.stop == "refused":
            raise TaskStoppedError(
                "refused", f"The model refused the task. {truncate_text(turn.text, 500)}".strip(), "denied"
            )
        if turn.stop == "context_full":
            hint = "Start a new conversation, lower agent.max_result_characters, or use code mode."
            raise TaskStoppedError("context_full", f"The model's context window is full. {hint}")
        if turn.stop == "too_many_tools":
            raise TaskStoppedError(
                "too_many_tools",
                f"{self._model.name} does not accept the {len(self._transcript.tools):,} tools of "
                f"{self._settings.mode} "
                f"mode ({turn.finish_reason}). Use mode auto or code, which search the tools, or deny some.",
            )
        if turn.stop == "malformed":
            self._consume_retry("malformed", "The model returned a malformed response twice.", "unavailable")
            return
        self._transcript.messages.append(Turn(turn.text if turn.text.strip() else "(no reply)"))
        if turn.stop == "done":
            self._consume_retry("malformed", "The model returned an empty response twice.", "unavailable")
            self._pending_text.append("Your reply was empty. Go on with the task, or give your answer.")
            return
        message = (
            "The model's response was truncated at its output limit. Raise agent.max_output_tokens, or request less."
        )
        if not turn.calls:
            raise TaskStoppedError("cut_off", message)
        self._consume_retry("cut_off", message, "limit_exceeded")
        self._pending_text.append(
            "Your reply was cut off at the output limit, so none of its calls was run. Use smaller steps."
        )

    def _validate_answer(self, text: str) -> bool:
        if name := self._pending_required_tool:
            self._consume_retry("tool_not_used", f"The model answered without a successful call to {name}.")
            self._pending_text.append(
                f"You have not made a successful call to {name}. {self._format_required_tool_prompt(name)}"
            )
            return False
        if self._output is not None:
            try:
                self.answer = self._output.parse_answer(text)
            except ValueError as error:
                self._consume_retry("invalid_output", f"The model's answer does not match the output type: {error}")
                self._pending_text.append(
                    f"That answer does not fit the schema: {error}. Give it again, as JSON alone."
                )
                self._transcript.answer_due = True
                return False
        return True

    def _consume_retry(self, stop_reason: TaskStopReason, message: str, code: ErrorCode = "check_failed") -> None:
        if stop_reason in self._retried_reasons:
            raise TaskStoppedError(stop_reason, message, code)
        self._retried_reasons.add(stop_reason)

    def _format_required_tool_prompt(self, name: str) -> str:
        return (
            f"You must call the tool {name} before you answer. {self._conversation.tool_set.get_call_hint(name)}"
        ).strip()

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        conversation, run = self._conversation, self._call.run
        run.entries = run.runtime.catalog.entries
        try:
            # Check first: no turn would remain to read the results or to report a write to the user.
            self._check_budgets()
            self._check_repeats(calls)
        except TaskStoppedError as error:
            conversation.pending_results = [
                build_skipped_result(call, f"the task was stopped ({error.stop_reason})") for call in calls
            ]
            raise
        dispatcher = CallDispatcher(self._call, conversation, calls, self._settings.max_result_characters)
        conversation.pending_results = dispatcher.results
        self.usage.tool_calls += len(calls)
        start_counter = time.perf_counter()
        await dispatcher.dispatch_calls()
        seconds = time.perf_counter() - start_counter
        self.usage.tool_seconds += seconds
        self._pending_text += dispatcher.notices
        if warning := self._repeat_detector.record_turn(calls, dispatcher.results, dispatcher.write_call_ids):
            self._pending_text.append(warning)
        self._emit_event(CallsAnswered(Prompt(warning, tuple(dispatcher.results)), seconds))

    def _check_repeats(self, calls: Sequence[ToolCall]) -> None:
        if repeated := self._repeat_detector.find_repeated_call(calls):
            call, count = repeated
            entry, _ = resolve_call_target(self._call, call)
            raise TaskStoppedError(
                "repeating",
                f"The model repeated the same call to {entry.tool.name if entry else truncate_text(call.name, 80)}, "
                f"and was stopped after {count} (agent.max_repeats).",
            )

    def _check_budgets(self) -> None:
        settings, usage = self._settings, self.usage
        if usage.turns >= settings.max_turns:
            raise _build_budget_error("max_turns", f"{settings.max_turns:,} turns")
        if settings.max_tokens is not None and usage.total_tokens >= settings.max_tokens:
            raise _build_budget_error("max_tokens", f"{usage.total_tokens:,} tokens of {settings.max_tokens:,}")
        if reason := self._budget.check_next_turn(self._model, self._transcript):
            raise TaskStoppedError("max_cost", reason)
        self._get_remaining_time()

    def _get_remaining_time(self) -> float:
        remaining = self._call.deadline - self._call.run.read_clock()
        if remaining <= 0:
            raise self._build_timeout_error()
        return remaining

    def _build_timeout_error(self) -> TaskStoppedError:
        return _build_budget_error("timeout", f"{self._settings.timeout:g} s", "timeout")

    def _handle_text_chunk(self, text: str) -> None:
        if self.listeners.callbacks:
            self._emit_event(TextArrived(text))

    def _emit_event(self, event: AgentEvent) -> None:
        self.listeners.emit_event(event, self._call.run_id)


def _build_budget_error(stop_reason: TaskStopReason, used: str, code: ErrorCode = "limit_exceeded") -> TaskStoppedError:
    return TaskStoppedError(
        stop_reason, f"The task was stopped with no answer after {used} (agent.{stop_reason}).", code
    )
