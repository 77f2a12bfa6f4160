"""`toolplait serve` on stdio, as a desktop client starts it."""

import json
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.serving.server_harness import (
    TEST_DIRECTORY,
    ScriptedUser,
    ShopProject,
    connect_stdio,
    get_error_code,
    get_text,
    parametrize_protocols,
    start_server_process,
)
from tests.support.cli import TOOLPLAIT, run_cli
from tests.support.paths import BIN, NODE_BIN

INITIALIZE_PARAMS = {
    "protocolVersion": "2024-11-05",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
COMMIT_WORKFLOW = """
name: commit_file
description: Write a file, stage it and commit it.
input: {repo: string, name: string, content: string}
steps:
  written:
    call: files_write_file
    with: {path: '=f"{repo}/{name}"', content: =content}
  staged:
    call: git_add
    with:
      repo_path: =repo
      files: [=name]
  committed:
    call: git_commit
    with: {repo_path: =repo, message: Add a note}
output: {said: =committed}
"""
TEN_WRITES = """
import asyncio
await asyncio.gather(*[
    memory_create_entities(entities=[{"name": f"e{n}", "entityType": "thing", "observations": []}]) for n in range(10)
])
len((await memory_read_graph())["entities"])
"""


def encode_message(method, params=None, id=None):
    message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
    return json.dumps(message if id is None else message | {"id": id}) + "\n"


def encode_tool_call(id, name, **arguments):
    return encode_message("tools/call", {"name": name, "arguments": arguments}, id)


HANDSHAKE = encode_message("initialize", INITIALIZE_PARAMS, 0) + encode_message("notifications/initialized")


async def receive_result(id, lines):
    while (message := json.loads(await lines.receive_until(b"\n", 2**20))).get("id") != id:
        pass
    return message["result"]


@parametrize_protocols
async def test_the_official_client_lists_calls_and_approves(code_shop, protocol_version):
    async with connect_stdio(code_shop, protocol_version, user=ScriptedUser()) as client:
        assert {"add", "buy", "run_code"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert get_text(await client.call_tool("noisy")) == "the child read 0 bytes"
        assert get_error_code(await client.call_tool("run_code", {"code": 'await buy(item="hat")'})) is None
    assert code_shop.read_effects() == ["reserve hat", "pay 5"]


@parametrize_protocols
async def test_fast_path_calls_match_sdk_behavior(tmp_path, protocol_version):
    shop = ShopProject.from_template(tmp_path, tools={"slow": {"effect": "read"}})

    async def on_progress(*report):
        reports.append(report)
        scope.cancel()

    reports, key = [], {"toolplait/idempotency-key": "k"}
    async with connect_stdio(shop, protocol_version, user=ScriptedUser("accept", "decline")) as client:
        first, later = [await client.call_tool("reserve", {"item": "hat"}, meta=key) for _ in range(2)]
        assert first == later
        assert [get_error_code(await client.call_tool("pay", {"amount": 1})) for _ in range(2)] == [None, "denied"]
        assert get_error_code(await client.call_tool("add", {"a": "one"})) == "invalid_arguments"
        with anyio.CancelScope() as scope:
            await client.call_tool("slow", progress_callback=on_progress)
        await shop.wait_for_effect("cancelled")
    assert reports == [(1, 2, "half way")]
    assert shop.read_effects() == ["reserve hat", "pay 1", "begun", "cancelled"]


def test_piped_requests_are_answered_and_nothing_else_reaches_stdout(tmp_path):
    shop = ShopProject.from_template(tmp_path, limits={"result_size": "10KB"})
    malformed_requests = 'not json\n{"jsonrpc": "2.0", "id": 2, "method": 7}\n' + encode_tool_call(
        3, "refuse", reason="\ud800"
    )
    requests = (
        HANDSHAKE
        + encode_tool_call(1, "noisy")
        + malformed_requests
        + encode_tool_call(4, "refuse", reason="x" * 20_000)
        + encode_tool_call(5, "add", a=1)
    )
    process = run_cli("serve", cwd=shop.directory, stdin=requests)
    responses = {message["id"]: message for message in map(json.loads, process.stdout.splitlines())}
    assert process.returncode == 0
    assert [responses[id]["error"]["code"] for id in (None, 2, 3, 4)] == [-32700, -32600, -32700, -32600]
    assert responses[5]["result"]["structuredContent"] == {"result": 2}
    assert "while the tools are imported" in process.stderr


async def test_closing_stdin_stops_server_and_children_during_a_call(tmp_path):
    upstream = {"command": sys.executable, "args": [str(TEST_DIRECTORY / "upstream.py")]}
    shop = ShopProject.from_template(
        tmp_path, mcpServers={"up": upstream}, code=True, tools={"slow": {"effect": "read"}}
    )
    async with start_server_process(shop) as process:
        await process.stdin.send((HANDSHAKE + encode_tool_call(1, "slow")).encode())
        await shop.wait_for_effect("begun")
        children = psutil.Process(process.pid).children(recursive=True)
        await process.stdin.aclose()
        assert await process.wait() == 0
    assert shop.read_effects() == ["begun", "cancelled"]
    assert children and not psutil.wait_procs(children, timeout=20)[1]


def test_failed_startup_leaves_stdout_in_blocking_mode(tmp_path):
    shop = ShopProject.from_template(tmp_path, tools={"nothing": {"deny": True}})
    read_fd, write_fd = os.pipe()
    with open(read_fd), open(write_fd, "w") as output:  # noqa: PTH123
        command = [TOOLPLAIT, "-c", shop.config_path, "serve"]
        process = subprocess.run(command, stdin=read_fd, stdout=output, stderr=subprocess.PIPE, timeout=60)
        assert (process.returncode, os.get_blocking(write_fd)) == (2, True)
    assert b'"nothing" matches no tool' in process.stderr


async def test_sigterm_drains_running_call_and_rejects_new_calls(shop):
    async with start_server_process(shop) as process:
        lines = BufferedByteReceiveStream(process.stdout)
        await process.stdin.send((HANDSHAKE + encode_tool_call(1, "slow")).encode())
        await shop.wait_for_effect("begun")
        process.send_signal(signal.SIGTERM)
        for id in range(2, 10_000):
            await process.stdin.send(encode_tool_call(id, "add", a=1).encode())
            if (result := await receive_result(id, lines))["isError"]:
                break
        assert "shutting down" in result["content"][0]["text"]
        shop.release_slow_tool()
        assert (await receive_result(1, lines))["content"][0]["text"] == "done"
        assert await process.wait() == 0


@pytest.mark.full
async def test_handshake_completes_while_upstream_is_starting(tmp_path):
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"], "start_timeout": "10min"}
    async with start_server_process(ShopProject.from_template(tmp_path, mcpServers={"silent": silent})) as process:
        await process.stdin.send(HANDSHAKE.encode())
        assert (await receive_result(0, BufferedByteReceiveStream(process.stdout)))["protocolVersion"] == "2024-11-05"
        await process.stdin.aclose()
        assert await process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--port", "80"], "--port requires --http"),
        (["--mode", "code"], "needs the sandbox"),
        (["--http", "--port", "70000"], "port: should be less than or equal to 65535"),
        (["--http", "--no-auth", "--host", "0.0.0.0"], "loopback only"),
    ],
)
def test_invalid_usage_is_rejected_with_hint(shop, arguments, expected_message):
    # Keep stdin open: at EOF, a server that is slow to start exits with 0 before it validates the mode.
    read_fd, write_fd = os.pipe()
    with open(read_fd), open(write_fd, "w"):  # noqa: PTH123
        command = [TOOLPLAIT, "serve", *arguments]
        process = subprocess.run(command, cwd=shop.directory, stdin=read_fd, capture_output=True, text=True, timeout=90)
    assert process.returncode == 2 and expected_message in process.stderr


