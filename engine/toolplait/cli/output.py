"""Text and JSON output. Tool output is printed literally, without markup or terminal escape codes."""

import json
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

import msgspec

from toolplait.core.formatting import escape_control_characters
from toolplait.core.json_codec import decode, encode
from toolplait.core.results import Result

_json_output: ContextVar[TextIO | None] = ContextVar("json_output", default=None)


def add_json_option(parser: ArgumentParser) -> None:
    """Add the `--json` option to `parser`."""
    parser.add_argument("--json", action="store_true", help="print JSON")


@contextmanager
def reserve_stdout_for_json() -> Iterator[None]:
    """Redirect all output except `print_json` to stderr, so that a tool or subprocess cannot corrupt the JSON."""
    with os.fdopen(os.dup(1), "w") as stdout, redirect_stdout(sys.stderr):
        token = _json_output.set(stdout)
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), 1)
            _json_output.reset(token)


def print_json(value: Any) -> None:
    """Print `value` as indented, ASCII-only JSON."""
    # `json` escapes non-ASCII characters, so no text can alter the terminal. Its indentation is much slower than
    # msgspec's.
    print(msgspec.json.format(json.dumps(decode(encode(value)))), file=_json_output.get(), flush=True)


def print_value(value: Any) -> None:
    """Print `value` unchanged if it is a string, and otherwise as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    print(escape_control_characters(text) if sys.stdout.isatty() else text)


def print_result(result: Result, as_json: bool) -> int:
    """Print `result` and return the corresponding exit code."""
    if as_json:
        print_json(result.to_dict())
    elif result.error is None:
        print_value(result.value)
    else:
        print(escape_control_characters(f"{result.error.code}: {result.error.message}"), file=sys.stderr)
    return 0 if result.ok else 1


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in aligned columns. Numeric columns, with or without a unit, are right-aligned."""
    lines = [
        list(headings),
        *([re.sub(r"\s*[\n\t]\s*", " ", escape_control_characters(str(cell))) for cell in row] for row in rows),
    ]
    columns = list(zip(*lines, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [
        all(re.fullmatch(r"([-$]?\d[\d.,/]* ?[a-z%]{0,3}|[-\N{EN DASH}])?", cell) for cell in column[1:])
        for column in columns
    ]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print(
            "  ".join(
                cell.rjust(width) if is_numeric else cell.ljust(width) for cell, width, is_numeric in cells
            ).rstrip()
        )
