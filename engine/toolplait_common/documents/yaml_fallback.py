"""The fallback YAML parser: slower, but it supports all of YAML 1.2 and reports more detailed errors."""

from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from toolplait_common.documents import unicode_spaces
from toolplait_common.documents.tree import DocumentError

# The library raises these for an out-of-range Unicode escape and for an unsupported %YAML version.
_UNWRAPPED_ERRORS = (ValueError, OverflowError, AssertionError)


def iterate_events(text: str, name: str) -> Iterator[Any]:
    """Yield the parser events of `text`. Raises `DocumentError` for the file `name` if it is malformed."""
    last_event = None
    try:
        for last_event in YAML(typ="safe", pure=True).parse(text):
            yield last_event
    except MarkedYAMLError as error:
        raise _build_unicode_space_error(error, text, name) or _convert_yaml_error(error, text, name) from None
    except ReaderError as error:
        raise DocumentError(
            name, *_get_line_and_column(text, error.position), "a control character is not allowed here"
        ) from None
    except _UNWRAPPED_ERRORS as error:
        line = 1 if last_event is None else last_event.end_mark.line + 1
        raise DocumentError(name, line, 1, f"the YAML from here on cannot be read: {error}") from None


def _build_unicode_space_error(error: MarkedYAMLError, text: str, name: str) -> DocumentError | None:
    """Return an error for the Unicode space nearest to `error`, if `text` parses with ASCII spaces instead."""
    offset = (error.problem_mark or error.context_mark).index
    if (
        nearest_match := min(
            unicode_spaces.UNICODE_SPACE_PATTERN.finditer(text),
            key=lambda match: abs(match.start() - offset),
            default=None,
        )
    ) is None:
        return None
    try:
        list(YAML(typ="safe", pure=True).parse(unicode_spaces.UNICODE_SPACE_PATTERN.sub(" ", text)))
    except (YAMLError, *_UNWRAPPED_ERRORS):
        return None
    reason = f"this is {unicode_spaces.describe_character(nearest_match[0])}; type a plain space in place of each"
    return DocumentError(name, *_get_line_and_column(text, nearest_match.start()), reason, "encoding")


def _get_line_and_column(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def _convert_yaml_error(error: MarkedYAMLError, text: str, name: str) -> DocumentError:
    problem, mark = error.problem or "this is not YAML", error.problem_mark or error.context_mark
    if error.context_mark and ("expected ':'" in problem or "quoted scalar" in (error.context or "")):
        mark = error.context_mark
    line_start = mark.index - mark.column
    line = text[line_start : mark.index + 200].partition("\n")[0]
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent or "'\\t'" in problem:
        column = indent.find("\t") if "\t" in indent else mark.column
        return DocumentError(name, mark.line + 1, column + 1, "YAML does not allow a tab here; use spaces", "tab")
    if line.startswith("```"):
        reason = "this is a Markdown code fence; remove the lines that start with ```"
    elif "mapping values are not allowed" in problem:
        reason = 'a ": " is not allowed here; quote the string, or check the indentation'
    elif "expected ':'" in problem:
        reason = 'this line needs a key and ": ", or more indentation if it continues the line above'
    elif "unknown escape" in problem:
        reason = f"{problem}; inside double quotes a backslash is written twice, so use single quotes"
    elif "expected <block end>" in problem:
        reason = "this does not line up with the lines above, or text follows a closing quote or bracket"
    elif error.context and error.context_mark:
        reason = f"{problem}, {error.context} that starts on line {error.context_mark.line + 1}"
    else:
        reason = problem
    return DocumentError(name, mark.line + 1, mark.column + 1, reason)
