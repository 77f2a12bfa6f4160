"""The examples in the README and the docs run, and their links and tables match the product."""

import re
import subprocess
import sys
from typing import get_args

import pytest
from toolplait.cli.main import COMMANDS
from toolplait.config.config import ProjectConfig, load_config
from toolplait.core.errors import ErrorCode
from toolplait.core.limits import EngineLimits
from toolplait.core.tool_settings import ToolSettings

from tests.support.paths import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*/README.md")]


def collect_code_blocks(language, prefix=""):
    return [
        pytest.param(match[1], id=f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in sorted(PAGES)
        for text in [page.read_text()]
        for match in re.finditer(rf"^```{language}\n({prefix}.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


@pytest.mark.parametrize("code", collect_code_blocks("python"))
def test_a_python_example_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    process_result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert process_result.returncode == 0, process_result.stderr


@pytest.mark.parametrize("text", collect_code_blocks("yaml", "# toolplait.yaml"))
def test_a_config_example_loads(text, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "value")
    (tmp_path / "toolplait.yaml").write_text(text)
    assert load_config(tmp_path / "toolplait.yaml").model_fields_set


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_commands_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(
        r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)", re.sub(r"(?s)```.*?```|`.*?`", "", text)
    ):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], target
    assert set(re.findall(r"(?:^|`|\$ )toolplait ([a-z]+)(?=[ `]|$)", text)) <= COMMANDS.keys()


def test_the_reference_lists_every_key_and_code():
    page = (ROOT / "docs" / "configuration.md").read_text()
    documented_names = {
        name for cell in re.findall(r"^\| (.*?) \|", page, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)
    }
    keys = {
        field.alias or name
        for model in (ProjectConfig, ToolSettings, EngineLimits)
        for name, field in model.model_fields.items()
    }
    assert documented_names == keys | set(get_args(ErrorCode))


def test_the_reference_has_the_default_limits():
    limits = (ROOT / "docs" / "configuration.md").read_text().partition("## Limits")[2]
    documented_limits = dict(re.findall(r"^\| `(\w+)` \| (\w+) \|", limits, re.MULTILINE))
    assert EngineLimits.model_validate(documented_limits).model_dump() == EngineLimits().model_dump()
