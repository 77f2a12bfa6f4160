"""The worker process. DBOS assigns runs to it, and reassigns them once it is detected as dead."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable
from functools import partial

import anyio
import anyio.to_thread
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from toolplait.core.errors import ConfigError, StoreError
from toolplait.engine.engine import Engine, get_runtime
from toolplait.store.run_queue import (
    APPLICATION_NAME,
    APPLICATION_VERSION,
    JOB_NAME,
    QUEUE_ERRORS,
    QUEUE_NAME,
    QUEUE_SCHEMA,
    build_queue_error,
    get_queue_url,
)

logger = logging.getLogger("toolplait")

_POLL_SECONDS = 0.02
_SWEEP_SECONDS = 1.0
_MAX_BACKOFF = 30.0
_REQUEUE_DELAY_SECONDS = 1.0
_DRAIN_SECONDS = 30
_JOB_RETENTION_SECONDS = 600


class QueueWorker:
    """Executes queued runs.

    A job has no DBOS steps, which DBOS would match by order. The run's journal records its progress instead.
    """

    def __init__(self, engine: Engine, concurrency: int) -> None:
        self._engine = engine
        self._store = engine.store
        self._concurrency = concurrency
        self._stopping = anyio.Event()
        self._next_cleanup_time = 0.0

    async def process_jobs(self, on_ready: Callable[[str], None]) -> None:
        """Execute runs until cancelled. Then requeue each workflow once it has no write in flight."""
        worker_id = await self._store.register_worker()
        config: DBOSConfig = {
            "name": APPLICATION_NAME,
            "system_database_url": get_queue_url(self._store),
            "dbos_system_schema": QUEUE_SCHEMA,
            "application_version": APPLICATION_VERSION,
            "executor_id": worker_id,
            "serializer": DBOSPortableJSONSerializer(),
            "sys_db_pool_size": 8,
            "sys_db_idle_transaction_timeout_sec": get_runtime(self._engine).limits.lease,
            "log_level": "WARNING",
        }
        DBOS(config=config)
        try:

            @DBOS.workflow(name=JOB_NAME, max_recovery_attempts=None)
            async def execute_job(run_id: str) -> None:
                # Use a separate context, since DBOS would treat any nested DBOS call as a step of this job.
                await asyncio.create_task(self._execute_run(run_id), context=contextvars.Context())

            # On this thread, so that DBOS runs jobs on the engine's event loop.
            DBOS.launch()
            await DBOS.register_queue_async(
                QUEUE_NAME,
                worker_concurrency=self._concurrency,
                polling_interval_sec=_POLL_SECONDS,
                on_conflict="always_update",
            )
            on_ready(worker_id)
            while True:
                await self._recover_jobs()
                await anyio.sleep(_SWEEP_SECONDS)
        except QUEUE_ERRORS as error:
            raise build_queue_error(error) from None
        finally:
            with anyio.CancelScope(shield=True):
                await self._drain_runs()

    async def _execute_run(self, run_id: str) -> None:
        backoff = 0.1
        while not self._stopping.is_set():
            monitor = get_runtime(self._engine).monitor
            if monitor is not None and monitor.get_resume_rejection(by_worker=True):
                # Requeue the job for a worker that has loaded the current files.
                await anyio.sleep(_REQUEUE_DELAY_SECONDS)
                break
            try:
                result = await get_runtime(self._engine).resume(run_id, by_worker=True)
                if result.error is None:
                    return
                status = (await self._store.history.wait_for(run_id, statuses=("running",))).status
                if status not in ("interrupted", "queued"):
                    return
                # For example, its tools are unavailable, or the process that owned it has also died.
                logger.info("Run %s will be tried again: %s", run_id, result.error.message)
            except ConfigError:
                logger.warning("Run %s was queued, but is no longer in the store.", run_id)
                return
            except StoreError as error:
                logger.warning("Run %s will be tried again: %s", run_id, error)
            with anyio.move_on_after(backoff):
                await self._stopping.wait()
            backoff = min(backoff * 2, _MAX_BACKOFF)
        await get_runtime(self._engine).queue.enqueue_run(run_id)

    async def _recover_jobs(self) -> None:
        """Requeue the jobs of dead workers, which DBOS does not detect, and periodically clean up finished jobs."""
        try:
            await self._store.register_worker()
            pending = await DBOS.list_workflows_async(status="PENDING", load_input=False, load_output=False)
            executor_ids = {job.executor_id for job in pending if job.executor_id}
            dead_ids = await self._store.find_dead_workers(executor_ids)
            if dead_ids and (jobs := await DBOS.recover_workflows_async(dead_ids)):
                logger.warning("Queued %d runs again: their worker is dead (%s).", len(jobs), ", ".join(dead_ids))
            if time.monotonic() > self._next_cleanup_time:
                await self._requeue_failed_jobs()
                await self._remove_finished_jobs()
        except (StoreError, *QUEUE_ERRORS) as error:
            logger.warning("The queue cannot be checked: %s", str(error).splitlines()[0])

    async def _requeue_failed_jobs(self) -> None:
        """Requeue failed jobs. A job fails only if it could not requeue its run, which would leave the run orphaned."""
        for job in await DBOS.list_workflows_async(status="ERROR", limit=1000, load_output=False):
            if job.input is not None:
                await get_runtime(self._engine).queue.enqueue_run(job.input["args"][0])
            await DBOS.delete_workflow_async(job.workflow_id)

    async def _remove_finished_jobs(self) -> None:
        cutoff_time = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - _JOB_RETENTION_SECONDS))
        jobs = await DBOS.list_workflows_async(
            status="SUCCESS", end_time=cutoff_time, limit=1000, load_input=False, load_output=False
        )
        if jobs:
            await DBOS.delete_workflows_async([job.workflow_id for job in jobs])
        else:
            self._next_cleanup_time = time.monotonic() + 60

    async def _drain_runs(self) -> None:
        self._stopping.set()
        for journal in list(self._store.active_runs.journals.values()):
            # Only a workflow can resume on another worker. Other runs are given time to finish.
            if journal.replay_state is not None and journal.replay_state.run.kind == "workflow":
                journal.halt_run("queued")
        stop = partial(DBOS.destroy, destroy_registry=True, workflow_completion_timeout_sec=_DRAIN_SECONDS)
        await anyio.to_thread.run_sync(stop)
