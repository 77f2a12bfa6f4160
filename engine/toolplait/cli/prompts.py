"""Interactive prompts at the terminal."""

import json
import os
import sys
from typing import Any

import anyio.to_thread

from toolplait.calls.approve import Answer, validate_answer
from toolplait.core.argument_coercion import coerce_argument
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.formatting import escape_control_characters
from toolplait.store.records import Approval


def _print_prompt(text: str, end: str = "\n") -> None:
    print(escape_control_characters(text), end=end, file=sys.stderr, flush=True)


async def read_line(prompt: str) -> str:
    """Print `prompt` and return the next input line. Raise `EOFError` at the end of input."""
    _print_prompt(prompt, end="")
    # Not `input`: a thread blocked there would hold a lock that Python needs at exit.
    line = await anyio.to_thread.run_sync(os.read, sys.stdin.fileno(), 65536, abandon_on_cancel=True)
    if not line:
        _print_prompt("")
        raise EOFError
    return line.decode(errors="replace").strip()


def format_approval(approval: Approval) -> str:
    """Return the text that presents `approval` to the approver."""
    if approval.tool == "ask":
        return approval.message
    arguments = json.dumps(approval.arguments, indent=2, ensure_ascii=False)
    return f"{approval.caller} calls {approval.tool} with {arguments}\n{approval.message}"


async def request_terminal_approval(approval: Approval) -> Answer | None:
    """Prompt the user to answer `approval`.

    Return None if stdin is not a terminal, so that the request stays pending.
    """
    if not sys.stdin.isatty():
        return None
    try:
        if (await read_line(f"{format_approval(approval)} [y/N] ")).lower() not in ("y", "yes"):
            return False
        while approval.form is not None:
            try:
                return validate_answer(approval, await _prompt_for_fields(approval.form))
            except (ToolError, ConfigError) as error:
                _print_prompt(str(error))
    except EOFError:
        return None
    return True


async def _prompt_for_fields(form: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for name, field in form.get("properties", {}).items():
        hints = [field.get("description"), " / ".join(map(str, field.get("enum", ()))) or field.get("type")]
        default = f" [{field['default']}]" if "default" in field else ""
        if text := await read_line(f"  {name} ({', '.join(map(str, filter(None, hints)))}){default}: "):
            values[name] = coerce_argument(form, name, [text])
    return values
