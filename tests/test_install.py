"""Tests for the installed package, outside the checkout and without extras."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import BIN, ROOT


def run_command(*command, cwd):
    process_result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert process_result.returncode == 0, process_result.stderr
    return process_result.stdout


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_bench_work_from_an_installed_copy(tmp_path, source):
    uv, toolplait = BIN / "uv", tmp_path / "env" / "bin" / "toolplait"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(uv, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        (package,) = tmp_path.glob("*.whl")
    run_command(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run_command(
        uv, "pip", "install", "--python", "env", "--constraints", ROOT / "requirements.txt", package, cwd=tmp_path
    )
    run_command(toolplait, "init", "app", cwd=tmp_path)
    report = json.loads(run_command(toolplait, "bench", "--json", "--html", "report.html", cwd=tmp_path / "app"))
    assert report["simulated"]
    assert all(report["modes"][mode]["passed"] for mode in ("loop", "code", "workflow"))
    assert report["modes"]["code"]["model_turns"] < report["modes"]["loop"]["model_turns"]
    worker = subprocess.run([toolplait, "worker"], cwd=tmp_path / "app", capture_output=True, text=True, check=False)
    assert (worker.returncode, "[postgres]" in worker.stderr) == (2, True)
