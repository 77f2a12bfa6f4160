"""`timeout` stops an expression."""

import pytest

from tests.workflows.harness import run_workflow

SLOW_EXPRESSION = "'=sum(sum(a + b for b in range(9000)) for a in range(9000))'"


@pytest.mark.parametrize(
    "text",
    [
        f"timeout: 40ms\noutput: {SLOW_EXPRESSION}",
        f"timeout: 40ms\nsteps:\n  a: {{value: {SLOW_EXPRESSION}, on_error: collect}}",
        f"steps:\n  a: {{value: {SLOW_EXPRESSION}, timeout: 40ms}}",
        f"steps:\n  a: {{steps: {{b: {{value: {SLOW_EXPRESSION}}}}}, timeout: 40ms}}",
        f"steps:\n  a: {{call: put, with: {{x: {SLOW_EXPRESSION}}}, timeout: 40ms}}",
        "timeout: 40ms\nsteps:\n  a: {call: inner}",
    ],
)
async def test_slow_expression_times_out(tmp_path, text):
    result, harness = await run_workflow(tmp_path, text, files={"inner": f"output: {SLOW_EXPRESSION}"})
    assert (result.error.code, harness.log) == ("timeout", [])


async def test_undo_runs_after_an_expression_times_out(tmp_path):
    text = f"""
    steps:
      written: {{call: put, with: {{x: 1}}, undo: {{call: put, with: {{x: '=-result'}}}}}}
      total: {{value: {SLOW_EXPRESSION}, timeout: 40ms}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert (result.error.code, harness.log) == ("timeout", [1, -1])
