"""An open engine applies changes to its config file, or rejects the calls that a change affects."""

import asyncio
import json
import os
import sys

import pytest
from toolplait import Context, Engine, tool
from toolplait.engine.engine import get_runtime

TOOLS = """
from toolplait import tool

@tool
async def write_row(row: int = 0) -> int:
    return row

@tool(effect="read")
async def count_rows() -> int:
    return 1
"""
WORKFLOW = """
name: write_twice
steps:
  first: {call: write_row, with: {row: 1}}
  confirm: {ask: Continue?}
  second: {call: write_row, with: {row: 2}}
output: {row: =second}
"""
UPSTREAM = """
from mcp.server import MCPServer
server = MCPServer("notes")

@server.tool()
def erase() -> str:
    return "erased"

server.run()
"""


class MonitoredProject:
    def __init__(self, directory):
        self.config_path, self.tools_path = directory / "toolplait.yaml", directory / "monitored_tools.py"
        self.tools_path.write_text(TOOLS)
        (directory / "write_twice.yaml").write_text(WORKFLOW)
        self.write_config()

    def write_config(self, **keys):
        config = {"python": self.tools_path.name, "workflows": "write_twice.yaml", "code": False}
        self.config_path.write_text(json.dumps(config | keys))

    def require_approval_in_python(self):
        self.tools_path.write_text(TOOLS.replace("@tool\n", "@tool(approve=True)\n"))

    def create_engine(self, **overrides):
        return Engine.from_config(self.config_path, **overrides)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield MonitoredProject(tmp_path)
    sys.modules.pop("monitored_tools", None)


async def get_error_code(engine, name="write_row", **options):
    result = await engine.call(name, **options)
    return result.error and result.error.code


@pytest.mark.parametrize(
    ("setting", "expected"), [("approve", "approval_required"), ("deny", "denied"), ("hidden", "denied")]
)
async def test_tool_settings_apply_to_the_next_call(project, setting, expected):
    async with project.create_engine() as engine:
        assert await get_error_code(engine) is None
        project.write_config(tools={"write_*": {setting: True}})
        assert await get_error_code(engine) == expected
        assert await get_error_code(engine, "count_rows") is None
        assert not engine.problems
        project.write_config()
        assert await get_error_code(engine) is None


async def test_a_changed_effect_applies(project):
    async with project.create_engine() as engine:
        project.write_config(tools={"count_rows": {"effect": "write"}})
        assert engine.tools["count_rows"].effect == "write"


async def test_an_edit_with_unchanged_size_and_modification_time_is_detected(project):
    project.write_config(tools={"write_row": {"deny": False, "strict": True}})
    async with project.create_engine() as engine:
        original_stat = project.config_path.stat()
        project.write_config(tools={"write_row": {"deny": True, "strict": False}})
        os.utime(project.config_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        assert await get_error_code(engine) == "denied"


async def test_a_change_that_preserves_the_policy_rejects_no_call(project):
    async with project.create_engine() as engine:
        catalog_version = get_runtime(engine).catalog.version
        project.write_config(alerts={"min_calls": 3}, limits={"depth": get_runtime(engine).limits.depth})
        project.config_path.write_text("# A comment.\n" + project.config_path.read_text())
        project.tools_path.write_text("# A comment.\n\n" + TOOLS)
        assert await get_error_code(engine) is None
        assert not engine.problems
        assert get_runtime(engine).catalog.version == catalog_version


@pytest.mark.parametrize(
    "edit",
    [
        lambda project: project.config_path.write_text("tools: [unclosed"),
        lambda project: project.config_path.write_text(""),
        lambda project: project.config_path.unlink(),
        lambda project: project.write_config(tools={"write_rwo": {"deny": True}}),
        lambda project: project.write_config(limits={"calls": 1}),
        lambda project: project.write_config(python=[]),
    ],
)
async def test_a_change_that_cannot_be_applied_rejects_calls_until_it_is_reverted(project, edit):
    async with project.create_engine() as engine:
        edit(project)
        error = (await engine.call("write_row")).error
        assert error.code == "unavailable"
        assert str(project.config_path) in error.message
        assert str(project.config_path) in engine.problems[0].message
        project.write_config()
        assert await get_error_code(engine) is None
        assert not engine.problems


async def test_tools_of_a_changed_python_file_are_rejected_even_from_the_module_cache(project):
    async with project.create_engine() as engine:
        project.require_approval_in_python()
        assert str(project.tools_path) in (await engine.call("write_row")).error.message
    async with project.create_engine() as engine:
        assert await get_error_code(engine) == "unavailable"


async def test_overridden_keys_are_not_reloaded(project):
    async with project.create_engine(tools={"write_row": {"deny": True}}, store=None) as engine:
        project.write_config(tools={"write_row": {"deny": False}}, store="other.db")
        assert await get_error_code(engine) == "denied"


async def test_a_changed_upstream_disables_only_its_tools(project, tmp_path):
    (tmp_path / "upstream.py").write_text(UPSTREAM)
    server = {"command": sys.executable, "args": [str(tmp_path / "upstream.py")]}
    project.write_config(mcpServers={"notes": server})
    async with project.create_engine() as engine:
        for servers in ({"notes": server | {"disabled_tools": "erase"}}, {"notes": {"disabled": True}}, {}):
            project.write_config(mcpServers=servers)
            assert "mcpServers.notes" in (await engine.call("notes_erase")).error.message
            assert await get_error_code(engine) is None
        project.write_config(mcpServers={"notes": server})
        assert await get_error_code(engine, "notes_erase") is None


async def test_a_restriction_in_a_new_client_settings_file_disables_the_upstream(tmp_path):
    (tmp_path / "upstream.py").write_text(UPSTREAM)
    server = {"command": sys.executable, "args": [str(tmp_path / "upstream.py")]}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"notes": server}}))
    async with Engine.from_config(tmp_path / ".mcp.json") as engine:
        assert await get_error_code(engine, "notes_erase") is None
        (tmp_path / ".claude").mkdir()
        (tmp_path / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["mcp__notes__erase"]}}))
        assert await get_error_code(engine, "notes_erase") == "unavailable"


