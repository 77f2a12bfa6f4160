import pytest
from toolplait.sources.skills.approvals import DIRECTORY_VARIABLE

SKILL = """---
name: refunds
description: How to handle a refund.
---

Check the order first. Rates are in [the table](references/rates.md).
"""


@pytest.fixture(autouse=True)
def isolate_approvals(tmp_path, monkeypatch):
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path / "approvals"))


@pytest.fixture
def skill_directory(tmp_path):
    """Return the directory of one skill, in `project/skills`."""
    skill = tmp_path / "project" / "skills" / "refunds"
    files = {
        "SKILL.md": SKILL,
        "references/rates.md": "Ten per cent.",
        "scripts/total.py": "sum(amounts)",
        "scripts/total.sh": "touch ran",
        "tests/cases.yaml": "[]",
        ".env": "TOKEN=hunter2",
    }
    for name, text in files.items():
        (skill / name).parent.mkdir(parents=True, exist_ok=True)
        (skill / name).write_text(text)
    (tmp_path / "project" / "toolplait.yaml").write_text("skills: [skills]\n")
    return skill
