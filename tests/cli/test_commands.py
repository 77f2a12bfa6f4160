import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from toolplait.cli.main import COMMANDS, main
from toolplait.cli.process import _SIGNAL_DEBOUNCE_SECONDS
from toolplait.core.argument_coercion import coerce_argument
from toolplait.core.errors import ConfigError

from tests.support.cli import TOOLPLAIT, run_cli

TOOLS = """
import asyncio, os, signal, sys
from toolplait import tool

@tool(effect="read")
def echo(text: str, count: int = 1) -> list[str]:
    print("a stray print")
    os.system("echo and one from a child")
    return [text] * count

@tool(approve=True)
def refund(cents: int) -> str:
    with open("refunds", "a") as file:
        file.write(f"{cents};")
    return "refunded"

@tool
async def hang() -> None:
    print("hanging", file=sys.stderr, flush=True)
    await asyncio.Event().wait()

@tool(effect="read")
async def echo_signal() -> None:
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)
    try:
        await asyncio.Event().wait()
    finally:
        print("cleaned up", file=sys.stderr, flush=True)
"""

FLOW = """
name: flow
steps:
  said: {call: echo, with: {text: hi}}
  paid: {call: refund, with: {cents: 5}}
output: {paid: =paid}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "toolplait.yaml").write_text("python: [tools.py]\nworkflows: [flow.yaml]\n")
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "flow.yaml").write_text(FLOW)
    return tmp_path


def run_in_terminal(*arguments, cwd, terminal_input):
    master_fd, slave_fd = pty.openpty()
    try:
        os.write(master_fd, terminal_input.encode())
        command = [TOOLPLAIT, *arguments]
        return subprocess.run(command, cwd=cwd, stdin=slave_fd, capture_output=True, text=True, check=False)
    finally:
        os.close(master_fd)
        os.close(slave_fd)


def test_call_prints_one_json_object_despite_tool_stdout(project):
    process_result = run_cli("call", "echo", "text=007", "--json", "count=2", cwd=project)
    output = json.loads(process_result.stdout)
    assert output == {"ok": True, "value": ["007", "007"], "error": None, "run_id": output["run_id"]}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["call", "ecko"], 1, 'did you mean "echo"'),
        (["call", "echo", "txt=a"], 1, 'did you mean "text"'),
        (["call", "echo", "text=a", "count=two"], 1, 'count: "two" is not of type "integer"'),
        (["call", "echo", "text"], 2, "Write NAME=VALUE"),
        (["call", "echo", "--args", "{text: a}"], 2, "--args: "),
        (["cal"], 2, 'did you mean "call"'),
        (["-c", "gone.yaml", "call", "echo"], 2, "gone.yaml: No such file"),
        (["resume", "\udcff"], 2, "not valid Unicode"),
        (["resume", "nope"], 2, 'no run "nope"'),
    ],
)
def test_invalid_command_reports_message_and_exit_status(project, arguments, status, message):
    process_result = run_cli(*arguments, cwd=project)
    assert (process_result.returncode, process_result.stdout) == (status, "")
    assert message in process_result.stderr


@pytest.mark.parametrize(
    ("field", "texts", "value"),
    [
        ({"type": "string"}, ["true"], "true"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, ["12"], "12"),
        ({"type": ["string", "integer"]}, ["12"], 12),
        ({"type": ["string", "integer"]}, ["012"], "012"),
        ({"type": "number"}, ["1.50"], 1.5),
        ({"type": "number"}, ["nan"], "nan"),
        ({"type": "boolean"}, ["False"], False),
        ({"enum": [1, "2"]}, ["2"], "2"),
        ({"$ref": "#/$defs/code"}, ["10"], "10"),
        ({"type": "array", "items": {"type": "string"}}, ["1"], ["1"]),
        ({"type": "array", "items": {"type": "integer"}}, ["1", "2"], [1, 2]),
        ({"type": "array"}, ['["a,b"]'], ["a,b"]),
        ({"type": "object"}, ['{"a": 1}'], {"a": 1}),
    ],
)
def test_argument_type_is_derived_from_schema(field, texts, value):
    parsed_value = coerce_argument({"properties": {"x": field}, "$defs": {"code": {"type": "string"}}}, "x", texts)
    assert (parsed_value, type(parsed_value)) == (value, type(value))


def test_comma_in_list_argument_is_rejected():
    with pytest.raises(ConfigError, match="x=a x=b"):
        coerce_argument({"properties": {"x": {"type": "array"}}}, "x", ["a,b"])


@pytest.mark.parametrize(("user_input", "status"), [("y\n", 0), ("\n", 1)])
def test_call_prompts_for_approval_in_terminal(project, user_input, status):
    process_result = run_in_terminal("call", "refund", "cents=5", cwd=project, terminal_input=user_input)
    assert (process_result.returncode, (project / "refunds").exists()) == (status, not status)
    assert '"cents": 5' in process_result.stderr


def test_approve_requires_terminal_displays_call_and_resumes_workflow(project):
    run_id = json.loads(run_cli("call", "flow", "--json", cwd=project, stdin="y\n").stdout)["run_id"]
    assert run_id in run_cli("approve", cwd=project).stdout
    assert run_cli("approve", run_id, cwd=project, stdin="y\n").returncode == 2
    assert not (project / "refunds").exists()
    process_result = run_in_terminal("approve", run_id, cwd=project, terminal_input="y\n")
    assert '"cents": 5' in process_result.stderr
    assert json.loads(process_result.stdout) == {"paid": "refunded"}
    assert (project / "refunds").read_text() == "5;"
    tree = run_cli("runs", run_id, cwd=project).stdout
    assert "├─ said: echo" in tree
    assert "└─ paid: refund" in tree
    assert "local   cli  flow" in run_cli("runs", "--tool", "refund", cwd=project).stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_interrupts_a_write_and_it_is_recorded(project, stop):
    with subprocess.Popen([TOOLPLAIT, "call", "hang"], cwd=project, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "hanging\n"
        process.send_signal(stop)
        assert "waits for hang to finish or time out" in process.stderr.readline()
        # A signal that closely follows the first one is ignored as its duplicate.
        time.sleep(_SIGNAL_DEBOUNCE_SECONDS + 0.1)
        process.send_signal(stop)
        stderr_text = process.stderr.read()
        assert process.wait() == 130
    (run,) = json.loads(run_cli("runs", "--json", cwd=project).stdout)
    assert run["status"] == "outcome_unknown"
    assert stderr_text.splitlines() == [
        f"WARNING: Run {run['id']} was cancelled. `toolplait runs {run['id']}` shows its writes."
    ]
    assert "have an unknown outcome:\n- hang {}" in run_cli("cancel", run["id"], cwd=project).stdout
    assert json.loads(run_cli("runs", "--status", "outcome_unknown", "--json", cwd=project).stdout) == []


def test_duplicate_signal_does_not_interrupt_cleanup(project):
    with subprocess.Popen(
        [TOOLPLAIT, "call", "echo_signal"], cwd=project, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr.readline() == "cleaned up\n"
        assert process.wait() == 130


def test_tools_file_does_not_shadow_library_with_same_name(project):
    (project / "tools.py").rename(project / "mcp.py")
    (project / "toolplait.yaml").write_text("python: [mcp.py]\ncode: false\n")
    assert run_cli("serve", cwd=project).returncode == 0


def test_commands_import_only_required_modules(project):
    script = "import sys; from toolplait.cli.main import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"

    def get_imported_modules(*arguments):
        process_result = subprocess.run(
            [sys.executable, "-c", script, *arguments], cwd=project, capture_output=True, check=True
        )
        return set(process_result.stderr.decode().split())

    assert not get_imported_modules() & {"pydantic", "anyio", "asyncio"}
    assert not get_imported_modules("call", "echo", "text=a") & {
        "mcp",
        "anthropic",
        "openai",
        "httpx2",
        "numpy",
        "RestrictedPython",
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_prints_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: toolplait {command}" in capsys.readouterr().out
