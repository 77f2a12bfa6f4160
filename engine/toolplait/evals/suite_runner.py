"""Execute one `eval` or `bench` run: select the model, run the cases, and checkpoint the finished trials."""

import logging
from asyncio import CancelledError, current_task
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from toolplait.agent.budget import CostBudget
from toolplait.agent.model import Model
from toolplait.agent.model_factory import SCRIPTED, create_provider, resolve_agent_settings
from toolplait.config.bench import BenchSection
from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.core.tool_names import RUN_CODE
from toolplait.engine.engine import Engine, get_runtime
from toolplait.evals.case_runner import CaseRunner, TrialJob, find_reset_only_tools
from toolplait.evals.checkpoint import TrialCheckpoint
from toolplait.evals.recording import RecordingFile
from toolplait.evals.scheduler import TrialScheduler
from toolplait.evals.scripted_model import ScriptedModel
from toolplait.evals.suite import EvalSuite, SuiteEntry
from toolplait.evals.suite_validation import validate_suite
from toolplait.evals.trials import TrialResult
from toolplait.evals.turn_metrics import TurnSimulator
from toolplait.evals.write_policy import can_write
from toolplait.modes import Mode, get_mode_tools
from toolplait.store.state_directory import STATE_DIRECTORY, create_private_directory

if TYPE_CHECKING:
    from toolplait.evals.sweeps import SweepGroup

logger = logging.getLogger("toolplait")

_NO_PLANS_MESSAGE = """\
No model is set, or it is scripted, a model that only follows plans, and no plan matches any of these cases.
Name a real model with --model, or add a plan to the eval file for each kind of task, like this:

plans:
  - task: What is the status of order {id}?
    steps:
      order: {call: get_order, with: {order_id: =id}}
    answer: =order.status"""


@dataclass(frozen=True, slots=True, kw_only=True)
class EvalOptions:
    """The options of an `eval` or `bench` run."""

    modes: Sequence[Mode]
    bench_settings: BenchSection
    # If None, the model from the config, or else the scripted model.
    model: str | None = None
    base_url: str | None = None
    repeats: int = 1
    concurrency: int = 1
    max_cost: float | None = None
    allow_writes: bool = False
    record: Path | None = None
    replay: Path | None = None
    resume: bool = False


@dataclass(slots=True)
class SuiteResult:
    """The jobs and finished trials of an eval run."""

    model: str
    simulated: bool
    replayed: bool
    modes: Sequence[Mode]
    # The simulation parameters for model time and cost, or None for a real model.
    bench_settings: BenchSection | None
    jobs: list[TrialJob]
    # The cases that have no plan for the scripted model. They are neither run nor counted.
    unplanned: list[SuiteEntry]
    trials: list[TrialResult] = field(default_factory=list)
    sweep_trials: list[TrialResult] = field(default_factory=list)
    resumed_count: int = 0
    # Why some cases did not finish.
    stop_reason: str | None = None
    interrupted: bool = False

    @property
    def mismatch_count(self) -> int:
        """The number of trials that failed because their requests no longer match the recording."""
        return sum(trial.misfit for trial in (*self.trials, *self.sweep_trials))


