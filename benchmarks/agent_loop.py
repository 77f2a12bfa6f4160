"""Agent loop overhead per turn with 20 tools, compared with openai-agents and pydantic-ai.

All three call one zero-latency endpoint through the openai SDK. toolplait streams; the peers do not, which is faster
for them. Neither peer records a history; toolplait is timed both without and with its store.
"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import agents
import openai
import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from toolplait import Agent, Engine, tool

from benchmarks.timing import measure_medians, print_comparison

TARGET_SPEEDUP = 3
ROUNDS = {20: 11, 200: 2}


def create_tool_function(index):
    async def add_one(number: int, reason: str = "") -> int:
        """Add one to a number."""
        return number + 1

    add_one.__name__ = f"add_one_{index}"
    return add_one


FUNCTIONS = [create_tool_function(index) for index in range(20)]


def build_toolplait_runner(engine, url, turns):
    agent = Agent(engine, f"chat:{turns}", mode="loop", base_url=url, api_key="unused", max_turns=turns + 1)

    async def run_agent():
        result = await agent.run("Count.")
        assert (result.answer, result.usage.tool_calls) == ("finished", turns), result

    return run_agent


def build_openai_agents_runner(client, turns):
    tools = [agents.function_tool(function) for function in FUNCTIONS]
    agent = agents.Agent(name="counter", model=agents.OpenAIChatCompletionsModel(str(turns), client), tools=tools)

    async def run_agent():
        assert (await agents.Runner.run(agent, "Count.", max_turns=turns + 1)).final_output == "finished"

    return run_agent


def build_pydantic_ai_runner(client, turns):
    model = OpenAIChatModel(str(turns), provider=OpenAIProvider(openai_client=client))
    agent = pydantic_ai.Agent(model, tools=FUNCTIONS)
    limits = pydantic_ai.UsageLimits(request_limit=turns + 1)

    async def run_agent():
        assert (await agent.run("Count.", usage_limits=limits)).output == "finished"

    return run_agent


async def compare_agents(url, directory):
    agents.set_tracing_disabled(True)
    tools = [tool(function, effect="read") for function in FUNCTIONS]
    rows = []
    async with (
        Engine(*tools) as engine,
        Engine(*tools, store=directory / "store.db") as recording_engine,
        openai.AsyncOpenAI(base_url=url, api_key="unused") as client,
    ):
        for turns, rounds in ROUNDS.items():
            peers = {
                "openai-agents": build_openai_agents_runner(client, turns),
                "pydantic-ai": build_pydantic_ai_runner(client, turns),
            }
            toolplait_runners = {
                "": build_toolplait_runner(engine, url, turns),
                ", recorded": build_toolplait_runner(recording_engine, url, turns),
            }
            timings = {
                name: seconds / (turns + 1)
                for name, seconds in (await measure_medians(toolplait_runners | peers, rounds)).items()
            }
            faster, slower = sorted(peers, key=timings.get)
            label = f"a turn, of {turns}"
            rows += [
                (label, timings[""], faster, timings[faster], TARGET_SPEEDUP),
                (label, timings[""], slower, timings[slower], None),
                (f"{label}, recorded", timings[", recorded"], faster, timings[faster], None),
            ]
    print_comparison(rows)


def main():
    command = [sys.executable, "-m", "benchmarks.instant_model"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as directory,
    ):
        try:
            asyncio.run(compare_agents(server.stdout.readline().strip(), Path(directory)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