@pytest.mark.full
@parametrize_protocols
async def test_a_composite_commits_a_file_and_ten_gathered_writes_survive_on_the_real_servers(
    tmp_path, protocol_version
):
    repo, memory = tmp_path / "repo", tmp_path / "memory.jsonl"

    def run_git(*arguments):
        return subprocess.run(["git", "-C", repo, *arguments], check=True, capture_output=True, text=True).stdout

    repo.mkdir()
    run_git("init")
    run_git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Begin")
    servers = {
        "files": {"command": str(NODE_BIN / "mcp-server-filesystem"), "args": [str(repo)]},
        "git": {"command": str(BIN / "mcp-server-git")},
        "memory": {"command": str(NODE_BIN / "mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(memory)}},
    }
    shop = ShopProject.from_template(tmp_path / "project", mcpServers=servers, code=True)
    (shop.directory / "flows/commit_file.yaml").write_text(COMMIT_WORKFLOW)
    async with connect_stdio(shop, protocol_version) as client:
        committed = await client.call_tool("commit_file", {"repo": str(repo), "name": "note.txt", "content": "123"})
        gathered = await client.call_tool("run_code", {"code": TEN_WRITES})
    assert get_error_code(committed) is None, get_text(committed)
    assert (run_git("show", "HEAD:note.txt"), run_git("log", "-1", "--format=%s").strip()) == ("123", "Add a note")
    assert gathered.structured_content["result"] == 10, get_text(gathered)
    assert {json.loads(row)["name"] for row in memory.read_text().splitlines()} == {f"e{n}" for n in range(10)}


@pytest.mark.parametrize("request_id", [7, "7"])
async def test_fast_path_call_can_be_cancelled(tmp_path, request_id):
    shop = ShopProject.from_template(tmp_path, tools={"slow": {"effect": "read"}})
    async with start_server_process(shop) as process:
        replies = BufferedByteReceiveStream(process.stdout)
        for request in (
            encode_message("initialize", INITIALIZE_PARAMS, 1),
            encode_message("notifications/initialized") + encode_message("tools/list", id=2),
        ):
            await process.stdin.send(request.encode())
            await replies.receive_until(b"\n", 1_000_000)
        await process.stdin.send(encode_message("tools/call", {"name": "slow"}, 7).encode())
        await shop.wait_for_effect("begun")
        await process.stdin.send(encode_message("notifications/cancelled", {"requestId": request_id}).encode())
        await shop.wait_for_effect("cancelled")
        await process.stdin.send(encode_message("ping", id=8).encode())
        assert json.loads(await replies.receive_until(b"\n", 1000))["id"] == 8