class SuiteRunner:
    """Runs a suite. `on_progress` receives the finished trial count, the total count and the cost in dollars."""

    def __init__(
        self,
        config: ProjectConfig,
        suite: EvalSuite,
        options: EvalOptions,
        on_progress: Callable[[int, int, float], None],
    ) -> None:
        self._config, self._suite, self._options, self._on_progress = config, suite, options, on_progress
        self._budget = CostBudget(options.max_cost)
        self._replay = None if options.replay is None else RecordingFile(options.replay)
        self._record_to = None if options.record is None else RecordingFile(options.record)
        self.model = self._replay.first_trial.model if self._replay else options.model or config.model or SCRIPTED
        self.simulated = self._replay.first_trial.simulated if self._replay else self.model == SCRIPTED
        self._provider: Model | None = None
        self._simulator = TurnSimulator(options.bench_settings) if self.simulated else None
        self._finished_count = self._total_count = 0

    async def run_entries(self, entries: Sequence[SuiteEntry], points: Sequence[SweepGroup] = ()) -> SuiteResult:
        """Run `entries` and the sweep `points`. If interrupted, return the trials that have finished."""
        options = self._options
        unplanned = [
            entry for entry in entries if self.simulated and self._suite.plans.find_plan(entry.case.input) is None
        ]
        if len(unplanned) == len(entries):
            raise ConfigError(_NO_PLANS_MESSAGE)
        skipped_ids = {entry.id for entry in unplanned}
        jobs = self._build_jobs([entry for entry in entries if entry.id not in skipped_ids])
        sweep_jobs = [self._build_jobs(point.suite.entries) for point in points]
        bench_settings = options.bench_settings if self.simulated else None
        outcome = SuiteResult(
            self.model, self.simulated, self._replay is not None, options.modes, bench_settings, jobs, unplanned
        )
        directory = create_private_directory(self._config.directory / STATE_DIRECTORY)
        self._checkpoint = checkpoint = TrialCheckpoint(
            directory, [self.model, outcome.replayed, options.modes, bench_settings], options.resume
        )
        all_jobs = [*jobs, *(job for point_jobs in sweep_jobs for job in point_jobs)]
        self._total_count = len(all_jobs)
        self._finished_count = outcome.resumed_count = sum(checkpoint.get_trial(job) is not None for job in all_jobs)
        self._scheduler = scheduler = TrialScheduler(options.concurrency, self._record_trial)
        try:
            async with AsyncExitStack() as stack:
                await self._open_model(stack)
                await self._run_suite(Engine.from_config(self._config), self._suite, jobs, directory)
                for point, point_jobs in zip(points, sweep_jobs, strict=True):
                    await self._run_suite(point.build_engine(), point.suite, point_jobs, None)
        except CancelledError:
            task = current_task()
            assert task is not None
            task.uncancel()
            outcome.interrupted = True
        outcome.trials = list(filter(None, map(checkpoint.get_trial, jobs)))
        outcome.sweep_trials = list(filter(None, map(checkpoint.get_trial, all_jobs[len(jobs) :])))
        if self._finished_count == self._total_count:
            checkpoint.delete_file()
        else:
            errors = "".join(f"\n  {error}" for error in scheduler.errors[:5])
            outcome.stop_reason = (
                "Interrupted." if outcome.interrupted else scheduler.stop_reason or f"The model failed:{errors}"
            )
        return outcome

    def _build_jobs(self, entries: Sequence[SuiteEntry]) -> list[TrialJob]:
        """Return the jobs for `entries` with the modes interleaved, so that an early stop or a load spike does not bias
        the comparison.
        """
        repeats = range(1, self._options.repeats + 1)
        return [
            TrialJob(entry, mode, repeat) for entry in entries for repeat in repeats for mode in self._options.modes
        ]

    async def _open_model(self, stack: AsyncExitStack) -> None:
        if self._replay is None and not self.simulated:
            # Pass `max_cost`, so that a model that cannot enforce it is rejected before its first turn.
            overrides = {"base_url": self._options.base_url, "max_cost": self._options.max_cost}
            settings = resolve_agent_settings(self._config, self.model, overrides)
            self._provider = await stack.enter_async_context(create_provider(self.model, settings))
        if self._record_to is not None:
            self._record_to.prepare_for_model(self.model)
            stack.callback(self._record_to.compact_file)

    async def _run_suite(
        self, engine: Engine, suite: EvalSuite, jobs: Sequence[TrialJob], directory: Path | None
    ) -> None:
        jobs = [job for job in jobs if self._checkpoint.get_trial(job) is None]
        if not jobs or self._scheduler.stop_reason:
            return
        entries = list({job.entry.id: job.entry for job in jobs}.values())
        allow_writes = self._options.allow_writes
        stateful = any(entry.case.reset or can_write(entry.case, allow_writes) for entry in entries)
        async with _lock_project_state(directory if stateful else None), engine:
            validate_suite(engine, entries, suite.located_plans if self.simulated else (), allow_writes)
            await _warm_up_engine(engine, self._options.modes)
            runner = CaseRunner(
                engine=engine,
                model=self._replay or self._provider or ScriptedModel(engine, suite.plans),
                simulator=self._simulator,
                budget=self._budget,
                record_to=self._record_to,
                allow_writes=allow_writes,
                denied_tools=find_reset_only_tools(suite.entries),
            )
            self._on_progress(self._finished_count, self._total_count, self._budget.spent)
            await self._scheduler.run_jobs(runner, jobs)

    def _record_trial(self, trial: TrialResult) -> None:
        self._checkpoint.add_trial(trial)
        self._finished_count += 1
        self._on_progress(self._finished_count, self._total_count, self._budget.spent)


@asynccontextmanager
async def _lock_project_state(directory: Path | None) -> AsyncIterator[None]:
    """Hold the eval lock in `directory`, if set, since concurrent runs would reset each other's state."""
    if directory is None:
        yield
        return
    from filelock import FileLock, Timeout

    lock, has_warned = FileLock(directory / "evals.lock", blocking=False), False
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            if not has_warned:
                logger.warning("Another eval is using this project's state. Waiting for it to end.")
            has_warned = True
            await anyio.sleep(0.2)
    try:
        yield
    finally:
        lock.release()


async def _warm_up_engine(engine: Engine, modes: Sequence[Mode]) -> None:
    """Start the sandbox and build the search index, so that the first trial's time excludes them."""
    tool_names = {name for mode in modes for name in get_mode_tools(engine, mode)}
    if RUN_CODE in tool_names:
        await engine.call(RUN_CODE, {"code": "None"}, record=False)
    if len(engine.tools) > get_runtime(engine).limits.listed_tools:
        await engine.search("warm up")
