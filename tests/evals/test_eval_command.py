import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

from tests.agent.endpoint import ModelEndpoint, build_call_reply
from tests.evals.in_process import run_cli
from tests.support.cli import TOOLPLAIT

WITH_KEY = {"ANTHROPIC_API_KEY": "test"}
BLOCKING_TOOL_SOURCE = """
import os, sys, anyio
from toolplait import tool

@tool(effect="read")
async def step(number: int) -> int:
    print("at", number, file=sys.stderr, flush=True)
    if number == int(os.environ.get("HANG_AT", 0)):
        await anyio.sleep_forever()
    return number
"""


def edit_file(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_baseline_accepts_recorded_failures_and_rejects_a_regression(starter_project):
    first = run_cli("eval", "--mode", "workflow", "--save-baseline", "base.json", cwd=starter_project)
    assert first.returncode == 1
    assert "3 of 6 cases passed" in first.stdout and "WARNING: Tool selection is 50%, under 90%" in first.stdout
    assert run_cli("eval", "--mode", "workflow", "--baseline", "base.json", cwd=starter_project).returncode == 0
    saved = (starter_project / "base.json").read_text()
    edit_file(starter_project / "tools.py", "task.owner_id = person_id", "pass")
    regressed = run_cli(
        "eval", "--mode=workflow", "--baseline=base.json", "--save-baseline=base.json", cwd=starter_project
    )
    assert regressed.returncode == 1
    assert "DROPPED" in regressed.stdout and "handover/ada_to_bao" in regressed.stdout.partition("DROPPED")[2]
    assert (starter_project / "base.json").read_text() == saved


def test_junit_and_terminal_output_escape_case_text(starter_project):
    unsafe_text = "</failure>]]>&\x1b[2J\x00"
    cases = [
        {"name": unsafe_text, "input": "One", "answer": "else", "plan": {"answer": unsafe_text}},
        {"input": "Two", "tools": [], "plan": {"answer": "Fine."}},
        {"input": "Three", "tools": []},
    ]
    (starter_project / "odd.jsonl").write_text("\n".join(map(json.dumps, cases)))
    process = run_cli("eval", "odd.jsonl", "--junit", "out/junit.xml", "--repeats", 2, cwd=starter_project)
    root = ElementTree.parse(starter_project / "out/junit.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["5", "2", "1"]
    assert root.find(".//testcase").get("name") == r"</failure>]]>&\x1b[2J\x00 [1]"
    assert process.returncode == 1 and "\x1b" not in process.stdout
    assert "passed 0 of 2 times" in process.stdout and "no plan: 1 case (odd/Three)" in process.stdout


def test_writes_with_no_reset_need_the_flag(starter_project):
    edit_file(starter_project / "evals.yaml", "reset: reset_board", "")
    rejected = run_cli("eval", cwd=starter_project)
    assert rejected.returncode == 2 and "assign_task makes real writes" in rejected.stderr
    assert run_cli("eval", "-k", "ada_to_bao", "--allow-writes", cwd=starter_project).returncode == 0


def test_a_recording_replays_offline_until_something_changes(starter_project):
    base_arguments = ("eval", "-k", "lookup", "--mode", "loop", "--json")
    with ModelEndpoint("anthropic") as endpoint:
        endpoint.queue_replies(build_call_reply("get_task", task_id="T-204"), "It is about the offsite.")
        model = ("--model", endpoint.model, "--base-url", endpoint.url)
        live = json.loads(
            run_cli(*base_arguments, *model, "--record", "tape.jsonl", cwd=starter_project, env=WITH_KEY).stdout
        )
    replayed = json.loads(run_cli(*base_arguments, "--replay", "tape.jsonl", cwd=starter_project).stdout)
    assert (live["ok"], live["simulated"], replayed["ok"], replayed["replayed"]) == (True, False, True, True)
    for metric in ("cost", "input_tokens", "model_seconds", "tool_calls"):
        assert replayed["total"][metric] == live["total"][metric] > 0
    for old, new, reason in [
        ("Plan the", "Book the", "the result of get_task"),
        ("Get a", "Fetch a", "definition of get_task"),
    ]:
        edit_file(starter_project / "tools.py", old, new)
        stale = run_cli(*base_arguments, "--replay", "tape.jsonl", cwd=starter_project)
        assert stale.returncode == 1
        assert "no longer matches" in stale.stdout and reason in stale.stdout


def test_the_cost_cap_limits_each_request_and_rejects_a_model_with_no_price(starter_project):
    with ModelEndpoint("anthropic") as endpoint:
        options = ("eval", "-k", "lookup", "--mode", "loop", "--base-url", endpoint.url, "--max-cost")
        unpriced = run_cli(*options, 1, "--model", "anthropic:unheard-of", cwd=starter_project, env=WITH_KEY)
        insufficient_cap = run_cli(*options, 0.001, "--model", endpoint.model, cwd=starter_project, env=WITH_KEY)
        assert endpoint.raw == []
        endpoint.queue_replies(build_call_reply("get_task", task_id="T-204"), "It is about the offsite.")
        sufficient_cap = run_cli(*options, 0.05, "--model", endpoint.model, cwd=starter_project, env=WITH_KEY)
    assert (unpriced.returncode, insufficient_cap.returncode, sufficient_cap.returncode) == (2, 1, 0)
    assert "agent.prices" in unpriced.stderr and "could cost" in insufficient_cap.stderr
    assert all(256 <= request["max_tokens"] < 32_000 for request in endpoint.requests)


def test_recording_never_overwrites_another_file(starter_project):
    original_text = (starter_project / "evals.yaml").read_text()
    process = run_cli("eval", "--record", "evals.yaml", cwd=starter_project)
    assert process.returncode == 2 and "not a recording" in process.stderr
    assert (starter_project / "evals.yaml").read_text() == original_text


def start_blocked_eval(directory, hang_at, *arguments):
    (directory / "gate.py").write_text(BLOCKING_TOOL_SOURCE)
    (directory / "toolplait.yaml").write_text("python: gate.py\nevals: cases.json\ncode: false")
    plan = {"task": "Step {n:number}", "steps": {"s": {"call": "step", "with": {"number": "=n"}}}, "answer": "=s"}
    cases = [{"input": f"Step {n}", "answer": n} for n in range(1, 5)]
    (directory / "cases.json").write_text(json.dumps({"plans": [plan], "cases": cases}))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"HANG_AT": str(hang_at)}}
    process = subprocess.Popen([TOOLPLAIT, "eval", "--allow-writes", *arguments], cwd=directory, text=True, **options)
    assert f"at {hang_at}\n" in process.stderr
    return process


