import json
import sys
from pathlib import Path

from tests.support.cli import run_cli

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("server.py"))]}


def test_generated_overrides_resolve_unannotated_tool_findings(tmp_path):
    config = tmp_path / "toolplait.yaml"
    config.write_text(f"mcpServers: {json.dumps({'notes': SERVER})}\n")
    before = run_cli("lint", "--json", cwd=tmp_path)
    inferred_effects = {
        finding["tool"]: finding["override"] for finding in json.loads(before.stdout)["findings"] if finding["override"]
    }
    assert before.returncode == 1
    assert inferred_effects == {"notes_list_notes": "read", "notes_get_or_create_note": "write"}

    config.write_text(config.read_text() + run_cli("lint", "--overrides", cwd=tmp_path).stdout)
    after = run_cli("lint", cwd=tmp_path)
    assert after.returncode == 0 and "unannotated" not in after.stdout
    assert "notes_count_words: returns one string" in after.stdout


def test_rules_and_tools_can_be_filtered(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from toolplait import tool\n@tool\ndef orders(q: str): ...\n@tool\ndef stuff(): ...\n"
    )
    (tmp_path / "toolplait.yaml").write_text("python: [mine.py]\n")
    process = run_cli("lint", "ord*", "--rule", "name", "--strict", "--json", cwd=tmp_path)
    assert process.returncode == 1
    assert [(finding["rule"], finding["tool"]) for finding in json.loads(process.stdout)["findings"]] == [
        ("name", "orders")
    ]
    assert run_cli("lint", "--ignore", "no-description", cwd=tmp_path).returncode == 0
    assert run_cli("lint", "ordrs", cwd=tmp_path).returncode == 2
