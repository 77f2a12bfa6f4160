import pytest
from toolplait import CodeMode, tool

from tests.agent.endpoint import ScriptedReply, build_call_reply
from tests.agent.support_tools import run_task


def build_poll_tool(*states, effect="read"):
    remaining_states = iter(states)

    @tool(effect=effect)
    async def poll() -> str:
        return str(next(remaining_states))

    return poll


async def test_repeating_model_is_warned_and_then_stopped(endpoint, support_tools):
    endpoint.queue_replies(*[build_call_reply("send")] * 9)
    run = await run_task(endpoint, [support_tools.build_raw_tool("send")], max_repeats=3)
    assert (run.stop, run.usage.turns, len(support_tools.calls)) == ("repeating", 4, 3)
    assert ["repeated the same call to send" in endpoint.get_user_text(n) for n in (1, 2, 3)] == [False, True, True]
    assert "before the task is stopped: 1." in endpoint.get_user_text(2)


@pytest.mark.parametrize(
    ("reply", "call_count"),
    [
        (build_call_reply("pay", amount=500), 4),
        (build_call_reply("no_such_tool"), 4),
        (build_call_reply("look_up", name="A"), 8),
        (build_call_reply("pay", amount=1), 8),
    ],
    ids=["a failure", "an unknown tool", "a read", "a write with new results"],
)
async def test_every_kind_of_repeated_call_is_bounded(local, support_tools, reply, call_count):
    local.queue_replies(*[reply] * 20)
    run = await run_task(local, support_tools.tools)
    assert (run.stop, run.usage.tool_calls) == ("repeating", call_count)
    assert f"stopped after {call_count} " in run.error.message


async def test_alternating_calls_count_as_repeats(local, support_tools):
    local.queue_replies(*[build_call_reply("look_up", name="A"), build_call_reply("look_up", name="B")] * 12)
    assert (await run_task(local, support_tools.tools)).stop == "repeating"


async def test_polling_and_rereading_after_new_work_are_not_repeats(local, support_tools):
    local.queue_replies(*[build_call_reply("poll")] * 12)
    for amount in range(6):
        local.queue_replies(build_call_reply("pay", amount=amount), build_call_reply("look_up", name="A"))
    local.queue_replies("Done.")
    assert (await run_task(local, [build_poll_tool(*range(12)), *support_tools.tools])).ok
    assert b"repeated" not in local.raw[-1]


@pytest.mark.parametrize(
    ("states", "effect"),
    [(["pending"] * 7 + ["done"], "read"), (range(8), "write")],
    ids=["that is still waiting", "with no declared effect"],
)
async def test_polling_is_not_stopped_early(local, states, effect):
    local.queue_replies(*[build_call_reply("poll")] * 8, "Done.")
    assert (await run_task(local, [build_poll_tool(*states, effect=effect)])).ok


async def test_program_that_only_reads_can_poll(local):
    local.queue_replies(*[build_call_reply("run_code", code="await poll()")] * 10, "Done.")
    assert (await run_task(local, [build_poll_tool(*range(10)), CodeMode()], mode="code")).ok
    assert b"repeated" not in local.raw[-1]


async def test_intentional_identical_writes_all_run(endpoint, support_tools):
    endpoint.queue_replies(ScriptedReply(calls=[("send", {})] * 10), build_call_reply("send"), "Sent.")
    assert (await run_task(endpoint, [support_tools.build_raw_tool("send")])).ok
    assert len(support_tools.calls) == 11


async def test_turn_that_includes_a_new_call_is_not_stopped(local, support_tools):
    local.queue_replies(
        *[build_call_reply("look_up", name="A")] * 4,
        ScriptedReply(calls=[("pay", {"amount": 1}), ("look_up", {"name": "A"})]),
        "Paid.",
    )
    assert (await run_task(local, support_tools.tools, max_repeats=2)).ok
