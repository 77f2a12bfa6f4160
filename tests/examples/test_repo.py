import os
import subprocess

from toolplait import Engine

from tests.support.git import requires_recent_git
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/repo"


def run_git(repo, *arguments, author="Ada", date=None):
    identity_variables = {
        f"GIT_{role}_{field}": author for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
    }
    dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date} if date else {}
    env = os.environ | identity_variables | dates | {"GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", *arguments], cwd=repo, env=env, check=True, capture_output=True)


@requires_recent_git
async def test_the_workflow_and_the_program_read_a_real_repository(tmp_path):
    run_git(tmp_path, "init")
    for file, subject, options in [
        ("old.py", "Begin", {"date": "2020-01-01T00:00:00Z"}),
        ("cart.py", "Add a cart", {}),
        ("tax.py", "Add tax", {"author": "Bao"}),
        ("cart.py", "Fix the cart", {}),
    ]:
        (tmp_path / file).write_text(f"{subject}\n")
        run_git(tmp_path, "add", file)
        run_git(tmp_path, "commit", "-m", subject, "-m", "More words.", **options)
    inputs = {"repo": str(tmp_path)}
    async with Engine.from_config(EXAMPLE / "toolplait.yaml", store=None) as engine:
        clean = (await engine.call("write_standup", inputs | {"timezone": "Asia/Tokyo"})).unwrap()
        (tmp_path / "tax.py").write_text("More\n")
        dirty = (await engine.call("write_standup", inputs)).unwrap()
        program = await engine.call("run_code", {"code": (EXAMPLE / "hotspots.py").read_text(), "inputs": inputs})
    assert clean["by_author"] == {"Ada": ["Add a cart", "Fix the cart"], "Bao": ["Add tax"]}
    assert (clean["uncommitted_work"], dirty["uncommitted_work"]) == (False, True)
    assert program.unwrap()["result"] == {"commits_read": 3, "most_changed": {"cart.py": 2, "tax.py": 1}}
