import gc
import json
import re
import threading
import weakref

import anyio
import msgspec
import pytest
from pydantic import BaseModel, Field
from toolplait import Agent, Caller, CodeMode, ConfigError, Engine, tool
from toolplait.agent.events import CallsAnswered, TextArrived, TurnEnded, TurnStarted
from toolplait.agent.model import Model, Turn

from tests.agent.endpoint import ScriptedReply, build_call_reply
from tests.agent.support_tools import build_agent, run_task


async def test_task_runs_its_calls_and_reports_its_usage(endpoint, support_tools):
    endpoint.queue_replies(build_call_reply("look_up", name="Jane"), "Jane has 12.")
    run = await run_task(endpoint, support_tools.tools)
    assert (run.ok, run.stop, run.answer) == (True, "answered", "Jane has 12.")
    assert endpoint.get_tool_results() == ['{"name":"Jane","balance":12}']
    usage = run.usage
    assert (usage.turns, usage.tool_calls, usage.input_tokens, usage.output_tokens) == (2, 1, 200, 20)
    assert (usage.cached_tokens, usage.cache_write_tokens, usage.estimated) == (120, 20, False)
    assert usage.cost is None if endpoint.provider == "chat" else 0 < usage.cost < 0.01


async def test_conversation_is_append_only_on_the_bytes_sent(endpoint, support_tools):
    endpoint.queue_replies(
        ScriptedReply("Let me sée.", [("look_up", {"name": "Jane"})], thinking="First, who is she?"),
        ScriptedReply(calls=[("pay", {"amount": 500}), ("look_up", {"name": "Joe"})], thinking=""),
        ScriptedReply("It failed.", thinking="Tell them."),
        build_call_reply("pay", amount=5),
        "Paid.",
    )
    async with Engine(*support_tools.tools) as engine:
        agent = build_agent(endpoint, engine)
        first = await agent.run("Pay Jane.")
        second = await agent.run("Try 5.", conversation=first.conversation)
    assert second.answer == "Paid."
    assert second.usage.turns == 2
    for previous_body, next_body in zip(endpoint.raw, endpoint.raw[1:], strict=False):
        assert next_body.startswith(previous_body.removesuffix(b"]}") + b",")
    assert b"First, who is she?" in endpoint.raw[1]
    assert all(request["stream"] is True and "tool_choice" not in request for request in endpoint.requests)


