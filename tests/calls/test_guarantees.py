"""Each guarantee of the call pipeline, tested for calls from a model, a program and a workflow."""

import logging
import re
from typing import Annotated

import anyio
import pytest
from pydantic import Field
from toolplait import Caller, Tool, ToolError, tool


def build_recording_tool(name="act", effect="write", responses=(), schema=None, **settings):
    """Return a raw tool and the list of its calls.

    The tool returns or raises each of `responses` in order, and then returns its arguments.
    """
    calls, responses = [], list(responses)

    async def handle_call(arguments):
        calls.append(arguments)
        response = responses.pop(0) if responses else arguments
        if response == "hang":
            await anyio.sleep_forever()
        if isinstance(response, BaseException):
            raise response
        return response

    schema = schema or {"type": "object", "properties": {"n": {"type": "integer", "maximum": 100}}}
    return Tool(name=name, input_schema=schema, handler=handle_call, effect=effect), calls


async def test_argument_and_result_types_are_preserved(call_mode):
    @tool(effect="read")
    def double(numbers: list[int], factor: Annotated[int, Field(ge=1)] = 2) -> dict:
        return {"numbers": [number * factor for number in numbers], "text": "123"}

    async with call_mode.create_engine(double) as engine:
        outcome = await call_mode.call_tool(engine, "double", {"numbers": [4]})
    assert outcome.values == [{"numbers": [8], "text": "123"}]


@pytest.mark.parametrize("value", [101, "7", 1.5, True])
async def test_invalid_arguments_never_reach_the_tool(call_mode, value):
    write_tool, calls = build_recording_tool()
    async with call_mode.create_engine(write_tool) as engine:
        outcome = await call_mode.call_tool(engine, "act", {"n": value})
    assert (outcome.code, calls) == ("invalid_arguments", [])
    assert "n: " in outcome.message


async def test_a_misspelt_argument_is_rejected_with_a_suggestion(call_mode):
    write_tool, calls = build_recording_tool(schema={"type": "object", "properties": {"dry_run": {"type": "boolean"}}})
    async with call_mode.create_engine(write_tool) as engine:
        try:
            message = (await call_mode.call_tool(engine, "act", {"dryrun": True})).message
        except ValueError as load_error:
            message = str(load_error)
    assert 'did you mean "dry_run"' in message
    assert calls == []


async def test_a_misspelt_tool_is_rejected_with_a_suggestion(call_mode):
    write_tool, calls = build_recording_tool("find_customer")
    async with call_mode.create_engine(write_tool) as engine:
        try:
            message = (await call_mode.call_tool(engine, "find_custmer")).message
        except ValueError as load_error:
            message = str(load_error)
    assert re.search(r'did you mean "?find_customer', message, re.IGNORECASE)
    assert calls == []


async def test_null_is_omitted_unless_the_schema_is_nullable(call_mode):
    fields = {"head": {"type": "integer"}, "milestone": {"type": ["integer", "null"]}}
    write_tool, calls = build_recording_tool(schema={"type": "object", "properties": fields})
    async with call_mode.create_engine(write_tool) as engine:
        await call_mode.call_tool(engine, "act", {"head": None, "milestone": None})
    assert calls == [{"milestone": None}]


async def test_denied_call_never_reaches_the_tool(call_mode):
    write_tool, calls = build_recording_tool()
    async with call_mode.create_engine(write_tool, tools={"a*": {"deny": True}}) as engine:
        outcome = await call_mode.call_tool(engine, "act")
    assert outcome.code in ("denied", "unknown_tool")
    assert calls == []


async def test_a_hidden_tool_serves_workflows_only(call_mode, request):
    write_tool, calls = build_recording_tool()
    async with call_mode.create_engine(write_tool, tools={"act": {"hidden": True}}) as engine:
        await call_mode.call_tool(engine, "act")
        assert "act" not in engine.tools
        assert (await engine.call("act")).error.code == "denied"
    assert len(calls) == (request.node.callspec.params["call_mode"] == "workflow")


async def test_caller_scope_is_enforced_inside_composites(call_mode):
    write_tool, calls = build_recording_tool()
    async with call_mode.create_engine(write_tool) as engine:
        outcome = await call_mode.call_tool(engine, "act", caller=Caller("narrow", ("flow", "run_code", "agent")))
    assert outcome.code in ("denied", "unknown_tool")
    assert calls == []


