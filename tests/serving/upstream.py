"""An MCP server with the tools, resources and prompts that the conformance suite requests by name."""

import base64
import json
import os

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourceUpdated,
    ToolsListChanged,
)

BYTES = base64.b64encode(b"some bytes").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png", "annotations": {"priority": 0.5}}
WATCHED_URI = "test://watched-resource"
STRING = {"type": "string"}
bus = InMemorySubscriptionBus()
added_tools, added_prompts = [], []


def build_text_block(text):
    return {"type": "text", "text": text}


def build_resource_block(uri, text):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": text}}


def build_object_schema(**properties):
    return {"type": "object", "properties": properties}


def build_titled_choices(keyword):
    return {keyword: [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]}


CONTENT = {
    "test_simple_text": [build_text_block("Some text.")],
    "test_logging_tool": [build_text_block("Nothing was logged.")],
    "test_tool_with_logging": [build_text_block("Nothing was logged.")],
    "test_reconnection": [build_text_block("Still here.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [build_resource_block("test://embedded-resource", "Embedded text.")],
    "test_multiple_content_types": [
        build_text_block("Three kinds:"),
        IMAGE,
        build_resource_block("test://mixed", "More text."),
    ],
}
NAME = ("user_name", "What is your name?", build_object_schema(name=STRING) | {"required": ["name"]})
CONFIRM = ("confirm", "Please confirm", build_object_schema(ok={"type": "boolean"}))
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
DEFAULTS = build_object_schema(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = build_object_schema(
    untitledSingle=OPTIONS,
    titledSingle=STRING | build_titled_choices("oneOf"),
    legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": build_titled_choices("anyOf")},
)
# The elicitation requests that each tool sends, in order: a key, a message and a form.
ELICITATIONS = {
    "test_elicitation": [("user", "Who are you?", build_object_schema(username=STRING, email=STRING))],
    "test_elicitation_sep1034_defaults": [("values", "Check these.", DEFAULTS)],
    "test_elicitation_sep1330_enums": [("choices", "Choose.", ENUMS)],
    "test_streaming_elicitation": [NAME],
    "test_input_required_result_elicitation": [NAME],
    "test_input_required_result_request_state": [CONFIRM],
    "test_input_required_result_tampered_state": [CONFIRM],
    "test_input_required_result_multi_round": [
        ("step1", *NAME[1:]),
        ("step2", "Which colour?", build_object_schema(color=STRING)),
    ],
}
SCHEMAS = {
    "test_elicitation": build_object_schema(message=STRING),
    "test_custom_headers": build_object_schema(region=STRING | {"x-mcp-header": "Region"}) | {"required": ["region"]},
    "json_schema_2020_12_tool": build_object_schema(
        name=STRING, address={"$ref": "#/$defs/address"}, contactMethod=STRING, phone=STRING, email=STRING
    )
    | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", **build_object_schema(street=STRING, city=STRING)}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}
ACTIONS = ["test_error_handling", "test_tool_with_progress", "test_trigger_tool_change", "test_trigger_prompt_change"]
PROMPTS = {
    "test_simple_prompt": lambda: [build_text_block("A plain prompt.")],
    "test_prompt_with_arguments": lambda arg1, arg2: [build_text_block(f"arg1='{arg1}', arg2='{arg2}'")],
    "test_prompt_with_embedded_resource": lambda **arguments: [
        build_resource_block(arguments["resourceUri"], "Read this.")
    ],
    "test_prompt_with_image": lambda: [IMAGE, build_text_block("Describe the image.")],
    "test_input_required_result_prompt": None,
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": {"mimeType": "image/png", "blob": BYTES},
    WATCHED_URI: {"mimeType": "text/plain", "text": "It changes."},
}


def is_current_protocol(context):
    return context.protocol_version >= "2026"


async def elicit_input(context, params, elicitations, build_result):
    """Elicit input by `input_required` rounds (current protocol version) or within the request (legacy)."""
    replies = json.loads(params.request_state or "{}")
    replies |= {key: reply.model_dump(exclude_none=True) for key, reply in (params.input_responses or {}).items()}
    for key, message, form in elicitations:
        if not is_current_protocol(context):
            replies[key] = (await context.session.elicit_form(message, form)).model_dump(exclude_none=True)
        elif key not in replies:
            request = {"method": "elicitation/create", "params": {"message": message, "requestedSchema": form}}
            return {
                "resultType": "input_required",
                "inputRequests": {key: request},
                "requestState": json.dumps(replies),
            }
    return build_result(build_text_block(f"state-ok {json.dumps(replies)}"))


async def send_notification(context, event, send_legacy):
    await (bus.publish(event) if is_current_protocol(context) else send_legacy())


async def list_tools(context, params):
    names = dict.fromkeys([*CONTENT, *ELICITATIONS, *SCHEMAS, *ACTIONS, "touch", "environment", *added_tools])
    return types.ListToolsResult(
        tools=[
            types.Tool(name=name, description=name, input_schema=SCHEMAS.get(name, build_object_schema()))
            for name in names
        ]
    )


async def call_tool(context, params):
    name, session = params.name, context.session
    if name in ELICITATIONS:
        return await elicit_input(
            context, params, ELICITATIONS[name], lambda block: types.CallToolResult(content=[block])
        )
    if name == "test_error_handling":
        return types.CallToolResult(content=[build_text_block("It failed, as asked.")], is_error=True)
    if name == "environment":
        return types.CallToolResult(content=[build_text_block(json.dumps([dict(os.environ), context.params]))])
    if name == "test_tool_with_progress":
        for done in (0, 50, 100):
            await session.report_progress(done, 100)
            await anyio.sleep(0.05)
    elif name == "test_trigger_tool_change":
        added_tools.append(f"added_{len(added_tools)}")
        await send_notification(context, ToolsListChanged(), session.send_tool_list_changed)
    elif name == "test_trigger_prompt_change":
        added_prompts.append(f"added_{len(added_prompts)}")
        await send_notification(context, PromptsListChanged(), session.send_prompt_list_changed)
    elif name == "touch":
        await send_notification(
            context, ResourceUpdated(uri=WATCHED_URI), lambda: session.send_resource_updated(WATCHED_URI)
        )
    return types.CallToolResult(content=CONTENT.get(name, [build_text_block("Done.")]))


async def list_prompts(context, params):
    names = [*PROMPTS, *added_prompts]
    return types.ListPromptsResult(prompts=[types.Prompt(name=name, description=name) for name in names])


async def get_prompt(context, params):
    def build_result(*blocks):
        return types.GetPromptResult(messages=[{"role": "user", "content": block} for block in blocks])

    if PROMPTS[params.name] is None:
        return await elicit_input(
            context, params, [("user_context", "In what context?", build_object_schema(context=STRING))], build_result
        )
    return build_result(*PROMPTS[params.name](**params.arguments or {}))


async def list_resources(context, params):
    return types.ListResourcesResult(
        resources=[types.Resource(uri=uri, name=uri, description=uri) for uri in RESOURCES]
    )


async def list_templates(context, params):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    if params.uri.startswith("test://template/"):
        return types.ReadResourceResult(contents=[{"uri": params.uri, "text": f"Data for {params.uri.split('/')[3]}"}])
    if params.uri not in RESOURCES:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult(contents=[{"uri": params.uri, **RESOURCES[params.uri]}])


async def complete_argument(context, params):
    return types.CompleteResult(completion=types.Completion(values=[f"{params.argument.value}is"]))


async def acknowledge_request(context, params):
    return types.EmptyResult()


async def main():
    server = Server(
        "upstream",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=acknowledge_request,
        on_unsubscribe_resource=acknowledge_request,
        on_subscriptions_listen=ListenHandler(bus),
        on_completion=complete_argument,
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions(True, True, True)))


if __name__ == "__main__":
    anyio.run(main)
