import json
import os
import pty
import signal
import subprocess
import threading

import pytest

from tests.agent.endpoint import ScriptedReply, build_call_reply
from tests.support.cli import TOOLPLAIT, run_cli

TOOLS = """
from pathlib import Path
from toolplait import tool

@tool(secret="pin")
def pay(amount: int, pin: str = "") -> str:
    Path("paid").write_text(str(amount))
    return "paid"
"""


@pytest.fixture
def project(tmp_path, local):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "toolplait.yaml").write_text(
        f"python: tools.py\ncode: false\nmodel: {local.model}\nagent:\n  base_url: {local.url}\n"
    )
    return tmp_path


def test_answer_streams_to_stdout_and_calls_show_on_stderr(project, local):
    resume_event = threading.Event()
    local.queue_replies(
        build_call_reply("pay", amount=5, pin="9876"), ScriptedReply("Paid it\x1b[2J all.", resume_event=resume_event)
    )
    command = [TOOLPLAIT, "agent", "Pay", "five."]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.read(4) == "Paid"
        assert process.poll() is None
        resume_event.set()
        remaining_stdout, stderr = process.stdout.read(), process.stderr.read()
    assert (process.returncode, remaining_stdout) == (0, " it\\x1b[2J all.\n")
    assert '> pay {"amount":5,"pin":"[redacted]"}\n  < pay ok' in stderr
    assert "[2 turns; 1 call; 200 tokens in (120 cached), 20 out; price unknown; run " in stderr
    assert local.get_user_text(0) == "Pay five."


def test_incomplete_task_exits_with_1_and_reports_stop_reason(project, local):
    local.queue_replies(build_call_reply("pay", amount=5))
    process = run_cli("agent", "-", "--max-turns", "1", "--json", cwd=project, stdin="Pay.\nNow.")
    report = json.loads(process.stdout)
    assert (process.returncode, report["ok"], report["stop"], report["usage"]["turns"]) == (1, False, "max_turns", 1)
    assert local.get_user_text() == "Pay.\nNow."


def test_without_a_task_each_line_continues_the_conversation(project, local):
    local.queue_replies("Hello.", "Ann.", "Who?")
    process = run_cli("agent", "-q", cwd=project, stdin="I am Ann.\n\nWho am I?\n/new\nWho am I?\n")
    assert (process.returncode, process.stdout, process.stderr) == (0, "Hello.\nAnn.\nWho?\n", "")
    assert [len(request["messages"]) for request in local.requests] == [2, 4, 2]


def test_chat_asks_for_approval_on_the_terminal(project, local):
    with (project / "toolplait.yaml").open("a") as config:
        config.write("tools: {pay: {approve: true}}\n")
    local.queue_replies(build_call_reply("pay", amount=1), build_call_reply("pay", amount=2), "Paid 2.")
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, b"Pay.\nn\ny\n\x04")
    process = subprocess.run(
        [TOOLPLAIT, "agent"], cwd=project, stdin=slave_fd, capture_output=True, text=True, timeout=90
    )
    os.close(master_fd)
    os.close(slave_fd)
    assert (process.returncode, process.stdout, process.stderr.count("Allow pay? [y/N]")) == (0, "Paid 2.\n", 2)
    assert local.get_tool_results()[0].startswith("denied")
    assert (project / "paid").read_text() == "2"


def test_ctrl_c_in_mid_reply_ends_the_command_and_its_run(project, local):
    resume_event = threading.Event()
    local.queue_replies(ScriptedReply("This will take a while.", resume_event=resume_event))
    command = [TOOLPLAIT, "agent", "Go."]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.read(4)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)
    resume_event.set()
    assert [run["status"] for run in json.loads(run_cli("runs", "--json", cwd=project).stdout)] == ["cancelled"]


def test_missing_key_is_a_short_message(project):
    process = run_cli("agent", "Hi.", "--model", "openai:gpt-6-luna", cwd=project)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "Set OPENAI_API_KEY" in process.stderr


def test_scripted_model_prints_a_notice(project):
    assert (
        "it handles only the tasks in the eval files"
        in run_cli("agent", "Hi.", "--model", "scripted", cwd=project).stderr
    )
