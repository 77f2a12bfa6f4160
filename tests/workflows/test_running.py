import anyio
import pytest
from toolplait import Reply, Tool, tool
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.dry_run import execute_dry_run

from tests.workflows.harness import open_workflow_engine, run_workflow


async def test_types_are_preserved_and_data_is_never_evaluated(tmp_path):
    text = """
    input: {v: any, n: {type: integer, default: 3}}
    steps: {a: {call: get, with: {x: [=v, =n, ==v, no, 12:30, 2027-01-02]}}}
    """
    result, _ = await run_workflow(tmp_path, text, {"v": "=1/0"})
    assert result.value == ["=1/0", 3, "=v", "no", "12:30", "2027-01-02"]


async def test_integral_float_input_is_coerced_to_integer(tmp_path):
    assert (await run_workflow(tmp_path, "input: {n: integer}\noutput: =str(n)", {"n": 7.0}))[0].value == "7"


async def test_absent_input_is_omitted_but_null_is_passed(tmp_path):
    text = """
    input: {a: {type: string, optional: true}}
    steps:
      b: {value: =a}
      c: {call: get, with: {x: {a: =a, b: =b, c: =omit, d: null, e: =a or "none", f: =a is None, g: =a is omit}}}
    """
    assert (await run_workflow(tmp_path, text))[0].value == {"d": None, "e": "none", "f": True, "g": True}
    assert (await run_workflow(tmp_path, text, {"a": "x"}))[0].value["b"] == "x"


async def test_read_starts_when_its_dependencies_are_ready(tmp_path):
    text = """
    steps:
      slow: {call: get, with: {x: 1, needs: second}}
      first: {call: get, with: {x: 2}}
      second: {call: get, with: {x: =first + 1, sets: second}}
    output: =slow + second
    """
    assert (await run_workflow(tmp_path, text))[0].value == 4


@pytest.mark.parametrize(
    "middle_step",
    ["{call: put}", "{call: get}", "{wait: 0}", "{check: true}", "{ask: Go on}", "{steps: {c: {check: true}}}"],
)
async def test_side_effect_step_runs_exclusively(tmp_path, middle_step):
    read_step = "{call: get, with: {x: 1, delay: 0.01}}"
    _, harness = await run_workflow(
        tmp_path, f"steps: {{a: {read_step}, m: {middle_step}, b: {read_step}}}\noutput: =a + b", approve=lambda _: True
    )
    assert (harness.max_concurrency, harness.reads.count(1)) == (1, 2)


async def test_after_adds_ordering_dependency(tmp_path):
    text = (
        "steps: {a: {call: get, with: {x: 1, delay: 0.01}}, b: {call: get, with: {x: 2}, after: [a]}}\noutput: =a + b"
    )
    assert (await run_workflow(tmp_path, text))[1].max_concurrency == 1


@pytest.mark.parametrize(
    ("step", "width"),
    [("call: get", 16), ("call: put", 1), ("call: put, parallel: 3", 3), ("call: get, parallel: false", 1)],
)
async def test_loop_preserves_order_and_concurrency_limit(tmp_path, step, width):
    arguments = "{x: =n, sets: =str(n), needs: =last, delay: 0.001}"
    loop = f"{{for: n in range(40) if n != 30, {step}, with: {arguments}}}"
    text = f"steps: {{last: {{value: '{width - 1}'}}, a: {loop}}}"
    result, harness = await run_workflow(tmp_path, text)
    assert (result.value, harness.max_concurrency) == ([n for n in range(40) if n != 30], width)


async def test_parallel_block_runs_writes_concurrently(tmp_path):
    text = """
    steps:
      both:
        parallel: true
        steps:
          a: {call: put, with: {x: a, needs: b}}
          b: {call: put, with: {x: b, sets: b}}
      c: {call: put, with: {x: last}}
    """
    assert (await run_workflow(tmp_path, text))[1].log[2] == "last"


