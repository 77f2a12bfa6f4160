import anyio
import pytest
from toolplait import ConfigError, Engine
from toolplait.agent.budget import BudgetExceededError, CostBudget
from toolplait.agent.model import (
    CostEstimate,
    EncodedImage,
    Model,
    ModelToolDefinitions,
    Prompt,
    TokenCounts,
    ToolResult,
    Transcript,
    Turn,
)
from toolplait.agent.request_size import compute_max_input_tokens

from tests.agent.endpoint import ScriptedReply, build_call_reply
from tests.agent.support_tools import build_agent, run_task

# Input tokens cost nothing, so a $1 cap equals 1,000 output tokens. Each endpoint reply reports 10 output tokens.
OUTPUT_ONLY_PRICING = {"prices": {"input": 0, "output": 1000}}
LIMIT_FIELD = {"anthropic": "max_tokens", "openai": "max_output_tokens", "chat": "max_tokens"}
TRUNCATION_STOP_REASONS = {"anthropic": "max_tokens", "openai": "max_output_tokens", "chat": "length"}


def get_sent_output_limits(endpoint):
    return [request.get(LIMIT_FIELD[endpoint.provider]) for request in endpoint.requests]


async def test_each_reply_is_limited_to_the_remaining_budget(endpoint, support_tools):
    endpoint.queue_replies(build_call_reply("look_up", name="Jane"), "Jane has 12.")
    run = await run_task(endpoint, support_tools.tools, max_cost=1.0005, **OUTPUT_ONLY_PRICING)
    assert (run.answer, get_sent_output_limits(endpoint)) == ("Jane has 12.", [1000, 990])


async def test_high_cost_cap_sends_the_default_output_limit(endpoint, support_tools):
    endpoint.queue_replies("Hello.")
    await run_task(endpoint, support_tools.tools, max_cost=100, **OUTPUT_ONLY_PRICING)
    assert get_sent_output_limits(endpoint) == [32_000 if endpoint.provider == "anthropic" else 16_000]


async def test_request_is_not_sent_if_its_input_could_exceed_the_cap(endpoint, support_tools):
    run = await run_task(
        endpoint, support_tools.tools, max_cost=0.01, prices={"input": 1, "output": 1, "cache_write": 1000}
    )
    assert (run.stop, run.usage.turns, endpoint.raw) == ("max_cost", 0, [])
    assert "the next turn could cost" in run.error.message


async def test_reply_truncated_by_the_cap_ends_the_task_and_runs_no_call(endpoint, support_tools):
    endpoint.queue_replies(
        ScriptedReply(calls=[("pay", {"amount": 1})], stop=TRUNCATION_STOP_REASONS[endpoint.provider])
    )
    run = await run_task(endpoint, support_tools.tools, max_cost=1.0005, **OUTPUT_ONLY_PRICING)
    assert (run.stop, support_tools.calls, run.usage.cost) == ("max_cost", [], pytest.approx(0.01))
    assert "limited the response to 1,000 tokens" in run.error.message


async def test_interrupted_reply_is_charged_at_its_maximum_cost(endpoint, support_tools):
    endpoint.queue_replies(ScriptedReply("Half a", is_truncated=True))
    run = await run_task(endpoint, support_tools.tools, max_cost=1, **OUTPUT_ONLY_PRICING)
    assert (run.stop, len(endpoint.raw)) == ("max_cost", 1)
    assert "An incomplete response is charged at its maximum cost, $" in run.error.message


async def test_input_estimated_above_the_cap_is_counted_by_the_provider(endpoint, support_tools):
    endpoint.queue_replies("Hello.")
    verbose_tool = support_tools.build_raw_tool("wordy", description="word " * 2000)
    run = await run_task(endpoint, [verbose_tool], max_cost=0.005, prices={"input": 1, "output": 1})
    # Chat Completions has no token counting endpoint.
    assert run.stop == ("max_cost" if endpoint.provider == "chat" else "answered")


async def test_request_field_cannot_override_the_output_limit(local, support_tools):
    async with Engine(*support_tools.tools) as engine:
        with pytest.raises(ConfigError, match="max_output_tokens instead"):
            await build_agent(local, engine, max_cost=1, request={"max_tokens": None}, **OUTPUT_ONLY_PRICING).run("Go.")


def test_input_estimate_uses_one_token_per_byte_and_the_maximum_image_cost():
    counted_messages = [Prompt("Go."), Turn("Going.", tokens=TokenCounts(7000, 500))]

    def estimate_max_tokens(result):
        return compute_max_input_tokens(
            Transcript("", ModelToolDefinitions(), [*counted_messages, Prompt(results=(result,))])
        )

    assert 7500 + 30_000 < estimate_max_tokens(ToolResult("1", "read", "語" * 10_000)) < 40_000
    assert estimate_max_tokens(ToolResult("1", "read", "", images=(EncodedImage("image/png", "AAAA"),))) > 7500 + 48_000


class MaxOutputModel(Model):
    """A model that always generates the maximum permitted number of output tokens."""

    name = "spendthrift"
    total_cost = active_count = max_active_count = 0

    def quote(self, transcript):
        return CostEstimate(0.25, 0.001, 1000)

    async def respond(self, transcript, on_text):
        self.active_count += 1
        self.max_active_count = max(self.max_active_count, self.active_count)
        await anyio.lowlevel.checkpoint()
        self.active_count -= 1
        self.total_cost += (cost := 0.25 + 0.001 * transcript.output_limit)
        return Turn("Words.", cost=cost)


async def test_concurrent_turns_never_exceed_the_cap_in_total():
    budget, model = CostBudget(4.5), MaxOutputModel()

    async def run_turns():
        transcript = Transcript("", ModelToolDefinitions())
        with pytest.raises(BudgetExceededError):
            while True:
                async with budget.reserve_turn(model, transcript) as record_cost:
                    record_cost(await model.respond(transcript, print))

    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(run_turns)
    assert 4.4 < model.total_cost <= 4.5 + 1e-9
    assert model.max_active_count == 3
