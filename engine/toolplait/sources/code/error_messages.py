"""Build error messages for failed programs, with the details that a model needs to retry."""

from textwrap import indent
from typing import cast

from toolplait_common.suggestions import format_suggestion
from toolplait_sandbox.interface import ProgramFailure

from toolplait.calls.context import Context
from toolplait.core.errors import ErrorCode, ToolError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.sources.code.call_bridge import CallBridge

_MAX_OUTPUT_LENGTH = 4000
_MAX_LISTED_CALLS = 20
_CAUSE_HINTS = {
    "approval_required": "Send the program again once it is approved, less any writes that were made.",
    "outcome_unknown": "Find out with a read whether it happened, before you repeat it.",
    "invalid_arguments": "Correct the arguments. search_tools gives a tool's signature.",
    "denied": "Tell the user, or do without it.",
}


def build_program_error(
    program: Context, program_error: ProgramFailure, stdout: str, call_bridge: CallBridge
) -> ToolError:
    """Convert `program_error` to a `ToolError` with `stdout` and the calls made.

    The call pipeline appends the writes that were not undone.
    """
    code: ErrorCode = program_error.code
    message, hint, retry_after = program_error.message, program_error.hint, None
    if program_error.cause is not None:
        code, retry_after = cast(ErrorCode, program_error.cause.code), program_error.cause.retry_after
        message, hint = f"ToolError: {program_error.cause.message}", _CAUSE_HINTS.get(code, hint)
    elif program_error.undefined_name is not None:
        catalog = program.run.runtime.catalog
        available_tools = catalog.get_allowed_tools(program.caller)
        if program_error.is_undefined_tool or catalog.find_problem(program_error.undefined_name):
            error = catalog.build_missing_tool_error(program_error.undefined_name, available_tools)
            code, message, hint = error.code, error.message, "search_tools finds a tool's name."
        else:
            message += format_suggestion(program_error.undefined_name, available_tools)
    # Indent the text, so that program or tool output cannot imitate a section of this message.
    first_line, _, remaining_lines = message.partition("\n")
    sections = [
        first_line,
        indent(remaining_lines, "  "),
        indent(program_error.location, "  "),
        hint and f"Hint: {indent(hint, '  ').lstrip()}",
    ]
    if stdout:
        # Before truncation, which could leave half of a credential.
        stdout = program.run.secrets.redact_credentials(stdout)
        sections += ["Output so far:", indent(_truncate_middle(stdout).rstrip("\n"), "  ")]
    sections += _describe_calls(call_bridge)
    return ToolError("\n".join(filter(None, sections)), code=code, retry_after=retry_after)


def _truncate_middle(text: str) -> str:
    if len(text) <= _MAX_OUTPUT_LENGTH:
        return text
    half = _MAX_OUTPUT_LENGTH // 2
    return f"{text[:half]}\n[{len(text) - _MAX_OUTPUT_LENGTH:,} characters omitted]\n{text[-half:]}"


def _describe_calls(call_bridge: CallBridge) -> list[str]:
    if not call_bridge.call_counts:
        return ["No calls were made."]
    heading = "Calls made:"
    if (total := sum(call_bridge.call_counts.values())) > len(call_bridge.recent_calls):
        counts = [f"{count:,} to {_format_tool_name(name)}" for name, count in call_bridge.call_counts.items()][
            :_MAX_LISTED_CALLS
        ]
        heading = f"Calls made: {total:,} ({', '.join(counts)}). The last of them:"
    return [heading, *(f"  {_describe_call(call, outcome)}" for call, outcome in call_bridge.recent_calls)]


def describe_abandoned_writes(call_bridge: CallBridge) -> str:
    """Return a message listing the writes that started but were not awaited, so that the model does not treat them as
    cancelled and repeat them.
    """
    writes = [(call.context, call.outcome) for call in call_bridge.abandoned if call.context is not None]
    warnings = [
        f"the program stopped waiting, but this had begun: {_describe_call(*write)}"
        for write in writes[:_MAX_LISTED_CALLS]
    ]
    if len(writes) > _MAX_LISTED_CALLS:
        warnings.append(f"and {len(writes) - _MAX_LISTED_CALLS:,} more such writes")
    return "".join(f"[{warning}]\n" for warning in warnings)


def _describe_call(call: Context, outcome: str) -> str:
    return (
        f"{_format_tool_name(call.name)} {truncate_text(to_text(call.run.secrets.redact_value(call.arguments)))} -> "
        f"{outcome}"
    )


def _format_tool_name(name: str) -> str:
    return truncate_text(" ".join(name.split()), 64)
