"""Tools, a workflow and a model with predetermined metrics."""

import json

from toolplait import Agent, Context, Tool, ToolError, Workflows, tool
from toolplait.agent.model import Model, TokenCounts, ToolCall, Turn


@tool(effect="read")
async def look(number: int) -> int:
    if number < 0:
        raise ToolError("No such item.")
    return number


async def _call_look_repeatedly(arguments, call: Context):
    for number in range(arguments["times"]):
        await call.call("look", {"number": number})


often = Tool(
    name="often",
    handler=_call_look_repeatedly,
    kind="program",
    takes_context=True,
    input_schema={"type": "object", "properties": {"times": {"type": "integer"}}},
)


def create_approval_workflow(directory):
    steps = {"first": {"call": "look", "with": {"number": 1}}, "go": {"ask": "Go on?"}}
    (directory / "flow.yaml").write_text(json.dumps({"name": "flow", "steps": steps}))
    return Workflows(directory / "flow.yaml")


class FixedCostModel(Model):
    """A model that makes two calls in one turn and then answers, at 110 tokens and 50 cents per turn."""

    name = "spender"

    async def respond(self, transcript, on_text):
        calls = () if transcript.messages[-1].results else [ToolCall(f"c{n}", "look", {"number": n}) for n in (1, 2)]
        return Turn("" if calls else "Done.", tuple(calls), tokens=TokenCounts(100, 10), cost=0.5)


async def run_fixed_cost_agent(engine):
    return await Agent(engine, FixedCostModel(), mode="loop").run("Look twice.")
