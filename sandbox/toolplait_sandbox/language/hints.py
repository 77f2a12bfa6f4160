"""Traceback formatting and error hints for the model that wrote a program."""

import re
from collections.abc import Iterable
from itertools import groupby

from toolplait_sandbox.language.rewrite import BLOCKED_BUILTINS

_MAX_FRAMES = 8
_MAX_LINE_LENGTH = 200
_NO_SYSTEM_ACCESS_HINT = "There are no files, network, threads or processes here. Use a tool for that."
_UNAVAILABLE_BUILTIN_HINT = f"That builtin is unavailable. {_NO_SYSTEM_ACCESS_HINT}"
_UNDEFINED_NAME_HINT = "Nothing was run. Correct the name, or define it; variables are kept only within a `session`."
AWAIT_HINT = "Tools are async: write `await tool(...)`, or `await asyncio.gather(*calls)` for several."

_HINTS = [
    (r"'coroutine' (object|and)|and 'coroutine'|type '?coroutine|never awaited", AWAIT_HINT),
    (r"can't be used in 'await'|can't be awaited", "That value is not awaitable. Remove the `await`."),
    (r"'await' outside", "Make the enclosing function `async def`, and await it. A lambda cannot await."),
    (r"'async_generator' object is not iterable", "Use a list comprehension: `[await f(x) for x in xs]`."),
    (
        r"builtin_function_or_method|'dict' object has no attribute '(items|keys|values)'",
        'On a dict, `.items`, `.keys`, `.values`, `.get` and the like are methods. Write `r["items"]` for the key.',
    ),
    (r"'dict' object has no attribute", 'Print the dict to see its keys. To set one, write `r["name"] = value`.'),
    (r"string indices must be", "That value is a string, not a dict. Print it; use `json.loads` if it holds JSON."),
    (r"list indices must be", "That value is a list, not a dict. Loop over it, or index it with `[0]`."),
    (r"JSON object must be str.*not (dict|list)", "A tool's JSON is decoded already. Use the value as it is."),
    (r"'NoneType' object", "An expression returned None. Print the value before you use it."),
    (r"^(KeyError|IndexError)", "Print the value to see what it holds."),
    (r"^RecursionError", "Look for infinite recursion, or for a value that contains itself."),
    (
        r"^(ModuleNotFound|Import)Error",
        f"Only pure standard modules exist, and tools need no import. {_NO_SYSTEM_ACCESS_HINT}",
    ),
    (
        r"^PermissionError|start new thread|'PurePosixPath' object has no|module '(os|os.path|io|threading)' has no",
        _NO_SYSTEM_ACCESS_HINT,
    ),
    (r"unable to open database file", f'Only `sqlite3.connect(":memory:")` works. {_NO_SYSTEM_ACCESS_HINT}'),
    (r"name 'eval' is not defined", "That builtin is unavailable. Write the expression itself, or use `json.loads`."),
    (rf"name '({'|'.join(sorted(BLOCKED_BUILTINS))})' is not defined", _UNAVAILABLE_BUILTIN_HINT),
    (r"^NameError", "Define it first. Variables last from one program to the next only within a `session`."),
    (r"^(Syntax|Indentation|Tab)Error", "Correct the syntax there."),
    (r"not allowed in the sandbox", "Use ordinary attributes and the tools."),
    (r"^ToolError", "To continue after a tool fails, catch `ToolError`."),
]


def get_error_hint(message: str) -> str:
    """Return the hint for `message`, which has the form `Type: text`."""
    matches = (hint for pattern, hint in _HINTS if re.search(pattern, message))
    return next(matches, "Correct that line, and send the program again.")


def get_undefined_name_hint(name: str) -> str:
    """Return the hint for the undefined `name`."""
    return get_error_hint(f"name '{name}' is not defined") if name in BLOCKED_BUILTINS else _UNDEFINED_NAME_HINT


def format_frames(frames: Iterable[tuple[int, str, str]]) -> str:
    """Format `frames` of (line number, function name, source line) as a traceback, collapsing repeated frames."""
    lines = []
    for (line_number, function, text), repeated_frames in groupby(frames):
        text, repeat_count = text.strip(), sum(1 for _ in repeated_frames)
        text = text if len(text) <= _MAX_LINE_LENGTH else f"{text[:_MAX_LINE_LENGTH]}…"
        function_suffix = f", in {function}" if function else ""
        lines.append(
            f"line {line_number}{function_suffix}{f' ({repeat_count} times)' if repeat_count > 1 else ''}: {text}"
        )
    if len(lines) > _MAX_FRAMES:
        half = _MAX_FRAMES // 2
        lines[half:-half] = [f"… {len(lines) - _MAX_FRAMES} more"]
    return "\n".join(lines)


def get_source_line(source: str, line_number: int) -> str:
    """Return line `line_number` of `source`, or an empty string if it is out of range."""
    lines = source.split("\n")
    return lines[line_number - 1] if 0 < line_number <= len(lines) else ""
