import anyio
import pytest
from toolplait import Engine, ToolError, tool
from toolplait.agent.budget import CostBudget
from toolplait.agent.model import ModelError
from toolplait.evals.case_runner import CaseRunner, TrialJob
from toolplait.evals.scheduler import TrialScheduler

from tests.evals.fake_models import FakeModel, build_suite


class SchedulerHarness:
    """A harness whose tool blocks until `barrier_size` calls are active, so a run finishes only at that concurrency."""

    def __init__(self, barrier_size=1):
        self.events, self.active_count, self.max_active_count, self.barrier_reached = [], 0, 0, anyio.Event()
        self.barrier_size = barrier_size

    async def run(self, data, case_count=6, model=None, **options):
        @tool(effect="read")
        async def look() -> None:
            self.active_count += 1
            self.max_active_count = max(self.max_active_count, self.active_count)
            if self.active_count == self.barrier_size:
                self.barrier_reached.set()
            await self.barrier_reached.wait()
            await anyio.sleep(0.005)
            self.events.append("look")
            self.active_count -= 1

        @tool
        async def wipe(fail: bool = False) -> None:
            if fail:
                raise ToolError("The database is down.")
            self.events.append("wipe")

        entries = build_suite(
            data | {"cases": [{"input": f"Task {n}", "tools": "look"} for n in range(case_count)]}
        ).entries
        self.trials = []
        schedule = TrialScheduler(3, self.trials.append)
        async with Engine(look, wipe) as engine:
            case_runner = CaseRunner(engine=engine, model=model or FakeModel(("look", {}), "Done."), **options)
            await schedule.run_jobs(case_runner, [TrialJob(entry, "loop") for entry in entries])
        return schedule


async def test_read_only_cases_run_concurrently_up_to_the_limit():
    harness = SchedulerHarness(barrier_size=3)
    await harness.run({})
    assert (harness.max_active_count, len(harness.trials)) == (3, 6)


async def test_cases_with_a_reset_run_serially_with_one_reset_each():
    harness = SchedulerHarness()
    await harness.run({"reset": "wipe"})
    assert (harness.max_active_count, harness.events) == (1, ["wipe", "look"] * 6)


async def test_cases_that_are_allowed_to_write_run_serially():
    harness = SchedulerHarness()
    await harness.run({}, allow_writes=True)
    assert (harness.max_active_count, len(harness.trials)) == (1, 6)


async def test_read_only_cases_share_one_reset():
    harness = SchedulerHarness(barrier_size=3)
    await harness.run({"reset": "wipe", "read_only": True})
    assert (harness.max_active_count, harness.events) == (3, ["wipe", *["look"] * 6])


async def test_no_case_runs_after_a_reset_that_failed():
    harness = SchedulerHarness()
    schedule = await harness.run({"reset": {"call": "wipe", "with": {"fail": True}}})
    assert "The database is down." in schedule.stop_reason
    assert not harness.events


@pytest.mark.parametrize(
    ("cost", "finished_count", "expected_message"), [(1.0, 2, "cap of $5"), (None, 0, "reports no cost")]
)
async def test_no_turn_starts_after_the_cost_cap_is_exceeded(cost, finished_count, expected_message):
    harness, model = SchedulerHarness(), FakeModel(("look", {}), "Done.", cost=cost)
    schedule = await harness.run({"reset": "wipe"}, model=model, budget=CostBudget(5))
    assert expected_message in schedule.stop_reason
    assert (len(harness.trials), len(model.transcripts)) == (finished_count, 2 * finished_count + 1)


async def test_a_model_that_cannot_be_reached_fails_no_case_and_stops_the_run():
    class UnavailableModel(FakeModel):
        async def respond(self, transcript, on_text):
            raise ModelError("The key was refused.")

    harness = SchedulerHarness()
    schedule = await harness.run({"reset": "wipe"}, model=UnavailableModel())
    assert (harness.trials, len(schedule.errors)) == ([], 3)
    assert "The key was refused." in schedule.stop_reason
