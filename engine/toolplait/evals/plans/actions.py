"""The actions that the scripted model exchanges with the agent loop.

A plan executor is a generator: it yields the calls of one turn, and receives their results as the model would read
them.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

from toolplait.agent.model import EMPTY_RESULT_TEXT, ToolResult
from toolplait.core.json_codec import ENCODING_ERRORS, decode, encode, truncate_text
from toolplait.core.tool import Tool


@dataclass(frozen=True, slots=True)
class PlannedCall:
    """A tool call that a plan requests."""

    name: str
    arguments: dict[str, Any]


type ActionGenerator[T] = Generator[list[PlannedCall], list[ToolResult], T]


class PlanFailedError(Exception):
    """The scripted model cannot continue. The message is its final answer."""


class PlanCallError(PlanFailedError):
    """A tool call of a plan returned an error."""

    def __init__(self, tool: str, result: ToolResult) -> None:
        super().__init__(f"{tool} failed: {truncate_text(result.text, 400)}")
        self.code, self.message = result.error_code, result.error_message


def normalize_json(value: Any) -> Any:
    """Round-trip `value` through JSON, as a model's arguments are, so that all keys are strings."""
    try:
        return decode(encode(value))
    except ENCODING_ERRORS as error:
        raise PlanFailedError(f"The plan produced an argument that is not JSON: {error}.") from None


def parse_result(name: str, result: ToolResult, tools: Mapping[str, Tool]) -> Any:
    """Parse the text of `result`. The tool's output schema determines whether `12` is a number or a string."""
    if result.is_error:
        raise PlanCallError(name, result)
    text = "" if result.text == EMPTY_RESULT_TEXT else result.text
    schema = tools[name].output_schema if name in tools else None
    is_structured = text.startswith(("{", "["))
    if (schema or {}).get("type") == "string" or (schema is None and not is_structured):
        return text
    try:
        return decode(text)
    except ValueError:
        if is_structured and result.is_truncated:
            raise PlanFailedError(
                f"The result of {name} was too long for the model's context, and was truncated."
            ) from None
        return text
