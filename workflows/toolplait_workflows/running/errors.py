"""Step failures and their conversion from expression errors."""

from dataclasses import asdict, dataclass, field
from typing import Any

from toolplait_workflows.expressions import ExpressionTimeoutError
from toolplait_workflows.language.resource_limits import ExpressionError, LimitError

_SUSPENDING_CODES = ("approval_required", "outcome_unknown")


@dataclass(eq=False)
class StepFailedError(Exception):
    """A step failed or suspended the run. The field names are stored in the journal."""

    code: str
    cause: str
    address: str = ""
    # `FILE:LINE` of the step.
    place: str = ""
    # The error that `on_error: collect` returns, if it differs from `code` and `cause`.
    reported: dict[str, str] | None = None
    # The user declined the request.
    declined: bool = False
    # The step did not start, because another step had failed.
    stopped: bool = False
    # The errors of subsequent `undo` and `finally` steps.
    notes: list[str] = field(default_factory=list)
    # If `code` is `partial`, the error code of the failure that caused it.
    cause_code: str | None = None

    @property
    def is_suspension(self) -> bool:
        """Whether the run is suspended until a user responds, in which case `undo` and `finally` do not run."""
        return self.code in _SUSPENDING_CODES

    @property
    def message(self) -> str:
        subject = f'Step "{self.address}"' if self.address else "The output"
        head = f"{subject} ({self.place}) {'is waiting' if self.is_suspension else 'failed'}"
        if not self.notes:
            return f"{head}: {self.cause}"
        formatted_notes = "".join(f"\n- {note}" for note in self.notes)
        return f"{head}, and not all of the clean-up worked:{formatted_notes}\nThe cause: {self.cause}"

    def clear_traceback(self) -> None:
        """Break the reference cycle with the traceback frames, which would keep the run's values alive."""
        self.__traceback__ = self.__context__ = None

    def to_error_dict(self) -> dict[str, str]:
        return self.reported or {"code": self.code, "message": self.cause}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def attach_location(error: StepFailedError | ExpressionError, address: str, location: str) -> StepFailedError:
    """Return `error` as a `StepFailedError`, setting `address` and `location` unless a nested step has already set
    them.
    """
    if isinstance(error, ExpressionTimeoutError):
        error = StepFailedError("timeout", str(error))
    elif isinstance(error, ExpressionError):
        error = StepFailedError("limit_exceeded" if isinstance(error, LimitError) else "code_error", str(error))
    if not error.place:
        error.address, error.place = address, location
    return error


STEP_ERRORS = (StepFailedError, ExpressionError)
