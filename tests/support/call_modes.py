"""Run the same calls in three modes: from a model in the agent loop, a sandboxed program and a workflow."""

import json
from dataclasses import dataclass

from toolplait import Agent, CodeMode, Engine
from toolplait.agent.model import Model, ToolCall, Turn
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.source import restore_tools


@dataclass
class CallOutcome:
    """The values of the calls, or the first failure."""

    values: list | None
    code: str | None
    message: str
    run_id: str


def _build_outcome(result, extract_values):
    if result.ok:
        return CallOutcome(extract_values(result.value), None, "", result.run_id)
    return CallOutcome(None, result.error.code, result.error.message, result.run_id)


class _SingleTurnModel(Model):
    name = "stub"

    def __init__(self, name, argument_sets):
        self.calls = tuple(ToolCall(f"call-{index}", name, arguments) for index, arguments in enumerate(argument_sets))
        self.results = None

    async def respond(self, transcript, on_text):
        if not transcript.messages[-1].results:
            return Turn(calls=self.calls)
        self.results = transcript.messages[-1].results
        return Turn(text="Done.")


class CallMode:
    def create_engine(self, *sources, **options):
        return Engine(*sources, **options)

    async def call_tool(self, engine, name, arguments=None, **options):
        return await self.call_batch(engine, name, [arguments or {}], **options)


class LoopCallMode(CallMode):
    async def call_batch(self, engine, name, argument_sets, **options):
        model = _SingleTurnModel(name, argument_sets)
        run = await Agent(engine, model, mode="loop").run("Make the calls.", **options)
        if model.results is None:
            return CallOutcome(None, run.error.code, run.error.message, run.run_id)
        for result in model.results:
            if result.is_error:
                return CallOutcome(None, *result.text.split(": ", 1), run.run_id)
        return CallOutcome([_parse_value(result.text) for result in model.results], None, "", run.run_id)


def _parse_value(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


class CodeCallMode(CallMode):
    def create_engine(self, *sources, **options):
        return Engine(*sources, CodeMode(), **options)

    async def call_batch(self, engine, name, argument_sets, **options):
        code = "import asyncio\nawait asyncio.gather(*[call_tool(name, arguments) for arguments in each])"
        result = await engine.call(
            "run_code", {"code": code, "inputs": {"name": name, "each": argument_sets}}, **options
        )
        return _build_outcome(result, lambda value: value["result"])


class WorkflowCallMode(CallMode):
    async def call_batch(self, engine, name, argument_sets, **options):
        step = {"for": "item in each", "call": name, "with": {key: f"=item[{key!r}]" for key in argument_sets[0]}}
        document = {"name": "flow", "input": {"each": "array"}, "steps": {"made": step}, "output": {"values": "=made"}}
        (workflow,) = restore_tools({"flow": json.dumps(document)}, get_runtime(engine))
        return _build_outcome(
            await engine.call(workflow, {"each": argument_sets}, **options), lambda value: value["values"]
        )


CALL_MODES = {"loop": LoopCallMode(), "code": CodeCallMode(), "workflow": WorkflowCallMode()}
