import json
import os
import pty
import subprocess

import pytest

from tests.support.cli import TOOLPLAIT, run_cli


def get_first_skill(project):
    return json.loads(run_cli("skills", "--json", cwd=project).stdout)["skills"][0]


def test_a_digest_approves_only_what_was_reviewed(skill_directory):
    project = skill_directory.parents[1]
    digest = get_first_skill(project)["digest"]
    assert run_cli("skills", "approve", "refunds", "--digest", digest, cwd=project).returncode == 0
    assert "Check the order" in run_cli("call", "load_skill", "name=refunds", cwd=project).stdout
    (skill_directory / "references/rates.md").write_text("Everything.")
    assert run_cli("skills", "approve", "refunds", "--digest", digest, cwd=project).returncode == 2
    skill = get_first_skill(project)
    assert (skill["status"], skill["changes"]) == ("changed", {"references/rates.md": "changed"})


def test_piped_input_cannot_approve_a_skill(skill_directory):
    process = run_cli("skills", "approve", "refunds", cwd=skill_directory.parents[1], stdin="y\n")
    assert process.returncode == 2 and "--yes" in process.stderr


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", "approved"), (b"\n", "new")])
def test_interactive_approval_displays_skill_and_applies_answer(skill_directory, answer, status):
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, answer)
    command = [TOOLPLAIT, "skills", "approve", "--json"]
    process = subprocess.run(
        command, cwd=skill_directory.parents[1], stdin=slave_fd, capture_output=True, text=True, timeout=150
    )
    os.close(master_fd)
    os.close(slave_fd)
    assert "Check the order first" in process.stderr and "scripts/total.py" in process.stderr
    assert json.loads(process.stdout)["skills"][0]["status"] == status
