"""A tool call that a provider repeats, or first sends with `{}`, runs once with its real arguments."""

import pytest

from tests.agent.endpoint import RawResponse
from tests.agent.streams import build_chunk
from tests.agent.support_tools import run_task

ARGUMENTS = '{"amount": 1}'


def build_stream(provider, calls):
    """Build a `provider` stream from `calls`: an index, an id and argument fragments for each transmission."""
    events = []
    for index, call_id, fragments in calls:
        if provider == "chat":
            first_delta = {"index": index, "id": call_id, "function": {"name": "pay", "arguments": fragments[0]}}
            remaining_deltas = [{"index": index, "function": {"arguments": fragment}} for fragment in fragments[1:]]
            events += [build_chunk(tool_calls=[delta]) for delta in (first_delta, *remaining_deltas)]
        elif provider == "openai":
            item = {"type": "function_call", "call_id": call_id, "name": "pay", "arguments": "".join(fragments)}
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        else:
            block = {"type": "tool_use", "id": call_id, "name": "pay", "input": {}}
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            deltas = [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    final_events = {
        "chat": build_chunk("tool_calls"),
        "openai": {"type": "response.completed", "response": {"output": []}},
        "anthropic": {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    }
    return RawResponse([*events, final_events[provider]])


STREAMS = {
    "placeholder fragment": ([(0, "a", ["{}", '{"amo', 'unt": 1}'])], [1]),
    "trailing placeholder": ([(0, "a", [ARGUMENTS, "{}"])], [1]),
    "placeholder call": ([(0, "a", ["{}"]), (0, "a", [ARGUMENTS])], [1]),
    "placeholder at another index": ([(0, "a", ["{}"]), (1, "a", [ARGUMENTS])], [1]),
    "repeated arguments": ([(0, "a", [ARGUMENTS, '{"amount":1}'])], [1]),
    "repeated call": ([(0, "a", ['{"amo', 'unt": 1}']), (0, "a", [ARGUMENTS])], [1]),
    "repeated after another call": (
        [(0, "a", [ARGUMENTS]), (1, "b", ['{"amount": 2}']), (2, "a", [ARGUMENTS])],
        [1, 2],
    ),
    "distinct identical calls": ([(0, "a", [ARGUMENTS]), (1, "b", [ARGUMENTS])], [1, 1]),
    "conflicting arguments": ([(0, "a", [ARGUMENTS, '{"amount": 2}'])], []),
    "placeholder before truncated arguments": ([(0, "a", ["{}", '{"amount": 1'])], []),
}


@pytest.mark.parametrize(("calls", "amounts"), STREAMS.values(), ids=STREAMS)
async def test_each_call_runs_once(endpoint, support_tools, calls, amounts):
    endpoint.queue_replies(build_stream(endpoint.provider, calls), "Paid.")
    assert (await run_task(endpoint, support_tools.tools)).ok
    assert support_tools.calls == [("pay", amount) for amount in amounts]
    assert len(endpoint.get_tool_results()) == max(len(amounts), 1)


async def test_final_response_replaces_a_streamed_placeholder(gpt, support_tools):
    stream = build_stream("openai", [(0, "a", ["{}"])])
    stream.body[-1]["response"]["output"] = [stream.body[0]["item"] | {"arguments": ARGUMENTS}]
    gpt.queue_replies(stream, "Paid.")
    await run_task(gpt, support_tools.tools)
    assert support_tools.calls == [("pay", 1)]


async def test_cumulative_fragments_are_one_call(local, support_tools):
    local.queue_replies(build_stream("chat", [(0, "a", ['{"am', '{"amount"', ARGUMENTS])]), "Paid.")
    await run_task(local, support_tools.tools)
    assert support_tools.calls == [("pay", 1)]