async def test_a_running_workflow_applies_new_settings(project):
    approval_requests = []

    def edit_config_and_approve(approval):
        approval_requests.append(approval.tool)
        project.write_config(tools={"write_row": {"approve": True}})
        return True

    async with project.create_engine(approve=edit_config_and_approve) as engine:
        assert await get_error_code(engine, "write_twice") is None
    assert approval_requests == ["ask", "write_row"]


async def test_a_tool_denied_while_its_call_waits_for_approval_does_not_run(project):
    async def edit_config_and_approve(_):
        await asyncio.sleep(0)
        project.write_config(tools={"write_row": {"deny": True}})
        return True

    project.write_config(tools={"write_row": {"approve": True}})
    async with project.create_engine(approve=edit_config_and_approve) as engine:
        assert await get_error_code(engine) == "denied"


async def test_a_rejected_workflow_is_suspended_and_can_be_resumed(project):
    def edit_config_and_approve(_):
        project.config_path.write_text("tools: [unclosed")
        return True

    async with project.create_engine() as engine:
        suspended = await engine.call("write_twice", approve=edit_config_and_approve)
        assert f"toolplait resume {suspended.run_id}" in suspended.error.message
        assert (await engine.resume(suspended.run_id)).error.code == "unavailable"
        project.write_config()
        assert (await engine.resume(suspended.run_id)).unwrap() == {"row": 2}


@pytest.mark.parametrize("entry_point", ["inner", "outer", "call_outer"])
async def test_a_new_run_uses_the_current_text_of_its_workflow_files(project, tmp_path, entry_point):
    @tool(effect="idempotent", retry=0)
    async def call_outer(context: Context) -> dict:
        return (await context.call("outer")).unwrap()

    (tmp_path / "outer.yaml").write_text("steps:\n  nested: {call: inner}\n")
    (tmp_path / "inner.yaml").write_text("steps:\n  row: {call: write_row}\n")
    project.write_config(workflows=["outer.yaml", "inner.yaml"])
    async with project.create_engine(approve=lambda approval: False) as engine:
        name = call_outer if entry_point == "call_outer" else entry_point
        assert await get_error_code(engine, name) is None
        (tmp_path / "inner.yaml").write_text("steps:\n  confirm: {ask: Continue?}\n  row: {call: write_row}\n")
        assert await get_error_code(engine, name) == "denied"
        (tmp_path / "inner.yaml").unlink()
        assert await get_error_code(engine, name) == ("unknown_tool" if entry_point == "inner" else "unavailable")
