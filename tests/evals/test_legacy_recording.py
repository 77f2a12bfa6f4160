import ast
import json
import shutil
from pathlib import Path

import pytest
from toolplait.evals.legacy_messages import LEGACY_FRAGMENTS

from tests.evals.in_process import run_cli
from tests.support.paths import ROOT

REPLAY_ARGUMENTS = ("eval", "--mode", "code", "--replay", "recording.jsonl", "--baseline", "baseline.json", "--json")


@pytest.fixture
def recorded_project(starter_project):
    return shutil.copytree(Path(__file__).parent / "legacy_recording", starter_project, dirs_exist_ok=True)


def test_a_recording_and_baseline_from_the_previous_release_still_match(recorded_project):
    process = run_cli(*REPLAY_ARGUMENTS, cwd=recorded_project)
    assert process.returncode == 0, process.stdout
    assert "no longer matches" not in process.stdout
    assert json.loads(process.stdout)["baseline"] == {
        "ok": True,
        "drop": 0,
        "dropped": [],
        "improved": [],
        "new": [],
        "gone": [],
    }


def test_a_changed_tool_error_is_still_a_mismatch(recorded_project):
    tools_path = recorded_project / "tools.py"
    tools_path.write_text(tools_path.read_text().replace("There is no task", "Unknown task"))
    process = run_cli(*REPLAY_ARGUMENTS, cwd=recorded_project)
    assert "the result of run_code changed, before turn 2" in process.stdout


def test_each_fragment_occurs_in_a_current_message():
    strings = "\0".join(
        node.value
        for package in ("engine/toolplait", "workflows/toolplait_workflows", "sandbox/toolplait_sandbox")
        for path in (ROOT / package).rglob("*.py")
        if path.name != "legacy_messages.py"
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert [fragment for fragment in LEGACY_FRAGMENTS if fragment not in strings] == []
