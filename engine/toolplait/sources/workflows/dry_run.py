"""Dry runs: execute a call's reads and record its writes without executing them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from toolplait_workflows.running.simulation import SimulationState

from toolplait.calls.run import RunOptions
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime

_MAX_LISTED_ITEMS = 50


@dataclass(slots=True)
class DryRunResult:
    """The outcome of a dry run.

    Each of `writes` has a `step`, a `tool` and redacted `arguments`. `result` is the call's result.
    """

    result: Result = field(init=False)
    read_count: int = 0
    writes: list[dict[str, Any]] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    @property
    def is_intercepted(self) -> bool:
        stopped = self.result.error is not None and self.result.error.code == "approval_required"
        return stopped and bool(self.writes or self.questions)

    @property
    def ok(self) -> bool:
        return self.result.ok or self.is_intercepted

    def to_dict(self) -> dict[str, Any]:
        outcome = self.result.to_dict() | ({"ok": True, "error": None} if self.is_intercepted else {})
        return outcome | {"dry_run": True, "reads": self.read_count, "questions": self.questions, "writes": self.writes}

    def format_report(self) -> str:
        lines = [
            f"Dry run: {self.read_count:,} {'read was' if self.read_count == 1 else 'reads were'} made, and no write."
        ]
        lines += [f"It would ask: {question}" for question in self.questions[:_MAX_LISTED_ITEMS]]
        if self.writes:
            lines.append("Its first writes would be:")
            lines += [
                f"- {write['tool']} {truncate_text(to_text(write['arguments']), 2000)}"
                for write in self.writes[:_MAX_LISTED_ITEMS]
            ]
        if len(self.writes) > _MAX_LISTED_ITEMS:
            lines.append(f"- and {len(self.writes) - _MAX_LISTED_ITEMS:,} more, which --json lists")
        if self.result.error is None:
            lines.append(f"It would return: {to_text(self.result.value)}")
        elif not self.is_intercepted:
            lines.append(f"It would fail: {self.result.error.code}: {self.result.error.message}")
        return "\n".join(lines)


async def execute_dry_run(
    runtime: CallRuntime, name: str, arguments: Any, **options: Unpack[RunOptions]
) -> DryRunResult:
    """Call the tool `name`, executing reads and intercepting each write after validation and policy checks.

    Nothing is stored.
    """
    outcome = DryRunResult()
    intercepted_calls: list[Context] = []

    async def intercept_write(call: Context) -> None:
        if call.entry.is_composite:
            return
        if call.entry.is_read:
            outcome.read_count += 1
            return
        intercepted_calls.append(call)
        raise ToolError(f"{call.name} was not called, since this is a dry run.", code="approval_required")

    simulation = SimulationState(is_dry_run=True)
    with simulation.activate_simulation():
        overrides: RunOptions = {"interceptor": intercept_write, "record": False, "key": None}
        outcome.result = await runtime.call(name, arguments, **options | overrides)
    outcome.questions = simulation.ask_messages
    for call in intercepted_calls:
        redacted_arguments = call.run.secrets.redact_value(call.arguments)
        outcome.writes.append(
            {"step": call.step_path.removeprefix("/"), "tool": call.name, "arguments": redacted_arguments}
        )
    return outcome
