"""Aggregate the calls of runs into counters."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from operator import itemgetter

from toolplait.store.database import DatabaseTransaction, Row
from toolplait.store.metrics.counters import CallCounters
from toolplait.store.replay import get_parent_step

# As a tool name, it selects entire runs; as a mode, all modes.
ALL = "*"
# The mode of a run that was not started by a model.
DIRECT_MODE = "direct"
# Unknown tool names share one row, so that the number of rows is bounded.
UNKNOWN_TOOL = "(unknown tools)"

CounterCells = dict[tuple[int, str, str], CallCounters]
"""Counters by period start, mode and tool."""

_STATUSES_WITHOUT_OUTCOME = frozenset({"running", "cancelled", "approval_required"})
_COLUMNS = "run_id, step, tool, kind, status, started, latency - waited, attempts, input_tokens, output_tokens, cost"
_STEP, _KIND, _STATUS, _STARTED = 1, 3, 4, 5
_IDS_PER_STATEMENT = 500
# Aggregation blocks the database thread, so each step is limited to a few hundredths of a second.
CALLS_PER_STEP = 4000


def iter_id_batches(ids: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the placeholders and values of an `IN (...)` clause for each batch of `ids`."""
    for batch in batched(ids, _IDS_PER_STATEMENT, strict=False):
        yield ", ".join("?" * len(batch)), batch


class IncrementalAggregator:
    """Aggregates runs in bounded steps. Each item of `runs` is (id, mode, call count, target cells)."""

    def __init__(
        self, runs: Sequence[tuple[str, str | None, int, CounterCells]], get_period: Callable[[float], int]
    ) -> None:
        self._pending_runs, self._get_period = list(runs), get_period
        # The large run at the end of the list, and the last step that was read from it.
        self._large_run: _RunAggregator | None = None
        self._last_step: str | None = None

    @property
    def is_done(self) -> bool:
        return not self._pending_runs

    def read_next_step(self, reader: DatabaseTransaction) -> Callable[[], None]:
        """Read the next rows, and return a function that aggregates them.

        Reading and aggregation are separate because the store may retry a read.
        """
        if self._pending_runs[-1][2] >= CALLS_PER_STEP:
            after, values = ("", ()) if self._last_step is None else ("AND step > ?", (self._last_step,))
            statement = f"SELECT {_COLUMNS} FROM calls WHERE run_id = ? {after} ORDER BY step LIMIT {CALLS_PER_STEP}"
            return partial(self._add_partial_run, reader.fetch_all_rows(statement, self._pending_runs[-1][0], *values))
        ids, calls = [], 0
        for run_id, _, nested_call_count, _ in reversed(self._pending_runs):
            if (calls := calls + nested_call_count + 1) > CALLS_PER_STEP:
                break
            ids.append(run_id)
        select = f"SELECT {_COLUMNS} FROM calls WHERE run_id IN"
        rows = [
            row
            for placeholders, batch_ids in iter_id_batches(ids)
            for row in reader.fetch_all_rows(f"{select} ({placeholders})", *batch_ids)
        ]
        return partial(self._add_complete_runs, len(ids), rows)

    def _add_partial_run(self, rows: list[Row]) -> None:
        _, mode, _, cells = self._pending_runs[-1]
        self._large_run = run = self._large_run or _RunAggregator(cells, mode or DIRECT_MODE, self._get_period)
        run.add_rows(rows)
        self._last_step = rows[-1][_STEP] if len(rows) == CALLS_PER_STEP else None
        if self._last_step is None:
            self._pending_runs.pop()
            self._large_run = None
            run.finish_run()

    def _add_complete_runs(self, run_count: int, rows: list[Row]) -> None:
        rows_by_run = defaultdict(list)
        for row in rows:
            rows_by_run[row[0]].append(row)
        for _ in range(run_count):
            run_id, mode, _, cells = self._pending_runs.pop()
            run = _RunAggregator(cells, mode or DIRECT_MODE, self._get_period)
            run.add_rows(rows_by_run[run_id])
            run.finish_run()


