"""Async listeners, provider headers from the environment, and thinking tokens."""

import anyio.lowlevel
import pytest
from toolplait import Agent, Engine

from tests.agent.endpoint import MODELS, RawResponse, build_call_reply
from tests.agent.streams import build_chunk
from tests.agent.support_tools import build_agent, run_task


async def test_async_listener_gets_every_event_in_order_even_after_it_raises(local, support_tools):
    emitted, handled = [], []

    async def handle_event(event):
        for _ in range(20 if len(handled) % 2 else 1):
            await anyio.lowlevel.checkpoint()
        handled.append(event)
        if len(handled) == 1:
            raise RuntimeError("listener failure")

    def on_event(event):
        emitted.append(event)
        return handle_event(event)

    local.queue_replies(build_call_reply("pay", amount=1), "An answer that arrives in several fragments.")
    async with Engine(*support_tools.tools) as engine:
        assert (await build_agent(local, engine).run("Pay.", on_event=on_event)).ok
        assert len(emitted) > 5
        assert list(map(id, handled)) == list(map(id, emitted))


@pytest.mark.parametrize("model", MODELS.values())
@pytest.mark.parametrize(("base_url", "is_sent"), [("https://models.example/v1", False), (None, True)])
def test_environment_headers_are_not_sent_to_a_third_party(model, base_url, is_sent, monkeypatch):
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Gateway-Key: private-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "private-organization")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "private-project")
    # The client is only constructed, and sends nothing.
    client = Agent(Engine(), model, base_url=base_url, api_key="sk-own").model._create_validated_client()
    assert ("private-" in str(client.default_headers)) == is_sent
    assert "sk-own" in str(client.auth_headers)


async def test_thinking_tokens_that_are_only_in_the_total_count_as_output(local):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 8110}
    local.queue_replies(RawResponse([build_chunk("stop", content="Done."), {"choices": [], "usage": usage}]))
    assert (await run_task(local, [])).usage.output_tokens == 8010
