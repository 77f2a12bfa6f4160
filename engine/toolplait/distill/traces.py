"""The trace of a run, and the reader for traces in JSON Lines files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.json_codec import decode, to_text
from toolplait.core.tool_names import to_identifier
from toolplait.core.validation import parse_model
from toolplait.transport.result_decoding import DECODE_ERRORS, check_reported_error, parse_json_container

MAX_DEPTH = 64
_ERROR_TEXT = re.compile(r"\s*(\w*(error|exception)\b[^\S\n]*(:|executing|-|$)|error [a-z]|traceback \(most)", re.I)


class DistillError(ToolError):
    """No workflow can be generated from the runs. The message has the reason and a hint."""


@dataclass(eq=False, slots=True)
class TraceCall:
    """One recorded tool call."""

    tool: str
    arguments: dict[str, Any]
    result: Any
    error: str | None
    # The model turn that requested it. All calls of a program have the turn that ran the program.
    turn: int
    in_program: bool = False
    # The recorded effect, if any.
    effect: str | None = None


@dataclass(eq=False, slots=True)
class RunTrace:
    """The tool calls of one run, with its task, answer and caller."""

    label: str
    calls: list[TraceCall]
    task: str = ""
    answer: str | None = None
    caller: str = ""


class _RawCall(BaseModel):
    """A call in a trace file."""

    name: str = Field(min_length=1)
    arguments: Any = None
    result: Any = None
    error: Any = Field(None, validation_alias=AliasChoices("error", "is_error", "isError"))
    turn: int | None = None


class _RawTrace(BaseModel):
    """A line of a trace file."""

    calls: list[_RawCall]
    task: Any = None
    answer: Any = None
    caller: Any = None


def read_traces(path: Path) -> list[RunTrace]:
    """Read one trace per line of `path`, labelled with its line number. Unknown keys are ignored."""
    try:
        with path.open("rb") as file:
            lines = enumerate(file, 1)
            return [
                _read_line(line, path, line_number) for line_number, line in lines if line.strip(b"\xef\xbb\xbf \t\r\n")
            ]
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def _read_line(line: bytes, path: Path, line_number: int) -> RunTrace:
    location = f"{path}:{line_number}"
    format_hint = 'Each line is {"calls": [{"name": ..., "arguments": ..., "result": ...}]}.'
    try:
        data = decode(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{location}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except DECODE_ERRORS as error:
        raise ConfigError(f"{location}: the line is not JSON ({error}). {format_hint}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{location}: the line is not a JSON object. {format_hint}")
    raw = parse_model(_RawTrace, data, location)
    calls: list[TraceCall] = []
    turn, last = 0, None
    for raw_call in raw.calls:
        turn, last = turn + (raw_call.turn is None or raw_call.turn != last), raw_call.turn
        calls.append(_parse_call(raw_call, turn))
        if is_max_depth_exceeded([calls[-1].arguments, calls[-1].result]):
            raise ConfigError(f"{location}: call {len(calls)} has a value that is nested more than {MAX_DEPTH} deep.")
    answer = None if raw.answer is None else to_text(raw.answer)
    return RunTrace(str(line_number), calls, to_text(raw.task or ""), answer, to_text(raw.caller or ""))


def _parse_call(raw: _RawCall, turn: int) -> TraceCall:
    arguments, result = (
        parse_json_container(value) if type(value) is str else value for value in (raw.arguments, raw.result)
    )
    if arguments in (None, ""):
        arguments = {}
    if not isinstance(arguments, dict):
        # Models do send such arguments, but no tool can have accepted them.
        return TraceCall(to_identifier(raw.name), {}, None, "The arguments are not a JSON object.", turn)
    error = to_text(result or raw.error) if raw.error else _extract_reported_error(result)
    return TraceCall(to_identifier(raw.name), arguments, None if error else result, error, turn)


def _extract_reported_error(result: Any) -> str | None:
    if isinstance(result, str):
        return result if _ERROR_TEXT.match(result) else None
    try:
        check_reported_error(result)
    except ToolError as error:
        return error.message
    return None


def is_max_depth_exceeded(values: list[Any]) -> bool:
    """Return whether any of `values` is nested more than `MAX_DEPTH` levels deep."""
    for _ in range(MAX_DEPTH + 1):
        values = [
            child
            for value in values
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return bool(values)
