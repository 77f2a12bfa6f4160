"""An approval decides a write on every route, protocol revision and transport."""

import shutil
from contextlib import AsyncExitStack
from itertools import product

import pytest

from tests.serving.server_harness import (
    ScriptedUser,
    ShopProject,
    connect_stdio,
    get_error_code,
    parametrize_protocols,
    serve_engine,
)

TOOLS = """
from pathlib import Path
from toolplait import Context, tool

@tool
async def append_line(line: str) -> str:
    with Path(__file__).with_name("effects.log").open("a") as log:
        print(line, file=log)
    return line

@tool(approve=True)
async def guarded_write(label: str) -> str:
    return await append_line(f"write {label}")

@tool
async def nested_write(label: str, context: Context) -> str:
    await append_line(f"before {label}")
    return (await context.call("guarded_write", {"label": label})).unwrap()
"""
WORKFLOW = """
name: %s
input: {label: string}
steps:
  before: {call: append_line, with: {line: '=f"before {label}"'}}
  write: %s
"""
WORKFLOW_STEPS = {
    "write_workflow": "{call: guarded_write, with: {label: =label}}",
    "relay_workflow": "{call: call_tool, with: {name: guarded_write, arguments: {label: =label}}}",
}
TARGETS = ("guarded_write", "nested_write", *WORKFLOW_STEPS)
ROUTES = {
    "direct": lambda name, arguments: (name, arguments),
    "call_tool": lambda name, arguments: ("call_tool", {"name": name, "arguments": arguments}),
    "run_code": lambda name, arguments: ("run_code", {"code": f"await {name}(label={arguments['label']!r})"}),
}
# A failure after an earlier write of the same run is `partial`.
EXPECTED_CODES = {"accept": {None}, "decline": {"denied", "partial"}, "cancel": {"approval_required"}}


@pytest.fixture
def project(tmp_path):
    project = ShopProject.from_template(tmp_path, code=True, limits={"listed_tools": 1})
    (tmp_path / "tools.py").write_text(TOOLS)
    shutil.rmtree(tmp_path / "flows")
    (tmp_path / "flows").mkdir()
    for name, step in WORKFLOW_STEPS.items():
        (tmp_path / "flows" / f"{name}.yaml").write_text(WORKFLOW % (name, step))
    return project


@parametrize_protocols
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_write_happens_once_if_accepted_and_never_otherwise(project, protocol_version, transport):
    user, mismatches = ScriptedUser(), {}
    async with AsyncExitStack() as stack:
        if transport == "stdio":
            client = await stack.enter_async_context(connect_stdio(project, protocol_version, user=user))
        else:
            server = await stack.enter_async_context(serve_engine(project.create_engine()))
            client = await stack.enter_async_context(server.open_mcp_client(protocol_version, user=user))
        for route, target, answer in product(ROUTES, TARGETS, EXPECTED_CODES):
            label = f"{route}/{target}/{answer}"
            user.answers, user.requests = (answer,), []
            result = await client.call_tool(*ROUTES[route](target, {"label": label}))
            if get_error_code(result) not in EXPECTED_CODES[answer] or len(user.requests) != 1:
                mismatches[label] = (len(user.requests), result.content)
    assert not mismatches
    expected_effects = []
    for route, target, answer in product(ROUTES, TARGETS, EXPECTED_CODES):
        kinds = ["before"] * (target != "guarded_write") + ["write"] * (answer == "accept")
        expected_effects += [f"{kind} {route}/{target}/{answer}" for kind in kinds]
    assert project.read_effects() == expected_effects
