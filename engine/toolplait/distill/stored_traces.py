"""Load traces from the store: an agent task, a program, or consecutive single calls of one client."""

from collections.abc import Sequence

from toolplait.core.json_codec import to_text
from toolplait.distill.traces import DistillError, RunTrace, TraceCall, is_max_depth_exceeded
from toolplait.sources.builtin.search_tools import SEARCH_TOOLS
from toolplait.store.history import RunHistory
from toolplait.store.records import CallRecord, RunRecord

_TASK_RUN_KINDS = ("agent", "program")
# After this many idle seconds, the next call of a client starts a new trace.
_IDLE_TIMEOUT = 600
_IGNORED_TOOLS = (SEARCH_TOOLS, "load_skill")


async def load_traces(history: RunHistory, run_ids: Sequence[str]) -> list[RunTrace]:
    """Return the traces of `run_ids`. Raise `DistillError` unless each is a successful agent or program run."""
    traces = []
    for run_id in dict.fromkeys(run_ids):
        run = await history.get_run(run_id)
        if run.kind not in _TASK_RUN_KINDS:
            raise DistillError(
                f"Run {run.id} is one call to {run.tool}. Specify runs of `toolplait agent` or of a program."
            )
        if run.status != "ok":
            raise DistillError(f"Run {run.id} has the status {run.status}, expected ok. Omit this run.")
        records = await history.list_calls(run.id)
        if unknown_call := next((record for record in records if record.status == "outcome_unknown"), None):
            raise DistillError(f"The outcome of {unknown_call.tool} in run {run.id} is unknown. Omit this run.")
        traces.append(_build_trace(run, records))
    return traces


async def load_recent_traces(history: RunHistory, limit: int) -> list[RunTrace]:
    """Return the traces of the last `limit` runs, oldest first."""
    traces: list[RunTrace] = []
    clients: dict[tuple[str, str | None], tuple[RunTrace, float]] = {}
    for run in reversed(await history.list_runs(limit)):
        is_task = run.kind in _TASK_RUN_KINDS
        if run.ended is None or (run.status != "ok" if is_task else run.via not in ("mcp", "rest")):
            continue
        trace = _build_trace(run, await history.list_calls(run.id))
        earlier, ended = (trace, 0.0) if is_task else clients.get((run.caller, run.session), (trace, 0.0))
        if run.started - ended > _IDLE_TIMEOUT:
            traces.append(earlier := trace)
        else:
            turn = earlier.calls[-1].turn + 1 if earlier.calls else 0
            for call in trace.calls:
                call.turn = turn
            earlier.calls += trace.calls
        if not is_task:
            clients[run.caller, run.session] = earlier, run.ended
    return traces


def _build_trace(run: RunRecord, records: Sequence[CallRecord]) -> RunTrace:
    trace = RunTrace(run.id, [], caller=run.caller)
    by_span = {record.span_id: record for record in records}
    turn = 0
    for record in records:
        if record.kind == "model":
            turn += 1
            trace.task = trace.task or (record.arguments or {}).get("text", "")
        elif record.step == "" and run.kind in _TASK_RUN_KINDS:
            trace.answer = None if record.result is None else to_text(record.result)
        elif record.kind in ("tool", "workflow") and record.tool not in _IGNORED_TOOLS:
            ancestor_kinds = _collect_ancestor_kinds(record, by_span)
            # Calls nested in a tool or a workflow are not part of the trace.
            if ancestor_kinds.isdisjoint(("tool", "workflow")):
                trace.calls.append(_build_call(record, turn, "program" in ancestor_kinds))
    return trace


def _collect_ancestor_kinds(record: CallRecord, by_span: dict[str, CallRecord]) -> set[str]:
    kinds = set()
    while record.step and (parent := by_span.get(record.parent_span_id or "")):
        kinds.add(parent.kind)
        record = parent
    return kinds


def _build_call(record: CallRecord, turn: int, in_program: bool) -> TraceCall:
    if not isinstance(record.arguments, dict) or is_max_depth_exceeded([record.arguments, record.result]):
        return TraceCall(record.tool, {}, None, "Its recording cannot be used.", turn, in_program, record.effect)
    error = None if record.status == "ok" else record.error or record.status
    return TraceCall(record.tool, record.arguments, record.result, error, turn, in_program, record.effect)
