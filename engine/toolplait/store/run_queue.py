"""The producer side of the DBOS queue. A job contains only a run id; all other state is in the store."""

import logging
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.to_thread
import sqlalchemy.exc
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from dbos import error as dbos_errors

from toolplait.core.errors import StoreError
from toolplait.store.store import RunStore

APPLICATION_NAME = "toolplait"
QUEUE_NAME = "toolplait_runs"
JOB_NAME = "toolplait_run"
# DBOS assigns a job only to workers of the same version. Jobs have no steps that an upgrade could invalidate.
APPLICATION_VERSION = "1"
QUEUE_SCHEMA = "toolplait_queue"
QUEUE_ERRORS = (dbos_errors.DBOSException, sqlalchemy.exc.SQLAlchemyError)


def build_queue_error(error: Exception) -> StoreError:
    """Convert a DBOS or SQLAlchemy `error` to a `StoreError`."""
    return StoreError(f"The queue cannot be used: {str(error).splitlines()[0]}")


def get_queue_url(store: RunStore) -> str:
    """Return the queue's database URL: the store's PostgreSQL database, or a sibling of its SQLite file."""
    location = str(store.location)
    if store.is_shared:
        return f"postgresql://{location.partition('://')[2]}"
    file = Path(f"{location}-queue").absolute()
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
    return f"sqlite:///{file}"


class RunQueue:
    """A client that enqueues detached runs."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._client: DBOSClient | None = None
        self._connect_lock = anyio.Lock()

    async def enqueue_run(self, run_id: str) -> None:
        """Enqueue `run_id`. Duplicates are harmless, since only one worker can acquire the run."""
        options: EnqueueOptions = {
            "queue_name": QUEUE_NAME,
            "workflow_name": JOB_NAME,
            "app_version": APPLICATION_VERSION,
        }
        try:
            async with self._connect_lock:
                self._client = self._client or await anyio.to_thread.run_sync(self._create_client)
            await self._client.enqueue_async(options, run_id)
        except QUEUE_ERRORS as error:
            raise build_queue_error(error) from None

    def _create_client(self) -> DBOSClient:
        logging.getLogger("dbos").setLevel(logging.WARNING)
        url = get_queue_url(self._store)
        # No worker may have started yet.
        DBOS.migrate(url, schema=QUEUE_SCHEMA)
        return DBOSClient(
            system_database_url=url,
            dbos_system_schema=QUEUE_SCHEMA,
            application_name=APPLICATION_NAME,
            serializer=DBOSPortableJSONSerializer(),
            retry_connection_errors=False,
        )

    def close(self) -> None:
        if self._client is not None:
            self._client.destroy()
            self._client = None