async def test_skips_do_not_cascade(tmp_path):
    text = """
    steps:
      a: {if: false, call: put, with: {x: 1}, else: 5}
      b: {if: =a == 4, value: four, otherwise: {if: =a == 5, call: get, with: {x: five}, else: null}}
      c: {if: false, for: 'n in [1]', value: =n, else: []}
    output: [=a, =b, =c]
    """
    assert (await run_workflow(tmp_path, text))[0].value == [5, "five", []]


@pytest.mark.parametrize(
    ("step", "expected_message"),
    [
        ("{if: =v, value: 1}", '"if" must be a boolean, not a string'),
        ("{for: x in v, value: =x}", '"for" needs a list, not a string'),
        ("{wait: =v}", "is not a duration"),
        ("{call: get, with: {x: {id: 1}}, keep: =result.di}", 'no key "di"; it has id'),
    ],
)
async def test_value_of_wrong_type_fails_run_with_line_number(tmp_path, step, expected_message):
    result, _ = await run_workflow(tmp_path, f"input: {{v: any}}\nsteps:\n  a: {step}", {"v": "false"})
    assert result.error.code == "code_error"
    assert expected_message in result.error.message
    assert "flow.yaml:3" in result.error.message


@pytest.mark.parametrize(
    ("repeat_clause", "outcome"),
    [
        ("{while: =result < 3}", [1, 2, 3]),
        ("{while: =result < 3, every: 1ms}", 3),
        ("{while: true, max: 2, on_max: stop}", [1, 2]),
        ("{while: true, max: 2}", "limit_exceeded"),
        ("{while: true, every: 1h}, timeout: 1m", "timeout"),
    ],
)
async def test_again_bypasses_cache_for_pagination_and_polling(tmp_path, repeat_clause, outcome):
    text = f"steps: {{a: {{call: count, again: {repeat_clause}}}}}"
    async with open_workflow_engine(tmp_path, flow=text, engine={"tools": {"count": {"cache": True}}}) as (engine, _):
        result = await engine.call("flow")
    assert (result.value if result.ok else result.error.code) == outcome


async def test_retry_and_timeout_apply_per_step(tmp_path):
    text = """
    steps:
      a: {call: get, with: {x: again, fail: unavailable}, retry: 1, on_error: collect}
      b: {call: get, with: {needs: never}, timeout: 20ms, on_error: collect}
      c: {steps: {d: {call: get, with: {needs: never}}}, timeout: 20ms, on_error: collect}
    output: =[each.error.code for each in [a, b, c]]
    """
    result, harness = await run_workflow(tmp_path, text)
    assert (result.value, harness.reads.count("again")) == (["unavailable", "timeout", "timeout"], 2)


async def test_collect_applies_per_item(tmp_path):
    text = 'steps: {a: {for: \'f in ["", "x"]\', call: put, with: {x: 1, fail: =f}, on_error: collect}}'
    assert (await run_workflow(tmp_path, text))[0].value == [
        {"ok": True, "value": 1, "error": None},
        {"ok": False, "value": None, "error": {"code": "tool_error", "message": "failed on purpose (x)"}},
    ]


@pytest.mark.parametrize(("answer", "code"), [(False, "denied"), (None, "approval_required")])
async def test_collect_does_not_catch_approval_errors_from_nested_workflow(tmp_path, answer, code):
    text = "steps: {a: {call: inner, on_error: collect}, b: {call: put}}"
    result, harness = await run_workflow(
        tmp_path, text, files={"inner": "steps: {q: {ask: Sure}}"}, approve=lambda _: answer
    )
    assert (result.error.code, harness.log) == (code, [])


async def test_form_returns_typed_values(tmp_path):
    text = """
    steps: {a: {ask: How many, form: {n: integer, note: {type: string, default: none}}}}
    output: [=a.n + 1, =a.note]
    """
    assert (await run_workflow(tmp_path, text, approve=lambda _: {"n": 2}))[0].value == [3, "none"]


UNDO = "undo: {call: put, with: {x: '=f\"undo {result}\"'}}"