async def test_cache_marks_are_set(claude, gpt, support_tools):
    for endpoint in (claude, gpt):
        endpoint.queue_replies("One.", "Two.")
        await run_task(endpoint, support_tools.tools)
        await run_task(endpoint, support_tools.tools)
    request = claude.requests[0]
    assert request["cache_control"] == request["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert gpt.requests[0]["prompt_cache_key"] == gpt.requests[1]["prompt_cache_key"]
    assert gpt.requests[0]["store"] is False


async def test_reads_run_concurrently_and_writes_are_barriers(local):
    log, both_started = [], anyio.Event()

    @tool(effect="read")
    async def read(n: int) -> int:
        log.append(f"start {n}")
        if n == 2:
            both_started.set()
        await both_started.wait()
        await anyio.lowlevel.checkpoint()
        log.append(f"end {n}")
        return n

    @tool
    async def write(n: int) -> int:
        log.append(f"start {n}")
        await anyio.lowlevel.checkpoint()
        log.append(f"end {n}")
        return n

    names = ["read", "read", "write", "write", "read"]
    local.queue_replies(ScriptedReply(calls=[(name, {"n": n}) for n, name in enumerate(names, 1)]), "Done.")
    await run_task(local, [read, write])
    assert log[:2] == ["start 1", "start 2"]
    assert log[4:] == ["start 3", "end 3", "start 4", "end 4", "start 5", "end 5"]
    assert local.get_tool_results() == ["1", "2", "3", "4", "5"]


async def test_failed_write_skips_later_writes_of_the_turn(local, support_tools):
    local.queue_replies(
        ScriptedReply(calls=[("pay", {"amount": 500}), ("pay", {"amount": 1}), ("look_up", {"name": "J"})]), "No."
    )
    await run_task(local, support_tools.tools)
    assert support_tools.calls == [("look_up", "J")]
    assert local.get_tool_results()[0] == "tool_error: That is more than the balance."
    assert "not run: pay failed before it" in local.get_tool_results()[1]


async def test_model_may_call_directly_only_the_tool_set_of_its_mode(local, support_tools):
    program = build_call_reply("run_code", code="await pay(amount=2)")
    local.queue_replies(
        build_call_reply("pay", amount=1),
        build_call_reply("call_tool", name="pay", arguments={"amount": 1}),
        program,
        "Paid.",
    )
    run = await run_task(local, [*support_tools.tools, CodeMode()], mode="code", require_tool="pay")
    assert run.ok
    assert support_tools.calls == [("pay", 2)]
    assert "Call it in a program" in local.get_tool_results()[0]
    assert local.get_tool_results()[1].startswith("unknown_tool")


async def test_calls_use_the_pipeline_with_the_run_options(local, support_tools):
    local.queue_replies(ScriptedReply(calls=[("look_up", {"name": "J"}), ("lookup", {}), ("agent", {"task": "x"})]))
    local.queue_replies(build_call_reply("pay", amount="x"), build_call_reply("pay", amount=3), "No.")
    async with Engine(*support_tools.tools, tools={"pay": {"approve": True}}) as engine:
        await build_agent(local, engine).run("Pay.", caller=Caller("ann", ("pay",)), approve=lambda _: False)
    codes = [result.partition(":")[0] for result in local.get_tool_results()]
    assert codes == ["denied", "unknown_tool", "unknown_tool", "invalid_arguments", "denied"]
    assert list(local.get_tools()) == ["pay"]
    assert support_tools.calls == []


async def test_wildcard_settings_and_a_tool_named_agent_do_not_affect_the_task(local, support_tools):
    local.queue_replies(build_call_reply("agent"), "Done.")
    approval_requests = []
    async with Engine(support_tools.build_raw_tool("agent"), tools={"a*": {"approve": True}}) as engine:
        run = await build_agent(local, engine).run(
            "Go.", approve=lambda approval: not approval_requests.append(approval.step)
        )
    assert run.ok
    assert support_tools.calls == [("agent", {})]
    assert len(approval_requests) == 1


@pytest.mark.parametrize(
    ("budget", "stop_reason"),
    [
        ({"max_turns": 2}, "max_turns"),
        ({"max_tokens": 200}, "max_tokens"),
        ({"max_cost": 0.27, "prices": {"input": 0, "output": 1000}}, "max_cost"),
    ],
)
async def test_budget_stops_the_task_and_the_conversation_can_continue(endpoint, support_tools, budget, stop_reason):
    endpoint.queue_replies(build_call_reply("pay", amount=1), build_call_reply("pay", amount=2), "Paid once.")
    async with Engine(*support_tools.tools) as engine:
        agent = build_agent(endpoint, engine, **budget)
        run = await agent.run("Pay twice.")
        assert (run.ok, run.stop, run.error.code) == (False, stop_reason, "partial")
        assert f"agent.{stop_reason}" in run.error.message
        assert '- pay {"amount":1}' in run.error.message
        assert (await agent.run("And?", conversation=run.conversation)).answer == "Paid once."
    assert support_tools.calls == [("pay", 1)]
    assert "not run" in endpoint.get_tool_results()[1]


async def test_cost_budget_is_rejected_for_a_model_with_no_price(local, support_tools):
    with pytest.raises(ConfigError, match=r"Set agent\.prices"):
        await run_task(local, support_tools.tools, max_cost=1)


async def test_timeout_cancels_a_stalled_reply(endpoint, support_tools):
    resume_event = threading.Event()
    endpoint.queue_replies(ScriptedReply("Thinking about it", resume_event=resume_event))
    run = await run_task(endpoint, support_tools.tools, timeout="200ms")
    resume_event.set()
    assert (run.stop, run.error.code) == ("timeout", "timeout")


async def test_unused_required_tool_is_requested_again_and_then_fails_the_task(endpoint, support_tools):
    endpoint.queue_replies("I guess 3.", build_call_reply("look_up", name="J"), "12.", "I guess.", "Still guessing.")
    assert (await run_task(endpoint, support_tools.tools, require_tool="look_up")).answer == "12."
    assert "must call the tool look_up" in endpoint.get_user_text(0)
    run = await run_task(endpoint, support_tools.tools, require_tool="look_up")
    assert (run.ok, run.stop, run.usage.turns) == (False, "tool_not_used", 2)
    with pytest.raises(ConfigError, match='did you mean "look_up"'):
        await run_task(endpoint, support_tools.tools, require_tool="lookup")


class Balance(BaseModel):
    name: str
    amount: int = Field(ge=0)
    currency: str = "EUR"


async def test_typed_answer_uses_native_structured_output_and_is_still_checked(endpoint, support_tools):
    endpoint.queue_replies('{"name": "J", "amount": -1}', '{"name": "J", "amount": 12}')
    run = await run_task(endpoint, support_tools.tools, output=Balance)
    assert run.answer == Balance(name="J", amount=12)
    assert "amount: Input should be greater than or equal to 0" in endpoint.get_user_text()
    field = {"anthropic": "output_config", "openai": "text", "chat": "response_format"}[endpoint.provider]
    assert re.search('json_schema.*"amount"', json.dumps(endpoint.requests[-1][field]))
    # On a local server the format would prevent tool calls, so it is sent only with the request for the final answer.
    assert (field in endpoint.requests[0]) == (endpoint.provider != "chat")


async def test_typed_answer_may_be_a_list_or_a_map_and_fails_after_one_retry(endpoint, support_tools):
    endpoint.queue_replies('{"result": [1, 2]}', '```json\n{"result": {"a": 1}}\n```', "Twelve.", "Twelve!")
    assert (await run_task(endpoint, [], output=list[int])).answer == [1, 2]
    assert (await run_task(endpoint, [], output=dict[str, int])).answer == {"a": 1}
    run = await run_task(endpoint, [], output=Balance)
    assert (run.stop, run.answer) == ("invalid_output", None)


async def test_conversation_can_continue_after_a_cancelled_task(endpoint, support_tools):
    @tool(timeout="50ms")
    async def hang() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    endpoint.queue_replies(
        ScriptedReply(calls=[("pay", {"amount": 1}), ("hang", {}), ("pay", {"amount": 2})]), "One was paid."
    )
    async with Engine(hang, *support_tools.tools) as engine:
        agent = build_agent(endpoint, engine)
        conversation = agent.conversation()
        with anyio.CancelScope() as scope:
            await agent.run("Pay.", conversation=conversation)
        assert (await agent.run("What happened?", conversation=conversation)).ok
    completed, unknown, skipped = endpoint.get_tool_results()
    assert (completed, unknown.partition(":")[0], "not run" in skipped) == ("1", "outcome_unknown", True)


async def test_conversation_is_bound_to_its_caller_model_and_mode(local, support_tools):
    local.queue_replies("Hello.")
    async with Engine(*support_tools.tools) as engine:
        conversation = (await build_agent(local, engine).run("Hi.")).conversation
        with pytest.raises(ConfigError, match="another caller"):
            await build_agent(local, engine).run("Hi.", conversation=conversation, caller=Caller("eve"))
        with pytest.raises(ConfigError, match="in loop mode"):
            await build_agent(local, engine, mode="auto").run("Hi.", conversation=conversation)


async def test_listeners_and_observers_receive_turn_and_text_events(endpoint, support_tools):
    resume_event, received_events, observed = threading.Event(), [], []

    class RecordingObserver:
        agent_event = observed.append

        def started(self, call):
            observed.append(call.name)

        def finished(self, call, result):
            pass

    def record_event(event):
        received_events.append(event)
        if isinstance(event, TextArrived):
            resume_event.set()

    endpoint.queue_replies(
        build_call_reply("look_up", name="J"), ScriptedReply("Jane has twelve.", resume_event=resume_event)
    )
    async with Engine(*support_tools.tools) as engine:
        run = await build_agent(endpoint, engine, timeout=30).run(
            "Look.", on_event=record_event, observers=[RecordingObserver()]
        )
    kinds = [type(event) for event in received_events]
    assert kinds == [TurnStarted, TurnEnded, CallsAnswered, TurnStarted, *[TextArrived] * 3, TurnEnded]
    assert "".join(event.text for event in received_events if isinstance(event, TextArrived)) == run.answer
    assert observed == ["agent", *received_events[:2], "look_up", *received_events[2:]]


async def test_history_has_each_turn_once_and_no_secret(local, support_tools, tmp_path):
    schema = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    local.queue_replies(
        build_call_reply("log_in", pin="7391-x"), build_call_reply("look_up", name="Jane"), "In.", "It was 7391-x."
    )
    async with Engine(
        support_tools.build_raw_tool("log_in", schema), *support_tools.tools, store=tmp_path / "store.db"
    ) as engine:
        agent = build_agent(local, engine)
        run = await agent.run("Log in.")
        second_run = await agent.run("With what?", conversation=run.conversation)
        record = await engine.store.history.get_run(run.run_id)
        calls = await engine.store.history.list_calls(run.run_id)
        serialized_calls = msgspec.json.encode([calls, await engine.store.history.list_calls(second_run.run_id)])
    assert (record.kind, record.via, record.session) == ("agent", "loop", run.conversation.id)
    turns = [call for call in calls if call.kind == "model"]
    assert [[result["name"] for result in turn.arguments["results"]] for turn in turns] == [[], ["log_in"], ["look_up"]]
    assert [turn.input_tokens for turn in turns] == [100] * 3
    assert b"7391" not in serialized_calls


async def test_idempotency_key_returns_the_stored_answer(local, support_tools):
    local.queue_replies(build_call_reply("pay", amount=1), "Paid.")
    async with Engine(*support_tools.tools) as engine:
        first, second = [await build_agent(local, engine).run("Pay.", key="k") for _ in range(2)]
    assert (second.answer, second.run_id, second.usage.turns) == ("Paid.", first.run_id, 0)
    assert support_tools.calls == [("pay", 1)]


async def test_one_agent_runs_concurrent_tasks(local, support_tools):
    local.queue_replies(*["Done."] * 8)
    answers = []
    async with Engine(*support_tools.tools) as engine, anyio.create_task_group() as group:
        agent = build_agent(local, engine)

        async def run_numbered_task(number):
            answers.append((await agent.run(f"Task {number}")).answer)

        for number in range(8):
            group.start_soon(run_numbered_task, number)
    assert answers == ["Done."] * 8
    assert sorted(local.get_user_text(n) for n in range(8)) == [f"Task {number}" for number in range(8)]


async def test_listener_that_fails_does_not_end_the_task(local, caplog):
    local.queue_replies("Done.")
    async with Engine() as engine:
        assert (await build_agent(local, engine).run("Go.", on_event=lambda event: event.no_such_field)).ok
    assert "A listener failed" in caplog.text


async def test_budget_argument_to_run_raises_type_error(local):
    async with Engine() as engine:
        with pytest.raises(TypeError, match="does not accept max_cost="):
            await build_agent(local, engine).run("Go.", max_cost=1)


@pytest.mark.parametrize("task", [" ", None, "caf\udce9"])
async def test_blank_or_invalid_task_is_rejected(local, task):
    async with Engine() as engine:
        with pytest.raises(ConfigError, match="The task"):
            await build_agent(local, engine).run(task)


async def test_model_can_be_an_object():
    class EchoModel(Model):
        name = "parrot"

        async def respond(self, transcript, on_text):
            return Turn(transcript.messages[-1].text)

    async with Engine() as engine:
        assert (await Agent(engine, EchoModel()).run("Pieces of eight")).answer == "Pieces of eight"


async def test_a_finished_task_is_freed_without_the_cycle_collector(local, support_tools):
    local.queue_replies(build_call_reply("look_up", name="Jane"), "Jane has 12.")
    async with Engine(*support_tools.tools) as engine:
        gc.disable()
        try:
            run = await build_agent(local, engine).run("Look her up.", require_tool="look_up")
            transcript = weakref.ref(run.conversation.transcript)
            del run
            assert transcript() is None
        finally:
            gc.enable()
