"""Query stored runs and calls, with secrets redacted."""

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import anyio

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import decode
from toolplait.store.database import DatabaseTransaction, Row
from toolplait.store.payloads import ENCRYPTED_PLACEHOLDER, PAYLOAD_COLUMNS, create_redacting_decoder
from toolplait.store.records import CallRecord, RunRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

_RUN_COLUMNS = (
    "id, status, tool, kind, via, mode, caller, session, trace_id, started, ended, error_code, calls, key, "
    "detached, owner"
)
_METADATA_COLUMNS = (
    *("run_id", "step", "span_id", "parent_span_id", "tool", "kind", "effect", "status", "started", "latency"),
    *("attempts", "output_size", "model", "input_tokens", "output_tokens", "cached_tokens", "cost", "definition"),
    "waited",
)


def select_runs(transaction: DatabaseTransaction, condition: str, *values: Any) -> list[RunRecord]:
    """Return the runs that match the SQL `condition`.

    A running run whose owner is dead has the status `interrupted`.
    """
    rows = transaction.fetch_all_rows(f"SELECT {_RUN_COLUMNS} FROM runs WHERE {condition}", *values)
    alive = {owner for owner in {row[-1] for row in rows} if owner and transaction.dialect.is_owner_alive(owner)}
    return [
        RunRecord(
            run_id, "interrupted" if status == "running" and owner not in alive else status, *[*rest, detached == 1]
        )
        for run_id, status, *rest, detached, owner in rows
    ]


def select_calls(
    transaction: DatabaseTransaction, run_id: str, *, redact: bool, step: str | None = None
) -> list[CallRecord]:
    """Return the calls of the run `run_id` in start order, or only the call at `step`."""
    run = transaction.fetch_one_row("SELECT trace_id, caller, session FROM runs WHERE id = ?", run_id)
    if run is None:
        return []
    shared = dict(zip(("trace_id", "caller", "session"), run, strict=False))
    if redact:
        decode_payload = create_redacting_decoder(transaction, run_id)
    else:

        def decode_payload(text: str, /) -> Any:
            return decode(transaction.cipher.decrypt_text(text, run_id))

    def build_record(row: Row) -> CallRecord:
        texts = row[len(_METADATA_COLUMNS) : -1]
        payload = {column: text and decode_payload(text) for column, text in zip(PAYLOAD_COLUMNS, texts, strict=True)}
        if payload["blocks"] == ENCRYPTED_PLACEHOLDER:
            payload["blocks"] = None
        return CallRecord(
            **dict(zip(_METADATA_COLUMNS, row, strict=False)),
            **payload,
            **shared,
            cached=bool(row[-1]),
        )

    select = f"SELECT {', '.join(_METADATA_COLUMNS + PAYLOAD_COLUMNS)}, cached FROM calls WHERE run_id = ?"
    if step is not None:
        return [build_record(row) for row in transaction.fetch_all_rows(f"{select} AND step = ?", run_id, step)]
    return [build_record(row) for row in transaction.fetch_all_rows(f"{select} ORDER BY started, step", run_id)]


def build_run_not_found_error(run_id: str) -> ConfigError:
    """Return the error for an unknown `run_id`."""
    return ConfigError(f'There is no run "{run_id[:80]}". `toolplait runs` lists them.')


class RunHistory:
    """Read access to the stored runs and calls."""

    def __init__(self, store: RunStore) -> None:
        self._store = store

    async def run_query[T](self, operation: Callable[[DatabaseTransaction], T]) -> T:
        """Flush this process's pending records, then run `operation` in a read transaction."""
        self._store.flush_records()
        return await self._store.database.run_operation(operation)

    async def list_runs(
        self,
        limit: int = 20,
        *,
        status: str | None = None,
        tool: str | None = None,
        caller: str | None = None,
        before: float | None = None,
    ) -> list[RunRecord]:
        """Return up to `limit` matching runs, newest first. `tool` selects the runs that called it at any depth."""
        await self._store.apply_expiry()
        # Only the owner's liveness distinguishes an interrupted run from a running one.
        is_unfinished = status in ("running", "interrupted")
        conditions = {
            "status = ?": "running" if is_unfinished else status,
            "id IN (SELECT run_id FROM calls WHERE tool = ?)": tool,
            "caller = ?": caller,
            "started < ?": before,
        }
        active_conditions = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join([*active_conditions, "ended IS NULL" if is_unfinished else "1 = 1"])
        order = "ORDER BY started DESC" if is_unfinished else f"ORDER BY started DESC LIMIT {int(limit)}"
        runs = await self.run_query(lambda reader: select_runs(reader, f"{where} {order}", *active_conditions.values()))
        return [run for run in runs if status in (None, run.status)][:limit]

    async def get_run(self, run_id: str) -> RunRecord:
        """Return the run `run_id`. Raise `ConfigError` if it does not exist."""
        run = await self._read_run(run_id)
        if run.status in ("approval_required", "interrupted") and await self._store.apply_expiry():
            return await self._read_run(run_id)
        return run

    async def _read_run(self, run_id: str) -> RunRecord:
        for run in await self.run_query(lambda reader: select_runs(reader, "id = ?", run_id)):
            return run
        raise build_run_not_found_error(run_id)

    async def list_calls(self, run_id: str) -> list[CallRecord]:
        """Return the calls of the run `run_id` in start order. The root call has the step ""."""
        return await self.run_query(lambda reader: select_calls(reader, run_id, redact=True))

    async def get_definition(self, digest: str) -> dict[str, str]:
        """Return, by name, the stored source text of the workflow with `digest` and of the workflows that it calls."""
        statement = "SELECT workflows FROM definitions WHERE digest = ?"
        workflows: dict[str, str] = decode(
            (await self.run_query(lambda reader: reader.fetch_all_rows(statement, digest)))[0][0]
        )
        return workflows

    async def list_callers(self, tool: str) -> list[dict[str, Any]]:
        """Return the call counts of `tool` by caller, entry point and root tool, most recent first."""
        statement = (
            "SELECT runs.caller, runs.via, runs.tool, count(*), max(calls.started) FROM calls "
            "JOIN runs ON runs.id = calls.run_id WHERE calls.tool = ? GROUP BY 1, 2, 3 ORDER BY 5 DESC"
        )
        rows = await self.run_query(lambda reader: reader.fetch_all_rows(statement, tool))
        return [dict(zip(("caller", "via", "through", "calls", "last"), row, strict=True)) for row in rows]

    async def wait_for(self, run_id: str, statuses: Container[str] = ("running", "queued")) -> RunRecord:
        """Wait until a run has ended, is waiting for a user, or is interrupted.

        Args:
            run_id: The id of the run.
            statuses: The statuses during which to keep waiting.

        Returns:
            The run's record.

        Raises:
            ConfigError: The run does not exist.
        """
        delay = 0.005
        while (run := await self.get_run(run_id)).status in statuses:
            await anyio.sleep(delay)
            delay = min(delay * 1.5, 0.2)
        return run