async def test_a_cached_read_is_per_caller_and_cleared_by_a_write(call_mode):
    read_tool, read_calls = build_recording_tool("look", "read")
    write_tool, _ = build_recording_tool()
    async with call_mode.create_engine(read_tool, write_tool, tools={"look": {"cache": "1h"}}) as engine:
        first, second = (
            await call_mode.call_tool(engine, "look", {"n": 1}),
            await call_mode.call_tool(engine, "look", {"n": 1}),
        )
        assert first.values == second.values == [{"n": 1}]
        assert len(read_calls) == 1
        await call_mode.call_tool(engine, "look", {"n": 1}, caller=Caller("other"))
        assert len(read_calls) == 2
        await call_mode.call_tool(engine, "act")
        await call_mode.call_tool(engine, "look", {"n": 1})
        assert len(read_calls) == 3


async def test_identical_writes_are_never_merged_by_the_cache(call_mode):
    write_tool, calls = build_recording_tool()
    async with call_mode.create_engine(write_tool, tools={"*": {"cache": "1h"}}) as engine:
        await call_mode.call_tool(engine, "act", {"n": 1})
        await call_mode.call_tool(engine, "act", {"n": 1})
    assert len(calls) == 2


async def test_rate_limit_error_reports_the_retry_delay(call_mode):
    read_tool, calls = build_recording_tool("look", "read")
    async with call_mode.create_engine(read_tool, tools={"look": {"rate": "2/h"}}) as engine:
        outcome = await call_mode.call_batch(engine, "look", [{"n": 1}, {"n": 2}, {"n": 3}])
    assert outcome.code == "rate_limited"
    assert re.search(r"retry in 3\d\d\d s", outcome.message)
    assert len(calls) <= 2


async def test_a_read_that_hangs_times_out(call_mode):
    read_tool, calls = build_recording_tool("look", "read", ["hang"])
    async with call_mode.create_engine(read_tool, tools={"look": {"timeout": "50ms"}}) as engine:
        outcome = await call_mode.call_tool(engine, "look")
    assert (outcome.code, len(calls)) == ("timeout", 1)


@pytest.mark.parametrize("failure", ["hang", ConnectionResetError(), ToolError("gone", code="unavailable")])
async def test_a_write_that_may_have_happened_is_never_repeated(call_mode, failure):
    charge, calls = build_recording_tool("charge", "write", [failure])
    async with call_mode.create_engine(charge, tools={"charge": {"timeout": "50ms", "retry": 3}}) as engine:
        outcome = await call_mode.call_tool(engine, "charge")
    assert (outcome.code, len(calls)) == ("outcome_unknown", 1)


@pytest.mark.parametrize(
    ("effect", "failure"),
    [
        ("read", ConnectionResetError()),
        ("idempotent", ToolError("gone", code="unavailable")),
        ("write", ToolError("not connected", code="unavailable", sent=False)),
    ],
)
async def test_a_transient_failure_is_retried_where_that_is_safe(call_mode, effect, failure):
    flaky_tool, calls = build_recording_tool("act", effect, [failure, failure])
    async with call_mode.create_engine(flaky_tool) as engine:
        outcome = await call_mode.call_tool(engine, "act", {"n": 1})
    assert (outcome.values, len(calls)) == ([{"n": 1}], 3)


async def test_an_expected_failure_is_reported_in_full_and_not_retried(call_mode):
    read_tool, calls = build_recording_tool("look", "read", [ToolError("No customer 7. Search by name first.")])
    async with call_mode.create_engine(read_tool, tools={"look": {"retry": 3}}) as engine:
        outcome = await call_mode.call_tool(engine, "look")
    assert (outcome.code, len(calls)) == ("tool_error", 1)
    assert "No customer 7. Search by name first." in outcome.message


@pytest.mark.parametrize("crash", [KeyError("password=hunter2"), SystemExit("password=hunter2")])
async def test_a_crash_reaches_only_the_log(call_mode, caplog, crash):
    read_tool, _ = build_recording_tool("look", "read", [crash])
    async with call_mode.create_engine(read_tool) as engine:
        with caplog.at_level(logging.ERROR):
            outcome = await call_mode.call_tool(engine, "look")
    assert outcome.code == "internal"
    assert outcome.run_id in outcome.message
    assert "hunter2" not in outcome.message
    assert "hunter2" in caplog.text


async def test_fail_if_turns_a_reported_success_into_a_failure(call_mode):
    read_tool, _ = build_recording_tool("look", "read", [{"status": "failed", "why": "no such page"}])
    async with call_mode.create_engine(read_tool, tools={"look": {"fail_if": "=result.status == 'failed'"}}) as engine:
        outcome = await call_mode.call_tool(engine, "look")
    assert outcome.code == "tool_error"
    assert "no such page" in outcome.message


