"""Tests for the time and memory limits of workflows, and for concurrent calls during a slow expression."""

import gc
import random
import threading
import tracemalloc

import anyio
import pytest
from toolplait import Engine, Workflows, tool
from toolplait.core.limits import EngineLimits
from toolplait.core.workflow_limits import build_workflow_limits
from toolplait_common.documents.loader import MIB, read_content
from toolplait_workflows import expressions
from toolplait_workflows.expressions import compile_expression
from toolplait_workflows.language import containers, resource_limits
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits
from toolplait_workflows.running.execution_state import WorkflowExecution

from tests.workflows.harness import open_workflow_engine

STRICT_LIMITS = WorkflowLimits(value_size=MIB, held_size=4 * MIB)
VALUES = {"s": "ab," * 100_000, "xs": [0] * 30_000, "d": dict.fromkeys(range(20_000), 0), "j": f"[{[0] * 30_000}]"}
SLOW_EXPRESSION = "=[0 for a in range(10**4) for b in range(10**4) for c in range(10**4) if False]"


def build_limit_options(**limits):
    return {"limits": EngineLimits(**limits)}


def test_config_defaults_match_workflow_defaults():
    assert build_workflow_limits(EngineLimits()) == DEFAULT_LIMITS


@pytest.mark.parametrize(
    ("template", "operand"),
    [
        *(("[{}]", part) for part in ("s + 'a'", "s * 2", "s[1:]", "s.upper()", "f'{s}.'", "s.split('b,a', 1)", "*xs")),
        *(("[{}]", part) for part in ("json(j)", "chunks(xs, 10**6)", "d | d", "{**d}", "[s for x in 'a']")),
        *((whole, "s") for whole in ("str([{}])", "f'{{[{}]}}'", "''.join([{}])", "to_json([{}])")),
        *((whole, "xs") for whole in ("flatten([{}])", "unique([[{}]])")),
        ("len(max({}))", "s + 'a'"),
    ],
)
def test_many_large_values_in_expression_are_rejected_before_exhausting_memory(template, operand):
    compiled = compile_expression(template.format(", ".join([operand] * 500)), VALUES, STRICT_LIMITS)
    tracemalloc.start()
    try:
        with pytest.raises(resource_limits.LimitError, match=r"limits\.(held|value)_size"):
            compiled(**VALUES)
        assert tracemalloc.get_traced_memory()[1] < 3 * STRICT_LIMITS.held_size
    finally:
        tracemalloc.stop()


def test_temporary_loop_values_do_not_count_toward_size_limit():
    source = "sum(len(s.upper() + s) + len([c for c in [s]]) for n in range(200))"
    assert compile_expression(source, VALUES, STRICT_LIMITS)(**VALUES) == 200 * 600_001


@pytest.mark.parametrize("reverse", [False, True])
def test_chunked_sort_is_stable(reverse, monkeypatch):
    monkeypatch.setattr(containers, "_SORT_CHUNK_SIZE", 7)
    rng = random.Random(0)
    pairs = [[rng.randrange(5), n] for n in range(50)]
    assert containers.sorted_(pairs, lambda p: p[0], reverse) == sorted(pairs, key=lambda p: p[0], reverse=reverse)


@tool(effect="read")
async def page() -> str:
    return "a" * 100_000


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ("a: {for: n in range(20), call: page}", "limit_exceeded"),
        ("a: {for: n in range(20), steps: {b: {call: page}}, on_error: collect}", "limit_exceeded"),
        ("a: {call: page, again: {while: true, max: 20, on_max: stop}}", "limit_exceeded"),
        ("a: {call: page, again: {while: =len(results) < 20, every: 0s}}", "limit_exceeded"),
        (", ".join(f"a{n}: {{value: =10**5 * 'a'}}" for n in range(20)), "limit_exceeded"),
        ("a: {call: page, again: {while: true, max: 20, on_max: stop}, keep: =len(result)}", None),
        ("a: {call: page}, " + ", ".join(f"b{n}: {{value: =a}}" for n in range(20)), None),
        ("a: {for: n in range(20), call: page, keep: =len(result)}", None),
        ("a: {for: n in range(20), call: page}, b: {value: 1}", None),
        ("a: {call: page, again: {while: true, max: 20, on_max: stop, every: 0s}}", None),
    ],
    ids=lambda value: str(value)[:70],
)
async def test_size_limit_counts_only_retained_values(tmp_path, steps, code):
    async with open_workflow_engine(
        tmp_path, page, flow=f"steps: {{{steps}}}", engine=build_limit_options(held_size="1MB")
    ) as (engine, _):
        error = (await engine.call("flow")).error
    assert (error and error.code) == code
    assert error is None or "limits.held_size" in error.message


