"""Queries for one call of a run, and for a page of the calls nested in it. Payloads are redacted."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from toolplait.store.database import DatabaseTransaction
from toolplait.store.history import select_calls
from toolplait.store.payloads import create_redacting_decoder
from toolplait.store.records import CallRecord
from toolplait.store.replay import get_parent_step

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

ROWS_PER_PAGE = 200
# A value is fully redacted before it is truncated, so only small arguments are read for a hint.
_MAX_HINT_SOURCE_LENGTH = 4000
DESCENDANT_CONDITION = "run_id = ? AND substr(step, 1, ?) = ?"


@dataclass(frozen=True, slots=True)
class CallSummary:
    """The timing and status of a call, without its result."""

    step: str
    tool: str
    kind: str
    status: str
    started: float
    latency: float | None
    input_tokens: int
    output_tokens: int
    # UNSET for a model call, and if the arguments are empty or exceed the size limit.
    arguments: Any


@dataclass(frozen=True, slots=True)
class CallPage:
    """One page of nested calls together with their ancestors, ordered by start time."""

    calls: list[CallSummary]
    index: int
    has_more: bool


async def load_call(store: RunStore, run_id: str, step: str) -> CallRecord | None:
    """Return the call at `step` of the run `run_id`, or None if the call does not exist."""
    return await store.history.run_query(lambda reader: select_call(reader, run_id, step))


async def load_call_page(store: RunStore, root: CallRecord, page_index: int, *, only_failed: bool) -> CallPage:
    """Return a page of the calls nested in `root`. `only_failed` excludes those whose status is `ok`."""
    return await store.history.run_query(partial(_select_call_page, root, page_index, only_failed))


def select_call(reader: DatabaseTransaction, run_id: str, step: str) -> CallRecord | None:
    """Return the call at `step` of the run `run_id`, or None, using the open transaction `reader`."""
    return next(iter(select_calls(reader, run_id, redact=True, step=step)), None)


def get_descendant_parameters(call: CallRecord) -> tuple[Any, ...]:
    """Return the SQL parameters of `DESCENDANT_CONDITION` for `call`."""
    return call.run_id, len(call.step) + 1, f"{call.step}/"


def _select_call_page(root: CallRecord, page_index: int, only_failed: bool, reader: DatabaseTransaction) -> CallPage:
    page_steps = reader.fetch_all_rows(
        f"SELECT step FROM calls WHERE {DESCENDANT_CONDITION} AND status <> ? ORDER BY started, step LIMIT ? OFFSET ?",
        *(*get_descendant_parameters(root), "ok" if only_failed else "", ROWS_PER_PAGE + 1, page_index * ROWS_PER_PAGE),
    )
    steps = {root.step}
    for (step,) in page_steps[:ROWS_PER_PAGE]:
        while step not in steps:
            steps.add(step)
            step = get_parent_step(step)
    rows = reader.fetch_all_rows(
        "SELECT step, tool, kind, status, started, latency, input_tokens, output_tokens, "
        f"CASE WHEN kind <> 'model' AND length(arguments) <= {_MAX_HINT_SOURCE_LENGTH} THEN arguments END "
        f"FROM calls WHERE run_id = ? AND step IN ({', '.join('?' * len(steps))}) ORDER BY started, step",
        *(root.run_id, *steps),
    )
    decode_redacted = create_redacting_decoder(reader, root.run_id)
    calls = []
    for *columns, arguments in rows:
        columns.append(UNSET if arguments in (None, "{}") else decode_redacted(arguments))
        calls.append(CallSummary(*columns))
    return CallPage(calls, page_index, len(page_steps) > ROWS_PER_PAGE)
