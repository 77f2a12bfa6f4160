import json
import runpy
import shutil

from tests.evals.in_process import run_cli
from tests.support.paths import ROOT
from tests.upstreams.support import serve_app

EXAMPLE = ROOT / "examples/openapi"
WORKFLOW_PATH = "flows/renew_loans_for_member.yaml"


def test_two_runs_on_the_service_distill_to_the_examples_workflow_which_saves_turns(tmp_path):
    directory = shutil.copytree(EXAMPLE, tmp_path / "library", ignore=shutil.ignore_patterns(".toolplait"))
    (directory / WORKFLOW_PATH).unlink()

    def run_command(*arguments):
        process = run_cli(*arguments, "--json", cwd=directory, env={"LIBRARY_URL": url})
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def benchmark_renewals():
        modes = run_command("bench", "--no-sweeps")["families"]["renewal"]["modes"]
        return {mode: (summary["passed"], summary["model_turns"]) for mode, summary in modes.items()}

    with serve_app(runpy.run_path(str(EXAMPLE / "service.py"))["app"]) as url:
        before = benchmark_renewals()
        runs = [
            run_command("agent", f"Renew all of {name}'s books.", "--mode", "loop")["run_id"]
            for name in ("Ines", "Omar")
        ]
        assert run_command("distill", *runs, "--out", "flows")["replayed"] == 2
        after = benchmark_renewals()
    assert (directory / WORKFLOW_PATH).read_text() == (EXAMPLE / WORKFLOW_PATH).read_text()
    assert (before["workflow"][0], after["workflow"], after["loop"]) == (0, (2, 4), (2, 11))
