"""Request validation of the provider APIs, derived from their documentation, SDK types and user reports."""

import json
import re

import jsonschema_rs
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_STRICT_UNSUPPORTED_KEYWORDS = {"minimum", "maximum", "minLength", "maxLength", "oneOf", "allOf", "default", "not"}


class InvalidRequestError(Exception):
    pass


def require_condition(condition, message):
    if not condition:
        raise InvalidRequestError(message)


def _iterate_subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        children = [schema.get("items"), schema.get("additionalProperties")]
        children += [child for key in ("anyOf", "oneOf", "allOf") for child in schema.get(key, ())]
        children += [child for key in ("properties", "$defs", "definitions") for child in schema.get(key, {}).values()]
        for child in children:
            yield from _iterate_subschemas(child)


def check_schema(name, schema, *, strict, openai):
    require_condition(_NAME.fullmatch(name), f"{name}: not a valid name")
    require_condition(jsonschema_rs.meta.is_valid(schema), f"{name}: not valid under draft 2020-12")
    require_condition(schema.get("type") == "object" and "properties" in schema, f"{name}: the root must be an object")
    require_condition(
        not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, f"{name}: a combinator at the root"
    )
    require_condition(
        openai or all(re.fullmatch(r"[\w.-]{1,64}", key) for key in schema["properties"]), f"{name}: a bad key"
    )
    for subschema in _iterate_subschemas(schema):
        require_condition(
            not openai or subschema.get("type") != "array" or "items" in subschema, f"{name}: an array with no items"
        )
        if strict:
            require_condition(subschema.keys() & {"type", "anyOf"}, f"{name}: strict needs a type")
            require_condition(
                not subschema.keys() & _STRICT_UNSUPPORTED_KEYWORDS, f"{name}: a keyword is unsupported in strict mode"
            )
        if strict and subschema.get("type") == "object":
            require_condition(subschema.get("additionalProperties") is False, f"{name}: strict needs closed objects")
            require_condition(
                not openai or set(subschema["required"]) == set(subschema["properties"]),
                f"{name}: all must be required",
            )


def _check_fields(body, params):
    require_condition(body.keys() <= params.__annotations__.keys(), f"unknown fields among {list(body)}")
    require_condition(body.get("tool_choice", "auto") in ("auto", "none"), "tool_choice cannot be forced")
    require_condition(body.get("tools") != [], "tools cannot be empty")
    names = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    require_condition(len(names) == len(set(names)), "tool names must be unique")


def check_messages(body, thinking_by_signature):
    _check_fields(body, MessageCreateParamsStreaming)
    require_condition(body["max_tokens"] > 0, "max_tokens is required")
    require_condition(json.dumps(body).count('"cache_control"') <= 4, "at most 4 cache marks")
    tools = {tool["name"]: tool for tool in body.get("tools", ())}
    require_condition(
        not tools or not all(tool.get("defer_loading") for tool in tools.values()), "all tools are deferred"
    )
    max_strict_tools = 256 if body["model"].endswith("5-6") else 20
    require_condition(sum("strict" in tool for tool in tools.values()) <= max_strict_tools, "too many strict tools")
    for name, tool in tools.items():
        if "type" not in tool:
            check_schema(name, tool["input_schema"], strict=tool.get("strict"), openai=False)
        require_condition(
            not (tool.get("defer_loading") and "cache_control" in tool), "a deferred tool has a cache mark"
        )
        if callers := set(tool.get("allowed_callers", ())) - {"direct"}:
            require_condition(
                callers == {tools.get("code_execution", {}).get("type")}, "code execution is not declared"
            )
            require_condition("strict" not in tool, "a strict tool cannot be called from code")
    if output_format := body.get("output_config", {}).get("format"):
        check_schema("format", output_format["schema"], strict=True, openai=False)
    tool_uses = []
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        require_condition(blocks, "content cannot be empty")
        require_condition(
            all(block["text"].strip() for block in blocks if block["type"] == "text"), "text cannot be blank"
        )
        results = [block for block in blocks if block["type"] == "tool_result"]
        require_condition(
            [block["tool_use_id"] for block in results] == [block["id"] for block in tool_uses],
            "each use needs a result",
        )
        require_condition(blocks[: len(results)] == results, "results must come first")
        if any(block.get("caller", {}).get("type", "direct") != "direct" for block in tool_uses):
            require_condition(blocks == results, "only results may answer a program")
            require_condition("container" in body or index < len(body["messages"]) - 1, "the container is required")
        for result in results:
            _check_result(result, tools)
        tool_uses = [block for block in blocks if block["type"] == "tool_use"]
        require_condition(all(isinstance(block["input"], dict) for block in tool_uses), "input must be an object")
        if blocks[0]["type"] == "thinking":
            require_condition(blocks[0]["signature"] in thinking_by_signature, "invalid signature")
            original_request, thinking = thinking_by_signature[blocks[0]["signature"]]
            require_condition(
                blocks[0]["thinking"] == thinking and blocks[1]["type"] == "redacted_thinking", "thinking changed"
            )
            is_prefix_unchanged = all(body.get(key) == original_request.get(key) for key in ("system", "tools"))
            require_condition(
                is_prefix_unchanged and body["messages"][:index] == original_request["messages"],
                "the content before a thinking block changed",
            )
    require_condition(not tool_uses, "each use needs a result")


