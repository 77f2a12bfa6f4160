"""Score one trial. Each score is a list of failure messages, or None if the case has no assertion for it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from toolplait.agent.run_result import AgentRun
from toolplait.core.json_codec import encode_canonical, truncate_text
from toolplait.core.results import Result
from toolplait.evals.assertions import format_value
from toolplait.evals.call_interceptor import CallInterceptor, ObservedCall
from toolplait.evals.cases import EvalCase, StateCheck

SCORE_LABELS = {
    "selection": "tool selection",
    "arguments": "argument quality",
    "completion": "completion",
    "efficiency": "efficiency",
}


def score_trial(
    case: EvalCase, run: AgentRun, interceptor: CallInterceptor, state: Sequence[Result]
) -> dict[str, list[str] | None]:
    """Return the failure messages for each score. `state` has the result of each state check of `case`."""
    calls = interceptor.calls
    return {
        "selection": list(dict.fromkeys(_check_selection(case, calls)))
        if case.tools is not None or case.never
        else None,
        "arguments": list(_check_arguments(case, calls)) if case.arguments else None,
        "completion": [*interceptor.setup_errors, *_check_completion(case, run, calls, state)],
        "efficiency": None if case.max_calls is None else list(_check_efficiency(case.max_calls, calls)),
    }


def _check_selection(case: EvalCase, calls: Sequence[ObservedCall]) -> Iterator[str]:
    """Yield tool selection failures. An unexpected write fails; extra reads are limited by `max_calls` instead."""
    called = dict.fromkeys(call.name for call in calls)
    for name in case.tools or ():
        if name not in called:
            yield f"{name} was not called; it called {truncate_text(', '.join(called)) or 'nothing'}"
    allowed_tools = [*case.expected_tools, *case.may_call]
    for call in calls:
        if _is_matched_by(call.name, case.never):
            yield f"it called {call.name}, which it never should"
        elif case.tools is None or any(
            _is_matched_by(name, allowed_tools) for name in (call.name, *call.ancestors[:-1])
        ):
            continue
        elif call.is_write:
            yield f"it called {call.name}, a write that the case does not expect"
        elif not allowed_tools:
            yield f"it called {call.name}, and the task needs no tool"


def _is_matched_by(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _check_arguments(case: EvalCase, calls: Sequence[ObservedCall]) -> Iterator[str]:
    for name, matchers in case.arguments.items():
        tool_calls = [call for call in calls if call.name == name]
        call_arguments = [_apply_defaults(call) for call in tool_calls]
        unmatched = [
            matcher for matcher in matchers if all(matcher.find_mismatch(arguments) for arguments in call_arguments)
        ]
        for matcher in unmatched:
            if len(call_arguments) == 1:
                yield f"{name}: {matcher.find_mismatch(call_arguments[0])}"
            else:
                yield f"no call to {name} had {format_value(matcher.raw)}"
        for call, arguments in zip(tool_calls, call_arguments, strict=True):
            if (
                not unmatched
                and call.is_write
                and call.error is None
                and all(matcher.find_mismatch(arguments) for matcher in matchers)
            ):
                yield f"{name} also wrote with {format_value(call.arguments)}"
        yield from _check_repeated_writes(case, name, tool_calls)


def _check_repeated_writes(case: EvalCase, name: str, tool_calls: Sequence[ObservedCall]) -> Iterator[str]:
    """Yield a failure for each expected write that was called more times than `case` specifies."""
    successful_writes = [
        call
        for call in tool_calls
        if call.tool and call.tool.effect == "write" and call.is_write and call.error is None
    ]
    counts = Counter(encode_canonical(_apply_defaults(call)) for call in successful_writes)
    for call in successful_writes:
        count = counts.pop(encode_canonical(arguments := _apply_defaults(call)), 0)
        if 0 < sum(matcher.find_mismatch(arguments) is None for matcher in case.arguments[name]) < count:
            yield f"{name} wrote {count} times with {format_value(call.arguments)}"


def _apply_defaults(call: ObservedCall) -> Any:
    if call.tool is None or not isinstance(call.arguments, dict):
        return call.arguments
    fields = call.tool.input_schema.get("properties", {}).items()
    return {name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field} | (
        call.arguments
    )


def _check_completion(
    case: EvalCase, run: AgentRun, calls: Sequence[ObservedCall], state: Sequence[Result]
) -> Iterator[str]:
    if run.error is not None:
        # When a plan fails, the answer of the scripted model is the reason.
        yield truncate_text(str(run.answer) if run.stop == "refused" and run.answer else run.error.message, 500)
        return
    yield from dict.fromkeys(_check_failed_calls(case, calls))
    yield from filter(None, (check.find_mismatch(str(run.answer)) for check in case.answer))
    yield from filter(None, map(_check_state, case.state, state, strict=False))


def _check_failed_calls(case: EvalCase, calls: Sequence[ObservedCall]) -> Iterator[str]:
    """Yield a failure for each expected call that failed on every attempt."""
    # A case may test a tool error, but it must then assert on the answer or the state.
    allowed_codes = ["tool_error", "check_failed"] if case.answer or case.state else []
    allowed_codes += ["denied"] if case.approve is False else []
    for name in case.expected_tools:
        tool_calls = [call for call in calls if call.name == name]
        matchers = case.arguments.get(name, ())
        for attempts in (
            tool_calls,
            *(
                [call for call in tool_calls if not matcher.find_mismatch(_apply_defaults(call))]
                for matcher in matchers
            ),
        ):
            errors = [call.error for call in attempts]
            if errors and errors[-1] and all(error and error.code not in allowed_codes for error in errors):
                outcome = "failed" if errors[-1].code in ("tool_error", "check_failed") else "never ran"
                yield f"{name} {outcome}: {errors[-1].code}: {truncate_text(errors[-1].message)}"


def _check_state(check: StateCheck, result: Result) -> str | None:
    call = f"afterwards, {check.call} {format_value(check.with_)}" if check.with_ else f"afterwards, {check.call}"
    if result.error is not None:
        return f"{call} failed: {truncate_text(result.error.message)}"
    if check.expect is not None and (reason := check.expect.find_mismatch(result.value)):
        return f"{call}: {reason}"
    if check.check is not None and (reason := check.check.find_mismatch(result.value)):
        return f"{call}: {reason} of {format_value(result.value)}"
    return None


def _check_efficiency(max_calls: int, calls: Sequence[ObservedCall]) -> Iterator[str]:
    if (call_count := sum(call.is_leaf for call in calls)) > max_calls:
        yield f"it made {call_count} calls, but max_calls is {max_calls}"
