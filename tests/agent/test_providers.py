import socket

import pytest
from toolplait import Agent, ConfigError, Engine, Reply
from toolplait.agent.probe import probe_model

from tests.agent.endpoint import MODELS, RawResponse, ScriptedReply, build_call_reply
from tests.agent.streams import build_chunk
from tests.agent.support_tools import build_agent, run_task

TRUNCATION_STOP_REASONS = {"anthropic": "max_tokens", "openai": "max_output_tokens", "chat": "length"}
REFUSAL_STOP_REASONS = {"anthropic": "refusal", "openai": "content_filter", "chat": "content_filter"}


def build_error_response(status, message):
    return RawResponse({"error": {"message": message}}, status)


async def test_truncated_reply_runs_none_of_its_calls(endpoint, support_tools):
    truncated_reply = ScriptedReply(
        calls=[("pay", {"amount": 1}), ("pay", '{"amount": 2')],
        stop=TRUNCATION_STOP_REASONS[endpoint.provider],
        thinking="So",
    )
    endpoint.queue_replies(truncated_reply, build_call_reply("pay", amount=25), truncated_reply, truncated_reply)
    run = await run_task(endpoint, support_tools.tools)
    assert support_tools.calls == [("pay", 25)]
    assert "cut off" in endpoint.get_user_text(1)
    assert (run.stop, run.usage.turns) == ("cut_off", 4)


async def test_truncated_answer_is_not_reported_as_complete(endpoint):
    endpoint.queue_replies(ScriptedReply("The total is 1", stop=TRUNCATION_STOP_REASONS[endpoint.provider]))
    run = await run_task(endpoint, [])
    assert (run.ok, run.stop, run.answer) == (False, "cut_off", "The total is 1")
    assert "max_output_tokens" in run.error.message


@pytest.mark.parametrize("arguments", ['{"amount": 1', "[1]", "amount=1", '{"amount": NaN}', "[" * 5000])
async def test_malformed_call_is_answered_and_never_run(endpoint, support_tools, arguments):
    endpoint.queue_replies(ScriptedReply(calls=[("ping", arguments)]), ScriptedReply(calls=[("ping", "")]), "Done.")
    assert (await run_task(endpoint, [support_tools.build_raw_tool("ping")])).ok
    assert endpoint.get_tool_results()[0].startswith("invalid_arguments: This call was not run")
    assert support_tools.calls == [("ping", {})]


async def test_refusal_ends_the_task_and_runs_nothing(endpoint, support_tools):
    endpoint.queue_replies(
        ScriptedReply(calls=[("pay", {"amount": 1})], stop=REFUSAL_STOP_REASONS[endpoint.provider]), "Hello."
    )
    async with Engine(*support_tools.tools) as engine:
        agent = build_agent(endpoint, engine)
        run = await agent.run("Pay.")
        assert (run.stop, support_tools.calls) == ("refused", [])
        assert (await agent.run("Hi.", conversation=run.conversation)).ok


async def test_empty_reply_is_retried_once(endpoint):
    endpoint.queue_replies(ScriptedReply(thinking="Hm."), "Here.", "", " ")
    assert (await run_task(endpoint, [])).answer == "Here."
    assert (await run_task(endpoint, [])).stop == "malformed"


async def test_anthropics_other_stop_reasons(claude, support_tools):
    malformed_reply = ScriptedReply(calls=[("pay", {"amount": 1})], stop="schema_enforcement_failed")
    claude.queue_replies(
        ScriptedReply("Wait.", stop="pause_turn"), malformed_reply, ScriptedReply("Done.", stop="stop_sequence")
    )
    assert (await run_task(claude, support_tools.tools)).answer == "Done."
    assert claude.requests[1]["messages"][-1] == {"role": "assistant", "content": [{"type": "text", "text": "Wait."}]}
    assert claude.raw[2] == claude.raw[1]
    claude.queue_replies(ScriptedReply(calls=malformed_reply.calls, stop="model_context_window_exceeded"))
    assert (await run_task(claude, support_tools.tools)).stop == "context_full"
    claude.queue_replies(malformed_reply, ScriptedReply(calls=malformed_reply.calls, stop="a_reason_of_the_future"))
    assert (await run_task(claude, support_tools.tools)).stop == "malformed"
    assert support_tools.calls == []


