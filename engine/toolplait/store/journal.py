"""The journal of one run: it records calls as they execute, and replays them when the run is resumed."""

import logging
import time
from asyncio import CancelledError
from contextlib import suppress
from typing import Any, Literal

import anyio

from toolplait.core import clock
from toolplait.core.errors import SUSPENDING_CODES, StoreError
from toolplait.core.json_codec import to_json
from toolplait.core.results import Result
from toolplait.store.database import Row, TransactionMode
from toolplait.store.protocols import JournaledCall
from toolplait.store.records import UNFINISHED_STATUSES, ModelUsage
from toolplait.store.replay import ReplayState
from toolplait.store.result_secrets import RESULT_SECRETS_PREFIX, describe_result_secrets
from toolplait.store.rows import build_call_row, build_model_row, compute_definition_digest
from toolplait.store.run_lease import RunLease, StopState
from toolplait.store.schema import CALLS, DEFINITIONS, NOTES

logger = logging.getLogger("toolplait")

_OUTCOME_COMMIT_TIMEOUT = 5

type HaltStatus = Literal["cancelled", "queued"]


def _can_resend_write(call: JournaledCall, status: str) -> bool:
    """Return whether a failed write releases the run's idempotency key, so that a retry does not replay the failure."""
    # A workflow that is cancelled after a write is resumed instead.
    is_interrupted = status in ("timeout", "unavailable", "rate_limited") or (
        status == "cancelled" and not call.is_resumable
    )
    return not call.attempts or (is_interrupted and call.entry.tool.effect == "idempotent")


