"""Tests against a server on the official SDK, for each transport and protocol version."""

import sys
from contextlib import ExitStack
from dataclasses import replace

import anyio
import pytest
from toolplait import MCP, Engine, ToolError
from toolplait.engine.engine import get_runtime

from tests.support.waiting import wait_until
from tests.upstreams.servers.sdk_server import build
from tests.upstreams.support import SERVERS, call_with_timeout, serve_app

CONNECTION_MODES = [
    "stdio modern",
    "stdio legacy",
    "http modern",
    "http legacy",
    pytest.param("sse legacy", marks=pytest.mark.full),
]


@pytest.fixture(scope="module", params=CONNECTION_MODES)
def connection_mode(request):
    return request.param


@pytest.fixture(scope="module")
async def engine(connection_mode):
    transport = connection_mode.split()[0]
    with ExitStack() as stack:
        if transport == "stdio":
            connection_settings = {
                "command": sys.executable,
                "args": [str(SERVERS / "sdk_server.py")],
                "concurrency": 8,
            }
        elif transport == "http":
            connection_settings = {"url": stack.enter_context(serve_app(build().streamable_http_app())) + "/mcp"}
        else:
            connection_settings = {"url": stack.enter_context(serve_app(build().sse_app())) + "/sse"}
        source = MCP(
            "desk",
            protocol="legacy" if connection_mode in ("stdio legacy", "http legacy") else "auto",
            **connection_settings,
        )
        async with Engine(source, limits={"result_size": "3MiB"}) as engine:
            yield engine


@pytest.fixture
def source(engine):
    return next(source for source in get_runtime(engine).sources if isinstance(source, MCP))


async def has_server_event(engine, event):
    return event in (await engine.call("desk_seen")).value


async def test_newest_common_protocol_version_is_negotiated(engine, connection_mode):
    assert (await engine.call("desk_era")).value == ("2026-07-28" if "modern" in connection_mode else "2025-11-25")


async def test_structured_result_and_output_schema_are_unwrapped(engine):
    assert (await engine.call("desk_customers")).value == [{"id": 1, "name": "Jane"}]
    tool = engine.tools["desk_customers"]
    assert (tool.description, tool.effect, tool.annotations) == ("List the customers.", "read", {"readOnlyHint": True})
    assert tool.output_schema["type"] == "array"
    assert "Customer" in tool.output_schema["$defs"]
    assert engine.tools["desk_echo"].output_schema is None


async def test_upstream_error_message_is_preserved(engine):
    error = (await engine.call("desk_refuse")).error
    assert error.code == "tool_error"
    assert "The account is closed." in error.message


async def test_argument_mirrored_in_header_round_trips(engine):
    assert (await engine.call("desk_in_region", {"region": "Zürich\n"})).value == "Zürich\n"


async def test_large_result_is_returned_and_oversized_result_is_rejected(engine, connection_mode):
    assert (await engine.call("desk_echo", {"text": "ab", "times": 1_000_000})).value == "ab" * 1_000_000
    # With the SSE transport, all responses use one stream, and an oversized event closes it.
    repeat_count = 2_000_000 if "sse" in connection_mode else 3_000_000
    assert (await engine.call("desk_echo", {"text": "ab", "times": repeat_count})).error.code == "limit_exceeded"
    assert (await engine.call("desk_echo", {"text": "still here"})).value == "still here"


async def test_concurrent_calls_receive_matching_responses(engine):
    responses = {}

    async def call_echo(number):
        responses[number] = (await engine.call("desk_echo", {"text": f"n{number}"})).value

    async with anyio.create_task_group() as tasks:
        for number in range(30):
            tasks.start_soon(call_echo, number)
    assert responses == {number: f"n{number}" for number in range(30)}


async def test_progress_is_forwarded_in_order_before_result(engine):
    reports = []

    async def record_progress_after_delay(*report):
        await anyio.sleep(0.001)
        reports.append(report)

    assert (await engine.call("desk_count", {"to": 5}, progress=record_progress_after_delay)).value == 5
    assert reports == [(number, 5, f"at {number}") for number in range(1, 6)]


async def test_a_write_that_times_out_is_cancelled_upstream_and_never_repeated(engine):
    assert (await call_with_timeout(1, engine, "desk_hang", {"tag": "late"})).error.code == "outcome_unknown"
    await wait_until(lambda: has_server_event(engine, "cancelled late"))
    assert (await engine.call("desk_seen")).value.count("began late") == 1


async def test_a_cancelled_read_is_cancelled_upstream(engine):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(engine.call, replace(engine.tools["desk_hang"], effect="read"), {"tag": "dropped"})
        await wait_until(lambda: has_server_event(engine, "began dropped"))
        tasks.cancel_scope.cancel()
    await wait_until(lambda: has_server_event(engine, "cancelled dropped"))


async def test_elicitation_is_forwarded_to_approver(engine):
    elicitations = []

    def answer_elicitation(approval):
        elicitations.append((approval.message, list(approval.form["properties"])))
        return {"row": 7}

    assert (await engine.call("desk_book", {"guest": "Ann"}, approve=answer_elicitation)).value == "Ann in row 7"
    assert elicitations == [("Which row for Ann?", ["row"])]
    assert (await engine.call("desk_book", {"guest": "Ann"}, approve=lambda _: False)).value == "decline"


async def test_elicitation_without_approver_returns_approval_required(engine):
    error = (await engine.call("desk_book", {"guest": "Bo"})).error
    assert error.code == "approval_required"
    assert "Which row for Bo?" in error.message


async def test_new_tool_is_added_to_catalog(engine):
    assert (await engine.call("desk_grow", {"name": "fresh"})).ok
    await wait_until(lambda: "desk_fresh" in engine.tools)
    assert (await engine.call("desk_fresh")).value == "new"


async def test_resources_and_prompts_pass_through(source):
    assert [resource["uri"] for resource in await source.list_items("resources")] == ["desk://rules"]
    assert [prompt_entry["name"] for prompt_entry in await source.list_items("prompts")] == ["greet"]
    read_result = await source.send_request("resources/read", {"uri": "desk://rules"})
    assert read_result == {"contents": [{"uri": "desk://rules", "mimeType": "text/plain", "text": "No refunds."}]}
    prompt = await source.send_request("prompts/get", {"name": "greet", "arguments": {"name": "Jo"}})
    assert prompt["messages"][0]["content"]["text"] == "Greet Jo."
    with pytest.raises(ToolError, match="desk://nothing"):
        await source.send_request("resources/read", {"uri": "desk://nothing"})


async def test_subscriber_receives_resource_update_notification(engine, source, connection_mode):
    if "legacy" in connection_mode:
        pytest.skip("this SDK serves subscriptions only in the current protocol; the everything server covers legacy")
    notifications = []
    source.watchers.append(lambda method, params: notifications.append((method, params.get("uri"))))
    await source.subscribe_resource("desk://rules")
    await engine.call("desk_touch")
    await wait_until(lambda: ("notifications/resources/updated", "desk://rules") in notifications)
    await source.unsubscribe_resource("desk://rules")