def _check_result(result, tools):
    require_condition(result["content"], "a result cannot be empty")
    blocks = [] if isinstance(result["content"], str) else result["content"]
    kinds = {block["type"] for block in blocks}
    require_condition("tool_reference" not in kinds or len(kinds) == 1, "references cannot be mixed with other content")
    require_condition(not result.get("is_error") or kinds <= {"text"}, "an error result must contain only text")
    for block in blocks:
        require_condition(
            block["type"] != "tool_reference" or block["tool_name"] in tools, "a reference to an unknown tool"
        )
        require_condition(block["type"] != "text" or block["text"].strip(), "text cannot be blank")
        if block["type"] == "image":
            require_condition(
                block["source"]["media_type"][6:] in ("png", "jpeg", "gif", "webp"), "an unknown image type"
            )


def check_responses(body, thinking_by_signature):
    _check_fields(body, ResponseCreateParamsStreaming)
    for tool in body.get("tools", ()):
        require_condition(isinstance(tool.get("strict"), bool), "strict must be an explicit boolean")
        check_schema(tool["name"], tool["parameters"], strict=tool["strict"], openai=True)
    if output_format := body.get("text", {}).get("format"):
        check_schema(output_format["name"], output_format["schema"], strict=output_format["strict"], openai=True)
    items = body["input"]
    calls, outputs = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    require_condition(calls == outputs, "each call needs an output")
    for item, next_item in zip(items, [*items[1:], {"role": "user"}], strict=True):
        require_condition(
            item.get("type") != "function_call" or _NAME.fullmatch(item["name"]), "a call with a bad name"
        )
        if item.get("type") == "reasoning":
            require_condition(item.get("encrypted_content") in thinking_by_signature, "reasoning was not stored")
            require_condition(next_item.get("role") != "user", "reasoning lacks the item that follows it")


def check_chat(body, thinking_by_signature):
    _check_fields(body, CompletionCreateParamsStreaming)
    require_condition(len(body.get("tools", ())) <= 128, "at most 128 tools")
    for function in (tool["function"] for tool in body.get("tools", ())):
        check_schema(function["name"], function["parameters"], strict=function.get("strict"), openai=True)
    if output_format := body.get("response_format", {}).get("json_schema"):
        check_schema(output_format["name"], output_format["schema"], strict=output_format["strict"], openai=True)
    pending_call_ids = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require_condition(pending_call_ids[:1] == [message["tool_call_id"]], "a tool message answers no call")
            require_condition(isinstance(message["content"], str), "a tool message must contain only text")
            pending_call_ids.pop(0)
            continue
        require_condition(not pending_call_ids, "each call needs a tool message")
        require_condition(message["content"] or message.get("tool_calls"), "a message cannot be empty")
        pending_call_ids = [call["id"] for call in message.get("tool_calls", ())]
        require_condition(
            all(pending_call_ids) and len(set(pending_call_ids)) == len(pending_call_ids), "each call needs a unique id"
        )
        for call in message.get("tool_calls", ()):
            require_condition(
                jsonschema_rs.is_valid({"type": "object"}, _parse_json(call["function"]["arguments"])), "bad arguments"
            )
            require_condition(_NAME.fullmatch(call["function"]["name"]), "a call with a bad name")
    require_condition(not pending_call_ids, "each call needs a tool message")


def _parse_json(text):
    try:
        return json.loads(text)
    except ValueError:
        return None
