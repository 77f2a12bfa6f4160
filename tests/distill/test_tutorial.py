"""Run the commands of the tutorial verbatim."""

import os
import re
import subprocess

from tests.support.paths import BIN, ROOT


def test_the_tutorial_distills_and_serves_a_workflow_that_saves_turns(tmp_path):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / "tutorial.md").read_text(), re.S | re.M)
    script = "".join(text for language, text in blocks if language == "sh")
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for language, expected_output in blocks:
        assert language == "sh" or expected_output in process.stdout
    scores = dict(re.findall(r"^(loop|workflow) +2/2 +([\d.]+) ", process.stdout, re.M))
    assert {mode: float(turns) for mode, turns in scores.items()} == {"loop": 4, "workflow": 2}
