import json

import pytest

from tests.support.cli import run_cli

TOOLS = '''
from toolplait import tool

@tool(effect="read")
def list_orders(customer: str) -> list[str]:
    """List a customer's orders.\\x1b[2J"""

@tool(rate="10/s", timeout="5s")
def refund_order(order_id: str) -> dict:
    """Give the money back."""

@tool(deprecated="refund_order")
def pay_back(order_id: str) -> dict:
    """Pay."""
'''


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop.py").write_text(TOOLS)
    (tmp_path / "toolplait.yaml").write_text("python: [shop.py]\n")
    return tmp_path


def test_listing_is_plain_text_and_creates_no_store(project):
    process = run_cli("tools", cwd=project)
    tool_names = [line.split()[0] for line in process.stdout.splitlines()]
    assert tool_names == ["tool", "list_orders", "refund_order", "pay_back", "run_code"]
    assert "\x1b" not in process.stdout and "use refund_order instead" in process.stdout
    assert not (project / ".toolplait").exists()


def test_query_returns_best_match_first_with_schema(project):
    matches = json.loads(run_cli("tools", "money", "back", "--json", cwd=project).stdout)
    assert matches[0]["name"] == "refund_order" and matches[0]["input_schema"]["required"] == ["order_id"]


def test_one_tool_is_shown_in_full(project):
    output = run_cli("tools", "--show", "refund_order", cwd=project).stdout
    assert '"order_id"' in output and '"timeout": 5' in output
    missing = run_cli("tools", "--show", "refund_ordr", cwd=project)
    assert missing.returncode == 2 and 'did you mean "refund_order"' in missing.stderr


def test_a_mode_is_printed_as_function_schemas(project):
    schemas = json.loads(run_cli("tools", "--mode", "code", "--format", "anthropic", cwd=project).stdout)
    assert [schema["name"] for schema in schemas] == ["run_code", "search_tools"]
    assert "refund_order(" in schemas[0]["description"]


def test_unavailable_source_is_reported_with_available_tools(project):
    (project / "toolplait.yaml").write_text("python: [shop.py]\nmcpServers: {billing: {command: ./no-such-server}}\n")
    process = run_cli("tools", "--json", cwd=project)
    assert len(json.loads(process.stdout)) == 4
    assert "billing" in process.stderr and "toolplait doctor" in process.stderr
