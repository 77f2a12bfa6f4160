"""Long runs as tasks, and servers that share a store."""

import anyio
import pytest
from toolplait import Caller

from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    OPERATOR_TOKEN,
    ScriptedUser,
    ShopProject,
    serve_engine,
    start_http_server,
)
from tests.serving.test_approvals import send_call_round
from tests.support.cli import TOOLPLAIT
from tests.support.waiting import wait_until

TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
SLOW_BUY = """
name: slow_buy
description: Wait, then buy.
steps:
  waited: {call: slow}
  bought:
    call: buy
    with: {item: hat}
output: {receipt: =bought.receipt}
"""
EFFECTS = ["begun", "finished", "reserve hat", "pay 5"]


def create_slow_project(directory, **config):
    shop = ShopProject.from_template(directory, serve={"task_after": 0.05}, **config)
    (shop.directory / "flows/slow_buy.yaml").write_text(SLOW_BUY)
    return shop


async def send_request(http, method, **params):
    """Send a raw JSON-RPC request, since the official client does not support tasks."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": CURRENT_PROTOCOL,
        "io.modelcontextprotocol/clientCapabilities": TASKS,
    }
    headers = {
        "MCP-Protocol-Version": CURRENT_PROTOCOL,
        "Mcp-Method": method,
        "Mcp-Name": params.get("name") or params["taskId"],
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    body = (await http.post("/mcp", json=message, headers=headers)).json()
    return body.get("result") or body["error"]


async def wait_for_task_status(http, task_id, status):
    async def get_matching_task():
        task = await send_request(http, "tasks/get", taskId=task_id)
        assert task["status"] in ("working", status), task
        return task if task["status"] == status else None

    return await wait_until(get_matching_task, timeout=90)


async def complete_task(shop, http, task_id):
    await shop.wait_for_effect("begun")
    shop.release_slow_tool()
    (key,) = (await wait_for_task_status(http, task_id, "input_required"))["inputRequests"]
    await send_request(http, "tasks/update", taskId=task_id, inputResponses={key: {"action": "accept"}})
    assert (await wait_for_task_status(http, task_id, "completed"))["result"]["structuredContent"] == {
        "receipt": "paid 5"
    }
    assert shop.read_effects() == EFFECTS


async def test_long_call_becomes_task_that_another_server_polls_and_updates(tmp_path, store):
    shop = create_slow_project(tmp_path, store=store)
    async with (
        serve_engine(shop.create_engine()) as first_server,
        serve_engine(shop.create_engine()) as second_server,
        first_server.create_http_client() as first,
        second_server.create_http_client() as second,
    ):
        task = await send_request(first, "tools/call", name="slow_buy")
        assert (task["resultType"], task["status"]) == ("task", "working")
        await complete_task(shop, second, task["taskId"])


async def test_task_is_visible_and_cancellable_only_by_its_caller(tmp_path):
    async def identify_caller(request):
        return Caller(request.headers["authorization"])

    shop = create_slow_project(tmp_path, tools={"slow": {"effect": "read"}})
    async with (
        serve_engine(shop.create_engine(), auth=identify_caller) as server,
        server.create_http_client("ada") as ada_client,
        server.create_http_client("bob") as bob_client,
    ):
        task_id = (await send_request(ada_client, "tools/call", name="slow"))["taskId"]
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            assert (await send_request(bob_client, method, taskId=task_id))["message"] == "There is no such task."
        assert (await bob_client.post(f"/runs/{task_id}/cancel")).status_code == 404
        await send_request(ada_client, "tasks/cancel", taskId=task_id)
        await wait_for_task_status(ada_client, task_id, "cancelled")
        # The task methods also do not let a caller approve a call that it made over REST.
        run_id = (await ada_client.post("/tools/pay", json={"amount": 1})).json()["run_id"]
        assert (await send_request(ada_client, "tasks/get", taskId=run_id))["message"] == "There is no such task."
        assert (await ada_client.post(f"/runs/{run_id}/cancel")).json()["status"] == "cancelled"
    assert shop.read_effects() == ["begun", "cancelled"]


@pytest.mark.full
async def test_two_replicas_share_keys_approvals_rate_limits_and_history(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("TOOLPLAIT_OPERATOR_TOKEN", OPERATOR_TOKEN)
    shop = ShopProject.from_template(tmp_path, store=postgres.create_database(), tools={"add": {"rate": "2/h"}})
    bodies = []

    async def post_reserve(http):
        request_options = {"json": {"item": "cap"}, "headers": {"Idempotency-Key": "k"}}
        bodies.append((await http.post("/tools/reserve", **request_options)).json())

    async with (
        start_http_server(shop) as first_server,
        start_http_server(shop) as second_server,
        first_server.create_http_client() as first,
        second_server.create_http_client() as second,
    ):
        async with anyio.create_task_group() as tasks:
            for http in (first, second) * 4:
                tasks.start_soon(post_reserve, http)
        assert bodies == [bodies[0]] * 8
        for http in (first, second):
            assert (await http.get(f"/runs/{bodies[0]['run_id']}")).json()["value"] == {"reserved": "cap"}
        added = [await http.post("/tools/add", json={"a": 1}) for http in (first, second, first, second)]
        assert [response.status_code for response in added] == [200, 200, 429, 429]
        async with (
            first_server.open_mcp_client(user=ScriptedUser()) as first_client,
            second_server.open_mcp_client(user=ScriptedUser()) as second_client,
        ):
            input_required = await send_call_round(first_client, "buy", {"item": "hat"})
            assert (
                await send_call_round(second_client, "buy", {"item": "hat"}, input_required)
            ).structured_content == {"receipt": "paid 5"}
    assert shop.read_effects() == ["reserve cap", "reserve hat", "pay 5"]


@pytest.mark.full
async def test_worker_runs_detached_call_and_task(tmp_path, postgres):
    shop = create_slow_project(tmp_path, store=postgres.create_database())
    engine = shop.create_engine()
    async with start_http_server(shop) as server, server.create_http_client() as http, engine.store as store:
        queued = await http.post("/tools/total", json={"a": 1, "b": 2, "c": 3}, headers={"Prefer": "respond-async"})
        assert (queued.status_code, queued.json()["value"]) == (202, {"status": "queued"})
        async with await anyio.open_process(
            [TOOLPLAIT, "-c", shop.config_path, "worker"], stdout=None, stderr=None
        ) as worker:
            try:
                await store.history.wait_for(queued.json()["run_id"])
                assert (await http.get(queued.headers["Location"])).json()["value"] == {"total": 6}
                task_id = (await send_request(http, "tools/call", name="slow_buy"))["taskId"]
                await complete_task(shop, http, task_id)
                assert (await store.history.get_run(task_id)).detached
            finally:
                worker.terminate()
