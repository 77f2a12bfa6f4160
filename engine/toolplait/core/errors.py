"""The public exceptions, and the error codes of a failed call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Literal

ErrorCode = Literal[
    "unknown_tool",
    "invalid_arguments",
    "denied",
    "approval_required",
    "rate_limited",
    "timeout",
    "unavailable",
    "outcome_unknown",
    "conflict",
    "definition_changed",
    "limit_exceeded",
    "check_failed",
    "code_error",
    "tool_error",
    "partial",
    "internal",
]

# These codes suspend a workflow, without running undo steps, until a user acts.
SUSPENDING_CODES: frozenset[str] = frozenset({"approval_required", "outcome_unknown"})


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorDetails:
    """Structured fields of a failure, so that no code has to parse the error message.

    The field names are part of the storage format.
    """

    # The address of the workflow step that failed, relative to its workflow.
    failed_step: str | None = None
    # For a `partial` failure, the error code of the failure that caused it.
    cause_code: str | None = None
    # The status of the HTTP response that caused the failure.
    http_status: int | None = None
    # The suffix of the message that lists the call's writes.
    write_summary: str | None = field(default=None, repr=False)

    @classmethod
    def from_json(cls, value: Any) -> ErrorDetails:
        """Load the output of `to_json`. Unknown keys are ignored, and any value but a dict yields empty details."""
        if not isinstance(value, dict):
            return cls()
        return cls(**{detail.name: value.get(detail.name) for detail in fields(cls)})

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        return {detail.name: value for detail in fields(self) if (value := getattr(self, detail.name)) is not None}


NO_DETAILS = ErrorDetails()


class ToolError(Exception):
    """An expected tool failure. The caller receives its full message.

    Args:
        message: What went wrong, and what the caller should do next.
        code: The error code. `unavailable` and `rate_limited` mark the failure as transient.
        sent: False guarantees that the request had no effect, which allows the engine to retry even a write.
        retry_after: The minimum delay before a retry, in seconds.
        details: Structured fields of the failure. The engine's own sources set them.
    """

    def __init__(
        self,
        message: str,
        *,
        code: ErrorCode = "tool_error",
        sent: bool = True,
        retry_after: float | None = None,
        details: ErrorDetails = NO_DETAILS,
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.code = code
        self.sent = sent
        self.retry_after = retry_after
        self.details = details


class ConfigError(ValueError):
    """An invalid config file, command line or `Engine` argument. The message includes the location and a hint."""


class StoreError(Exception):
    """The store cannot be opened, read or written. The message names the store and the reason."""


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to a `ConfigError` that explains how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'{feature} needs {error.name}. Install toolplait with its extra: pip install ".[{extra}]" in a clone.'
        ) from None
