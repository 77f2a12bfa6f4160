"""Opt-in: set TOOLPLAIT_LOCAL_MODEL to the URL of a llama.cpp server, such as http://127.0.0.1:8080."""

import os

import pytest
from pydantic import BaseModel
from toolplait import Agent, Engine

URL = os.environ.get("TOOLPLAIT_LOCAL_MODEL", "").rstrip("/")

pytestmark = [
    pytest.mark.skipif(not URL, reason="TOOLPLAIT_LOCAL_MODEL is not set"),
    pytest.mark.timeout(900),
    pytest.mark.parametrize(
        ("model", "path"), [("chat:local", "/v1"), ("anthropic:local", ""), ("openai:local", "/v1")]
    ),
]


class Customer(BaseModel):
    name: str
    balance: int


async def run_balance_task(support_tools, model, path, **options):
    async with Engine(*support_tools.tools) as engine:
        agent = Agent(
            engine, model, base_url=URL + path, mode="loop", max_turns=6, max_repeats=2, max_output_tokens=150
        )
        run = await agent.run("Look up the customer named Jane. What is her balance?", **options)
    print(model, run, support_tools.calls)
    return run


async def test_real_model_calls_a_tool_and_answers_or_is_stopped_by_a_guard(support_tools, model, path):
    run = await run_balance_task(support_tools, model, path)
    assert support_tools.calls[0] == ("look_up", "Jane")
    assert run.stop in ("answered", "repeating", "max_turns"), run.error
    assert run.usage.turns > 1
    assert run.usage.input_tokens > 0
    assert not run.usage.estimated


async def test_structured_output_does_not_prevent_tool_calls_by_a_real_model(support_tools, model, path):
    run = await run_balance_task(support_tools, model, path, output=Customer)
    assert run.stop != "model_error", run.error
    assert ("look_up", "Jane") in support_tools.calls
