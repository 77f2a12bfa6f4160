import json

import jsonschema_rs
import pytest
from mcp_types import ToolListChangedNotification
from toolplait_common.documents.loader import load_document

from tests.serving.server_harness import ShopProject, connect_stdio, get_text
from tests.support.cli import run_cli
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

TOOLS = """
from toolplait import tool

@tool(effect="read")
def price(item: str) -> int:
    raise SystemExit("a real tool was called")
"""
TOTAL_WORKFLOW = """
steps:
  a: {call: price, with: {item: tea}}
  b: {call: price, with: {item: =str(a)}}
  c: {call: price, with: {item: milk}}
output: {total: =b + c}
tests:
  - {name: right, mock: {price: 2}, expect: {total: 4}}
  - {name: wrong, mock: {price: 2}, expect: {total: 5}}
  - {name: unmocked}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "toolplait.yaml").write_text("python: prices.py\nworkflows: flows\ncode: false")
    (tmp_path / "prices.py").write_text(TOOLS)
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows" / "total.yaml").write_text(TOTAL_WORKFLOW)
    return tmp_path


@pytest.mark.parametrize("command", ["check", "test", "graph", "schema", "distill", "tools"])
def test_workflow_commands_do_not_warn_about_unapproved_skill(project, command):
    (project / "toolplait.yaml").write_text("python: prices.py\nworkflows: flows\nskills: greet")
    (project / "greet").mkdir()
    (project / "greet" / "SKILL.md").write_text("---\nname: greet\ndescription: Greet someone.\n---\nSay hello.")
    assert ("not approved" in run_cli(command, cwd=project).stderr) == (command == "tools")


def test_check_prints_one_line_per_error_and_summary(project):
    (project / "flows" / "bad.yaml").write_text("steps:\n  a:\n    call: prise\n")
    process_result = run_cli("check", cwd=project)
    assert (process_result.returncode, process_result.stderr) == (1, "")
    assert process_result.stdout.splitlines() == [
        'flows/bad.yaml:3:11: no tool "prise"; did you mean "price"? [unknown-tool]',
        "1 error; 1 of 2 workflows is valid.",
    ]
    (project / "total.yaml").write_text("output: 1")
    assert json.loads(run_cli("check", "total.yaml", "--json", cwd=project).stdout)["ok"]
    assert run_cli("check", "totl", cwd=project).returncode == 2


def test_test_shows_a_diff_and_calls_no_tool(project):
    process_result = run_cli("test", cwd=project)
    assert process_result.returncode == 1
    assert all(
        expected_text in process_result.stdout
        for expected_text in ('-  "total": 5\n  +  "total": 4', "has no mock", "1 passed, 2 failed")
    )
    assert not (project / ".toolplait").exists()


def test_example_jobs_pass_inline_tests_without_config(tmp_path):
    assert "11 passed, 0 failed" in run_cli("test", ROOT / "examples" / "jobs", cwd=tmp_path).stdout


def test_graph_marks_the_critical_path(project):
    assert "critical path: a -> b" in run_cli("graph", "total", cwd=project).stdout
    assert "s1 -> s2 [color" in run_cli("graph", "--format", "dot", cwd=project).stdout


def test_schema_validates_tool_names_and_arguments(project):
    is_valid = jsonschema_rs.validator_for(json.loads(run_cli("schema", cwd=project).stdout)).is_valid
    assert is_valid(load_document(TOTAL_WORKFLOW, "").data)
    for old, new in [
        ("call: price", "call: prise"),
        ("item: tea", "itme: tea"),
        ("item: tea", "item: 1"),
        ("with", "wiht"),
    ]:
        assert not is_valid(load_document(TOTAL_WORKFLOW.replace(old, new), "").data)
    generic_validator = jsonschema_rs.validator_for(json.loads(run_cli("schema", cwd=project / "flows").stdout))
    for file in ROOT.glob("examples/jobs/*.yaml"):
        generic_validator.validate(load_document(file.read_bytes(), "").data)


async def test_serve_reloads_file_notifies_client_and_retains_last_valid_version(tmp_path):
    async def on_message(message):
        if isinstance(message, ToolListChangedNotification):
            notifications.append(message)

    async def save_and_call(content, condition):
        (tmp_path / "draft").write_text(content)
        (tmp_path / "draft").replace(tmp_path / "flows" / "number.yaml")
        await wait_until(condition)
        return get_text(await client.call_tool("number"))

    shop, notifications = ShopProject.from_template(tmp_path), []
    async with connect_stdio(shop, "legacy", message_handler=on_message) as client:
        await client.list_tools()
        assert await save_and_call("output: one", lambda: notifications) == "one"
        assert (
            await save_and_call("output: [", lambda: "last valid version" in (tmp_path / "stderr.log").read_text())
            == "one"
        )
        notifications.clear()
        assert await save_and_call("description: Fixed.\noutput: two", lambda: notifications) == "two"


def test_call_to_invalid_workflow_reports_each_error_once(project):
    (project / "flows" / "bad.yaml").write_text(
        "steps: {a: {value: {id: 1, name: x}}, b: {call: price, with: {item: =a}}}"
    )
    (project / "flows" / "outer.yaml").write_text("steps: {a: {call: bad}}")
    for name in ("bad", "outer"):
        process_result = run_cli("call", name, cwd=project)
        assert (process_result.stdout + process_result.stderr).count(
            "must be a string, not an object (it has the keys id, name) [type]"
        ) == 1


def test_named_workflow_is_checked_with_its_dependencies(project):
    (project / "flows" / "outer.yaml").write_text("steps: {a: {call: total, keep: =result.totl}}")
    process_result = run_cli("check", "outer", cwd=project)
    assert 'did you mean "total"? [unknown-field]' in process_result.stdout
    assert 'did you mean "outer"?' in run_cli("graph", "outr", cwd=project).stderr
