"""Run the CLI as a subprocess."""

import subprocess

from tests.support.paths import BIN

TOOLPLAIT = str(BIN / "toolplait")


def run_cli(*arguments, cwd, stdin="", env=None):
    process = subprocess.run(
        [TOOLPLAIT, *map(str, arguments)], cwd=cwd, input=stdin, env=env, capture_output=True, text=True, timeout=150
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process
