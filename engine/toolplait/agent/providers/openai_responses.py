"""OpenAI's Responses API. Responses are not stored there, so reasoning is sent back in encrypted form."""

from collections.abc import Callable, Sequence

from toolplait.agent.model import (
    IncompleteResponseError,
    Prompt,
    ToolCall,
    ToolResult,
    Transcript,
    Turn,
    TurnStopReason,
)
from toolplait.agent.providers.openai_client import (
    OpenAIProvider,
    build_answer_format,
    build_data_url,
    parse_token_counts,
    sanitize_tool_name,
    strip_strict_nulls,
)
from toolplait.agent.providers.retransmission import find_duplicates, join_arguments
from toolplait.agent.providers.stream_accumulator import (
    JSONPayload,
    StreamAccumulator,
    build_incomplete_error,
    extract_error_message,
    generate_call_id,
    parse_tool_call,
)
from toolplait.agent.schemas import build_function_schema
from toolplait.core.json_codec import compute_digest, to_text


class ResponsesProvider(OpenAIProvider):
    """The provider for `openai:` models."""

    path = "/responses"
    count_path = "/responses/input_tokens"
    counted_fields = frozenset({"model", "instructions", "tools", "input", "reasoning", "text"})
    items_field = "input"
    price_provider_id = "openai"

    def build_fixed_fields(self, transcript: Transcript) -> JSONPayload:
        fields: JSONPayload = {"instructions": transcript.system}
        if transcript.tools:
            fields["tools"] = [build_function_schema(tool, "responses") for tool in transcript.tools]
        # Routes requests with the same prefix to the server that has cached it.
        return fields | {"prompt_cache_key": compute_digest(fields)[:32]}

    def build_turn_fields(self, transcript: Transcript) -> JSONPayload:
        fields: JSONPayload = {"store": False, "include": ["reasoning.encrypted_content"]}
        if limit := self.get_output_limit(transcript):
            fields["max_output_tokens"] = limit
        if self.settings.effort is not None:
            fields["reasoning"] = {"effort": self.settings.effort}
        if transcript.output_schema is not None:
            fields["text"] = {"format": {"type": "json_schema", **build_answer_format(transcript.output_schema)}}
        return fields

    def build_message_items(self, message: Prompt | Turn) -> Sequence[JSONPayload]:
        if isinstance(message, Prompt):
            text_items = [{"role": "user", "content": message.text}] if message.text else []
            return [*map(_build_output_item, message.results), *text_items]
        if message.native is not None:
            return list(message.native)
        text_items = [{"role": "assistant", "content": message.text}] if message.text else []
        return text_items + [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": to_text(call.arguments)}
            for call in message.calls
        ]

    def create_accumulator(self, transcript: Transcript, on_text: Callable[[str], None]) -> StreamAccumulator:
        return _ResponsesAccumulator(transcript, on_text)


def _build_output_item(result: ToolResult) -> JSONPayload:
    images = [{"type": "input_image", "image_url": build_data_url(image)} for image in result.images]
    output = [{"type": "input_text", "text": result.text}, *images] if images else result.text
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _get_item_id(item: JSONPayload) -> str | None:
    return item.get("call_id") or item.get("id") or None


def _remove_duplicate_items(items: Sequence[JSONPayload]) -> list[JSONPayload]:
    unique: list[JSONPayload] = []
    calls: dict[int, tuple[str | None, ToolCall]] = {}
    for item in items:
        if item["type"] == "function_call":
            item["arguments"] = join_arguments([to_text(item.get("arguments") or "")])
            calls[len(unique)] = _get_item_id(item), parse_tool_call("", item["name"], item["arguments"])
        elif item.get("id") and item in unique:
            continue
        unique.append(item)
    duplicates = find_duplicates(list(calls.values()))
    removed = {index for position, index in enumerate(calls) if position in duplicates}
    return [item for index, item in enumerate(unique) if index not in removed]


class _ResponsesAccumulator(StreamAccumulator):
    """Assembles a turn from Responses API events."""

    def __init__(self, transcript: Transcript, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._transcript = transcript
        self._items: list[JSONPayload] = []
        self._fragments: dict[str, list[str]] = {}
        self._response: JSONPayload | None = None

    def add_complete_response(self, reply: JSONPayload) -> None:
        self._response = {**reply, "output": reply["output"]}

    def add_event(self, event: JSONPayload) -> None:
        match event.get("type", "error"):
            case "response.output_text.delta":
                self._emit_text(event["delta"])
            case "response.function_call_arguments.delta" | "response.function_call_arguments.done":
                if item_id := event.get("item_id"):
                    self._fragments.setdefault(item_id, []).append(event.get("delta") or event.get("arguments") or "")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = {"status": event["type"].removeprefix("response."), **event["response"]}
            case "error":
                self._response = {"status": "failed", "error": event.get("error") or event}

    def _merge_items(self, output: list[JSONPayload]) -> list[JSONPayload]:
        """Return the streamed items or the final `output`, whichever is more complete, without duplicates."""
        streamed, final = _remove_duplicate_items(self._items), _remove_duplicate_items(output)
        items = max(streamed, final, key=len)
        for item in items:
            if item["type"] == "function_call" and item["arguments"] == "{}":
                identity = _get_item_id(item)
                copies = [
                    candidate["arguments"]
                    for candidate in (*streamed, *final)
                    if identity and _get_item_id(candidate) == identity and candidate.get("name") == item["name"]
                ]
                copies.append(join_arguments(self._fragments.get(item.get("id") or "", ())))
                item["arguments"] = next((copy for copy in copies if copy != "{}"), "{}")
        return items

    def build_turn(self) -> Turn:
        if (response := self._response) is None:
            raise build_incomplete_error()
        if response.get("status") in ("failed", "cancelled"):
            error = response.get("error") or {"message": response["status"]}
            if isinstance(error, dict) and error.get("code") == "context_length_exceeded":
                return Turn(stop="context_full", finish_reason=error["code"])
            raise IncompleteResponseError(extract_error_message(error))
        items = self._merge_items(response.get("output") or [])
        calls: dict[str, ToolCall] = {}
        for item in items:
            if item["type"] == "function_call":
                if not item.get("call_id") or item["call_id"] in calls:
                    item["call_id"] = generate_call_id()
                call = calls[item["call_id"]] = parse_tool_call(item["call_id"], item["name"], item.get("arguments"))
                item["name"] = sanitize_tool_name(call.name)
                if call.problem is not None or not item.get("arguments"):
                    item["arguments"] = "{}"
        messages = [item for item in items if item["type"] == "message"]
        # Commentary is intermediate text and not part of the answer.
        final = [item for item in messages if item.get("phase") != "commentary"]
        parts = [part for item in final or messages for part in item["content"]]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts) or "".join(self._text)
        if not self._text:
            self._emit_text(text)
        reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status") or "completed"
        stop: TurnStopReason = "done"
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            stop = "refused"
        elif reason != "completed" or any(item.get("status") == "incomplete" for item in items):
            stop = "cut_off"
        elif messages and not final and not calls:
            stop = "paused"
        return Turn(
            text=text,
            calls=strip_strict_nulls(list(calls.values()), self._transcript),
            stop=stop,
            tokens=parse_token_counts(response.get("usage"), "input_tokens", "output_tokens"),
            model=response.get("model") or "",
            finish_reason=reason,
            native=items or None,
        )
