"""Call counts by step and status for one workflow call."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolplait.store.call_tree import DESCENDANT_CONDITION, get_descendant_parameters
from toolplait.store.database import DatabaseTransaction
from toolplait.store.records import CallRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

# The suffix of a loop item, or of an `again` iteration.
_ITERATION_SUFFIX = re.compile(r"\[\d+\]|#\d+")


@dataclass(frozen=True, slots=True)
class StepOutcomes:
    """The call count and one example call for each step address and status, with iterations merged."""

    counts: Mapping[str, Counter[str]]
    examples: Mapping[tuple[str, str], str]


def strip_iteration_indexes(step: str) -> str:
    """Return `step` without loop indexes and page numbers: `each[2].fetch#1` becomes `each.fetch`."""
    return _ITERATION_SUFFIX.sub("", step)


async def load_step_outcomes(store: RunStore, workflow_call: CallRecord) -> StepOutcomes:
    """Aggregate the statuses of the calls nested in `workflow_call`."""
    return await store.history.run_query(lambda reader: read_step_outcomes(reader, workflow_call))


def read_step_outcomes(reader: DatabaseTransaction, workflow: CallRecord) -> StepOutcomes:
    """Aggregate the calls nested in `workflow` by step address and status."""
    # The index covers the step column, so only the few calls that are not ok need a row lookup.
    statement = f"SELECT step, status FROM calls WHERE {DESCENDANT_CONDITION} AND status <> 'ok'"
    status_by_step: dict[str, str] = dict(reader.fetch_all_rows(statement, *get_descendant_parameters(workflow)))
    rows = reader.fetch_all_rows(
        f"SELECT step FROM calls WHERE {DESCENDANT_CONDITION} ORDER BY step DESC", *get_descendant_parameters(workflow)
    )
    steps: dict[str, list[str]] = defaultdict(list, ok=[step for (step,) in rows if step not in status_by_step])
    for step in sorted(status_by_step, reverse=True):
        steps[status_by_step[step]].append(step)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    examples: dict[tuple[str, str], str] = {}
    prefix_length = len(_ITERATION_SUFFIX.sub("", workflow.step)) + 1
    for status, status_steps in steps.items():
        # Use one substitution for all steps, because a loop can have 100,000 of them.
        addresses = _ITERATION_SUFFIX.sub("", "\n".join(status_steps)).splitlines()
        first_steps = dict(zip(addresses, status_steps, strict=True))
        for address, count in Counter(addresses).items():
            counts[address[prefix_length:]][status] = count
            examples[address[prefix_length:], status] = first_steps[address]
    return StepOutcomes(dict(counts), examples)