class RunJournal:
    """Records the calls and the final status of one run."""

    def __init__(self, root: JournaledCall, replay_state: ReplayState | None = None) -> None:
        self.root = root
        self.replay_state = replay_state
        self.lease = RunLease(root, replay_state)
        # The run executes inside this scope.
        self.scope = anyio.CancelScope()
        self.halt_status: HaltStatus | None = None
        self._store = root.run.runtime.store
        self._writes_in_flight: set[JournaledCall] = set()
        self._has_interrupted_write = False
        # The latest finished write whose outcome is queued for the store and is not known to be committed.
        self.last_uncommitted_write: JournaledCall | None = None
        # By step path, the suspended workflows and the run status that each implies.
        self._suspended: dict[str, str] = {}

    def start_call(self, call: JournaledCall) -> None:
        call.started_at = clock.get_time()
        if self.replay_state is not None and (record := self.replay_state.calls.get(call.step_path)) is not None:
            call.started_at, call.span_id = record.started, record.span_id
            call.waited = clock.get_time() - record.started - max((record.latency or 0) - record.waited, 0)
        elif call.parent is not None:
            self.lease.call_count += 1

    def has_recorded_call(self, step_path: str) -> bool:
        return self.replay_state is not None and step_path in self.replay_state.calls

    def load_value(self, step_path: str) -> Any:
        return None if self.replay_state is None else self.replay_state.saved_values.get(step_path)

    def save_value(self, step_path: str, value: Any) -> None:
        text = to_json(value)
        self.lease.has_resume_state = True
        self.lease.queue_row(NOTES, (self.root.run_id, step_path, text), len(text))

    def record_running_call(self, call: JournaledCall) -> None:
        """Record `call` as running, before any of its nested calls."""
        if (definition := call.entry.tool.definition) is not None:
            digest_value = compute_definition_digest(call.entry.tool)
            if digest_value not in self._store.definitions:
                self.lease.queue_row(DEFINITIONS, (digest_value, to_json(dict(definition))), 0)
        self.lease.queue_row(CALLS, *build_call_row(call, "running"))

    async def claim_run(self, call_digest: str | None, *, queued: bool) -> Row | None:
        """Store the run before it starts, or return the id and digest of the existing run with the same idempotency
        key.
        """
        lease = self.lease
        lease.call_digest, lease.stop_state = call_digest, StopState("queued") if queued else None
        self.start_call(self.root)
        mode = TransactionMode.DURABLE if queued else TransactionMode.WRITE
        try:
            return await self._store.database.run_operation(
                lease.claim_run, mode, timeout=self.root.timeout or self.root.entry.timeout
            )
        except CancelledError:
            # The claim commits regardless, and other callers would wait for it indefinitely.
            lease.stop_state = lease.stop_state or StopState("running")
            self._store.database.run_operation_in_background(
                lambda transaction: lease.write_rows(transaction) if lease.is_stored else None
            )
            raise

    async def record_intent(self, call: JournaledCall) -> None:
        """Durably record that the write `call` is about to be sent, and verify that this process still owns the run."""
        # A cancelled workflow's `finally` steps still run, as do the nested calls of a write in flight.
        is_cleanup = call.cleanup and self.halt_status == "cancelled"
        if self.halt_status and not is_cleanup and self._writes_in_flight.isdisjoint(call.iter_ancestors()):
            self._writes_in_flight.discard(call)
            self.halt_run(self.halt_status)
            await anyio.sleep_forever()
        self.lease.sent_write_count += call not in self._writes_in_flight
        self._writes_in_flight.add(call)
        if result_secrets := describe_result_secrets(call.entry):
            self.save_value(RESULT_SECRETS_PREFIX + call.step_path, result_secrets)
        while True:
            requested_at = time.monotonic()
            self.lease.queue_row(CALLS, *build_call_row(call, "running", attempts=call.attempts + 1))
            await self._store.database.run_operation(
                self.lease.write_rows_or_raise, TransactionMode.DURABLE, timeout=call.timeout or call.entry.timeout
            )
            # After a delay close to the lease duration, the ownership check may be stale.
            if time.monotonic() - requested_at < self._store.limits.lease / 2 or not self._store.is_shared:
                return

    async def commit_outcomes(self) -> None:
        """Wait until the outcomes of finished writes are committed, so that a crash cannot make them unknown."""
        last_write = self.last_uncommitted_write
        # After a failure the rows stay queued, and a read does not depend on them.
        with suppress(StoreError), anyio.move_on_after(_OUTCOME_COMMIT_TIMEOUT):
            await self._store.database.run_operation(self.lease.write_rows, TransactionMode.WRITE)
        if self.last_uncommitted_write is last_write:
            self.last_uncommitted_write = None

    async def commit_run(self) -> None:
        """Commit the run now, so that another process can answer its approval request."""
        self.lease.has_resume_state = True
        # A read is otherwise recorded only after it ends.
        if not self.root.attempts or self.root.entry.is_read:
            self.record_running_call(self.root)
        await self._store.database.run_operation(
            self.lease.write_rows_or_raise, TransactionMode.WRITE, timeout=self._store.limits.call_timeout
        )

    def record_call(self, call: JournaledCall, result: Result | None) -> None:
        if call.replayed:
            return
        tool = call.entry.tool if call.attempts else None
        if result is not None:
            status: str = "ok" if result.error is None else result.error.code
        else:
            status = "outcome_unknown" if tool and tool.kind == "tool" and tool.effect == "write" else "cancelled"
        if tool and tool.kind == "tool" and status == "outcome_unknown":
            self._has_interrupted_write = True
        if tool and tool.kind == "workflow":
            if status in SUSPENDING_CODES:
                self._suspended[call.step_path] = status
            elif result is None and self.lease.sent_write_count and self.halt_status != "cancelled":
                self._suspended[call.step_path] = status = "running"
        self.lease.queue_row(CALLS, *build_call_row(call, status, result))
        if call in self._writes_in_flight:
            self._writes_in_flight.remove(call)
            if status != "ok" and _can_resend_write(call, status):
                self.lease.sent_write_count -= 1
            if self.halt_status:
                self.halt_run(self.halt_status)
            elif call.parent is not None:
                # Queued immediately, so that it commits even while an expression blocks the event loop.
                self._store.database.run_operation_in_background(self.lease.write_rows)
                if call.attempts:
                    self.last_uncommitted_write = call

    def record_answer(self, request: JournaledCall, result: Result) -> None:
        status = "ok" if result.error is None else result.error.code
        self.lease.queue_row(CALLS, *build_call_row(request, status, result, kind="ask"))

    def record_model_call(self, turn: JournaledCall, usage: ModelUsage) -> None:
        self.lease.queue_row(CALLS, *build_model_row(turn, usage))

    def halt_run(self, status: HaltStatus) -> None:
        """Stop the run as soon as no write is in flight, and prevent new writes from starting."""
        self.halt_status = status
        if not self._writes_in_flight:
            self.scope.cancel()

    def set_suspended_status(self, status: str | None) -> None:
        """Set the `status` with which a resumed run stops if it cannot continue yet.

        If `status` is None, the run's result determines the status.
        """
        self._suspended = {} if status is None else {"": status if status in SUSPENDING_CODES else "running"}

    async def finish_run(self, result: Result | None) -> None:
        """Record the run's final status, even under cancellation. `result` is None if the run was cancelled."""
        lease = self.lease
        status = self._get_run_status(result)
        ended = None if status in UNFINISHED_STATUSES else clock.get_time()
        lease.stop_state = StopState(
            status, ended, result.error.code if result is not None and result.error is not None else None
        )
        if result is None and lease.sent_write_count:
            logger.warning("Run %s was cancelled. `toolplait runs %s` shows its writes.", *[self.root.run_id] * 2)
        if not (lease.sent_write_count or lease.has_resume_state or lease.is_stored):
            self._store.schedule_save(lease, 0)
            return
        mode = TransactionMode.WRITE if ended else TransactionMode.DURABLE
        if result is None:
            self._store.database.run_operation_in_background(lease.write_rows, mode)
            return
        if self._store.database.is_blocked:
            self._store.retry_final_write(lease)
            return
        try:
            await self._store.database.run_operation(lease.write_rows, mode, timeout=self._store.limits.call_timeout)
        except StoreError as error:
            logger.error("The end of run %s is not recorded yet. %s", self.root.run_id, error)
            self._store.retry_final_write(lease)

    def _get_run_status(self, result: Result | None) -> str:
        """Return the run's status for `result`.

        The run is unfinished while a workflow is suspended or an approval is pending.
        """
        root = self.root
        if self.halt_status and self.scope.cancelled_caught:
            return self.halt_status
        for status in ("outcome_unknown", "approval_required", "running"):
            if status in self._suspended.values():
                return status
        if result is None:
            return "outcome_unknown" if self._has_interrupted_write else "cancelled"
        if result.error is None:
            return "ok"
        is_root_awaiting_approval = result.error.code == "approval_required" and not root.attempts
        return result.error.code if is_root_awaiting_approval or result.error.code == "outcome_unknown" else "failed"
