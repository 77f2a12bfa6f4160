"""The server under external test tools: the conformance suite, the Inspector and schemathesis."""

import json
import os
import re
import sys

import anyio
import pytest

from tests.serving.server_harness import CURRENT_PROTOCOL, TEST_DIRECTORY, TOKEN, ShopProject, start_http_server
from tests.support.cli import run_cli
from tests.support.paths import NODE_BIN, ROOT

pytestmark = pytest.mark.full
TOOLS_DIRECTORY = ROOT / ".tools"


async def run_command(*command, cwd):
    env = os.environ | {"HOME": str(cwd), "NO_COLOR": "1"}
    process = await anyio.run_process(command, cwd=cwd, env=env, check=False)
    assert process.returncode == 0, (process.stdout + process.stderr).decode()[-20000:]
    return process.stdout.decode()


@pytest.mark.parametrize("version", ["2025-11-25", CURRENT_PROTOCOL])
async def test_conformance_suite_passes_except_expected_failures(tmp_path, version):
    upstream = {
        "command": sys.executable,
        "args": [str(TEST_DIRECTORY / "upstream.py")],
        "prefix": "",
        "concurrency": 16,
    }
    shop = ShopProject.from_template(tmp_path, mcpServers={"up": upstream}, workflows=[])
    async with start_http_server(shop, "--no-auth", "--mode", "loop") as server:
        suite = [NODE_BIN / "conformance", "server", "--url", f"{server.url}/mcp", "--spec-version", version]
        baseline = TEST_DIRECTORY / "conformance" / f"{version}.yaml"
        assert "Total: " in await run_command(*suite, "--suite", "all", "--expected-failures", baseline, cwd=tmp_path)


async def test_extension_conformance_scenarios_pass_except_expected_failures(tmp_path):
    shop = ShopProject.from_template(
        tmp_path, python=str(TEST_DIRECTORY / "task_tools.py"), workflows=[], skills="skills", serve={"task_after": 0.3}
    )
    assert run_cli("skills", "approve", "refunds", "--yes", cwd=shop.directory).returncode == 0
    list_output = await run_command(NODE_BIN / "conformance", "list", "--server", cwd=tmp_path)
    scenarios = re.findall(r"- (\S+) \[extension\]", list_output)
    assert "tasks-lifecycle" in scenarios and "sep-2640-skills-manifest" in scenarios
    async with start_http_server(shop, "--no-auth") as server:
        suite = [
            NODE_BIN / "conformance",
            "server",
            "--url",
            f"{server.url}/mcp",
            "--spec-version",
            CURRENT_PROTOCOL,
            "--force",
        ]
        for scenario in scenarios:
            await run_command(
                *suite,
                "--scenario",
                scenario,
                "--expected-failures",
                TEST_DIRECTORY / "conformance/extensions.yaml",
                cwd=tmp_path,
            )


@pytest.mark.parametrize("protocol_generation", ["legacy", "modern"])
async def test_the_inspector_lists_and_calls_a_composite(code_shop, protocol_generation):
    async with start_http_server(code_shop) as server:
        inspector = [NODE_BIN / "mcp-inspector", "--cli", f"{server.url}/mcp", "--protocol-era", protocol_generation]
        inspector += ["--header", f"Authorization: Bearer {TOKEN}", "--method"]
        list_output = await run_command(*inspector, "tools/list", "--strict", cwd=code_shop.directory)
        call_output = await run_command(
            *inspector, "tools/call", "--tool-name", "total", "--tool-arg", "a=1", "b=2", "c=3", cwd=code_shop.directory
        )
    assert "total" in [tool["name"] for tool in json.loads(list_output)["tools"]]
    assert json.loads(call_output)["structuredContent"] == {"total": 6}


async def test_schemathesis_finds_no_server_error_or_undocumented_response(tmp_path):
    shop = ShopProject.from_template(tmp_path, code=True, tools={"slow": {"deny": True}, "noisy": {"deny": True}})
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    )
    async with start_http_server(shop) as server:
        output = await run_command(
            *(TOOLS_DIRECTORY / "schemathesis/bin/schemathesis", "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {TOKEN}", "--checks", checks, "--max-examples", "25", "--seed", "1"),
            *("--phases", "coverage,fuzzing", "--suppress-health-check", "all"),
            cwd=tmp_path,
        )
    assert "passed" in output and shop.read_effects()