async def test_interrupted_stream_runs_no_call_and_is_retried(endpoint, support_tools):
    interrupted_reply = ScriptedReply(calls=[("pay", {"amount": 1})], is_truncated=True)
    endpoint.queue_replies(
        interrupted_reply, "Done.", RawResponse([{"type": "error", "error": {"message": "Overloaded"}}])
    )
    assert (await run_task(endpoint, support_tools.tools)).answer == "Done."
    assert (support_tools.calls, endpoint.raw[0]) == ([], endpoint.raw[1])
    run = await run_task(endpoint, support_tools.tools, retries=0)
    assert (run.stop, run.error.message) == ("model_error", f"{endpoint.model} failed during the response: Overloaded")


async def test_transient_failures_are_retried(endpoint):
    endpoint.queue_replies(build_error_response(429, "Slow down"), build_error_response(529, "Overloaded"), "Done.")
    assert (await run_task(endpoint, [])).answer == "Done."


@pytest.mark.parametrize(
    ("reply", "stop", "expected_message"),
    [
        (build_error_response(401, "Bad key sk-secret-123"), "model_error", "Bad key [redacted]. Check"),
        (build_error_response(404, "No such model"), "model_error", "Check the model's name"),
        (build_error_response(429, "Slow down"), "model_error", "Try again later"),
        (build_error_response(400, "Odd field"), "model_error", "Odd field. `toolplait doctor"),
        (build_error_response(400, "prompt is too long: 300000 tokens"), "context_full", "Start a new conversation"),
        (RawResponse("<html>"), "model_error", "Check base_url"),
        (RawResponse(["not json"]), "model_error", "Check base_url"),
    ],
)
async def test_rejected_request_error_includes_a_hint(endpoint, reply, stop, expected_message):
    endpoint.queue_replies(reply)
    run = await run_task(endpoint, [], retries=0, api_key="sk-secret-123")
    assert run.stop == stop
    assert expected_message in run.error.message


@pytest.mark.parametrize("model", MODELS.values())
async def test_unreachable_endpoint_and_missing_key_errors_include_a_hint(model):
    async with Engine() as engine:
        with socket.socket() as bound_socket:
            bound_socket.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
            run = await Agent(engine, model, base_url=f"http://me:hush@{address}", retries=0).run("Hi.")
        assert run.error.message.startswith(f"http://{address} cannot be reached")
        with pytest.raises(ConfigError, match=r"needs a key\. Set (ANTHROPIC|OPENAI)_API_KEY"):
            await Agent(engine, model).run("Hi.")


