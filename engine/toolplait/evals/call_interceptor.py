"""Observe every call of a trial at any depth, and intercept calls to apply mocks and the write policy."""

import time
from dataclasses import dataclass, field
from typing import Any

from toolplait_workflows.expressions import ExpressionError

from toolplait.calls.context import Context
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import encode
from toolplait.core.redaction import SecretTracker
from toolplait.core.results import Result, ToolFailure
from toolplait.core.tool import Tool
from toolplait.evals.cases import EvalCase
from toolplait.evals.write_policy import get_write_policy_error


@dataclass(frozen=True, slots=True)
class ObservedCall:
    """An attempted call. `tool` is None if the tool does not exist, and `ancestors` names the enclosing composite
    tools.
    """

    name: str
    tool: Tool | None
    arguments: Any
    error: ToolFailure | None
    ancestors: tuple[str, ...]

    @property
    def is_leaf(self) -> bool:
        return self.tool is None or (self.tool.kind == "tool" and not self.tool.builtin)

    @property
    def is_write(self) -> bool:
        return self.tool is not None and self.is_leaf and self.tool.effect != "read"


@dataclass(slots=True)
class CallInterceptor:
    """The observer and call interceptor for one trial."""

    case: EvalCase
    allow_writes: bool
    calls: list[ObservedCall] = field(default_factory=list)
    # Failures caused by the setup of the case: a rejected write, or a mock that raised an error.
    setup_errors: dict[str, None] = field(default_factory=dict)
    secrets: SecretTracker = field(default_factory=SecretTracker)
    # The time during which at least one leaf tool was running.
    tool_seconds: float = 0.0
    _active_calls: set[Context] = field(default_factory=set)
    _busy_since: float = 0.0

    def started(self, call: Context) -> None:
        self.secrets = call.run.secrets

    def finished(self, call: Context, result: Result | None) -> None:
        if call in self._active_calls:
            self._active_calls.remove(call)
            if not self._active_calls:
                self.tool_seconds += time.perf_counter() - self._busy_since
        if call.parent is not None:
            entry = call.run.entries.get(call.name)
            error = ToolFailure("timeout", "It was cancelled.") if result is None else result.error
            ancestors = tuple(ancestor.name for ancestor in call.iter_ancestors())
            self.calls.append(ObservedCall(call.name, entry.tool if entry else None, call.arguments, error, ancestors))

    async def intercept_call(self, call: Context) -> Result | None:
        if call.name in self.case.mock:
            return self._evaluate_mock(call)
        if call.entry.is_composite or call.entry.tool.builtin:
            return None
        if not call.entry.is_read and (
            reason := get_write_policy_error(call.run.runtime, self.case, call.entry.tool, self.allow_writes)
        ):
            self.setup_errors[reason] = None
            raise ToolError(f"{call.name} was not run: this eval does not allow it.", code="denied", sent=False)
        if not self._active_calls:
            self._busy_since = time.perf_counter()
        self._active_calls.add(call)
        return None

    def _evaluate_mock(self, call: Context) -> Result:
        try:
            value = self.case.mock[call.name]({"arguments": call.arguments})
        except ExpressionError as error:
            self.setup_errors[f"the mock of {call.name} failed: {error}"] = None
            raise ToolError(f"{call.name} failed.") from None
        if isinstance(value, dict) and value.keys() == {"error"} and value["error"]:
            raise ToolError(str(value["error"]))
        return Result(call.run_id, json=encode(value))
