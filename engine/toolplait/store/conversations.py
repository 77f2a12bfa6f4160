"""The model turns of an agent call, with their token and cost totals."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from toolplait.store.call_tree import DESCENDANT_CONDITION, get_descendant_parameters, select_call
from toolplait.store.database import DatabaseTransaction
from toolplait.store.records import CallRecord

if TYPE_CHECKING:
    from toolplait.store.store import RunStore

_TURNS_PER_PAGE = 60


@dataclass(frozen=True, slots=True)
class ConversationPage:
    """One page of turns, with the totals of all turns."""

    turns: list[CallRecord]
    count: int
    first: int
    input_tokens: int
    output_tokens: int
    cost: float | None

    @property
    def next(self) -> int | None:
        return self.first + len(self.turns) if self.first + len(self.turns) < self.count else None


async def load_conversation(store: RunStore, agent_call: CallRecord, first_turn: int) -> ConversationPage:
    """Return the page of turns of `agent_call` that starts at the index `first_turn`."""
    return await store.history.run_query(partial(_read_conversation, agent_call, first_turn))


def _read_conversation(agent: CallRecord, first_index: int, reader: DatabaseTransaction) -> ConversationPage:
    columns = "step, input_tokens, output_tokens, cost"
    rows = reader.fetch_all_rows(
        f"SELECT {columns} FROM calls WHERE {DESCENDANT_CONDITION} AND kind = 'model' ORDER BY started",
        *get_descendant_parameters(agent),
    )
    turns = [select_call(reader, agent.run_id, row[0]) for row in rows[first_index : first_index + _TURNS_PER_PAGE]]
    costs = [row[3] for row in rows if row[3] is not None]
    tokens = [sum(row[column] for row in rows) for column in (1, 2)]
    return ConversationPage(
        list(filter(None, turns)), len(rows), first_index, tokens[0], tokens[1], sum(costs) if costs else None
    )