@pytest.mark.parametrize(
    ("limits", "expression", "expected_message"),
    [
        ({"value_size": "1KB"}, "=2000 * 'a'", "limits.value_size"),
        ({"expression_time": "50ms"}, SLOW_EXPRESSION, "0.05 s (limits.expression_time)"),
        ({"expression_length": 4}, "=1 + 2 + 3", "longer than 4 characters"),
    ],
)
async def test_the_limits_of_expressions_can_be_set(tmp_path, limits, expression, expected_message):
    (tmp_path / "flow.yaml").write_text(f"output: {expression}")
    async with Engine(Workflows(tmp_path), **build_limit_options(**limits)) as engine:
        assert expected_message in (await engine.call("flow")).error.message


async def test_fail_if_uses_engine_limits():
    async with Engine(
        page, tools={"page": {"fail_if": SLOW_EXPRESSION}}, **build_limit_options(expression_time="50ms")
    ) as engine:
        error = (await engine.call("page")).error
    assert error.code == "limit_exceeded" and "0.05 s" in error.message


@pytest.mark.parametrize("slow", ["slow", "page", "judged"])
async def test_slow_expression_does_not_block_calls_and_is_cancellable(tmp_path, monkeypatch, slow):
    started, ended = threading.Event(), threading.Event()
    original_method = expressions.CompiledExpression._evaluate_function_with_meter

    def track_evaluation(*arguments):
        if threading.current_thread() is threading.main_thread():
            return original_method(*arguments)
        started.set()
        try:
            return original_method(*arguments)
        finally:
            ended.set()

    monkeypatch.setattr(expressions.CompiledExpression, "_evaluate_function_with_meter", track_evaluation)
    files = {"slow": f"output: {SLOW_EXPRESSION}", "quick": "output: =len('ab')", "judged": "output: 1"}
    settings = build_limit_options(expression_time="1h") | {
        "tools": {name: {"fail_if": SLOW_EXPRESSION} for name in ("page", "judged")}
    }
    async with open_workflow_engine(tmp_path, page, **files, engine=settings) as (engine, _):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(engine.call, slow)
            assert await anyio.to_thread.run_sync(started.wait, 30)
            assert (await engine.call("quick")).value == 2
            assert not ended.is_set()
            tasks.cancel_scope.cancel()
        assert await anyio.to_thread.run_sync(ended.wait, 30)


async def test_expression_restarted_in_thread_generates_same_random_values(tmp_path, monkeypatch):
    monkeypatch.setattr("toolplait_workflows.running.execution_state.os.urandom", bytes)
    text = "input: {n: integer}\noutput: =[random(), len(findall('b', 'a' * n)), random()]"
    async with open_workflow_engine(tmp_path, flow=text) as (engine, _):
        inline_result, threaded_result = [(await engine.call("flow", {"n": n})).unwrap() for n in (1, 10**6)]
    assert inline_result == threaded_result


def test_only_the_start_of_an_oversized_file_is_read(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(1024 * MIB)
    assert MIB < len(read_content(tmp_path / "huge.yaml", MIB)) < 2 * MIB


@pytest.mark.parametrize(
    "text",
    [
        "steps: {a: {call: get, with: {fail: x}, on_error: collect}}",
        "steps: {a: {for: n in range(3), call: get, with: {fail: x}}}",
        "output: =json('1').a",
    ],
)
async def test_failure_frees_execution_without_garbage_collection(tmp_path, text):
    async with open_workflow_engine(tmp_path, flow=text) as (engine, _):
        gc.collect()
        gc.disable()
        try:
            await engine.call("flow")
            assert not any(type(instance) is WorkflowExecution for instance in gc.get_objects())
        finally:
            gc.enable()
