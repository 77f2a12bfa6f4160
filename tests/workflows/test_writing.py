"""Tests for valid workflow files that use uncommon but supported syntax."""

import pytest
from toolplait import Tool, ToolError, tool
from toolplait_common.documents.loader import load_document
from toolplait_workflows.expressions import ExpressionError, compile_expression
from toolplait_workflows.limits import WorkflowLimits
from toolplait_workflows.parsing.workflow import parse_workflow

from tests.workflows.harness import open_workflow_engine, run_workflow


async def test_unused_python_keyword_is_valid_identifier(tmp_path):
    text = """
    input: {from: string, to: string}
    steps:
      import: {for: 'class in [from, to]', value: '=f"from {class}"'}
    output: '=[import, {"from": from}.from]'
    """
    result, _ = await run_workflow(tmp_path, text, {"from": "a", "to": "b"})
    assert result.value == [["from a", "from b"], "a"]


async def test_hyphenated_step_runs_and_is_valid_in_after(tmp_path):
    text = "steps: {make-it: {call: put, with: {x: 1}}, b: {call: put, with: {x: 2}, after: [make-it]}}"
    assert (await run_workflow(tmp_path, text))[1].log == [1, 2]


async def test_input_named_text_is_not_shadowed_in_again_and_undo(tmp_path):
    text = """
    input: {text: string}
    steps:
      a:
        call: put
        with: {x: first}
        again: {while: =len(results) < 2, with: {x: =text}}
        undo: {call: put, with: {x: ="undo " + text}}
      b: {for: 'result in [1]', call: put, with: {x: =result}, keep: =text}
      c: {check: '=b != ["1"]'}
    """
    result, harness = await run_workflow(tmp_path, text, {"text": "mine"})
    assert (result.ok, harness.log) == (False, ["first", "mine", 1, "undo mine"])


@pytest.mark.parametrize("step", ["steps: {b: {call: flaky}}", "call: inner"])
@pytest.mark.parametrize(("retry", "attempts"), [(0, 1), (1, 2)])
async def test_block_retry_applies_per_call(tmp_path, step, retry, attempts):
    @tool(effect="read")
    async def flaky():
        recorded_attempts.append(1)
        raise ToolError("down", code="unavailable")

    recorded_attempts = []
    nested_workflow = "steps: {w: {call: put, with: {x: 1}}, b: {call: flaky}}"
    async with open_workflow_engine(
        tmp_path, flaky, flow=f"steps: {{a: {{{step}, retry: {retry}}}}}", inner=nested_workflow
    ) as (engine, harness):
        assert (await engine.call("flow")).error.code == ("partial" if "inner" in step else "unavailable")
    assert (len(recorded_attempts), harness.log) == (attempts, [1] * ("inner" in step))


async def test_value_step_supports_keep_and_wait_step_supports_timeout(tmp_path):
    text = """
    steps:
      a: {value: 1, keep: =result + 1}
      b: {wait: 10min, timeout: 1s, on_error: collect}
    output: '=[a, b.error.code]'
    """
    assert (await run_workflow(tmp_path, text))[0].value == [2, "timeout"]


async def test_input_accepts_json_schema_with_unquoted_null_and_nested_defs(tmp_path):
    text = """
    input:
      type: object
      properties:
        a: {type: [string, null]}
        b: {type: array, items: {$ref: "#/$defs/Id"}, $defs: {Id: {type: integer}}}
      required: [a]
    output: {a: =a, b: =b}
    """
    async with open_workflow_engine(tmp_path, flow=text) as (engine, _):
        assert (await engine.call("flow", {"a": None})).value == {"a": None}
        assert (await engine.call("flow", {"a": "x", "b": [1]})).value == {"a": "x", "b": [1]}
        for invalid_arguments in ({}, {"a": "x", "b": ["1"]}):
            assert (await engine.call("flow", invalid_arguments)).error.code == "invalid_arguments"


def test_inputs_named_type_and_properties_are_parsed_as_fields():
    workflow = parse_workflow("input: {type: object, properties: {type: object}}\noutput: =type", "a.yaml")
    assert (list(workflow.inputs.schema["properties"]), workflow.diagnostics) == (["type", "properties"], [])


async def test_a_result_has_the_keys_that_its_schema_requires(tmp_path):
    async def get_pair(_):
        return {"a": 1, "b": 2}

    pair = Tool(name="pair", handler=get_pair, output_schema={"properties": {"a": {}}, "required": ["a", "b"]})
    async with open_workflow_engine(tmp_path, pair, flow="steps: {p: {call: pair, keep: =result.b}}") as (engine, _):
        assert (await engine.call("flow")).value == 2


def test_an_anchor_may_have_a_colon_in_its_name():
    assert load_document("a: &x:y one\nb: *x:y", "a.yaml").data == {"a": "one", "b": "one"}


@pytest.mark.parametrize("method", ["strip", "rfind", "rsplit", "rpartition"])
def test_potentially_quadratic_search_is_rejected(method):
    with pytest.raises(ExpressionError, match="could take too long"):
        compile_expression(f"('a' * 10**7).{method}('ab' + 'a' * 10**6)", [])()


@pytest.mark.parametrize("source", ["unique(xs)", "count_by(xs)", "index_by(xs, None)", "dict(zip(xs, xs))"])
def test_hash_collisions_exceed_time_limit(source):
    limits = WorkflowLimits(expression_time=0.05)
    with pytest.raises(ExpressionError, match="more than the limit"):
        compile_expression(source, ["xs"], limits)(xs=[n * (2**61 - 1) for n in range(100_000)])
