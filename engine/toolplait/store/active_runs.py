"""Track the runs that this process is executing, and poll for cancellation requests."""

import asyncio
from typing import TYPE_CHECKING

from toolplait.store.database import DatabaseExecutor, Row

if TYPE_CHECKING:
    from toolplait.store.journal import RunJournal

_POLL_INTERVAL_SECONDS = 0.25


class ActiveRuns:
    """A registry of the journals of this process's running runs.

    It halts each run whose cancellation is requested in the store.
    """

    def __init__(self, database: DatabaseExecutor) -> None:
        self.journals: dict[str, RunJournal] = {}
        self._database = database
        self._next_poll: asyncio.TimerHandle | asyncio.Future[list[Row]] | None = None

    def add_journal(self, journal: RunJournal) -> None:
        self.journals[journal.root.run_id] = journal
        if self._next_poll is None:
            self._next_poll = asyncio.get_running_loop().call_later(_POLL_INTERVAL_SECONDS, self._poll_cancellations)

    def remove_journal(self, journal: RunJournal) -> None:
        if self.journals.get(journal.root.run_id) is journal:
            del self.journals[journal.root.run_id]

    def close(self) -> None:
        if self._next_poll is not None:
            self._next_poll.cancel()
        self._next_poll = None

    def _poll_cancellations(self) -> None:
        self._next_poll = None
        if self.journals:
            statement = "SELECT id FROM runs WHERE ended IS NULL AND status = 'running' AND cancelling = 1"
            self._next_poll = self._database.run_operation(lambda reader: reader.fetch_all_rows(statement))
            self._next_poll.add_done_callback(self._cancel_requested_runs)

    def _cancel_requested_runs(self, query: asyncio.Future[list[Row]]) -> None:
        if query.cancelled():
            return
        for (run_id,) in [] if query.exception() else query.result():
            if journal := self.journals.get(run_id):
                journal.halt_run("cancelled")
        self._next_poll = asyncio.get_running_loop().call_later(_POLL_INTERVAL_SECONDS, self._poll_cancellations)
