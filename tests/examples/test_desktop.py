"""The desktop example's workflows, through `serve`, on five real servers."""

import os
import shutil
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.support.cli import TOOLPLAIT
from tests.support.paths import NODE_BIN, ROOT


@pytest.mark.full
async def test_the_three_workflows_return_the_expected_results(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "desktop", tmp_path / "project", ignore=shutil.ignore_patterns(".*"))
    notes = tmp_path / "notes"
    (notes / "team").mkdir(parents=True)
    (notes / "team" / "plan.md").write_text("- [ ] Buy ink\n- [x] Buy pens\n")
    (notes / "ideas.md").write_text("Nothing to do.\n")

    def run_git(*arguments):
        return subprocess.run(["git", *arguments], cwd=notes, check=True, capture_output=True, text=True).stdout

    run_git("init")
    run_git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Start")
    env = {"NOTES": str(notes), "PATH": f"{NODE_BIN}{os.pathsep}{os.environ['PATH']}"}
    async with Client(StdioServerParameters(command=TOOLPLAIT, args=["serve"], cwd=project, env=env)) as client:
        decision = {"notes": str(notes), "title": "Use SQLite!", "reason": "It needs no server."}
        file = (await client.call_tool("record_decision", decision)).structured_content["file"]
        assert "exists already" in (await client.call_tool("record_decision", decision)).content[0].text
        tasks = await client.call_tool("list_open_tasks", {"notes": str(notes)})
        meeting = {"time": "10:00", "timezone": "UTC", "others": ["Asia/Tokyo"]}
        times = await client.call_tool("compare_local_times", meeting)
    assert file.endswith("-use-sqlite.md")
    assert run_git("show", "--name-only", "--format=%s").split("\n")[::2] == ["Decide: Use SQLite!", file]
    assert file in (notes / ".memory.jsonl").read_text()
    assert tasks.structured_content == {"team/plan.md": ["Buy ink"]}
    assert times.structured_content == {"times": {"Asia/Tokyo": "19:00"}, "in_office_hours": False}
