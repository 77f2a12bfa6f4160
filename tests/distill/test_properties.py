"""Property tests: random runs produce a valid workflow that replays them, or an error that states the reason."""

import logging
import random

import pytest
from toolplait.distill.traces import DistillError
from toolplait.distill.value_specificity import iter_leaves

from tests.distill.recordings import build_call, distill_recordings, mine_recordings

TOOLS = ("get_a", "list_bs", "find_c", "get_d", "add_e", "delete_b")
KEYS = ("id", "name", "items", "next", "page", "status", "a b", "for", "text", "U-1")


def generate_scalar(generator):
    return generator.choice(
        [
            f"ID-{generator.randrange(10_000)}",
            f"ID-{generator.randrange(10_000)}",
            f'see: "ID-{generator.randrange(100)}"\n# and {generator.randrange(10_000)}',
            generator.randrange(100_000),
            generator.choice([0, 1, 2.5, True, None, "", "open", "=x", "[redacted]"]),
        ]
    )


def generate_value(schema_generator, generator, depth=0):
    kind = schema_generator.random()
    if depth > 2 or kind < 0.25 * depth:
        return generate_scalar(generator)
    if kind < 0.7:
        return {
            key: generate_value(schema_generator, generator, depth + 1)
            for key in schema_generator.sample(KEYS, schema_generator.randint(1, 3))
        }
    seed = schema_generator.random()
    return [generate_value(random.Random(seed), generator, depth + 1) for _ in range(generator.randrange(4))]


def generate_run(task, generator, error_rate):
    """Generate a run of `task`.

    Runs of one task share result schemas and argument sources, except for deviations at `error_rate`.
    """
    calls = []
    for step in range(random.Random(task).randint(2, 5)):
        plan = random.Random(f"{task} {step}")
        tool, names, binding_selector = plan.choice(TOOLS), plan.sample(KEYS, plan.randint(0, 2)), plan.random()
        previous_results = [item["result"] for item in calls if item["step"] == plan.randrange(step)]
        values_by_location = {}
        for path, leaf in iter_leaves(previous_results):
            values_by_location.setdefault(tuple(key for key in path if isinstance(key, str)), []).append(leaf)
        source_values = (
            values_by_location[plan.choice(sorted(values_by_location))]
            if values_by_location
            else [generate_scalar(generator)]
        )
        argument_values = (
            source_values
            if binding_selector < 0.6
            else [source_values]
            if binding_selector < 0.7
            else [f"about {source_values[0]}"]
            if binding_selector < 0.8
            else source_values[:1]
        )
        for item in argument_values:
            if generator.random() > error_rate:
                arguments = dict(zip(names, [item, "open"], strict=False))
                result = (
                    generate_value(random.Random(tool), generator)
                    if generator.random() > error_rate / 2
                    else "Error: no"
                )
                calls.append(build_call(tool, result, **arguments) | {"step": step})
    return calls


def generate_runs(task, count):
    generator = random.Random(task)
    return [generate_run(task, generator, 0.2 * (task % 2)) for _ in range(count)]


@pytest.mark.parametrize("start", range(0, 200, 50))
async def test_runs_of_one_task_produce_a_valid_workflow_or_are_rejected(start):
    workflow_count = 0
    for task in range(start, start + 50):
        try:
            workflow_count += (
                await distill_recordings(*generate_runs(task, 1 + task % 3), tests=True, constants=task % 5 == 0)
            ).replayed > 0
        except DistillError as error:
            assert "do not match the current tool definitions" not in error.message, task
    assert workflow_count > 25


async def test_workflows_mined_from_a_mixed_history_are_valid_and_add_no_write(caplog):
    caplog.set_level(logging.INFO, "toolplait")
    workflow_count = 0
    for start in range(0, 30, 3):
        runs = [run for task in range(start, start + 3) for run in generate_runs(task, 5)]
        workflow_count += len(await mine_recordings(runs, writes=start % 2 == 0))
    assert workflow_count > 5
    assert "Skipped" not in caplog.text
