"""Test tools that record their calls."""

from toolplait import Agent, Engine, Tool, ToolError, tool


class SupportTools:
    def __init__(self):
        self.calls = []

        @tool(effect="read")
        async def look_up(name: str) -> dict:
            """Find a customer."""
            self.calls.append(("look_up", name))
            return {"name": name, "balance": 12}

        @tool
        async def pay(amount: int) -> int:
            """Pay out."""
            if amount > 100:
                raise ToolError("That is more than the balance.")
            self.calls.append(("pay", amount))
            return len(self.calls)

        self.tools = [look_up, pay]

    def build_raw_tool(self, name, schema=None, *, value="done", **tool_options):
        async def handle_call(arguments):
            self.calls.append((name, arguments))
            return value

        return Tool(name=name, handler=handle_call, input_schema=schema or {"type": "object"}, **tool_options)


def build_agent(endpoint, engine, **settings):
    return Agent(engine, endpoint.model, base_url=endpoint.url, **{"mode": "loop"} | settings)


async def run_task(endpoint, tools, *, output=None, require_tool=None, **settings):
    async with Engine(*tools) as engine:
        return await build_agent(endpoint, engine, **settings).run("Do it.", output=output, require_tool=require_tool)