async def test_an_oversized_result_is_rejected_and_not_truncated(call_mode):
    read_tool, _ = build_recording_tool("look", "read", ["x" * 20_000])
    async with call_mode.create_engine(read_tool, limits={"result_size": "10KB"}) as engine:
        assert (await call_mode.call_tool(engine, "look")).code == "limit_exceeded"


async def test_a_run_stops_at_its_budget_of_calls(call_mode):
    read_tool, calls = build_recording_tool("look", "read")
    async with call_mode.create_engine(read_tool, limits={"calls": 3}) as engine:
        outcome = await call_mode.call_batch(engine, "look", [{"n": n} for n in range(5)])
    assert (outcome.code, len(calls)) == ("limit_exceeded", 3)


async def test_reads_overlap_up_to_the_tools_concurrency(call_mode):
    active_count, max_active_count, limit_reached = 0, 0, anyio.Event()

    @tool(effect="read", concurrency=2)
    async def look(n: int) -> int:
        nonlocal active_count, max_active_count
        active_count += 1
        max_active_count = max(max_active_count, active_count)
        if active_count == 2:
            limit_reached.set()
        await limit_reached.wait()
        await anyio.lowlevel.checkpoint()
        active_count -= 1
        return n

    async with call_mode.create_engine(look) as engine:
        outcome = await call_mode.call_batch(engine, "look", [{"n": n} for n in range(6)])
    assert (outcome.values, max_active_count) == (list(range(6)), 2)


async def test_a_composite_holds_no_slot_that_its_calls_need(call_mode):
    read_tool, _ = build_recording_tool("look", "read")
    async with call_mode.create_engine(read_tool, tools={"*": {"concurrency": 1}}) as engine:
        assert (await call_mode.call_batch(engine, "look", [{"n": 1}, {"n": 2}])).values == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(("answer", "code"), [(True, None), (False, "denied"), (None, "approval_required")])
async def test_a_guarded_tool_runs_only_with_approval(call_mode, answer, code):
    write_tool, calls = build_recording_tool()
    approval_requests = []

    def answer_approval(approval):
        approval_requests.append((approval.tool, approval.arguments))
        return answer

    async with call_mode.create_engine(write_tool, tools={"act": {"approve": True}}, approve=answer_approval) as engine:
        outcome = await call_mode.call_tool(engine, "act", {"n": 5})
    assert (outcome.code, len(calls)) == (code, answer is True)
    assert approval_requests == [("act", {"n": 5})]


async def test_approval_wait_does_not_count_toward_timeouts(call_mode):
    write_tool, calls = build_recording_tool()

    async def approve_after_delay(approval):
        await anyio.sleep(2.2)
        return True

    limits = {"workflow_timeout": "2s", "call_timeout": "2s"}
    async with call_mode.create_engine(
        write_tool, tools={"act": {"approve": True}}, approve=approve_after_delay, limits=limits
    ) as engine:
        assert (await call_mode.call_tool(engine, "act")).code is None
    assert len(calls) == 1


async def test_every_call_is_recorded_under_its_run(call_mode, tmp_path):
    write_tool, _ = build_recording_tool()
    async with call_mode.create_engine(write_tool, store=tmp_path / "store.db") as engine:
        outcome = await call_mode.call_tool(engine, "act", {"n": 5}, caller=Caller("ops"))
        root, *nested_calls = await engine.store.history.list_calls(outcome.run_id)
    (call,) = (call for call in nested_calls if call.tool == "act")
    assert (call.arguments, call.result, call.status, call.caller) == ({"n": 5}, {"n": 5}, "ok", "ops")
    assert call.output_size == len('{"n":5}')
    assert call.latency >= 0
    assert call.parent_span_id in {record.span_id for record in [root, *nested_calls]} - {call.span_id}
    assert re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{call.trace_id} {call.span_id}")


async def test_a_secret_is_erased_from_store_files_when_the_run_ends(call_mode, tmp_path):
    write_tool, calls = build_recording_tool(schema={"type": "object", "properties": {"pin": {"type": "string"}}})
    async with call_mode.create_engine(
        write_tool, tools={"act": {"secret": ["pin"]}}, store=tmp_path / "store.db"
    ) as engine:
        await call_mode.call_tool(engine, "act", {"pin": 'open "sesame"'})
        stored = await anyio.run_process(["grep", "-rl", "sesame", tmp_path], check=False)
    assert calls == [{"pin": 'open "sesame"'}]
    assert (stored.returncode, stored.stdout) == (1, b"")
