"""Approval by elicitation in both protocol versions, with effects counted by the tools."""

import anyio
import pytest
from mcp import MCPError
from mcp_types import ElicitResult
from toolplait import Context, Engine, tool

from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    OPERATOR_TOKEN,
    ScriptedUser,
    ShopProject,
    get_error_code,
    get_text,
    parametrize_protocols,
    serve_engine,
    start_http_server,
)

PROGRAM = {"code": 'await reserve(item="hat")\nfirst = await pay(amount=1)\n[first, await buy(item="cap")]'}
PROGRAM_EFFECTS = ["reserve hat", "pay 1", "reserve cap", "pay 5"]


async def send_call_round(client, name, arguments, input_required=None, action="accept", content=None, **options):
    """Send one request in the current protocol version, answering the input requests of `input_required`."""
    if input_required is not None:
        answers = dict.fromkeys(input_required.input_requests, ElicitResult(action=action, content=content))
        options = {"input_responses": answers, "request_state": input_required.request_state} | options
    return await client.session.call_tool(name, arguments, allow_input_required=True, **options)


@parametrize_protocols
async def test_approval_request_shows_exact_call_each_time(shop, protocol_version):
    user = ScriptedUser("accept", "decline", "cancel")
    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, user=user) as client,
    ):
        codes = [get_error_code(await client.call_tool("pay", {"amount": 70})) for _ in range(3)]
    assert codes == [None, "denied", "approval_required"]
    assert all("pay" in request.message and '"amount": 70' in request.message for request in user.requests)
    assert shop.read_effects() == ["pay 70"]


@parametrize_protocols
async def test_nested_workflow_elicitation_repeats_no_effects(shop, protocol_version):
    user = ScriptedUser({"item": "hat"}, "accept")
    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, user=user) as client,
    ):
        result = await client.call_tool("gift")
    assert result.structured_content == {"receipt": "paid 5"}
    assert list(user.requests[0].requested_schema["properties"]) == ["item"]
    assert shop.read_effects() == ["reserve hat", "pay 5"]


@parametrize_protocols
async def test_nested_program_elicitation_repeats_no_effects(code_shop, protocol_version):
    async with (
        serve_engine(code_shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, user=ScriptedUser()) as client,
    ):
        result = await client.call_tool("run_code", PROGRAM)
    assert result.structured_content["result"] == ["paid 1", {"receipt": "paid 5"}]
    assert code_shop.read_effects() == PROGRAM_EFFECTS


@parametrize_protocols
async def test_nested_destructive_tool_requests_approval_once_per_run(code_shop, protocol_version):
    user = ScriptedUser("accept", "decline")
    program = {"code": 'await discard(item="b")\nawait discard(item="c")'}
    async with (
        serve_engine(code_shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, user=user) as client,
    ):
        await client.call_tool("discard", {"item": "a"})
        assert not user.requests
        assert get_error_code(await client.call_tool("run_code", program)) is None
        assert get_error_code(await client.call_tool("run_code", program)) == "denied"
    assert code_shop.read_effects() == ["discard a", "discard b", "discard c"]


@parametrize_protocols
async def test_engine_without_store_supports_elicitation(protocol_version):
    effects = []

    @tool(approve=True)
    async def greet(context: Context) -> str:
        effects.append("began")
        return (
            await context.ask("Who?", form={"type": "object", "properties": {"name": {"type": "string"}}})
        ).unwrap()["name"]

    async with (
        serve_engine(Engine(greet)) as server,
        server.open_mcp_client(protocol_version, user=ScriptedUser("accept", {"name": "Ada"})) as client,
    ):
        assert get_text(await client.call_tool("greet")) == "Ada"
    assert effects == ["began"]


@parametrize_protocols
async def test_client_without_elicitation_gets_approval_required(shop, protocol_version):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(protocol_version) as client:
        result = await client.call_tool("buy", {"item": "hat"})
    assert get_error_code(result) == "approval_required"
    assert f"toolplait approve {result.meta['toolplait/run-id']}" in get_text(result)
    assert shop.read_effects() == ["reserve hat"]


@parametrize_protocols
async def test_disabled_elicitation_returns_approval_required(shop, protocol_version):
    async with (
        serve_engine(shop.create_engine(), elicit=False) as server,
        server.open_mcp_client(protocol_version, user=ScriptedUser()) as client,
    ):
        assert get_error_code(await client.call_tool("pay", {"amount": 1})) == "approval_required"
    assert shop.read_effects() == []


async def test_disabled_elicitation_ignores_response_to_earlier_request(shop):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        input_required = await send_call_round(client, "pay", {"amount": 1})
    async with (
        serve_engine(shop.create_engine(), elicit=False) as server,
        server.open_mcp_client(user=ScriptedUser()) as client,
    ):
        assert (
            get_error_code(await send_call_round(client, "pay", {"amount": 1}, input_required)) == "approval_required"
        )
    assert shop.read_effects() == []


async def test_response_requires_matching_request_state_and_applies_once(shop):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        input_required = await send_call_round(client, "pay", {"amount": 1})
        without_state = await send_call_round(client, "pay", {"amount": 1}, input_required, request_state=None)
        assert without_state.result_type == "input_required"
        for arguments, state in [
            ({"amount": 999}, input_required.request_state),
            ({"amount": 1}, input_required.request_state[:-4] + "AAAA"),
        ]:
            with pytest.raises(MCPError, match="requestState"):
                await send_call_round(client, "pay", arguments, input_required, request_state=state)
        assert shop.read_effects() == []
        first, replayed = [await send_call_round(client, "pay", {"amount": 1}, input_required) for _ in range(2)]
        assert get_text(first) == get_text(replayed) == "paid 1"
        assert (await send_call_round(client, "pay", {"amount": 1})).result_type == "input_required"
    assert shop.read_effects() == ["pay 1"]


