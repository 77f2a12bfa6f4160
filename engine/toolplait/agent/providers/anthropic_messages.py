"""Anthropic's Messages API."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import anthropic

from toolplait.agent.model import (
    IncompleteResponseError,
    ModelToolDefinition,
    Prompt,
    TokenCounts,
    ToolResult,
    Transcript,
    Turn,
    TurnStopReason,
)
from toolplait.agent.providers.provider import PLACEHOLDER_API_KEY, ModelProvider, get_tls_context
from toolplait.agent.providers.retransmission import find_duplicates, join_arguments
from toolplait.agent.providers.stream_accumulator import (
    JSONPayload,
    StreamAccumulator,
    build_incomplete_error,
    extract_error_message,
    generate_call_id,
    parse_tool_call,
)
from toolplait.agent.schemas import build_function_schema, build_strict_schema, normalize_schema
from toolplait.config.agent import AgentSection
from toolplait.core.errors import ConfigError

logger = logging.getLogger("toolplait")

_CACHE_CONTROL = {"type": "ephemeral"}
_CODE_EXECUTION = "code_execution_20260120"
# The limits across all strict tools of a request: tools, optional arguments, and arguments with union types.
_STRICT_LIMITS = (20, 24, 16)
_EXTENDED_STRICT_LIMITS = (256, 1 << 30, 1 << 30)
_EXTENDED_STRICT_MODELS = ("claude-opus-5-6", "claude-sonnet-5-6")
_STOP_REASONS: dict[str, TurnStopReason] = {
    "end_turn": "done",
    "tool_use": "done",
    "stop_sequence": "done",
    "pause_turn": "paused",
    "compaction": "paused",
    "max_tokens": "cut_off",
    "refusal": "refused",
    "model_context_window_exceeded": "context_full",
}


class AnthropicProvider(ModelProvider):
    """The provider for `anthropic:` models."""

    sdk = anthropic
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"
    counted_fields = frozenset({"model", "system", "tools", "messages", "thinking", "output_config"})
    key_variable = "ANTHROPIC_API_KEY"
    base_url_variable = "ANTHROPIC_BASE_URL"
    vendor_host = "api.anthropic.com"
    price_provider_id = "anthropic"
    # Includes thinking tokens.
    default_output_limit = 32_000

    def __init__(self, name: str, settings: AgentSection) -> None:
        super().__init__(name, settings)
        self.defers_tools = settings.defer_tools

    def create_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        custom_url = options["base_url"] or os.environ.get(self.base_url_variable)
        if custom_url and not (os.environ.get(self.key_variable) or os.environ.get("ANTHROPIC_AUTH_TOKEN")):
            options["api_key"] = options["api_key"] or PLACEHOLDER_API_KEY
        http_client = anthropic.DefaultAsyncHttpxClient(verify=get_tls_context())
        try:
            # The loop's events are traced, so the SDK's own spans would count each turn twice.
            client = anthropic.AsyncAnthropic(**options, http_client=http_client, open_telemetry=False)
        except anthropic.AnthropicError as error:
            raise ConfigError(f"{self.build_missing_key_error()} SDK error: {error}") from None
        if not (client.api_key or client.auth_token or client.credentials):
            raise self.build_missing_key_error()
        return client

    def build_fixed_fields(self, transcript: Transcript) -> JSONPayload:
        # This cache breakpoint covers the tools and the system prompt, which other conversations share.
        fields: JSONPayload = {"system": [{"type": "text", "text": transcript.system, "cache_control": _CACHE_CONTROL}]}
        if transcript.tools:
            fields["tools"] = self._build_tools(transcript.tools)
        return fields

    def _build_tools(self, definitions: Sequence[ModelToolDefinition]) -> list[JSONPayload]:
        limits = _EXTENDED_STRICT_LIMITS if self.model_id.startswith(_EXTENDED_STRICT_MODELS) else _STRICT_LIMITS
        remaining = list(limits)
        tools = []
        for definition in definitions:
            # A tool cannot be both strict and callable from code.
            tool = build_function_schema(
                replace(definition, strict=False) if definition.from_code else definition, "anthropic"
            )
            if "strict" in tool:
                new_remaining = [
                    available - required
                    for available, required in zip(
                        remaining, (1, *_count_strict_fields(tool["input_schema"])), strict=True
                    )
                ]
                if min(new_remaining) >= 0:
                    remaining = new_remaining
                else:
                    logger.warning("%s is not strict: %s accepts no more strict tools", definition.name, self.name)
                    tool = build_function_schema(replace(definition, strict=False), "anthropic")
            if definition.deferred:
                tool["defer_loading"] = True
            if definition.from_code:
                tool["allowed_callers"] = ["direct", _CODE_EXECUTION]
            tools.append(tool)
        if any(definition.from_code for definition in definitions):
            tools.append({"type": _CODE_EXECUTION, "name": "code_execution"})
        return tools

    def build_turn_fields(self, transcript: Transcript) -> JSONPayload:
        # The request-level cache breakpoint follows the last block, so no earlier message has to change.
        fields: JSONPayload = {"max_tokens": self.get_output_limit(transcript), "cache_control": _CACHE_CONTROL}
        output: JSONPayload = {}
        if (effort := self.settings.effort) == "none":
            fields["thinking"] = {"type": "disabled"}
        elif effort is not None:
            fields["thinking"] = {"type": "adaptive"}
            output["effort"] = "low" if effort == "minimal" else effort
        if transcript.output_schema and (
            schema := build_strict_schema(normalize_schema(transcript.output_schema), "anthropic")
        ):
            output["format"] = {"type": "json_schema", "schema": schema}
        if output:
            fields["output_config"] = output
        if self.settings.provider_code and (container := _find_container_id(transcript)):
            fields["container"] = container
        return fields

    def build_message_items(self, message: Prompt | Turn) -> Sequence[JSONPayload]:
        text = [{"type": "text", "text": message.text}] if message.text else []
        if isinstance(message, Prompt):
            return [{"role": "user", "content": [*map(_build_result_block, message.results), *text]}]
        if message.native is not None:
            content = message.native["content"]
        else:
            tool_uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.calls]
            content = [*text, *tool_uses]
        return [{"role": "assistant", "content": content}] if content else []

    def create_accumulator(self, transcript: Transcript, on_text: Callable[[str], None]) -> StreamAccumulator:
        return _MessageAccumulator(on_text)


def _count_strict_fields(schema: JSONPayload) -> tuple[int, int]:
    """Return the number of optional fields and the number of union-typed fields in `schema`."""
    optional = unions = 0
    stack = [schema]
    while stack:
        subschema = stack.pop()
        optional += len(subschema.get("properties", ())) - len(subschema.get("required", ()))
        unions += "anyOf" in subschema or isinstance(subschema.get("type"), list)
        stack += [
            *subschema.get("properties", {}).values(),
            *subschema.get("anyOf", ()),
            *filter(None, [subschema.get("items")]),
        ]
    return optional, unions


def _find_container_id(transcript: Transcript) -> str | None:
    """Return the latest container id of the current task. A container from an earlier task may have expired."""
    for message in reversed(transcript.messages):
        if isinstance(message, Turn):
            if message.native is None or not (message.calls or message.stop == "paused"):
                return None
            if message.native["container"]:
                return str(message.native["container"])
    return None


def _build_result_block(result: ToolResult) -> JSONPayload:
    content: str | list[JSONPayload] = result.text
    if result.loads:
        # The API rejects tool references mixed with other content.
        content = [{"type": "tool_reference", "tool_name": name} for name in result.loads]
    elif result.images:
        sources = [{"type": "base64", "media_type": image.media_type, "data": image.base64} for image in result.images]
        content = [{"type": "text", "text": result.text}, *({"type": "image", "source": image} for image in sources)]
    block = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return {**block, "is_error": True} if result.is_error else block


class _MessageAccumulator(StreamAccumulator):
    """Assembles a turn from Messages API events."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._message: JSONPayload = {}
        self._usage: JSONPayload = {}
        self._blocks: dict[int, JSONPayload] = {}
        # The chunks of each block's text, thinking, signature or input.
        self._chunks: dict[tuple[int, str], list[str]] = {}

    def add_complete_response(self, reply: JSONPayload) -> None:
        self._update_message(reply, reply.get("usage"))
        for index, block in enumerate(reply["content"]):
            self._start_block(index, block)

    def add_event(self, event: JSONPayload) -> None:
        match event.get("type", "error"):
            case "content_block_delta":
                self._extend_block(event["index"], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "message_start":
                self.add_complete_response({"content": []} | event["message"])
            case "message_delta":
                self._update_message(event["delta"], event.get("usage"))
            case "error":
                raise IncompleteResponseError(extract_error_message(event))

    def _update_message(self, fields: JSONPayload, usage: JSONPayload | None) -> None:
        self._message |= {key: value for key, value in fields.items() if value is not None}
        self._usage |= {key: value for key, value in (usage or {}).items() if value is not None}

    def _start_block(self, index: int, block: JSONPayload) -> None:
        if (previous := self._blocks.get(index)) and previous.get("input") and previous.get("id") == block.get("id"):
            # A repeated start must not replace the arguments with a placeholder.
            block["input"] = block.get("input") or previous["input"]
        self._blocks[index] = block
        if block["type"] == "text":
            self._emit_text(block.get("text"))

    def _extend_block(self, index: int, delta: JSONPayload) -> None:
        if "citation" in delta:
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), delta["citation"]]
        for key, chunk in delta.items():
            if key != "type" and isinstance(chunk, str):
                self._chunks.setdefault((index, key), []).append(chunk)
        self._emit_text(delta.get("text"))

    def _remove_duplicate_calls(self, inputs: dict[int, str]) -> None:
        calls = {
            index: (
                block.get("id") or None,
                parse_tool_call("", block.get("name") or "", inputs.get(index) or block.get("input")),
            )
            for index, block in self._blocks.items()
            if block["type"] == "tool_use"
        }
        indexes = list(calls)
        for position in find_duplicates(list(calls.values())):
            del self._blocks[indexes[position]]

    def build_turn(self) -> Turn:
        reason = self._message.get("stop_reason")
        if reason is None or reason == "server_timeout":
            raise build_incomplete_error()
        inputs = {}
        for (index, key), chunks in self._chunks.items():
            if key == "partial_json":
                if (arguments := join_arguments(chunks)) != "{}":
                    inputs[index] = arguments
            else:
                prefix = "" if key == "signature" else self._blocks[index].get(key) or ""
                self._blocks[index][key] = prefix + "".join(chunks)
        self._remove_duplicate_calls(inputs)
        calls = {}
        for index, block in self._blocks.items():
            if block["type"].endswith("tool_use"):
                if not block.get("id") or block["id"] in calls:
                    block["id"] = generate_call_id()
                block["name"] = block.get("name") or "unnamed"
                from_code = (block.get("caller") or {}).get("type", "direct") != "direct"
                call = parse_tool_call(
                    block["id"], block["name"], inputs.get(index) or block.get("input"), from_code=from_code
                )
                block["input"] = call.arguments
                if block["type"] == "tool_use":
                    calls[call.id] = call
        # The API emits empty text blocks but rejects them in a request.
        content = [block for block in self._blocks.values() if block["type"] != "text" or block["text"].strip()]
        cache_read, cache_write = (self._usage.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
        return Turn(
            text="".join(self._text) or self._message.get("stop_details", {}).get("explanation") or "",
            calls=tuple(calls.values()),
            stop=_STOP_REASONS.get(reason, "malformed"),
            tokens=TokenCounts(
                self._usage.get("input_tokens", 0) + cache_read + cache_write,
                self._usage.get("output_tokens", 0),
                cache_read,
                cache_write,
            ),
            model=self._message.get("model", ""),
            finish_reason=reason,
            native={"content": content, "container": self._message.get("container", {}).get("id")},
        )
