"""Convert an MCP server's tool definitions and results to toolplait's types."""

from collections.abc import Callable
from typing import Any

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.validation import compile_schema

from toolplait.calls.source import SourceProblem
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.core.results import Block, Reply
from toolplait.core.tool_settings import Effect, ResultType
from toolplait.sources.mcp.list_detection import ListDetector
from toolplait.sources.pins.lockfile import Definition, Definitions
from toolplait.sources.result_types import get_argument_names, is_content_reader
from toolplait.transport.jsonrpc import Json
from toolplait.transport.result_decoding import (
    MalformedResponseError,
    check_reported_error,
    decode_text,
    parse_json_container,
)

_ANNOTATION_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_TEXT_FIELDS = {"text": "text", "image": "data", "audio": "data", "resource_link": "uri"}


def read_definitions(
    source: str, tools: list[Any], get_tool_name: Callable[[str], str]
) -> tuple[Definitions, list[SourceProblem]]:
    """Return the definitions of `tools`, reduced to the fields that affect a model or a call, and a problem for each
    invalid tool.
    """
    definitions: Definitions = {}
    problems = []
    for tool in tools:
        key = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(key, str) or not key:
            problems.append(
                SourceProblem(
                    f"{source} lists a tool with no name: {truncate_text(to_text(tool), 80)}", get_tool_name("")
                )
            )
        elif definitions.setdefault(key, definition := _extract_definition(tool)) != definition:
            problems.append(
                SourceProblem(
                    f'{source} lists "{get_tool_name(key)}" twice; the first one is used.', get_tool_name(key)
                )
            )
    return definitions, problems


def _extract_definition(tool: Json) -> Definition:
    declared = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    annotations: Json = {hint: declared[hint] for hint in _ANNOTATION_HINTS if isinstance(declared.get(hint), bool)}
    if isinstance(title := tool.get("title") or declared.get("title"), str):
        annotations["title"] = title
    fields = {
        "description": tool["description"] if isinstance(tool.get("description"), str) else None,
        "inputSchema": tool.get("inputSchema"),
        "outputSchema": tool.get("outputSchema"),
        "annotations": annotations or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def infer_effect(annotations: Json) -> Effect:
    """Return the effect that a tool's MCP `annotations` imply."""
    if annotations.get("readOnlyHint"):
        return "read"
    return "idempotent" if annotations.get("idempotentHint") else "write"


def get_input_schema(definition: Definition) -> Any:
    """Return the input schema of `definition`, with `type` defaulting to `object`."""
    schema = definition.get("inputSchema", {})
    return {"type": "object", **schema} if isinstance(schema, dict) else schema


def get_value_schema(definition: Definition) -> Schema | None:
    """Return the output schema of `definition` for the decoded value, or None if it cannot describe that value."""
    schema = definition.get("outputSchema")
    if not isinstance(schema, dict):
        return None
    try:
        compile_schema(schema)
        fields, required = schema.get("properties", {}), schema.get("required", [])
        if "result" in fields and set(required) <= {"result"}:
            if len(fields) > 1 or not required or not isinstance(fields["result"], dict):
                return None
            shared = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
            schema = shared | fields["result"]
            compile_schema(schema)
    except ValueError:
        return None
    return None if _can_be_string(schema, ReferenceResolver(schema)) else schema


def _can_be_string(subschema: Any, resolver: ReferenceResolver, depth: int = 0) -> bool:
    """Return whether `subschema` allows any string.

    JSON in a string is decoded, so such a schema does not describe the value.
    """
    if not isinstance(subschema, dict) or depth > 8:
        return True
    if "type" in subschema:
        return "string" in subschema["type"] and "enum" not in subschema
    if "$ref" in subschema:
        return _can_be_string(resolver.resolve_reference(subschema), resolver, depth + 1)
    choices = subschema.get("anyOf") or subschema.get("oneOf")
    return not choices or any(_can_be_string(choice, resolver, depth + 1) for choice in choices)


class ResultDecoder:
    """Decodes the results of one tool, with the result type that its definition and earlier replies imply."""

    def __init__(self, name: str, definition: Definition) -> None:
        self._returns_content = get_value_schema(definition) is None and is_content_reader(
            name, definition.get("description", ""), get_argument_names(definition.get("inputSchema"))
        )
        self._list_detector = ListDetector(name, definition)

    def decode_result(self, result: Json, result_type: ResultType | None, capabilities: Json) -> Any:
        """Return the decoded value of `result` with its blocks.

        `result_type` is the tool's `result` setting, and `capabilities` are the server's.
        Raise `ToolError` for a failure, even one reported as a success.
        """
        blocks, value = result.get("content") or [], result.get("structuredContent")
        if type(blocks) is not list or not all(map(_is_valid_block, blocks)):
            raise MalformedResponseError("the content of its reply is malformed")
        if result.get("isError"):
            reason = value or _get_resource_text(blocks) or "It failed and gave no reason."
            raise ToolError(_join_text_blocks(blocks) or to_text(reason))
        text_type = result_type or ("text" if self._returns_content else "auto")
        if value is None:
            value = self._decode_blocks(blocks, text_type, capabilities, infer_list=result_type is None)
        else:
            if type(value) is dict and len(value) == 1 and "result" in value:
                value = value["result"]
            if type(value) is str:
                value = decode_text(value, text_type)
            elif result_type == "text":
                value = _get_text(blocks) if blocks else to_text(value)
            else:
                check_reported_error(value)
            if result_type == "list" and type(value) is not list:
                value = [] if value is None else [value]
        return Reply(value, blocks) if blocks else value

    def _decode_blocks(
        self, blocks: list[Block], result_type: ResultType, capabilities: Json, *, infer_list: bool
    ) -> Any:
        if result_type == "text":
            return _get_text(blocks)
        text = _get_resource_text(blocks)
        if text is not None and result_type == "auto" and _has_text_resource(blocks):
            return text
        texts = [block["text"] for block in blocks if block["type"] == "text"] if text is None else [text]
        values = [decode_text(texts[0], result_type)] if len(texts) == 1 else list(map(parse_json_container, texts))
        if result_type == "list":
            is_list = len(values) != 1 or type(values[0]) is not list
        elif infer_list:
            is_list = self._list_detector.detect_list(values, capabilities, has_media=len(texts) != len(blocks))
        else:
            is_list = len(values) > 1 and not any(type(value) is str for value in values)
        if is_list:
            return values
        return values[0] if len(values) == 1 else decode_text("\n".join(texts), result_type)


def _get_text(blocks: list[Block]) -> str:
    text = _get_resource_text(blocks)
    return _join_text_blocks(blocks) if text is None else text


def _has_text_resource(blocks: list[Block]) -> bool:
    media_type = next(block["resource"].get("mimeType") for block in blocks if block["type"] == "resource")
    return isinstance(media_type, str) and "json" not in media_type.lower()


def _is_valid_block(block: Any) -> bool:
    if type(block) is not dict or type(kind := block.get("type")) is not str:
        return False
    if kind == "resource":
        return type(block.get("resource")) is dict
    return type(block.get(_TEXT_FIELDS.get(kind, "type"))) is str and type(block.get("data", "")) is str


def _join_text_blocks(blocks: list[Block]) -> str:
    return "\n".join([block["text"] for block in blocks if block["type"] == "text"])


def _get_resource_text(blocks: list[Block]) -> str | None:
    resources = [block["resource"] for block in blocks if block["type"] == "resource"]
    text = resources[0].get("text") if len(resources) == 1 else None
    return text if isinstance(text, str) else None
