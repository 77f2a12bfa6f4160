"""Run a workflow's inline tests through the real call pipeline, with every leaf tool mocked."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from typing import TYPE_CHECKING, Any, cast

from toolplait_workflows.model import InlineTest, MockReply, Workflow
from toolplait_workflows.running.simulation import SimulationState

from toolplait.calls.result_conversion import apply_fail_if_expression, convert_to_result
from toolplait.core.errors import ErrorCode, ToolError
from toolplait.core.json_codec import is_json_equal, to_text, truncate_text
from toolplait.core.results import Reply, Result, ToolFailure
from toolplait.store.records import Approval

if TYPE_CHECKING:
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime

_MAX_DIFF_LINES = 200


class _CaseMocks:
    """The mocked tool replies and approval answers of one test case."""

    def __init__(self, case: InlineTest) -> None:
        self._case = case
        self._used: set[int] = set()
        self.writes: list[tuple[str, dict[str, Any]]] = []
        self.errors: dict[str, str] = {}

    async def intercept_call(self, call: Context) -> Result | None:
        reply = None if call.parent is None else self._select_reply(call)
        if reply is None and call.entry.tool.kind == "workflow":
            return None
        if reply is None:
            message = (
                f"{call.name} was called with {truncate_text(to_text(call.arguments), 500)}, and has no mock for that."
            )
            self.errors.setdefault(call.name, message)
            raise ToolError(message)
        call.attempts = 1
        if reply.error is not None:
            raise ToolError(reply.error[1], code=cast("ErrorCode", reply.error[0]))
        if not call.entry.is_read:
            self.writes.append((call.name, call.arguments))
        value = reply.value if reply.blocks is None else Reply(reply.value, reply.blocks)
        return await apply_fail_if_expression(call, convert_to_result(call, value))

    def _select_reply(self, call: Context) -> MockReply | None:
        """Return the first unused reply that matches `call`, or else the last matching reply."""
        last_match = None
        for reply in self._case.replies.get(call.name, ()):
            if _has_arguments(call.arguments, reply.arguments):
                if id(reply) not in self._used:
                    self._used.add(id(reply))
                    return reply
                last_match = reply
        return last_match

    def answer_approval(self, approval: Approval) -> Any:
        step = re.findall(r"(?:^|[/.])([\w-]+)", approval.step or "-")[-1:]
        answer = next((self._case.answers[name] for name in (*step, "*") if name in self._case.answers), None)
        if answer is None and (self._case.error or ("", ""))[0] != "approval_required":
            self.errors.setdefault("", f'"{approval.message}" was asked; add "answer: true" to the test.')
        return answer


async def run_case(runtime: CallRuntime, workflow: Workflow, case: InlineTest) -> list[str]:
    """Run `case` and return the failure messages, or an empty list if `case` passes.

    Tools are mocked and waits are skipped.
    """
    mocks = _CaseMocks(case)
    with SimulationState(skips_waits=True, start_time=case.now).activate_simulation():
        result = await runtime.call(
            workflow.name,
            case.arguments,
            interceptor=mocks.intercept_call,
            approve=mocks.answer_approval,
            record=False,
            via="test",
        )
    return list(mocks.errors.values()) or list(_iter_mismatches(case, result, mocks.writes))


def _iter_mismatches(case: InlineTest, result: Result, writes: list[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    if result.error is not None and not (case.error and _is_expected_error(result.error, *case.error)):
        expected_suffix = "" if case.error is None else f", where {': '.join(filter(None, case.error))} was expected"
        yield f"It failed with {result.error.code}{expected_suffix}:\n{result.error.message}"
    elif result.error is None and case.error is not None:
        yield (
            f"It should have failed with {': '.join(filter(None, case.error))}, but returned "
            f"{truncate_text(result.text, 500)}"
        )
    elif case.expect is not None and not is_json_equal(case.expect.data, result.value):
        yield _format_diff(
            "The output differs:", _format_json_lines(case.expect.data), _format_json_lines(result.value)
        )
    if case.writes is not None:
        # Replace a matching write with its expectation, so that the diff shows only the mismatches.
        expected_writes = iter(case.writes)
        actual_writes = [
            expected_write
            if (expected_write := next(expected_writes, None))
            and expected_write[0] == tool
            and _has_arguments(arguments, expected_write[1])
            else (tool, arguments)
            for tool, arguments in writes
        ]
        if not is_json_equal(list(map(list, case.writes)), list(map(list, actual_writes))):
            yield _format_diff(
                "The writes differ:",
                *(
                    [f"{tool} {to_text(arguments)}" for tool, arguments in write_list]
                    for write_list in (case.writes, actual_writes)
                ),
            )


def _is_expected_error(error: ToolFailure, code: str | None, substring: str) -> bool:
    """Return whether `error` has `code` and contains `substring`.

    A `partial` error also matches the code of its cause.
    """
    is_cause = error.code == "partial" and error.details.cause_code == code
    return (code in (None, error.code) or is_cause) and substring in error.message


def _has_arguments(actual: dict[str, Any], expected: dict[str, Any]) -> bool:
    return all(name in actual and is_json_equal(actual[name], value) for name, value in expected.items())


def _format_json_lines(value: Any) -> list[str]:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False).split("\n")


def _format_diff(heading: str, expected: Iterable[str], actual: Iterable[str]) -> str:
    lines = list(unified_diff(list(expected), list(actual), "expected", "actual", lineterm=""))
    truncation_notice = [f"… and {len(lines) - _MAX_DIFF_LINES:,} more lines"] * (len(lines) > _MAX_DIFF_LINES)
    return "\n".join([heading, *lines[:_MAX_DIFF_LINES], *truncation_notice])