@pytest.mark.parametrize("key", ["sk-secret\n", "sk-secret\u2026"])
async def test_malformed_api_key_is_rejected_and_not_disclosed(endpoint, key):
    with pytest.raises(ConfigError, match="a line break or an invalid character") as exc_info:
        await run_task(endpoint, [], api_key=key)
    assert "secret" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("model", "settings", "expected_message"),
    [
        ("claude-opus-5-6", {}, 'Did you mean "anthropic:claude-opus-5-6"'),
        ("gemini:pro", {}, "Write anthropic:ID"),
        (None, {}, "No model is specified"),
        ("chat:m", {"max_turn": 3}, 'did you mean "max_turns"'),
        ("chat:m", {"base_url": "localhost:8080"}, "starts with http://"),
        ("chat:m", {"instructions": "\udcff"}, "instructions"),
        ("chat:m", {"provider_code": ["*"]}, "needs an anthropic: model"),
        ("chat:m", {"request": {"a": object()}}, "request"),
        ("chat:m", {"request": {"messages": []}}, "is set by the loop"),
    ],
)
def test_invalid_settings_are_rejected_at_construction(model, settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        Agent(Engine(), model, **settings)


async def test_configured_key_and_url_apply_only_to_the_configured_provider(local, claude, tmp_path):
    config = tmp_path / "toolplait.yaml"
    config.write_text(
        f"code: false\nmodel: chat:m\nagent: {{base_url: '{local.url}', api_key: sk-mine, instructions: Be terse.}}"
    )
    local.queue_replies("One.", "Two.")
    claude.queue_replies("Three.")
    async with Engine.from_config(config, store=None) as engine:
        await Agent(engine).run("Hi.")
        await Agent(engine, base_url=f"{local.url}/").run("Hi.")
        await build_agent(claude, engine).run("Hi.")
    assert ["sk-mine" in str(headers) for headers in (*local.headers, *claude.headers)] == [True, False, False]
    assert claude.requests[0]["system"][0]["text"].endswith("Be terse.")


@pytest.mark.parametrize("model", MODELS.values())
@pytest.mark.parametrize(
    ("address", "receives_key"),
    [
        ("https://models.example/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://gateway.example/v1", True),
        ("http://127.0.0.1:1/v1", True),
        (None, True),
    ],
)
def test_environment_key_is_not_sent_to_a_third_party(model, address, receives_key, monkeypatch):
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_API_KEY", "sk-for-the-maker")
        monkeypatch.setenv(f"{vendor}_BASE_URL", "https://gateway.example")
    # The client is only constructed, and sends nothing.
    client = Agent(Engine(), model, base_url=address).model._create_validated_client()
    assert ("sk-for-the-maker" in str(client.auth_headers)) == receives_key
    assert (
        Agent(Engine(), model, base_url=address, api_key="sk-own").model._create_validated_client().api_key == "sk-own"
    )


async def test_token_in_a_server_error_is_redacted_before_truncation(claude, monkeypatch):
    token = "hush-" * 30
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", token)
    claude.queue_replies(build_error_response(401, f"{'No. ' * 90}{token}"))
    assert "hush" not in (await run_task(claude, [])).error.message


async def test_secret_in_malformed_arguments_is_not_stored(endpoint, support_tools, tmp_path):
    endpoint.queue_replies(
        ScriptedReply(calls=[("log_in", '{"pin": "7391-x"'), ("log_in", '[{"pin": "7391-x"}]')]), "It failed."
    )
    async with Engine(
        support_tools.build_raw_tool("log_in"), tools={"log_in": {"secret": "pin"}}, store=tmp_path / "store.db"
    ) as engine:
        run = await build_agent(endpoint, engine).run("Log in.")
        assert "7391-x" not in str(await engine.store.history.list_calls(run.run_id))
    assert support_tools.calls == []


@pytest.mark.parametrize("name", ["functions.pay", ""])
async def test_invalid_tool_name_does_not_invalidate_the_conversation(endpoint, support_tools, name):
    endpoint.queue_replies(build_call_reply(name, amount=1), "There is no such tool.")
    assert (await run_task(endpoint, support_tools.tools)).ok
    assert endpoint.get_tool_results()[0].startswith("unknown_tool")
    assert support_tools.calls == []


async def test_effort_output_limit_and_extra_fields_use_each_providers_format(endpoint):
    endpoint.queue_replies("Done.")
    await run_task(endpoint, [], effort="high", max_output_tokens=99, request={"service_tier": "auto"})
    expected = {
        "anthropic": {"max_tokens": 99, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
        "openai": {"max_output_tokens": 99, "reasoning": {"effort": "high"}},
        "chat": {"max_tokens": 99, "reasoning_effort": "high"},
    }[endpoint.provider]
    assert endpoint.requests[0].items() >= {**expected, "service_tier": "auto"}.items()


@pytest.mark.parametrize(
    ("value", "blocks", "expected_content"),
    [
        ({"a": 1}, [{"type": "text", "text": '{\n  "a": 1\n}'}], '{"a":1}'),
        ({"a": 1}, [{"type": "text", "text": "Found one."}], 'Found one.\n{"a":1}'),
        ({"a": 1}, [], '{"a":1}'),
        ({"a": 1}, [{"type": "text", "text": "[warn] Partial."}], '[warn] Partial.\n{"a":1}'),
        ({"content": "Body"}, [{"type": "text", "text": "Body"}], "Body"),
        ([{"a": 1}, {"a": 2}], [{"type": "text", "text": f'{{"a": {n}}}'} for n in (1, 2)], '[{"a":1},{"a":2}]'),
        (7, [{"type": "text", "text": "7"}], "7"),
        ("Body", [{"type": "resource", "resource": {"uri": "x:y", "text": "Body"}}], "Body"),
        ("Body", [{"type": "text", "text": "Got"}, {"type": "resource", "resource": {"text": "Body"}}], "Got\nBody"),
        ("", [{"type": "resource_link", "name": "log", "uri": "x:y"}], "[Link: log x:y]"),
        ("", [], "(empty)"),
    ],
)
async def test_model_receives_all_upstream_content_without_duplication(
    claude, support_tools, value, blocks, expected_content
):
    claude.queue_replies(build_call_reply("get"), "Seen.")
    await run_task(claude, [support_tools.build_raw_tool("get", value=Reply(value, blocks))])
    assert claude.get_tool_results() == [expected_content]


async def test_long_result_is_truncated_with_a_notice_only_for_the_model(local, support_tools, tmp_path):
    text = "start " + "x" * 5000 + " end"
    local.queue_replies(build_call_reply("dump"), "Seen.")
    async with Engine(support_tools.build_raw_tool("dump", value=text), store=tmp_path / "store.db") as engine:
        run = await build_agent(local, engine, max_result_characters=1000).run("Dump.")
        calls = await engine.store.history.list_calls(run.run_id)
    (sent_result,) = local.get_tool_results()
    assert (sent_result[:5], sent_result[-3:], len(sent_result) < 1200) == ("start", "end", True)
    assert "4,010 of 5,010 characters are left out" in sent_result
    assert [call.result for call in calls if call.tool == "dump"] == [text]


def build_call_chunk(name=None, arguments=None, **fields):
    return build_chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


_FIRST_ARGUMENTS, _SECOND_ARGUMENTS = '{"amount": 1}', '{"amount": 2}'
_LOCAL_STREAMS = {
    "no ids or indexes": [
        build_call_chunk("pay", _FIRST_ARGUMENTS),
        build_call_chunk("pay", _SECOND_ARGUMENTS),
        build_chunk("stop"),
    ],
    "one index for all": [
        build_call_chunk("pay", _FIRST_ARGUMENTS, index=0, id="a"),
        build_call_chunk("pay", _SECOND_ARGUMENTS, index=0, id="b"),
        "[DONE]",
    ],
    "one id for all": [
        build_call_chunk("pay", _FIRST_ARGUMENTS, index=0, id="a"),
        build_call_chunk("pay", _SECOND_ARGUMENTS, index=1, id="a"),
        build_chunk("eos"),
    ],
    "arguments as objects": [build_call_chunk("pay", {"amount": n}, index=n) for n in (1, 2)]
    + [build_chunk("tool_calls")],
    "name in every piece": [
        *(
            build_call_chunk("pay", fragment, index=n, id=f"c{n}")
            for n in (1, 2)
            for fragment in ('{"amount"', f": {n}}}")
        ),
        build_chunk("tool_calls"),
    ],
    "interleaved": [
        *(build_call_chunk("pay", '{"amount"', index=n, id=f"c{n}") for n in (1, 2)),
        *(build_call_chunk(None, f": {n}}}", index=n) for n in (1, 2)),
        build_chunk("tool_calls"),
    ],
    "no stream at all": {
        "choices": [
            {
                "message": {
                    "tool_calls": [
                        {"function": {"name": "pay", "arguments": a}} for a in (_FIRST_ARGUMENTS, _SECOND_ARGUMENTS)
                    ]
                }
            }
        ]
    },
}


@pytest.mark.parametrize("stream", _LOCAL_STREAMS.values(), ids=_LOCAL_STREAMS)
async def test_nonstandard_local_server_streams_are_parsed(local, support_tools, stream):
    local.queue_replies(RawResponse(stream), "Paid.")
    run = await run_task(local, support_tools.tools)
    assert support_tools.calls == [("pay", 1), ("pay", 2)]
    assert run.usage.estimated
    assert run.usage.input_tokens > 100 + len(local.raw[0]) / 5


async def test_provider_code_calls_selected_tools_through_the_pipeline(claude, support_tools):
    calls = [("look_up", {"name": "J" * 300}), ("look_up", {"nmae": "J"})]
    claude.queue_replies(*[ScriptedReply(calls=calls, from_code=True)] * 3, "Done.")
    async with Engine(*support_tools.tools, tools={"look_up": {"strict": True}}) as engine:
        agent = build_agent(claude, engine, provider_code="look_*", max_result_characters=200, max_repeats=2)
        assert (await agent.run("Look.")).ok
        with pytest.raises(ConfigError, match="matches no tool"):
            await build_agent(claude, engine, provider_code="find_*").run("Look.")
    tools = claude.get_tools()
    assert (tools["look_up"]["allowed_callers"][0], "allowed_callers" in tools["pay"]) == ("direct", False)
    assert claude.requests[1]["container"] == "box_1"
    assert claude.requests[1]["messages"][1]["content"][0]["input"] == {"code": "..."}
    assert "J" * 300 in claude.get_tool_results()[0]
    assert claude.get_tool_results()[1].startswith("invalid_arguments")


async def test_next_task_is_sent_after_the_results_of_a_stopped_program(claude, support_tools):
    claude.queue_replies(
        ScriptedReply(calls=[("look_up", {"name": "J"})], from_code=True), "The program failed.", "Hello."
    )
    async with Engine(*support_tools.tools) as engine:
        stopped = await build_agent(claude, engine, provider_code="look_up", max_turns=1).run("Look.")
        run = await build_agent(claude, engine, provider_code="look_up").run("Hi.", conversation=stopped.conversation)
    assert (run.answer, claude.get_user_text(1), claude.get_user_text(2)) == ("Hello.", "", "Hi.")


async def test_probe_sends_and_reports_every_request_type(endpoint):
    endpoint.queue_replies(
        "Hello.", build_call_reply("get_weather", city="Paris"), "Sunny.", "Ok.", "Ok.", "Ok.", '{"city": "Paris"}'
    )
    endpoint.queue_replies(build_error_response(400, "This model takes no images"), "Ok.")
    findings = {
        request_type: (ok, detail) for request_type, ok, detail in await probe_model(endpoint.model, endpoint.url)
    }
    assert [request_type for request_type, (ok, _) in findings.items() if not ok] == ["image in a result"]
    assert findings["image in a result"][1].endswith("This model takes no images.")
    assert findings.get("token count") == (None if endpoint.provider == "chat" else (True, "42 tokens"))
    assert ("deferred tool" in findings) == (endpoint.provider == "anthropic")


async def test_probe_stops_at_a_model_that_cannot_be_used(local):
    local.queue_replies(build_error_response(404, "No such model"))
    assert [(request_type, ok) for request_type, ok, _ in await probe_model(local.model, local.url)] == [
        ("text", False)
    ]
    assert "OPENAI_API_KEY" in (await probe_model("openai:gpt-6-luna"))[0].detail
