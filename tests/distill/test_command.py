"""End-to-end tests of `toolplait distill --from FILE`."""

import json

import pytest
from toolplait.core.errors import ConfigError
from toolplait.distill.traces import read_traces

from tests.distill.recordings import build_call, build_overview_run, write_runs
from tests.evals.in_process import run_cli

NAME = "find_customer_with_orders"
TOOLS = """
from toolplait import tool

@tool(effect="read")
async def find_customer(email: str) -> dict: ...

@tool(effect="read")
async def list_orders(customer_id: str) -> dict: ...

@tool(effect="{effect}")
async def get_order(order_id: str) -> dict: ...
"""


@pytest.fixture
def project_directory(tmp_path):
    write_runs(tmp_path / "t.jsonl", [build_overview_run(n, 2) for n in range(3)])
    return tmp_path


def run_distill(directory, *arguments):
    return run_cli("distill", "--from", "t.jsonl", *arguments, cwd=directory)


def declare_tools(directory, effect):
    (directory / "tools.py").write_text(TOOLS.format(effect=effect))
    (directory / "flows").mkdir()
    (directory / "toolplait.yaml").write_text("python: [tools.py]\nworkflows: [flows]\n")


def test_distill_needs_no_config_creates_only_output_files_and_overwrites_nothing(project_directory):
    process = run_distill(project_directory, "--out", "new/flows")
    assert process.returncode == 0
    assert "save 9 of 12 turns" in process.stdout
    assert "Assumed to be reads, by their names: find_customer, get_order and list_orders." in process.stdout
    (output_path,) = (path for path in project_directory.rglob("*") if path.is_file() and path.name != "t.jsonl")
    assert output_path == project_directory / "new" / "flows" / f"{NAME}.yaml"
    assert not any(value in output_path.read_text() for value in ("person0", "CUS-", "ORD-", "Northline", "tests"))
    output_path.write_text("mine")
    assert "not overwritten" in run_distill(project_directory, "--out", "new/flows").stdout
    assert run_distill(project_directory, "1", "2", "--out", "new/flows").returncode == 1
    assert output_path.read_text() == "mine"


def test_generated_workflow_passes_check_and_its_inline_tests(project_directory):
    declare_tools(project_directory, "read")
    (row,) = json.loads(run_distill(project_directory, "--out", "flows", "--tests", "--json").stdout)["workflows"]
    assert (row["name"], row["status"], row["turns_saved"]) == (NAME, "written", 9)
    assert run_cli("check", cwd=project_directory).returncode == 0
    assert "1 passed" in run_cli("test", cwd=project_directory).stdout
    assert not (project_directory / ".toolplait").exists()


def test_distill_warns_if_the_output_directory_is_not_configured(project_directory):
    declare_tools(project_directory, "read")
    assert "under `workflows:`" in run_distill(project_directory, "--out", "drafts").stdout
    assert "under `workflows:`" not in run_distill(project_directory, "--out", "flows").stdout


def test_catalog_effect_overrides_the_effect_inferred_from_the_name(project_directory):
    declare_tools(project_directory, "write")
    (row,) = json.loads(run_distill(project_directory, "--json", "--read", "get_*").stdout)["workflows"]
    assert row["tools"] == ["find_customer", "list_orders"]


def test_with_run_ids_only_the_workflow_is_printed_to_stdout(project_directory):
    process = run_distill(project_directory, "1", "3", "--name", "overview")
    assert process.stdout.startswith("name: overview\n")
    assert process.stdout.endswith("  orders: =orders\n")
    assert "Replayed on 2 of 2 runs" in process.stderr


def test_an_unknown_tool_can_be_declared_a_read(tmp_path):
    runs = [
        [build_call("whois", {"net": f"NET-{n}"}, host=f"h{n}"), build_call("netblock", {}, net=f"NET-{n}")]
        for n in range(3)
    ]
    write_runs(tmp_path / "t.jsonl", runs)
    assert "Assumed to be writes: netblock and whois." in run_distill(tmp_path).stdout
    assert "whois > netblock" in run_distill(tmp_path, "--read", "whois", "--read", "net*").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["9"], 'no trace on line "9"'), (["--out", "t.jsonl"], "cannot be written"), (["1", "--name", "../x"], "--name")],
)
def test_invalid_usage_exits_with_2_and_reports_the_reason(project_directory, arguments, message):
    process = run_distill(project_directory, *arguments)
    assert process.returncode == 2
    assert message in process.stderr


def test_arguments_and_results_may_be_json_or_text(tmp_path):
    calls = [
        {"name": "get-a", "arguments": '{"id": 1}', "result": '{"ok": true}'},
        {"name": "b", "arguments": "", "result": "12.0"},
        {"name": "c", "result": "Error: not found"},
        {"name": "d", "result": '{"error": "gone"}'},
        {"name": "e", "arguments": '{"cut', "result": ""},
        {"name": "f", "result": "Errors fell by half"},
        {"name": "g", "result": "denied", "is_error": True},
    ]
    (tmp_path / "t.jsonl").write_bytes(
        b"\xef\xbb\xbf\r\n" + json.dumps({"calls": calls, "reward": 1}).encode() + b"\r\n"
    )
    (trace,) = read_traces(tmp_path / "t.jsonl")
    assert [(tool_call.tool, tool_call.arguments, tool_call.result) for tool_call in trace.calls[:2]] == [
        ("get_a", {"id": 1}, {"ok": True}),
        ("b", {}, "12.0"),
    ]
    assert [tool_call.tool for tool_call in trace.calls if tool_call.error] == ["c", "d", "e", "g"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"calls": [', "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"steps": []}', "calls"),
        (b'{"calls": [{"arguments": {}}]}', "name"),
        (b'{"calls": ["\xff"]}', "not UTF-8"),
        (b'{"calls": [{"name": "a", "result": ' + b"[" * 100 + b"]" * 100 + b"}]}", "nested more than 64"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=range(7),
)
def test_an_invalid_line_is_reported_with_its_line_number(tmp_path, line, cause):
    (tmp_path / "t.jsonl").write_bytes(b'{"calls": []}\n\n' + line)
    with pytest.raises(ConfigError, match=rf"t\.jsonl:3: .*{cause}"):
        read_traces(tmp_path / "t.jsonl")