def test_an_interrupted_run_reports_and_checkpoints_its_finished_cases(tmp_path):
    with start_blocked_eval(tmp_path, 3, "--json") as process:
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, json.loads(output)["passed"]) == (130, 2)
    assert "--resume" in errors
    edit_file(tmp_path / "cases.json", '"answer": 1', '"answer": [1]')
    resumed = run_cli("eval", "--resume", cwd=tmp_path)
    assert sorted(resumed.stderr.splitlines()) == ["at 1", "at 3", "at 4"]
    assert resumed.returncode == 0 and "4 of 4 cases passed" in resumed.stdout


def test_a_second_run_waits_for_the_state_and_a_killed_run_is_resumed(tmp_path):
    with start_blocked_eval(tmp_path, 3) as first:
        command = [TOOLPLAIT, "eval", "--allow-writes", "--resume"]
        with subprocess.Popen(
            command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as second:
            first_stderr_line = second.stderr.readline()
            first.kill()
            output, errors = second.communicate()
    assert "Waiting" in first_stderr_line
    assert errors.splitlines() == ["at 3", "at 4"] and "4 of 4 cases passed" in output


def test_skill_tests_are_loaded_after_approval(starter_project):
    (starter_project / "skills/triage/tests").mkdir(parents=True)
    (starter_project / "skills/triage/SKILL.md").write_text(
        "---\nname: triage\ndescription: Sort tasks.\n---\nOldest first."
    )
    (starter_project / "skills/triage/tests/load.yaml").write_text(
        "input: How do we sort?\ntools: [load_skill]\nanswer: oldest first\n"
        "plan: {steps: {skill: {call: load_skill, with: {name: triage}}}, answer: =skill}"
    )
    edit_file(starter_project / "toolplait.yaml", "evals: [evals.yaml]", "skills: [skills]")
    assert "no eval cases" in run_cli("eval", cwd=starter_project).stderr
    run_cli("skills", "approve", "triage", "--yes", cwd=starter_project)
    report = json.loads(run_cli("eval", "--json", cwd=starter_project).stdout)
    assert (report["ok"], list(report["by_case"])) == (True, ["triage/How do we sort?"])


def test_a_terminal_gets_a_progress_bar(starter_project):
    master_fd, slave_fd = pty.openpty()
    env, output = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        [TOOLPLAIT, "eval"], cwd=starter_project, stdout=subprocess.DEVNULL, stderr=slave_fd, env=env
    ) as process:
        os.close(slave_fd)
        with suppress(OSError):
            while chunk := os.read(master_fd, 65536):
                output += chunk
    os.close(master_fd)
    assert process.returncode == 0 and b"6/6" in output


def test_a_plans_argument_that_is_not_json_fails_its_case_with_no_traceback(starter_project):
    edit_file(starter_project / "evals.yaml", "with: {task_id: =task_id}", 'with: {task_id: "={1: 2}"}')
    process = run_cli("eval", "-k", "lookup", "--mode", "loop", cwd=starter_project)
    assert process.returncode == 1 and "get_task failed: invalid_arguments" in process.stdout
