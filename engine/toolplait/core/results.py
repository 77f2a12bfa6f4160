"""The result types of a call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolplait.core.errors import NO_DETAILS, ErrorCode, ErrorDetails, ToolError
from toolplait.core.json_codec import decode, encode, to_text

Block = dict[str, Any]
"""An MCP content block in its JSON format, such as `{"type": "image", "data": ..., "mimeType": ...}`."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A handler's return value with MCP content blocks, such as an image or an upstream's original text.

    Attributes:
        value: The JSON-serializable value.
        blocks: The MCP content blocks.
    """

    value: Any
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True)
class ToolFailure:
    """The error of a failed call.

    Attributes:
        code: The error code.
        message: What went wrong, and what to do next.
        retry_after: The minimum delay before a retry, in seconds, if known.
        details: Structured fields of the failure, such as the workflow step that failed.
    """

    code: ErrorCode
    message: str
    retry_after: float | None = None
    details: ErrorDetails = field(default=NO_DETAILS, repr=False)


@dataclass(eq=False, slots=True)
class WriteRecord:
    """A call that had, or may have had, a side effect. A workflow sets `state` to "undone" after undoing it."""

    step: str
    tool: str
    arguments: dict[str, Any]
    state: Literal["done", "unknown", "undone"] = "done"


class Result:
    """The outcome of a call: a JSON `value` if `ok`, and otherwise an `error`.

    A result created from `json` is decoded lazily, so a large value that is only forwarded is never parsed.

    Args:
        run_id: The id of the run that made the call.
        value: The returned JSON value.
        json: The value encoded as JSON, as an alternative to `value`.
        error: The failure, if the call failed.
        content_blocks: The tool's own MCP content blocks, if any.

    Attributes:
        run_id: The id of the run that made the call.
        error: The failure, with `code`, `message` and `retry_after`, or None.
    """

    __slots__ = ("_json", "_value", "content_blocks", "error", "run_id", "writes")

    def __init__(
        self,
        run_id: str,
        value: Any = None,
        json: bytes | None = None,
        error: ToolFailure | None = None,
        content_blocks: Sequence[Block] | None = None,
    ) -> None:
        self.run_id = run_id
        self._value = value
        self._json = json
        self.error = error
        self.content_blocks = content_blocks
        self.writes: Sequence[WriteRecord] = ()

    @classmethod
    def from_error(cls, run_id: str, error: ToolError) -> Result:
        """Create a failed result.

        Args:
            run_id: The id of the run.
            error: The exception that provides the code, message and retry delay.

        Returns:
            A result whose `error` is set.
        """
        # A message may quote a file name that is not valid Unicode, and must be JSON-serializable.
        message = error.message.encode(errors="backslashreplace").decode()
        return cls(run_id, error=ToolFailure(error.code, message, error.retry_after, error.details))

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.error is None

    @property
    def value(self) -> Any:
        """The returned JSON value, or None if the call failed."""
        if self._value is None and self._json is not None:
            self._value = decode(self._json)
        return self._value

    @property
    def json(self) -> bytes:
        """The value, encoded as JSON."""
        if self._json is None:
            self._json = encode(self._value)
        return self._json

    @property
    def blocks(self) -> Sequence[Block]:
        """The tool's content blocks, or else one text block with the value or the error message."""
        return [{"type": "text", "text": self.text}] if self.content_blocks is None else self.content_blocks

    @property
    def text(self) -> str:
        """The error message, the tool's text blocks, a string value, or else the value as JSON."""
        if self.error is not None:
            return self.error.message
        if self.content_blocks is not None:
            return "\n".join(block["text"] for block in self.content_blocks if block.get("type") == "text")
        return to_text(self.value) if self._json is None or self._json[:1] == b'"' else self._json.decode()

    @property
    def source_text(self) -> str | None:
        """The upstream's text for a value that is an object or a list. It is not checked against the value."""
        if not self.content_blocks or self.error is not None or (opening := self.json[:1]) not in (b"{", b"["):
            return None
        for block in self.content_blocks:
            resource = block.get("resource")
            text = (resource if isinstance(resource, dict) else block).get("text")
            if isinstance(text, str) and text.lstrip().startswith(opening.decode()):
                return text
        return None

    def unwrap(self) -> Any:
        """Return the value, or raise the failure.

        Returns:
            The value of a successful call.

        Raises:
            ToolError: The call failed.
        """
        if (error := self.error) is not None:
            raise ToolError(error.message, code=error.code, retry_after=error.retry_after, details=error.details)
        return self.value

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to a JSON-serializable dict.

        Returns:
            A dict with the keys `ok`, `value`, `error` and `run_id`.
        """
        error = self.error and {"code": self.error.code, "message": self.error.message}
        return {"ok": self.ok, "value": self.value, "error": error, "run_id": self.run_id}

    def __repr__(self) -> str:
        outcome = f"value={self.value!r}" if self.error is None else f"error={self.error!r}"
        return f"Result({outcome}, run_id={self.run_id!r})"
