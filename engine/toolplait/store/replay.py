"""The recorded state that a resumed run replays."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from toolplait.core.errors import SUSPENDING_CODES, ErrorCode, ErrorDetails, ToolError
from toolplait.core.json_codec import decode, encode
from toolplait.core.redaction import SecretTracker
from toolplait.core.results import Result, ToolFailure, WriteRecord
from toolplait.store.database import DatabaseTransaction
from toolplait.store.history import select_calls
from toolplait.store.payloads import load_secrets
from toolplait.store.protocols import JournaledCall
from toolplait.store.records import CallRecord, RunRecord

_OPEN_STATUSES = SUSPENDING_CODES | {"running", "cancelled"}


def build_recorded_result(record: CallRecord) -> Result:
    """Return the `Result` that `record` stores."""
    if record.status == "ok":
        return Result(record.run_id, record.result, content_blocks=record.blocks)
    code = cast("ErrorCode", "conflict" if record.status in ("running", "cancelled") else record.status)
    cancellation_message = (
        f"Run {record.run_id} was cancelled. `toolplait runs {record.run_id}` shows what it had done by then."
    )
    details = ErrorDetails.from_json(record.error_details)
    return Result(record.run_id, error=ToolFailure(code, record.error or cancellation_message, details=details))


def _remove_nulls(arguments: Any) -> Any:
    """Return `arguments` without null values, since the journal stores them after validation has removed some."""
    if not isinstance(arguments, dict):
        return arguments
    return decode(encode({name: value for name, value in arguments.items() if value is not None}))


def get_parent_step(step: str) -> str:
    """Return the path of the call that encloses `step`."""
    return step.rpartition("/")[0]


@dataclass(frozen=True)
class ReplayState:
    """The calls, saved values and secrets that a run recorded before it was resumed."""

    run: RunRecord
    calls: dict[str, CallRecord]
    saved_values: dict[str, Any]
    size: int
    fencing_token: str
    scope: tuple[str, ...] | None
    guard_indirect: bool
    secrets: SecretTracker
    is_encrypted: bool

    @cached_property
    def writes(self) -> dict[str, list[WriteRecord]]:
        """The writes nested in each step at any depth, keyed by step. The root step also includes its own write."""
        writes_by_step: defaultdict[str, list[WriteRecord]] = defaultdict(list)
        for step, record in self.calls.items():
            sent = record.kind == "tool" and record.effect != "read" and record.attempts
            if sent and record.status in ("ok", "running", "timeout", "outcome_unknown"):
                write = WriteRecord(step, record.tool, record.arguments, "done" if record.status == "ok" else "unknown")
                if not step:
                    writes_by_step[step].append(write)
                while step:
                    step = get_parent_step(step)
                    writes_by_step[step].append(write)
        return dict(writes_by_step)

    @property
    def sent_write_count(self) -> int:
        return sum(call.kind == "tool" and call.effect != "read" and call.attempts > 0 for call in self.calls.values())

    def is_workflow_step(self, record: CallRecord) -> bool:
        parent = self.calls.get(get_parent_step(record.step)) if record.step else None
        return parent is not None and parent.kind == "workflow"

    @cached_property
    def unsettled_calls(self) -> list[CallRecord]:
        """The calls that cannot be repeated and have no known outcome.

        A user must record each outcome with `settle_call`.
        """

        def has_unknown_outcome(call: CallRecord) -> bool:
            if call.kind == "program":
                return call.status in _OPEN_STATUSES and call.step in self.writes and self.is_workflow_step(call)
            # A tool that was suspended for input may have partially executed.
            stopped = call.status in SUSPENDING_CODES or call.status == "running"
            return call.kind == "tool" and call.effect == "write" and call.attempts > 0 and stopped

        return [call for call in self.calls.values() if has_unknown_outcome(call)]

    @property
    def open_workflows(self) -> list[CallRecord]:
        """The outermost workflows that began and did not finish."""
        started_workflows = (call for call in self.calls.values() if call.definition and call.status in _OPEN_STATUSES)
        return [call for call in started_workflows if not self.is_workflow_step(call)]

    def replay_call(self, call: JournaledCall) -> Result | None:
        record = self.calls.get(call.step_path)
        if record is None or record.status in _OPEN_STATUSES:
            return None
        arguments = call.entry.validator.restore_source_texts(call.arguments)
        if record.tool != call.name or _remove_nulls(record.arguments) != _remove_nulls(arguments):
            if record.effect == "read" or not record.attempts:
                return None
            call.replayed = True
            message = f"{call.name} was not called: before the run was resumed, this step made a different write."
            raise ToolError(message, code="conflict")
        # A workflow is re-executed over its recorded calls, which rebuilds its undo log.
        if record.kind in ("workflow", "relay"):
            return None
        call.replayed, call.attempts, call.writes = True, record.attempts, self.writes.get(call.step_path)
        if call.entry.secret_fields:
            # A settled result may have a field that was not declared secret when the write was sent.
            call.run.secrets.register_values(record.result, call.entry.secret_fields)
        return build_recorded_result(record)

    def replay_answer(self, request: JournaledCall) -> Result | None:
        record = self.calls.get(request.step_path)
        if record is None or record.status in _OPEN_STATUSES or record.arguments != request.arguments:
            return None
        return build_recorded_result(record)


def load_replay_state(transaction: DatabaseTransaction, run: RunRecord, *, redact: bool = False) -> ReplayState:
    """Load the replay state of `run`.

    Raise `StoreKeyError` without the store key, unless `redact`, which omits saved values and secrets.
    """
    columns = "size, turn, scope, guard_indirect, secrets"
    size, fencing_token, scope, guard_indirect, secrets = transaction.fetch_all_rows(
        f"SELECT {columns} FROM runs WHERE id = ?", run.id
    )[0]
    saved_values = (
        [] if redact else transaction.fetch_all_rows("SELECT step, value FROM notes WHERE run_id = ?", run.id)
    )
    return ReplayState(
        run=run,
        calls={call.step: call for call in select_calls(transaction, run.id, redact=redact)},
        saved_values={step: decode(transaction.cipher.decrypt_text(value, run.id)) for step, value in saved_values},
        size=size,
        fencing_token=fencing_token,
        scope=scope and tuple(decode(scope)),
        guard_indirect=bool(guard_indirect),
        secrets=load_secrets(transaction.cipher, None if redact else secrets, run.id),
        is_encrypted=secrets is not None,
    )
