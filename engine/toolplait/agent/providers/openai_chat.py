"""The Chat Completions API of OpenAI and compatible servers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from toolplait.agent.model import IncompleteResponseError, Prompt, ToolCall, Transcript, Turn, TurnStopReason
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
from toolplait.core.json_codec import to_text

# Servers use many finish reasons for normal completion, so only abnormal ones are listed.
_STOP_REASONS: dict[str, TurnStopReason] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "model_length": "context_full",
    "content_filter": "refused",
    "error": "malformed",
    "abort": "malformed",
    "insufficient_system_resource": "malformed",
}
# The fields that contain the model's reasoning. Some servers require it to be sent back with tool calls.
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class ChatCompletionsProvider(OpenAIProvider):
    """The provider for `chat:` models."""

    path = "/chat/completions"
    price_provider_id = None
    max_tools = 128

    def build_fixed_fields(self, transcript: Transcript) -> JSONPayload:
        return (
            {"tools": [build_function_schema(tool, "openai") for tool in transcript.tools]} if transcript.tools else {}
        )

    def build_turn_fields(self, transcript: Transcript) -> JSONPayload:
        fields: JSONPayload = {"stream_options": {"include_usage": True}}
        if limit := self.get_output_limit(transcript):
            # OpenAI's newer models reject `max_tokens`, and Ollama supports only that name.
            fields["max_tokens" if self.has_custom_url else "max_completion_tokens"] = limit
        if self.settings.effort is not None:
            fields["reasoning_effort"] = self.settings.effort
        # A local server constrains every token to the format, so the model could call no tool and would fabricate its
        # answer.
        may_constrain = transcript.answer_due or not (self.has_custom_url and transcript.tools)
        if transcript.output_schema is not None and may_constrain:
            fields["response_format"] = {
                "type": "json_schema",
                "json_schema": build_answer_format(transcript.output_schema),
            }
        return fields

    def build_initial_items(self, transcript: Transcript) -> Sequence[JSONPayload]:
        return [{"role": "system", "content": transcript.system}]

    def build_message_items(self, message: Prompt | Turn) -> Sequence[JSONPayload]:
        if isinstance(message, Turn):
            return [message.native or _build_assistant_message(message.text, message.calls)]
        items: list[JSONPayload] = [
            {"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in message.results
        ]
        # A tool message can contain only text, so its images follow in a user message.
        parts: list[JSONPayload] = []
        for result in message.results:
            if result.images:
                parts.append({"type": "text", "text": f"The result of {result.name} ({result.call_id}) has this:"})
                parts += [{"type": "image_url", "image_url": {"url": build_data_url(image)}} for image in result.images]
        if parts and message.text:
            parts.append({"type": "text", "text": message.text})
        if parts or message.text:
            items.append({"role": "user", "content": parts or message.text})
        return items

    def create_accumulator(self, transcript: Transcript, on_text: Callable[[str], None]) -> StreamAccumulator:
        return _ChatAccumulator(transcript, on_text)


def _build_assistant_message(text: str, calls: Sequence[ToolCall]) -> JSONPayload:
    """Build an assistant message with re-encoded arguments, since servers parse them and fail on invalid JSON."""
    if not calls:
        return {"role": "assistant", "content": text}
    tool_calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": sanitize_tool_name(call.name), "arguments": to_text(call.arguments)},
        }
        for call in calls
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": tool_calls}


@dataclass(slots=True)
class _PartialToolCall:
    """The chunks of one streamed tool call."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # Extra fields that must be sent back with the call, such as the thinking signature.
    extra: JSONPayload = field(default_factory=dict)


