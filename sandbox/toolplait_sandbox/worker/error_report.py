"""Construction of a worker's error reports."""

import ast
import linecache
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType, TracebackType
from typing import Any

from toolplait_sandbox import protocol
from toolplait_sandbox.language.hints import format_frames, get_error_hint
from toolplait_sandbox.language.policy import PolicyViolationError
from toolplait_sandbox.worker.channel import escape_surrogates
from toolplait_sandbox.worker.decoded import DICT_TYPES
from toolplait_sandbox.worker.tools import ToolError

_FILENAME_PREFIX = "<program"
_MAX_MESSAGE_LENGTH = 4000
_MAX_KEYS = 30


def register_source(source: str, program_number: int) -> str:
    """Add `source` to `linecache` and return its file name, which later programs of the session can also resolve."""
    filename = f"{_FILENAME_PREFIX} {program_number}>"
    linecache.cache[filename] = (len(source), None, source.split("\n"), filename)
    return filename


def format_locations(locations: Iterable[tuple[CodeType, int]]) -> str:
    """Format the `locations` that are in program code as a traceback."""
    program_locations = ((code, line) for code, line in locations if code.co_filename.startswith(_FILENAME_PREFIX))
    # Comprehensions and lambdas repeat the line that contains them.
    named_locations = (
        (line, "" if code.co_name.startswith("<") else code.co_name, code.co_filename)
        for code, line in program_locations
    )
    frames = [(line, name, linecache.getline(filename, line or 0)) for line, name, filename in named_locations]
    distinct_frames = [
        frame for index, frame in enumerate(frames) if frame[1] or not index or frame[0] != frames[index - 1][0]
    ]
    return escape_surrogates(format_frames(distinct_frames))


def format_source_line(filename: str, line: int) -> str:
    """Format `line` of `filename` as a traceback entry."""
    return escape_surrogates(format_frames([(line, "", linecache.getline(filename, line))]))


def build_stop_report(frame: FrameType | None) -> protocol.Failed:
    """Return the message for a program that was stopped at `frame`."""
    stack = [] if frame is None else [(stack_frame.f_code, line) for stack_frame, line in walk_stack(frame)]
    return protocol.Failed("stopped", format_locations(reversed(stack)))


def build_failure_report(error: BaseException, filename: str) -> protocol.Failed:
    """Return the message for `error`, with its traceback and a hint."""
    if isinstance(error, PolicyViolationError):
        return protocol.Failed(
            "error", format_source_line(filename, error.line), str(error), get_error_hint(str(error))
        )
    locations = _get_traceback_locations(error)
    while (nested_error := _get_nested_error(error)) is not None:
        error = nested_error
        locations += _get_traceback_locations(error)
    traceback_text = format_locations(locations)
    if isinstance(error, MemoryError):
        return protocol.Failed("memory", traceback_text)
    if isinstance(error, SyntaxError) and not traceback_text:
        traceback_text, message = (
            format_source_line(filename, error.lineno or 1),
            f"{type(error).__name__}: {error.msg}",
        )
    else:
        message = summarize_error(error)
    failure = protocol.Failed(
        "error", traceback_text, message, escape_surrogates(_build_value_hint(error) or get_error_hint(message))
    )
    if isinstance(error, ToolError) and type(error.call_number) is int:
        failure.call = error.call_number
    elif type(error) is NameError and error.name:
        failure.missing = escape_surrogates(error.name[:200])
    return failure


def summarize_error(error: BaseException) -> str:
    """Return `error` as `Type: message`, truncated to `_MAX_MESSAGE_LENGTH`."""
    try:
        text = str(error)
    except Exception:
        text = "(its message could not be formatted)"
    text = text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:_MAX_MESSAGE_LENGTH]}…"
    return escape_surrogates(f"{type(error).__name__}: {text}" if text else type(error).__name__)


def _get_traceback_locations(error: BaseException) -> list[tuple[CodeType, int]]:
    return [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)]


def _get_nested_error(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        first: BaseException = error.exceptions[0]
        return first
    # Python wraps this exception only because the program runs as a coroutine.
    wrapped = type(error) is RuntimeError and str(error) == "coroutine raised StopIteration"
    return error.__cause__ if wrapped else None


def _build_value_hint(error: BaseException) -> str | None:
    if isinstance(error, AttributeError):
        row: Any = error.obj
        return _build_keys_hint(str(error.name), row) if type(row) in DICT_TYPES and error.name not in row else None
    if type(error) is KeyError and error.args and error.__traceback__ is not None:
        owner = _find_subscripted_value(error.__traceback__)
        return _build_keys_hint(str(error.args[0]), owner) if isinstance(owner, dict) else None
    return None


def _build_keys_hint(missing_key: str, owner: dict[Any, Any]) -> str:
    if not owner:
        return "That dict is empty."
    keys = [key for key in islice(owner, 1000) if isinstance(key, str | int)]
    close_matches = get_close_matches(
        missing_key[:100], [key for key in keys if isinstance(key, str) and len(key) < 100], n=1
    )
    listing = ", ".join(repr(key)[:60] for key in keys[:_MAX_KEYS]) + (", …" if len(owner) > _MAX_KEYS else "")
    return f"That dict's keys are {listing}." + (f" Did you mean {close_matches[0]!r}?" if close_matches else "")


def _find_subscripted_value(traceback: TracebackType) -> Any:
    """Return the value of `a["b"]` for a failed `a["b"]["c"]`, if it can be evaluated without running program code."""
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    frame = traceback.tb_frame
    line, last_line, start, end = next(islice(frame.f_code.co_positions(), traceback.tb_lasti // 2, None))
    if line is None or line != last_line:
        return None
    try:
        node = ast.parse(linecache.getline(frame.f_code.co_filename, line).encode()[start:end], mode="eval").body
        return (
            _evaluate_node(node.value, frame.f_globals | dict(frame.f_locals))
            if isinstance(node, ast.Subscript)
            else None
        )
    except SyntaxError, LookupError, TypeError, ValueError:
        return None


def _evaluate_node(node: ast.expr, variables: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return variables[node.id]
    if isinstance(node, ast.Subscript) and type(owner := _evaluate_node(node.value, variables)) in (dict, list, tuple):
        return owner[_evaluate_node(node.slice, variables)]
    return ast.literal_eval(node)