async def test_declined_approval_cannot_be_accepted_later(shop):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        input_required = await send_call_round(client, "pay", {"amount": 1})
        for action in ("decline", "accept"):
            assert (
                get_error_code(await send_call_round(client, "pay", {"amount": 1}, input_required, action)) == "denied"
            )
    assert shop.read_effects() == []


async def test_invalid_form_is_requested_again_with_validation_error(shop):
    user = ScriptedUser({"item": 7}, {"item": "hat"}, "accept")
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=user) as client:
        assert get_error_code(await client.call_tool("gift")) is None
    assert "7 is not of type" in user.requests[1].message


async def test_workflow_approval_survives_server_restart(shop):
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        input_required = await send_call_round(client, "buy", {"item": "hat"})
    async with serve_engine(shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        result = await send_call_round(client, "buy", {"item": "hat"}, input_required)
    assert result.structured_content == {"receipt": "paid 5"}
    assert shop.read_effects() == ["reserve hat", "pay 5"]


@pytest.mark.full
async def test_suspended_program_is_answered_through_another_process(code_shop):
    async with (
        start_http_server(code_shop) as owner_server,
        serve_engine(code_shop.create_engine()) as other_server,
        owner_server.open_mcp_client(user=ScriptedUser()) as first,
        other_server.open_mcp_client(user=ScriptedUser()) as second,
    ):
        result = await send_call_round(first, "run_code", PROGRAM)
        for _ in range(2):
            result = await send_call_round(second, "run_code", PROGRAM, result)
    assert result.structured_content["result"] == ["paid 1", {"receipt": "paid 5"}]
    assert code_shop.read_effects() == PROGRAM_EFFECTS


async def test_retry_with_same_key_returns_pending_input_request(code_shop):
    meta = {"toolplait/idempotency-key": "k"}
    async with serve_engine(code_shop.create_engine()) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        await send_call_round(client, "run_code", PROGRAM, meta=meta)
        assert get_error_code(await client.call_tool("run_code", PROGRAM, meta=meta)) is None
    assert code_shop.read_effects() == PROGRAM_EFFECTS


async def test_unanswered_program_is_cancelled_after_answer_wait(code_shop):
    engine = code_shop.create_engine()
    async with serve_engine(engine, answer_wait=0.05) as server, server.open_mcp_client(user=ScriptedUser()) as client:
        input_required = await send_call_round(client, "run_code", PROGRAM)
        (run,) = await engine.store.history.list_runs()
        await engine.store.history.wait_for(run.id)
        late_result = await send_call_round(client, "run_code", PROGRAM, input_required)
    assert late_result.is_error and "reserve" in get_text(late_result)
    assert code_shop.read_effects() == ["reserve hat"]


@parametrize_protocols
async def test_approval_wait_is_excluded_from_timeout(tmp_path, protocol_version):
    async def accept_after_delay(*_):
        await anyio.sleep(1.2)
        return ElicitResult(action="accept")

    shop = ShopProject.from_template(tmp_path, tools={"buy": {"timeout": "1s"}})
    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client(protocol_version, user=accept_after_delay) as client,
    ):
        assert get_error_code(await client.call_tool("buy", {"item": "hat"})) is None


async def test_only_operator_approves_out_of_band_and_workflow_resumes(shop):
    engine = shop.create_engine()
    async with (
        serve_engine(engine) as server,
        server.create_http_client() as caller,
        server.create_http_client(OPERATOR_TOKEN) as operator,
    ):
        run_id = (await caller.post("/tools/buy", json={"item": "hat"})).json()["run_id"]
        (approval,) = (await operator.get("/approvals")).json()
        assert (approval["run_id"], approval["tool"], approval["arguments"]) == (run_id, "pay", {"amount": 5})
        route = f"/approvals/{approval['id']}"
        assert (await caller.get("/approvals")).status_code == 403
        assert (await caller.post(route, json={"answer": True})).status_code == 403
        assert (await operator.post("/tools/add", json={"a": 1})).status_code == 403
        assert (await operator.post(route, json={"answer": "yes"})).status_code == 422
        assert shop.read_effects() == ["reserve hat"]
        assert (await operator.post(route, json={"answer": True})).status_code == 200
        assert (await operator.post(route, json={"answer": False})).status_code in (404, 409)
        await shop.wait_for_effect("pay 5")
        await engine.store.history.wait_for(run_id)
        run = (await caller.get(f"/runs/{run_id}")).json()
    assert (run["status"], run["value"]) == ("ok", {"receipt": "paid 5"})


async def test_operator_approval_of_single_call_is_consumed_once(shop):
    async with (
        serve_engine(shop.create_engine()) as server,
        server.open_mcp_client(CURRENT_PROTOCOL) as client,
        server.create_http_client(OPERATOR_TOKEN) as operator,
    ):
        await client.call_tool("pay", {"amount": 3})
        (approval,) = (await operator.get("/approvals")).json()
        await operator.post(f"/approvals/{approval['id']}", json={"answer": True})
        codes = [get_error_code(await client.call_tool("pay", {"amount": 3})) for _ in range(2)]
    assert codes == [None, "approval_required"]
    assert shop.read_effects() == ["pay 3"]