class _ChatAccumulator(StreamAccumulator):
    """Assembles a turn from Chat Completions chunks."""

    def __init__(self, transcript: Transcript, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._transcript = transcript
        self._partial_calls: list[_PartialToolCall] = []
        self._open_calls: dict[int | None, _PartialToolCall] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._usage: JSONPayload | None = None
        self._model = ""
        self._finish_reason: str | None = None
        self._refused = False

    def add_complete_response(self, reply: JSONPayload) -> None:
        self.closed = True
        self.add_event({**reply, "choices": [{**reply["choices"][0], "delta": reply["choices"][0]["message"]}]})

    def add_event(self, event: JSONPayload) -> None:
        if event.get("error"):
            raise IncompleteResponseError(extract_error_message(event))
        self._usage = event.get("usage") or self._usage
        self._model = event.get("model") or self._model
        for choice in (event.get("choices") or ())[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            delta = choice.get("delta") or {}
            content = delta.get("content")
            self._emit_text("".join(part.get("text", "") for part in content) if isinstance(content, list) else content)
            self._emit_text(delta.get("refusal"))
            self._refused |= bool(delta.get("refusal"))
            for key in _REASONING_FIELDS:
                if isinstance(delta.get(key), str):
                    self._reasoning.setdefault(key, []).append(delta[key])
            for chunk in delta.get("tool_calls") or ():
                self._add_call_chunk(chunk)

    def _add_call_chunk(self, chunk: JSONPayload) -> None:
        function = chunk.get("function") or {}
        call_id, name, arguments = chunk.get("id"), function.get("name"), function.get("arguments")
        index = chunk.get("index")
        partial_call = self._open_calls.get(index)
        if index is None and call_id and not name:
            partial_call = next(
                (candidate for candidate in reversed(self._partial_calls) if candidate.id == call_id), partial_call
            )
        if partial_call is None or (
            name and partial_call.name and _is_new_call(partial_call, call_id, name, arguments)
        ):
            partial_call = self._open_calls[index] = _PartialToolCall(index)
            self._partial_calls.append(partial_call)
        partial_call.id, partial_call.name = partial_call.id or call_id or "", partial_call.name or name or ""
        if arguments is not None:
            partial_call.arguments.append(to_text(arguments))
        if "extra_content" in chunk:
            partial_call.extra["extra_content"] = chunk["extra_content"]

    def _parse_partial_calls(self) -> list[tuple[Hashable, ToolCall]]:
        """Return `(identity, call)` pairs.

        The identity is the call's id, else the id of the previous call at the same index, else the index.
        """
        identities: dict[int | None, Hashable] = {}
        parsed = []
        for partial_call in self._partial_calls:
            identity = partial_call.id or identities.get(partial_call.index, partial_call.index)
            if partial_call.index is not None:
                identities[partial_call.index] = identity
            parsed.append(
                (
                    identity,
                    parse_tool_call(
                        partial_call.id, partial_call.name or "unnamed", join_arguments(partial_call.arguments)
                    ),
                )
            )
        return parsed

    def build_turn(self) -> Turn:
        if self._finish_reason is None and not self.closed:
            raise build_incomplete_error()
        parsed = self._parse_partial_calls()
        duplicates = find_duplicates(parsed)
        calls: dict[str, ToolCall] = {}
        extras: list[JSONPayload] = []
        # The signature may be attached to a placeholder or a duplicate.
        shared_extras: defaultdict[Hashable, JSONPayload] = defaultdict(dict)
        for call_index in duplicates:
            shared_extras[parsed[call_index][0]] |= self._partial_calls[call_index].extra
        for call_index, (identity, call) in enumerate(parsed):
            if call_index not in duplicates:
                call_id = call.id if call.id and call.id not in calls else generate_call_id()
                calls[call_id] = replace(call, id=call_id)
                extras.append(shared_extras[identity] | self._partial_calls[call_index].extra)
        text = "".join(self._text)
        native = _build_assistant_message(text, list(calls.values()))
        if calls:
            native |= {key: "".join(chunks) for key, chunks in self._reasoning.items()}
            for tool_call, extra in zip(native["tool_calls"], extras, strict=True):
                tool_call |= extra
        return Turn(
            text=text,
            calls=strip_strict_nulls(list(calls.values()), self._transcript),
            stop="refused" if self._refused else _STOP_REASONS.get(self._finish_reason or "", "done"),
            tokens=parse_token_counts(self._usage, "prompt_tokens", "completion_tokens"),
            model=self._model,
            finish_reason=self._finish_reason or "",
            native=native,
        )


def _is_new_call(partial_call: _PartialToolCall, call_id: str | None, name: str, arguments: object) -> bool:
    """Return whether a chunk starts a new call instead of continuing `partial_call`.

    Some servers omit the index or send the same index for every call, and others repeat the name in every chunk.
    """
    if name != partial_call.name or (call_id and partial_call.id and call_id != partial_call.id):
        return True
    if not to_text(arguments or "").startswith("{") or not (accumulated := "".join(partial_call.arguments)):
        return False
    return parse_tool_call("", name, join_arguments([accumulated])).problem is None
