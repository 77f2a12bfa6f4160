"""Live output of an agent run: the model's text on stdout, and everything else on stderr."""

import sys
import time
from contextlib import suppress

from toolplait.agent.events import AgentEvent, TextArrived, TurnEnded
from toolplait.agent.run_result import AgentRun
from toolplait.calls.context import Context
from toolplait.core.formatting import escape_control_characters, format_count
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.results import Result

# A program can make thousands of calls. Beyond this many per composite, only the count is printed.
_MAX_NESTED_CALLS = 10
_LINE_WIDTH = 120


def print_to_stderr(text: str) -> None:
    """Print `text` to stderr with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


class AgentDisplay:
    """An observer that prints the calls and agent events of a run."""

    def __init__(self, *, text: bool, calls: bool) -> None:
        self._shows_text, self._shows_calls = text, calls
        self._has_partial_line = False
        # The start time and nested call count of each displayed call.
        self._start_times: dict[Context, float] = {}
        self._nested_call_counts: dict[Context, int] = {}

    def agent_event(self, event: AgentEvent) -> None:
        if isinstance(event, TextArrived) and self._shows_text:
            self._write_text(event.text)
        elif isinstance(event, TurnEnded):
            if self._has_partial_line:
                self._write_text("\n")
            if self._shows_calls and event.turn is not None:
                for call in event.turn.calls:
                    if call.problem is not None or event.turn.stop != "done":
                        self._print_line(1, f"x {call.name} was not run: {call.problem or event.turn.stop}")

    def _write_text(self, text: str) -> None:
        self._has_partial_line = not text.endswith("\n")
        # A reader such as `head` may close the pipe early, which must not abort the task.
        with suppress(BrokenPipeError):
            print(escape_control_characters(text), end="", flush=True)

    def started(self, call: Context) -> None:
        parent = call.parent
        if parent is None or not self._shows_calls:
            return
        if parent.parent is not None:
            if parent not in self._start_times:
                return
            self._nested_call_counts[parent] = self._nested_call_counts.get(parent, 0) + 1
            if self._nested_call_counts[parent] > _MAX_NESTED_CALLS:
                return
        self._start_times[call] = time.perf_counter()
        # The call has not entered the pipeline yet, so its secrets are not registered.
        secrets, entry = call.run.secrets, call.run.entries.get(call.name)
        if entry is not None and entry.secret_fields:
            secrets.register_values(call.arguments, entry.secret_fields)
        is_relay = entry is not None and entry.tool.kind == "relay"
        self._print_line(
            call.depth, f"> {call.name} {'' if is_relay else to_text(secrets.redact_value(call.arguments))}"
        )

    def finished(self, call: Context, result: Result | None) -> None:
        if (start_time := self._start_times.pop(call, None)) is None:
            return
        if (omitted_count := self._nested_call_counts.pop(call, 0) - _MAX_NESTED_CALLS) > 0:
            self._print_line(call.depth + 1, f"and {omitted_count:,} more calls")
        elapsed = f"{(time.perf_counter() - start_time) * 1000:,.0f} ms"
        if result is None:
            self._print_line(call.depth, f"x {call.name} was cancelled")
        elif result.error is None:
            self._print_line(call.depth, f"< {call.name} ok, {elapsed}")
        else:
            message = call.run.secrets.redact_text(result.error.message)
            self._print_line(call.depth, f"x {call.name} {result.error.code}: {message}", 3 * _LINE_WIDTH)

    def _print_line(self, depth: int, text: str, width: int = _LINE_WIDTH) -> None:
        print_to_stderr("  " * depth + truncate_text(" ".join(text[: 10 * width].split()), width))

    def print_summary(self, agent_run: AgentRun, simulated: bool) -> None:
        if agent_run.error is not None:
            print_to_stderr(f"Stopped early ({agent_run.stop}): {agent_run.error.message}")
        usage = agent_run.usage
        if not self._shows_calls or not usage.turns:
            return
        tokens = f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out"
        summary_fields = [
            format_count(usage.turns, "turn"),
            format_count(usage.tool_calls, "call"),
            f"{tokens}, estimated" if usage.estimated or simulated else tokens,
            *([] if simulated else ["price unknown" if usage.cost is None else f"${usage.cost:.4f}"]),
            f"run {agent_run.run_id}",
        ]
        print_to_stderr(f"[{'; '.join(summary_fields)}]")
