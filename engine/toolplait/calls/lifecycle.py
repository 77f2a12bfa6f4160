"""The start and end of a run: its idempotency key, journal and exclusive locks."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING

import anyio.to_thread

from toolplait.calls.pipeline import execute_call
from toolplait.calls.policy import get_policy_error
from toolplait.calls.run import RunOptions
from toolplait.core.errors import StoreError, ToolError
from toolplait.core.json_codec import compute_digest
from toolplait.core.results import Result, ToolFailure
from toolplait.core.write_summary import build_user_cancellation_failure
from toolplait.store.finalization import SLOW_DIGEST_PREFIX, compute_slow_digest
from toolplait.store.journal import RunJournal

if TYPE_CHECKING:
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime

_MAX_KEY_LENGTH = 255


async def start_run(root: Context, options: RunOptions) -> Result:
    """Create the journal of `root` and claim the idempotency key as `options` require, then execute the run."""
    run = root.run
    if options.get("record", True) and (run.runtime.store.is_durable or run.key is not None):
        run.journal = RunJournal(root)
        if run.key is not None or options.get("detach"):
            try:
                if (early_result := await _claim_run(root, run.journal, options)) is not None:
                    return early_result
            except ToolError as error:
                return Result.from_error(run.id, error)
            except StoreError as error:
                return Result(run.id, error=ToolFailure("unavailable", f"{root.name} was not run: {error}"))
    return await execute_run(root, execute_call(root))


async def execute_run(root: Context, execution: Awaitable[Result]) -> Result:
    """Await `execution`, then release the run's exclusive locks and record its final status."""
    run, journal = root.run, root.run.journal
    result = None
    try:
        if journal is None:
            return await execution
        run.runtime.store.active_runs.add_journal(journal)
        with journal.scope:
            result = await execution
        result = result or _build_halted_result(root, journal)
        return result
    finally:
        # Break the cycle between journal and run, which would retain the arguments until garbage collection.
        run.ended, run.journal = True, None
        for limiter in run.exclusive_limiters:
            limiter.release_exclusive_lock()
        if journal is not None:
            run.runtime.store.active_runs.remove_journal(journal)
            await journal.finish_run(result or root.late_result)


def _build_halted_result(root: Context, journal: RunJournal) -> Result:
    run = root.run
    if journal.halt_status == "queued":
        return Result(run.id, error=ToolFailure("unavailable", f"Run {run.id} continues in another worker."))
    result = Result(run.id, error=build_user_cancellation_failure(run.id, run.secrets, root.writes or []))
    journal.record_call(root, result)
    return result


async def enqueue_run(runtime: CallRuntime, run_id: str) -> Result:
    """Add the stored run `run_id` to the worker queue if its status is `queued`. Return the status as a `Result`."""
    status = (await runtime.store.history.get_run(run_id)).status
    if status == "queued":
        await runtime.queue.enqueue_run(run_id)
    return Result(run_id, {"status": status})


async def _claim_run(root: Context, journal: RunJournal, options: RunOptions) -> Result | None:
    """Store the run of `root` before execution.

    Return None if this process should execute the run, and otherwise the `Result` for the caller.
    """
    run, store, detach = root.run, root.run.runtime.store, options.get("detach", False)
    key = run.key
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _MAX_KEY_LENGTH and key.isprintable()):
        raise ToolError(
            f"The idempotency key must be a string of 1 to {_MAX_KEY_LENGTH} printable characters.",
            code="invalid_arguments",
        )
    if not _is_permitted_valid_call(root):
        # The pipeline reports the error, and no result is replayed to an unauthorized caller.
        run.key = None
        return None
    run.secrets.register_values(root.arguments, root.entry.secret_fields)
    call_digest = None if key is None else compute_digest([root.name, root.arguments])
    while (existing_run := await journal.claim_run(call_digest, queued=detach)) is not None:
        if not await _has_matching_digest(root, call_digest, existing_run[1]):
            message = f'The key "{key}" was used for a different call, in run {existing_run[0]}. Use a new key.'
            raise ToolError(message, code="conflict")
        if detach:
            # An expired approval ends its run here, which can release the key.
            if (await store.history.get_run(existing_run[0])).key is None:
                continue
            return await enqueue_run(run.runtime, existing_run[0])
        stopped = await store.history.wait_for(existing_run[0], statuses=("running",))
        if stopped.key is not None:
            result = await run.runtime.resume(stopped.id, **options)
            # A concurrent caller may have resumed it first. In that case, wait for its result.
            lost_race = stopped.ended is None and result.error is not None and result.error.code == "conflict"
            if not lost_race:
                return result
    if not detach:
        return None
    try:
        await run.runtime.queue.enqueue_run(run.id)
    except StoreError as error:
        message = f"Run {run.id} is stored, but no worker has it; `toolplait resume {run.id} --detach` tries again."
        raise ToolError(f"{message} {error}", code="unavailable") from None
    return Result(run.id, {"status": "queued"})


async def _has_matching_digest(root: Context, call_digest: str | None, stored_digest: str) -> bool:
    if call_digest is not None and stored_digest.startswith(SLOW_DIGEST_PREFIX):
        return stored_digest == await anyio.to_thread.run_sync(
            compute_slow_digest, call_digest, root.caller.id, root.run.key
        )
    return stored_digest == call_digest


def _is_permitted_valid_call(root: Context) -> bool:
    entry = root.run.entries.get(root.name)
    if entry is None or get_policy_error(entry, root.caller):
        return False
    root.entry = entry
    try:
        root.arguments = entry.validator.validate_arguments(root.arguments, root.add_secret)
    except ToolError:
        return False
    root.validated = True
    return True
