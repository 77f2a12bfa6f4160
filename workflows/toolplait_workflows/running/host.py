"""The protocols that the host of a running workflow implements."""

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from toolplait_workflows.taint import SecretRegistry


class ErrorDetails(Protocol):
    """The structured fields of a failure."""

    @property
    def cause_code(self) -> str | None:
        """For a `partial` failure, the error code of the failure that caused it."""


class HostError(Protocol):
    """The error of a failed call."""

    @property
    def code(self) -> str: ...

    @property
    def message(self) -> str: ...

    @property
    def details(self) -> ErrorDetails: ...


class HostWrite(Protocol):
    """A write that a call performed. An undo updates its `state`."""

    state: Any


class HostResult(Protocol):
    """The result of a tool call or an `ask` request."""

    @property
    def error(self) -> HostError | None: ...

    @property
    def value(self) -> Any: ...

    @property
    def text(self) -> str: ...

    @property
    def source_text(self) -> str | None: ...

    @property
    def blocks(self) -> Sequence[dict[str, Any]]: ...

    @property
    def writes(self) -> Sequence[HostWrite]: ...


class HostRun(Protocol):
    """The run that a workflow executes in."""

    @property
    def secrets(self) -> SecretRegistry: ...

    def read_clock(self) -> float:
        """Return the current time in seconds, on the clock that deadlines use."""


class HostContext(Protocol):
    """The context of the call that runs the workflow. Each `step` is an address that is stable across resumes."""

    @property
    def run(self) -> HostRun: ...

    @property
    def parent(self) -> object: ...

    @property
    def deadline(self) -> float: ...

    @property
    def is_handing_off(self) -> bool:
        """Whether a cancellation means only that another process will resume the run."""

    @property
    def reports_progress(self) -> bool: ...

    def call(
        self,
        name: str,
        arguments: Any,
        *,
        step: str,
        timeout: float | None,
        retries: int | None,
        fresh: bool,
        deadline: float,
        cleanup: bool,
    ) -> Awaitable[HostResult]: ...

    def ask(self, message: str, *, form: dict[str, Any] | None, step: str) -> Awaitable[HostResult]: ...

    def progress(self, done: float, total: float | None, message: str | None) -> Awaitable[None]: ...

    def record_value(self, name: str, value: Any) -> None: ...

    def get_recorded_value(self, name: str) -> Any: ...

    def has_started_step(self, step: str) -> bool: ...
