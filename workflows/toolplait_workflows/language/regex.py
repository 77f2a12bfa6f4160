"""Regular expression functions on RE2, which matches any pattern in time linear in the input length."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from toolplait_workflows.language.function_registry import function
from toolplait_workflows.language.resource_limits import (
    ExpressionError,
    check_allocation,
    collect_metered_items,
    get_meter,
    iterate_metered_items,
)


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    """Compile `pattern` with RE2. Raises `ExpressionError` if `pattern` is invalid."""
    import re2

    if type(pattern) is not str:
        raise TypeError
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        hint = "; look-around and back-references are not available" if "(?" in reason or "escape" in reason else ""
        raise ExpressionError(f"the pattern is not valid: {reason[:200]}{hint}") from None


def _iterate_matches(pattern: str, text: str) -> Iterator[Any]:
    if type(text) is not str:
        raise TypeError
    get_meter().check_operation_length(len(text))
    last_span = None
    for match in iterate_metered_items(compile_pattern(pattern).finditer(text)):
        # The library reports an empty match twice when it had to skip ahead to find it.
        if match.span() != last_span:
            last_span = match.span()
            yield match


def _get_captures(match: Any) -> Any:
    if match.re.groupindex:
        return match.groupdict("")
    groups = match.groups("")
    return list(groups) if len(groups) > 1 else groups[0] if groups else match[0]


@function
def findall(pattern: str, text: str) -> list[Any]:
    """Return every match as its text, its only group, a list of its groups, or an object of its named groups."""
    return collect_metered_items(map(_get_captures, _iterate_matches(pattern, text)))


@function
def extract(pattern: str, text: str, *default: Any) -> Any:
    """Return the first match, in the form of `findall`.

    Without a match, return `default` if provided, or raise `ExpressionError`.
    """
    for match in _iterate_matches(pattern, text):
        return _get_captures(match)
    if not default:
        raise ExpressionError(f"extract() found no match for {pattern!r} in {text[:200]!r}")
    return default[0]


@function
def matches(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches anywhere in `text`."""
    return next(_iterate_matches(pattern, text), None) is not None


@function
def sub(pattern: str, replacement: str, text: str, count: int = 0) -> str:
    r"""Replace each match in `text` with `replacement`, in which `\1` refers to a group."""

    def iterate_segments() -> Iterator[str]:
        end, groups = 0, str.count(replacement, "\\")
        for match in islice(_iterate_matches(pattern, text), count or None):
            yield text[end : match.start()]
            check_allocation(groups * (match.end() - match.start()))
            yield match.expand(replacement) if groups else replacement
            end = match.end()
        yield text[end:]

    return "".join(collect_metered_items(iterate_segments()))


@function
def split_on(pattern: str, text: str) -> list[str]:
    """Split `text` at each match of `pattern`."""
    offsets = [0, *(offset for match in _iterate_matches(pattern, text) for offset in match.span()), len(text)]
    return [text[start:end] for start, end in zip(offsets[::2], offsets[1::2], strict=True)]


@function
def regex_escape(text: str) -> str:
    """Return a pattern that matches `text` literally."""
    import re2

    return str(re2.escape(text))
