"""Compare random graphs with random delays and failures against a sequential reference implementation."""

import json
import random

import pytest

from tests.workflows.harness import open_workflow_engine


class StepFailedError(Exception):
    pass


def generate_steps(rng, visible_names, prefix, depth=0):
    steps, visible_names = {}, list(visible_names)
    for index in range(rng.randint(2, 4 if depth else 10)):
        name = f"{prefix}{index}"
        step = {
            "uses": rng.sample(visible_names, min(len(visible_names), rng.randint(0, 2))),
            "own": rng.randint(1, 99),
        }
        step["kind"] = rng.choice(["get"] * 5 + ["put", "put", "value"] + ["block"] * (depth < 2))
        step |= {
            key: rng.random() < probability
            for key, probability in [("for", 0.2), ("if", 0.2), ("undo", 0.6), ("collect", 0.2)]
        }
        step |= {"fails": rng.random() < 0.12, "delay": rng.choice([0, 0, 0.001, 0.003])}
        if step["kind"] == "block":
            step["steps"] = generate_steps(rng, visible_names, f"{name}_", depth + 1)
        steps[name] = step
        visible_names.append(name)
    return steps


def build_step_definitions(steps):
    definitions = {}
    for name, step in steps.items():
        total = " + ".join([str(step["own"]), *(f"len(str({dependency}))" for dependency in step["uses"])])
        x = f"{total} + n" if step["for"] else total
        if step["kind"] == "block":
            definition = {"steps": build_step_definitions(step["steps"]), "output": f"=[{', '.join(step['steps'])}]"}
        elif step["kind"] == "value":
            definition = {"value": f"={x}"}
        else:
            fail = f"='x' * (({x}) % 2)" if step["fails"] else ""
            delay = f"={step['delay']} * (2 - n)" if step["for"] else step["delay"]
            definition = {"call": step["kind"], "with": {"x": f"={x}", "delay": delay, "fail": fail}}
            if step["kind"] == "put" and step["undo"]:
                definition["undo"] = {"call": "put", "with": {"x": "=-result"}}
        definition |= {"for": "n in range(3)"} if step["for"] else {}
        definition |= {"if": f"=({total}) % 3 > 0", "else": None} if step["if"] else {}
        definitions[name] = definition | ({"on_error": "collect"} if step["collect"] else {})
    return definitions


def run_sequentially(steps, values, log, undos, prefix=""):
    values = dict(values)

    def execute_step(step, x, address):
        if step["kind"] == "block":
            return run_sequentially(step["steps"], values, log, undos, f"{address}.")
        if step["kind"] != "value" and step["fails"] and x % 2:
            raise StepFailedError(address)
        if step["kind"] == "put":
            log.append(x)
            undos.extend([-x] * step["undo"])
        return x

    def execute_with_error_policy(step, x, address):
        if not step["collect"]:
            return execute_step(step, x, address)
        try:
            return {"ok": True, "value": execute_step(step, x, address), "error": None}
        except StepFailedError:
            return {"ok": False, "value": None, "error": {"code": "tool_error", "message": "failed on purpose (x)"}}

    for name, step in steps.items():
        total = step["own"] + sum(len(str(values[dependency])) for dependency in step["uses"])
        if step["if"] and not total % 3:
            values[name] = None
        elif step["for"]:
            values[name] = [execute_with_error_policy(step, total + n, f"{prefix}{name}[{n}]") for n in range(3)]
        else:
            values[name] = execute_with_error_policy(step, total, prefix + name)
    return [values[name] for name in steps]


@pytest.mark.parametrize("batch", range(4))
async def test_result_and_write_order_match_sequential_execution(tmp_path, batch):
    graphs = {
        f"flow{seed}": generate_steps(random.Random(seed), [], "s") for seed in range(batch * 50, batch * 50 + 50)
    }
    files = {
        name: json.dumps({"steps": build_step_definitions(steps), "output": f"=[{', '.join(steps)}]"})
        for name, steps in graphs.items()
    }
    failure_count = 0
    async with open_workflow_engine(tmp_path, **files) as (engine, harness):
        for name, steps in graphs.items():
            harness.log, log, undos = [], [], []
            result = await engine.call(name)
            try:
                expected = run_sequentially(steps, {}, log, undos)
                assert result.value == expected, name
            except StepFailedError as failure:
                failure_count += 1
                log += reversed(undos)
                assert f'Step "{failure}"' in result.error.message, name
            assert harness.log == log, name
        assert harness.max_concurrency > 2
    assert 5 < failure_count < 45