class _RunAggregator:
    """Adds the call rows of one run to the counter cells."""

    def __init__(self, cells: CounterCells, mode: str, get_period: Callable[[float], int]) -> None:
        self._cells, self._mode, self._get_period = cells, mode, get_period
        self._rows: list[Row] = []
        # By step: the counters of each call, those of finished composites, and the number of direct leaf calls.
        self._counters_by_step: dict[str, CallCounters] = {}
        self._tasks: dict[str, CallCounters] = {}
        self._leaf_counts_by_parent: dict[str, int] = defaultdict(int)
        # By tool.
        self._first_counters: dict[str, CallCounters] = {}
        self._leaf_call_counts: dict[str, int] = defaultdict(int)
        self._run_counters: CallCounters | None = None
        self._has_turns = False

    def add_rows(self, rows: list[Row]) -> None:
        self._rows += rows
        for _, step, tool, kind, status, started, seconds, attempts, _, _, _ in rows:
            if kind in ("model", "ask"):
                self._has_turns |= kind == "model"
                continue
            if status == "unknown_tool" or not tool.isidentifier():
                tool = UNKNOWN_TOOL
            period = self._get_period(started)
            self._counters_by_step[step] = tool_counters = self._cells[period, self._mode, tool]
            mode_counters = self._cells[period, self._mode, ALL]
            tool_counters.kind = kind
            tool_counters.calls += 1
            # An executed relay duplicates its nested call, so it is not counted.
            mode_counters.calls += kind != "agent" and not (kind == "relay" and attempts)
            # An executed composite had valid arguments, and only propagates the code of a nested call.
            if status == "invalid_arguments" and (kind == "tool" or not attempts):
                tool_counters.invalid += 1
                mode_counters.invalid += 1
            if kind == "tool":
                self._first_counters.setdefault(tool, tool_counters)
                self._leaf_call_counts[tool] += 1
                if step:
                    self._leaf_counts_by_parent[get_parent_step(step)] += 1
            if status in _STATUSES_WITHOUT_OUTCOME:
                continue
            tool_counters.record_outcome(status == "ok", seconds or 0)
            if kind != "tool":
                self._tasks[step] = tool_counters
            if not step:
                self._run_counters = mode_counters
                mode_counters.record_outcome(status == "ok", seconds or 0)

    def finish_run(self) -> None:
        if self._run_counters is not None:
            self._run_counters.tasks += 1
            self._run_counters.task_calls += sum(self._leaf_call_counts.values())
            for tool, counters in self._first_counters.items():
                counters.tasks += 1
                counters.task_calls += self._leaf_call_counts[tool]
        _count_tasks(self._tasks, self._leaf_counts_by_parent)
        if self._has_turns:
            self._count_turns()

    def _count_turns(self) -> None:
        """Attribute each model turn fully to its mode and agent, and in equal proportions to the tools that it
        requested.
        """
        rows_by_parent, counters_by_step = defaultdict(list), self._counters_by_step
        for row in sorted(self._rows, key=itemgetter(_STARTED)):
            if row[_STEP] and row[_KIND] != "ask":
                rows_by_parent[get_parent_step(row[_STEP])].append(row)
        for parent, calls in rows_by_parent.items():
            requested_calls: list[Row] = []
            for row in reversed(calls):
                if row[_KIND] != "model":
                    requested_calls.append(row)
                    continue
                period = self._get_period(row[_STARTED])
                _add_turn_usage(self._cells[period, self._mode, ALL], row, 1)
                if parent in counters_by_step:
                    _add_turn_usage(counters_by_step[parent], row, 1)
                for call in requested_calls:
                    relayed = rows_by_parent.get(call[_STEP], ()) if call[_KIND] == "relay" else ()
                    for charged_call in (call, *relayed):
                        _add_turn_usage(counters_by_step[charged_call[_STEP]], row, 1 / len(requested_calls))
                requested_calls = []


def _count_tasks(tasks: Mapping[str, CallCounters], leaf_counts_by_parent: Mapping[str, int]) -> None:
    for counters in tasks.values():
        counters.tasks += 1
    for step, count in leaf_counts_by_parent.items():
        while True:
            if step in tasks:
                tasks[step].task_calls += count
            if not step:
                break
            step = get_parent_step(step)


def _add_turn_usage(counters: CallCounters, turn: Row, proportion: float) -> None:
    *_, input_tokens, output_tokens, cost = turn
    counters.input_tokens += input_tokens * proportion
    counters.output_tokens += output_tokens * proportion
    counters.cost += (cost or 0) * proportion
    counters.unpriced += cost is None and turn[_STATUS] == "ok"
