"""The Git that mcp-server-git needs, which `tests/install-git` installs if the system's is too old."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.paths import ROOT

PATH_WITH_GIT = f"{ROOT / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}"


def get_git_version():
    if (executable := shutil.which("git", path=PATH_WITH_GIT)) is None:
        return ()
    output = subprocess.run([executable, "--version"], check=True, capture_output=True, text=True).stdout
    return tuple(int(number) for number in re.findall(r"\d+", output)[:2])


requires_recent_git = pytest.mark.skipif(
    get_git_version() < (2, 42), reason="mcp-server-git needs Git 2.42 or newer: run tests/install-git"
)
