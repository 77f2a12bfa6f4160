"""The tools that the conformance suite's task scenarios call by name."""

import anyio
from toolplait import Context, ToolError, tool

NAME = {"type": "object", "properties": {"name": {"type": "string"}}}
# Much longer than `task_after` in the test's config.
DELAY_SECONDS = 0.6


@tool(effect="read")
async def greet(name: str = "World") -> str:
    return f"Hello, {name}!"


@tool(effect="read")
async def slow_compute(seconds: float = 1, label: str = "") -> str:
    await anyio.sleep(seconds)
    return f"Computed {label}."


@tool(effect="read")
async def failing_job() -> str:
    await anyio.sleep(DELAY_SECONDS)
    raise ToolError("It failed, as asked.")


@tool(effect="read")
async def confirm_delete(context: Context, filename: str = "") -> str:
    await anyio.sleep(DELAY_SECONDS)
    return f"Deleted {filename}: {(await context.ask('Delete it?')).ok}"


@tool(effect="read", name="test_tool_with_task")
async def ask_then_work(context: Context) -> str:
    name = (await context.ask("What is your name?", form=NAME, step="user_name")).unwrap()["name"]
    await anyio.sleep(DELAY_SECONDS)
    return f"Hello, {name}!"
