"""Resources, prompts and notifications of upstream servers and skills, for each pair of client and upstream protocol
versions.
"""

import json
import sys

import anyio
import pytest
from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.server.subscriptions import PromptsListChanged, ResourceUpdated
from mcp_types import PromptReference, ResourceUpdatedNotification
from toolplait import Caller
from toolplait.engine.engine import get_runtime

from tests.serving import upstream
from tests.serving.server_harness import (
    CURRENT_PROTOCOL,
    TEST_DIRECTORY,
    TOKEN,
    ScriptedUser,
    ShopProject,
    get_text,
    parametrize_protocols,
    serve_engine,
)


def create_gateway_engine(directory, protocol="auto"):
    server = {"command": sys.executable, "args": [str(TEST_DIRECTORY / "upstream.py")], "protocol": protocol}
    return ShopProject.from_template(
        directory, mcpServers={"up": server}, serve={"mode": "loop"}, workflows=[]
    ).create_engine()


@pytest.fixture(scope="module", params=[pytest.param("legacy", marks=pytest.mark.full), "modern"])
async def gateway(request, tmp_path_factory):
    async with serve_engine(create_gateway_engine(tmp_path_factory.mktemp("shop"), request.param)) as gateway:
        yield gateway


@parametrize_protocols
async def test_resources_prompts_and_completions_pass_through(gateway, protocol_version):
    async with gateway.open_mcp_client(protocol_version) as client:
        assert [item.uri for item in (await client.list_resources()).resources] == list(upstream.RESOURCES)
        assert len((await client.list_resource_templates()).resource_templates) == 1
        assert (await client.read_resource("test://static-binary")).contents[0].blob == upstream.BYTES
        assert (await client.read_resource("test://template/7/data")).contents[0].text == "Data for 7"
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("test://nothing")
        assert "up_test_simple_prompt" in [item.name for item in (await client.list_prompts()).prompts]
        prompt = await client.get_prompt("up_test_prompt_with_arguments", {"arg1": "a", "arg2": "b"})
        assert prompt.messages[0].content.text == "arg1='a', arg2='b'"
        reference = PromptReference(type="ref/prompt", name="up_test_simple_prompt")
        assert (await client.complete(reference, {"name": "city", "value": "par"})).completion.values == ["paris"]


@parametrize_protocols
async def test_an_upstreams_blocks_arrive_unchanged(gateway, protocol_version):
    async with gateway.open_mcp_client(protocol_version) as client:
        result = await client.call_tool("up_test_multiple_content_types")
    blocks = [block.model_dump(by_alias=True, exclude_none=True) for block in result.content]
    assert blocks == upstream.CONTENT["test_multiple_content_types"]


@parametrize_protocols
async def test_upstream_elicitation_is_relayed_to_user(gateway, protocol_version):
    user = ScriptedUser({"name": "Ada"}, {"color": "teal"}, {"context": "sums"}, "decline")
    async with gateway.open_mcp_client(protocol_version, user=user) as client:
        answered = get_text(await client.call_tool("up_test_input_required_result_multi_round"))
        prompt = await client.get_prompt("up_test_input_required_result_prompt")
        declined = get_text(await client.call_tool("up_test_input_required_result_elicitation"))
    assert "Ada" in answered and "teal" in answered and "What is your name?" in user.requests[0].message
    assert "sums" in prompt.messages[0].content.text
    assert "decline" in declined


async def test_current_protocol_client_is_notified_of_prompt_and_resource_changes(gateway):
    async with (
        gateway.open_mcp_client(CURRENT_PROTOCOL) as client,
        client.listen(prompts_list_changed=True, resource_subscriptions=[upstream.WATCHED_URI]) as changes,
    ):
        events = aiter(changes)
        await client.call_tool("up_test_trigger_prompt_change")
        assert await anext(events) == PromptsListChanged()
        assert "up_added_0" in [item.name for item in (await client.list_prompts()).prompts]
        await client.call_tool("up_touch")
        assert await anext(events) == ResourceUpdated(uri=upstream.WATCHED_URI)


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
async def test_legacy_client_is_notified_of_subscribed_resource_update(gateway):
    notified = anyio.Event()

    async def on_message(message):
        if isinstance(message, ResourceUpdatedNotification):
            notified.set()

    async with gateway.open_mcp_client("legacy", message_handler=on_message) as client:
        await client.subscribe_resource(upstream.WATCHED_URI)
        # The client's event stream opens asynchronously.
        while not notified.is_set():
            await client.call_tool("up_touch")
        await client.unsubscribe_resource(upstream.WATCHED_URI)


async def test_a_callers_token_never_reaches_an_upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLPLAIT_TOKEN", TOKEN)
    async with serve_engine(create_gateway_engine(tmp_path)) as gateway, gateway.open_mcp_client() as client:
        upstream_environment = get_text(await client.call_tool("up_environment", meta={"token": TOKEN}))
    assert "PATH" in json.loads(upstream_environment)[0] and TOKEN not in upstream_environment


async def test_scopes_cover_resources_and_prompts(tmp_path):
    async def get_restricted_caller(_):
        return Caller("narrow", ("up_touch", "up_test_simple_prompt"))

    async with (
        serve_engine(create_gateway_engine(tmp_path), auth=get_restricted_caller) as gateway,
        gateway.open_mcp_client() as client,
    ):
        assert (await client.list_resources()).resources == []
        assert [item.name for item in (await client.list_prompts()).prompts] == ["up_test_simple_prompt"]
        with pytest.raises(MCPError, match="no such resource"):
            await client.read_resource("test://static-text")
        with pytest.raises(MCPError, match="no prompt"):
            await client.get_prompt("up_test_prompt_with_image")


@parametrize_protocols
async def test_approved_skills_are_published_through_the_extension(tmp_path, protocol_version):
    engine = ShopProject.from_template(tmp_path, skills="skills", workflows=[]).create_engine()
    next(source for source in get_runtime(engine).sources if source.name == "skills").approve("refunds")
    mode = "auto" if protocol_version == CURRENT_PROTOCOL else protocol_version
    async with (
        serve_engine(engine) as gateway,
        gateway.open_mcp_client(mode, extensions=[SkillsClientExtension()]) as client,
    ):
        resource_listing = await client.list_resources()
        skill = await client.read_resource("skill://refunds/SKILL.md")
        if protocol_version == CURRENT_PROTOCOL:
            assert [item.name for item in (await client.extension(SkillsClientExtension).list_skills()).skills] == [
                "refunds"
            ]
    assert {item.name for item in resource_listing.resources} == {"refunds", "refunds/references/policy.md"}
    assert "Find the order first." in skill.contents[0].text
