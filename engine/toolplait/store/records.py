"""The record types that the store returns, with secrets redacted."""

from dataclasses import dataclass, field
from typing import Any

# A run with one of these statuses can continue. `interrupted` is a `running` run whose process has exited.
UNFINISHED_STATUSES = ("queued", "running", "interrupted", "approval_required", "outcome_unknown")


@dataclass(frozen=True, slots=True)
class Approval:
    """A request for a user to approve one call, or to answer an ask step.

    Attributes:
        id: The id of the approval.
        run_id: The id of the run that requested it.
        step: The path of the call in its run.
        caller: The id of the run's caller.
        tool: The tool's name, or "ask" for an input request.
        arguments: The call's arguments, with secrets redacted.
        message: The prompt to display.
        form: A JSON Schema of the values to enter, or None for a yes/no request.
        expires: The expiry time, as a Unix timestamp.
        repeatable: Whether the same call in another run can consume it. False for a workflow step, which is resumed
            instead.
        answer: True, False or the form values, or None while it is pending.
    """

    id: str
    run_id: str
    step: str
    caller: str
    tool: str
    arguments: dict[str, Any]
    message: str
    form: dict[str, Any] | None
    expires: float
    repeatable: bool = False
    answer: bool | dict[str, Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelUsage:
    """One model turn. `sent` is the input added since the previous turn; `input_tokens` includes cached tokens."""

    model: str
    sent: Any
    received: Any
    started: float
    latency: float
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    error: str | None = None
    span_id: str | None = None


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A stored run. `status` is one of `UNFINISHED_STATUSES`, `ok`, `failed` or `cancelled`.

    Times are Unix timestamps.
    """

    id: str
    status: str
    tool: str
    kind: str
    via: str
    mode: str | None
    caller: str
    session: str | None
    trace_id: str
    started: float
    ended: float | None
    error_code: str | None
    calls: int
    key: str | None
    detached: bool


@dataclass(frozen=True, slots=True)
class CallRecord:
    """A stored call. `kind` is the tool's kind, `model` or `ask`.

    `status` is `ok`, `running`, `cancelled` or an error code.
    """

    run_id: str
    step: str
    span_id: str
    parent_span_id: str | None
    tool: str
    kind: str
    effect: str
    status: str
    started: float
    latency: float | None
    # The seconds of `latency` spent waiting for a user or for `resume`.
    waited: float
    attempts: int
    cached: bool
    arguments: Any
    result: Any
    blocks: Any = field(repr=False)
    error: str | None
    output_size: int
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost: float | None
    # For a workflow, the digest to pass to `RunHistory.get_definition`.
    definition: str | None
    trace_id: str
    caller: str
    session: str | None
    # The failure's `ErrorDetails` as JSON. `ErrorDetails.from_json` loads it.
    error_details: Any = None
