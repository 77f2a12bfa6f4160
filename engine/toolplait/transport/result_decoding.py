"""Decode upstream results and detect the errors reported in them."""

from contextlib import suppress
from typing import Any

import msgspec

from toolplait.core.errors import ToolError
from toolplait.core.json_codec import decode, to_text, truncate_text

DECODE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)


def parse_json_container(text: str) -> Any:
    """Return the JSON object or array in `text`, or else `text` itself. A scalar such as `123` remains a string."""
    if text.lstrip()[:1] in ("{", "["):
        with suppress(*DECODE_ERRORS):
            return decode(text)
    return text


def decode_text(text: str, result_type: str) -> Any:
    """Decode `text` according to `result_type`. Raise `ToolError` if `text` reports a failure."""
    if result_type == "text":
        return text
    try:
        value = decode(text) if result_type == "json" else parse_json_container(text)
    except DECODE_ERRORS:
        raise MalformedResponseError(
            f"the response is not the JSON that `result: json` requires: {truncate_text(text, 80)!r}"
        ) from None
    check_reported_error(value)
    return value


def check_reported_error(value: Any) -> None:
    """Raise `ToolError` if `value` contains only an `error` key, as some servers report failures in a successful
    response.
    """
    if type(value) is dict and len(value) == 1 and value.get("error"):
        raise ToolError(to_text(value["error"]))


class MalformedResponseError(ToolError):
    """The upstream executed the request, but its response is malformed or too large."""

    @classmethod
    def from_size_limit(cls, limit: int) -> MalformedResponseError:
        reason = f"its reply is over the limit of {limit:,} bytes (limits.result_size); request less data"
        return cls(reason, code="limit_exceeded")