async def test_finished_steps_and_items_are_undone_in_reverse_order_before_finally(tmp_path):
    text = f"""
    steps:
      kept: {{call: put, with: {{x: stays}}}}
      a: {{call: put, with: {{x: one}}, keep: 0, {UNDO}}}
      b: {{for: n in range(3), call: put, with: {{x: =n, fail: ="x" * (n == 2)}}, {UNDO}}}
    finally:
      end: {{call: put, with: {{x: =error.code}}}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert harness.log == ["stays", "one", 0, 1, "undo 1", "undo 0", "undo one", "tool_error"]
    applied_section, undone_section = result.error.message.split("then undone")
    assert result.error.code == "partial"
    assert all(
        expected_text in applied_section for expected_text in ('Step "b[2]"', "flow.yaml:5", "on purpose", "stays")
    )
    assert undone_section.count("- put") == 3


async def test_failure_finishes_and_undoes_in_flight_write_and_starts_no_new_write(tmp_path):
    text = f"""
    steps:
      a:
        for: n in range(9)
        parallel: 2
        steps:
          first:
            call: put
            with: {{x: =n, delay: =0.05 * (n == 1), sets: =str(n), needs: "1", fail: ="x" * (n == 0)}}
            {UNDO}
          second: {{call: put, with: {{x: never}}}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert (result.error.code, harness.log) == ("tool_error", [1, "undo 1"])


async def test_failure_does_not_wait_for_later_read(tmp_path):
    text = """
    steps: {a: {call: get, with: {needs: b, fail: x}}, b: {call: get, with: {sets: b, needs: never}}}
    output: [=a, =b]
    """
    with anyio.fail_after(30):
        assert (await run_workflow(tmp_path, text))[0].error.code == "tool_error"


@pytest.mark.parametrize(
    ("undo_clause", "expected_undo"), [("", "undo in"), (", undo: {call: put, with: {x: outer}}", "outer")]
)
async def test_a_finished_workflow_is_undone_with_its_caller(tmp_path, undo_clause, expected_undo):
    nested_workflow = f"steps: {{a: {{call: put, with: {{x: in}}, {UNDO}}}}}"
    result, harness = await run_workflow(
        tmp_path, f"steps: {{a: {{call: inner{undo_clause}}}, b: {{check: false}}}}", files={"inner": nested_workflow}
    )
    assert (result.error.code, harness.log) == ("check_failed", ["in", expected_undo])


async def test_undo_has_separate_timeout_and_continues_after_failure(tmp_path):
    text = f"""
    timeout: 1s
    steps:
      a: {{call: put, with: {{x: 1}}, {UNDO}}}
      b: {{call: put, with: {{x: 2}}, undo: {{call: put, with: {{fail: stuck}}}}}}
      c: {{call: get, with: {{needs: never}}}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert (result.error.code, harness.log) == ("partial", [1, 2, "undo 1"])
    assert all(expected_text in result.error.message for expected_text in ("(timeout)", 'Step "b:undo"', "stuck"))


async def test_an_unknown_outcome_suspends_with_no_undo_and_no_finally(tmp_path):
    text = f"""
    steps:
      a: {{call: put, with: {{x: 1}}, {UNDO}}}
      b: {{call: put, with: {{needs: never}}, timeout: 10ms, retry: 3, on_error: collect}}
    finally: {{c: {{call: put, with: {{x: end}}}}}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert (result.error.code, harness.log) == ("outcome_unknown", [1])


async def test_finally_skips_step_with_unresolved_dependencies(tmp_path):
    text = """
    steps: {a: {call: get, with: {fail: x}}}
    finally:
      blind: {call: put, with: {x: =a}}
      careful: {if: =a is None, call: put, with: {x: none}}
      failing: {call: put, with: {fail: too}}
      last: {call: put, with: {x: end}}
    """
    result, harness = await run_workflow(tmp_path, text)
    assert harness.log == ["none", "end"]
    assert "(too)" in result.error.message


async def test_finally_runs_when_the_caller_cancels(tmp_path):
    text = "steps: {a: {call: get, with: {sets: began, needs: never}}}\nfinally: {b: {call: put, with: {x: end}}}"
    async with open_workflow_engine(tmp_path, flow=text) as (engine, harness):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(engine.call, "flow")
            await harness.get_event("began").wait()
            tasks.cancel_scope.cancel()
        assert harness.log == ["end"]


async def test_workflow_recursion_is_bounded_by_depth_limit(tmp_path):
    text = "input: {n: integer}\nsteps: {a: {if: =n > 0, call: flow, with: {n: =n - 1}, else: 0}}\noutput: =a + n"
    assert (await run_workflow(tmp_path, text, {"n": 4}))[0].value == 10
    assert (await run_workflow(tmp_path, text, {"n": 99}))[0].error.code == "limit_exceeded"


async def test_a_loop_of_values_is_bounded_in_size_and_time(tmp_path):
    large_workflow = "steps: {a: {for: n in range(1000), value: ='x' * 10**7}}"
    slow_workflow = """
    timeout: 50ms
    steps: {a: {for: n in range(10**5), steps: {b: {for: m in range(10**5), check: true}}, keep: 0}}
    """
    assert (await run_workflow(tmp_path, large_workflow))[0].error.code == "limit_exceeded"
    assert (await run_workflow(tmp_path, slow_workflow))[0].error.code == "timeout"


async def test_progress_increases_as_steps_finish(tmp_path):
    progress_reports = []

    async def record_progress(completed, total, message):
        progress_reports.append((completed, total))

    await run_workflow(
        tmp_path, "steps: {a: {call: put}, b: {for: n in range(4), call: put}}", progress=record_progress
    )
    assert progress_reports == sorted(set(progress_reports))
    assert {(1, 2), (1.25, 2), (2, 2)} <= set(progress_reports)


async def test_composite_derives_effect_output_schema_and_secrets_from_steps(tmp_path):
    @tool(effect="idempotent", secret=["token"])
    async def sign(token: str) -> list[int]:
        return [1]

    text = """
    input: {key: string, other: string}
    steps: {header: {value: '=f"Bearer {key}"'}, a: {call: sign, with: {token: =header}}}
    output: {total: =sum(a), name: =other}
    """
    async with open_workflow_engine(
        tmp_path, sign, flow=text, reader="steps: {a: {call: get}}", outer="steps: {a: {call: put}}"
    ) as (
        engine,
        _,
    ):
        assert [engine.tools[name].effect for name in ("reader", "flow", "outer")] == ["read", "idempotent", "write"]
        assert engine.tools["flow"].output_schema["properties"] == {
            "total": {"type": "integer"},
            "name": {"type": "string"},
        }
        assert get_runtime(engine).catalog.entries["flow"].secret_fields == {"key"}


async def test_image_is_returned_as_image_block(tmp_path):
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}

    async def capture_image(_):
        return Reply("", [image])

    text = "steps: {a: {call: shoot, keep: '=blocks[0]'}}\noutput: {ok: true, picture: =a}"
    async with open_workflow_engine(tmp_path, Tool(name="shoot", handler=capture_image), flow=text) as (engine, _):
        result = await engine.call("flow")
    assert result.blocks[1] == image
    assert "aGk=" not in result.text


async def test_dry_run_executes_reads_and_reports_resolvable_writes(tmp_path):
    text = """
    steps:
      a: {call: get, with: {x: [1, 2]}}
      sure: {ask: Go on}
      b: {for: n in a, call: put, with: {x: =n}}
      c: {call: put, with: {x: free}}
      d: {call: put, with: {x: =b}}
    finally: {e: {call: put}}
    """
    async with open_workflow_engine(tmp_path, flow=text) as (engine, harness):
        workflow_report, leaf_report = (
            await execute_dry_run(get_runtime(engine), "flow", {}),
            await execute_dry_run(get_runtime(engine), "put", {"x": 1}),
        )
        invalid_report = await execute_dry_run(get_runtime(engine), "put", {"y": 1})
    assert (workflow_report.ok, workflow_report.read_count, workflow_report.questions, harness.log) == (
        True,
        1,
        ["Go on"],
        [],
    )
    assert [write["arguments"]["x"] for write in workflow_report.writes] == [1, 2, "free"]
    assert (leaf_report.ok, len(leaf_report.writes), invalid_report.ok) == (True, 1, False)
