"""Extraction of program source from model output, which may be fenced, indented or surrounded by prose."""

import re
from collections import Counter

# The functions that accept a tool name as an argument.
DYNAMIC_CALL_FUNCTIONS = frozenset({"call_tool", "call_tool_raw"})

_OPENING_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+)[ \t]*+[\w+-]*+[ \t]*+\n", re.MULTILINE)
_FIRST_INDENT = re.compile(r"^([ \t]*)[^ \t\n#]", re.MULTILINE)
_IDENTIFIER = re.compile(r"\w+")
_AWAITED_CALL = re.compile(r"\bawait +(\w+)\(")


def extract_source(source: str) -> str:
    """Return `source` without a code fence, common indentation or byte order mark, and with normalized newlines."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "`" in source or "~~~" in source:
        source = _extract_fenced_code(source)
    indent_match = _FIRST_INDENT.search(source)
    if indent_match and indent_match[1]:
        # Dedent line by line, because the lines of a multiline string may be indented less.
        return "\n".join(line.removeprefix(indent_match[1]) for line in source.split("\n"))
    return source


def _extract_fenced_code(source: str) -> str:
    opening = _OPENING_FENCE.search(source)
    if opening is None:
        stripped = source.strip()
        return stripped.strip("`") if stripped.startswith("`") and stripped.endswith("`") else source
    preamble = source[: opening.start()]
    if '"""' in preamble or "'''" in preamble:
        return source
    code, fence, _ = source[opening.end() :].rpartition(opening[1])
    return code if fence else source[opening.end() :]


def extract_identifiers(source: str) -> set[str]:
    """Return the identifier-like tokens in `source`."""
    return set(_IDENTIFIER.findall(source))


def find_awaited_only_names(source: str) -> set[str]:
    """Return the names that occur only as `await name(...)`, which `source` therefore does not define."""
    occurrence_counts = Counter(_IDENTIFIER.findall(source))
    return {name for name, count in Counter(_AWAITED_CALL.findall(source)).items() if count == occurrence_counts[name]}
