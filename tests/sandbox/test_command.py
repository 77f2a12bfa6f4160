"""`toolplait code`."""

import json

import pytest

from tests.support.cli import run_cli

TOOLS = """
from toolplait import tool

@tool(effect="read")
def double(n: int) -> int:
    return 2 * n
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "toolplait.yaml").write_text("python: [tools.py]\ncode: {timeout: 20s, memory: 64MB}\n")
    return tmp_path


def test_program_prints_its_output_and_then_its_result(project):
    (project / "job.py").write_bytes("\ufeffprint('é')\r\nawait double(n=start)\r\n".encode())
    process = run_cli("code", "job.py", "--inputs", '{"start": 4}', cwd=project)
    assert (process.returncode, process.stdout) == (0, "é\n8\n")


def test_failed_program_exits_1_with_its_error(project):
    process = run_cli("code", "-", "--json", stdin="await doubel(n=1)", cwd=project)
    assert (process.returncode, json.loads(process.stdout)["error"]["code"]) == (1, "unknown_tool")


def test_missing_file_and_code_mode_off_exit_2(project):
    process = run_cli("code", "none.py", cwd=project)
    assert (process.returncode, "none.py" in process.stderr) == (2, True)
    (project / "toolplait.yaml").write_text("code: false\n")
    process = run_cli("code", "-", stdin="1", cwd=project)
    assert (process.returncode, "code: false" in process.stderr) == (2, True)
