"""Tests against the reference servers, including failures that users have reported."""

import json
import os
import subprocess

import anyio
import pytest
from toolplait import MCP, Engine
from toolplait.engine.engine import get_runtime

from tests.support.git import requires_recent_git
from tests.support.paths import BIN, NODE_BIN
from tests.support.waiting import wait_until
from tests.upstreams.support import call_with_timeout, reserve_port


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("real").resolve()


@pytest.fixture(scope="module")
async def python_servers():
    async with Engine(*(MCP(name, command=str(BIN / f"mcp-server-{name}")) for name in ("git", "time"))) as engine:
        yield engine


@pytest.fixture(scope="module")
async def node_servers(data_directory):
    async with Engine(
        MCP("files", command=str(NODE_BIN / "mcp-server-filesystem"), args=[str(data_directory)]),
        MCP(
            "memory",
            command=str(NODE_BIN / "mcp-server-memory"),
            env={"MEMORY_FILE_PATH": str(data_directory / "m.jsonl")},
        ),
        MCP("all", command=str(NODE_BIN / "mcp-server-everything"), env={"SERVICE_TOKEN": "tok-7f3a9c1e"}),
        tools={"files_read_text_file": {"cache": True}, "all_trigger_long_running_operation": {"effect": "write"}},
    ) as engine:
        yield engine


@requires_recent_git
async def test_git_server_returns_text_and_tool_names_have_single_prefix(python_servers, tmp_path):
    for command in (["init", "-q"], ["config", "user.name", "T"], ["config", "user.email", "t@example.com"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (tmp_path / "a.txt").write_text("a")
    repo = {"repo_path": str(tmp_path)}
    assert (await python_servers.call("git_add", repo | {"files": ["a.txt"]})).ok
    assert (await python_servers.call("git_commit", repo | {"message": "First words"})).ok
    assert "First words" in (await python_servers.call("git_log", repo)).value
    assert [python_servers.tools[name].effect for name in ("git_log", "git_commit")] == ["read", "write"]


async def test_the_time_servers_json_in_text_is_decoded(python_servers):
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00" in (await python_servers.call("time_convert_time", arguments)).value["target"]["datetime"]
    error = (await python_servers.call("time_get_current_time", {"timezone": "Mars/Olympus"})).error
    assert error.code == "tool_error"
    assert "Mars/Olympus" in error.message


@pytest.mark.full
async def test_parallel_writes_to_memory_server_are_all_persisted(node_servers):
    async with anyio.create_task_group() as tasks:
        for number in range(10):
            entity = {"name": f"e{number}", "entityType": "thing", "observations": []}
            tasks.start_soon(node_servers.call, "memory_create_entities", {"entities": [entity]})
    assert len((await node_servers.call("memory_read_graph")).value["entities"]) == 10


@pytest.mark.full
async def test_misspelled_argument_is_rejected_and_null_is_omitted(node_servers, data_directory):
    (data_directory / "lines.txt").write_text("one\ntwo\n")
    path = {"path": str(data_directory / "lines.txt")}
    error = (await node_servers.call("files_read_text_file", path | {"haed": 1})).error
    assert error.code == "invalid_arguments"
    assert 'did you mean "head"' in error.message
    assert (await node_servers.call("files_read_text_file", path | {"head": None})).text == "one\ntwo\n"


@pytest.mark.full
async def test_numeric_file_content_remains_text_and_write_invalidates_cache(node_servers, data_directory):
    path = {"path": str(data_directory / "number.txt")}
    for content in ("123", "456"):
        assert (await node_servers.call("files_write_file", path | {"content": content})).ok
        assert (await node_servers.call("files_read_text_file", path)).value == {"content": content}


@pytest.mark.full
async def test_structured_content_images_and_embedded_resources_are_accessible(node_servers):
    assert "temperature" in (await node_servers.call("all_get_structured_content", {"location": "Chicago"})).value
    assert "image" in [block["type"] for block in (await node_servers.call("all_get_tiny_image")).blocks]
    embedded = await node_servers.call("all_get_resource_reference", {"resourceType": "Text", "resourceId": 1})
    assert embedded.value.startswith("Resource 1")


@pytest.mark.full
async def test_timed_out_write_is_not_retried(node_servers):
    result = await call_with_timeout(0.2, node_servers, "all_trigger_long_running_operation", {"duration": 30})
    assert result.error.code == "outcome_unknown"
    assert len(result.writes) == 1


@pytest.mark.full
async def test_progress_and_a_form_pass_through_from_the_everything_server(node_servers):
    reports = []

    async def record_progress(completed, total, message):
        reports.append((completed, total))

    await node_servers.call(
        "all_trigger_long_running_operation", {"duration": 0.2, "steps": 2}, progress=record_progress
    )
    assert reports == [(1, 2), (2, 2)]
    elicitation_result = await node_servers.call("all_trigger_elicitation_request", approve=lambda _: {"name": "Ada"})
    assert "Ada" in elicitation_result.text


@pytest.mark.full
async def test_token_is_redacted_when_server_returns_its_environment(node_servers):
    result = await node_servers.call("all_get_env")
    assert result.value["SERVICE_TOKEN"] == "[redacted by toolplait]"
    assert "tok-7f3a9c1e" not in json.dumps(result.blocks)


@pytest.mark.full
async def test_legacy_protocol_subscription_delivers_notifications(node_servers):
    source = next(source for source in get_runtime(node_servers).sources if source.name == "all")
    uri, notified_uris = (await source.list_items("resources"))[0]["uri"], []
    source.watchers.append(lambda method, params: notified_uris.append(params.get("uri")))
    await source.subscribe_resource(uri)
    await node_servers.call("all_toggle_subscriber_updates")
    await wait_until(lambda: uri in notified_uris)
    await node_servers.call("all_toggle_subscriber_updates")


@pytest.mark.full
@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_client_reconnects_to_restarted_node_http_server(mode, path):
    with reserve_port() as listener:
        port = listener.getsockname()[1]

    async def start_server():
        command = [NODE_BIN / "mcp-server-everything", mode]
        process = await anyio.open_process(command, env=os.environ | {"PORT": str(port)}, stdout=subprocess.DEVNULL)
        async for line in process.stderr:
            if str(port).encode() in line:
                return process
        raise AssertionError("the server did not start")

    server = await start_server()
    try:
        source = MCP("all", url=f"http://127.0.0.1:{port}/{path}")
        async with Engine(source, tools={"all_echo": {"effect": "write"}}) as engine:
            assert (await engine.call("all_echo", {"message": "one"})).value == "Echo: one"
            server.kill()
            await server.aclose()
            server = await start_server()
            assert (await engine.call("all_echo", {"message": "two"})).value == "Echo: two"
    finally:
        server.kill()
        await server.aclose()
