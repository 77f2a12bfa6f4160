"""The stream events of a scripted reply in each API. Usage is 100 input tokens (60 cached) and 10 output tokens."""

import json


def _split_text(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _serialize_arguments(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def generate_message_events(reply, request_number):
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10, "output_tokens": 1}
    message = {"id": "m", "role": "assistant", "model": "m", "content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    blocks = []
    if reply.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": fragment} for fragment in _split_text(reply.thinking)]
        deltas.append({"type": "signature_delta", "signature": f"sealed-{request_number}"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": f"opaque-{request_number}"}, []))
    blocks.append(
        (
            {"type": "text", "text": ""},
            [{"type": "text_delta", "text": fragment} for fragment in _split_text(reply.text)],
        )
    )
    caller = {"type": "direct"}
    if reply.from_code:
        program = {"type": "server_tool_use", "id": "srv_1", "name": "code_execution", "input": {}}
        blocks.append((program, [{"type": "input_json_delta", "partial_json": '{"code": "..."}'}]))
        caller = {"type": "code_execution_20260120", "tool_id": "srv_1"}
    for index, (name, arguments) in enumerate(reply.calls):
        block = {
            "type": "tool_use",
            "id": f"toolu_{request_number}_{index}",
            "name": name,
            "input": {},
            "caller": caller,
        }
        blocks.append(
            (
                block,
                [
                    {"type": "input_json_delta", "partial_json": fragment}
                    for fragment in _split_text(_serialize_arguments(arguments))
                ],
            )
        )
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {
        "stop_reason": reply.stop or ("tool_use" if reply.calls else "end_turn"),
        "container": {"id": "box_1", "expires_at": "2027-01-01T00:00:00Z"} if reply.from_code else None,
    }
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 10, "input_tokens": None}}
    yield {"type": "message_stop"}


def generate_response_events(reply, request_number):
    yield {"type": "response.created", "response": {"id": "r", "status": "in_progress", "output": []}}
    items = []
    if reply.thinking is not None:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        items.append(
            {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": f"sealed-{request_number}"}
        )
    if reply.text:
        yield from ({"type": "response.output_text.delta", "delta": fragment} for fragment in _split_text(reply.text))
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content})
    for index, (name, arguments) in enumerate(reply.calls):
        call_id = f"call_{request_number}_{index}"
        items.append(
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": _serialize_arguments(arguments)}
        )
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    details = {"cached_tokens": 60, "cache_write_tokens": 10}
    status = "incomplete" if reply.stop else "completed"
    response = {
        "status": status,
        "incomplete_details": reply.stop and {"reason": reply.stop},
        "output": items,
        "usage": {"input_tokens": 100, "input_tokens_details": details, "output_tokens": 10},
    }
    yield {"type": f"response.{status}", "response": response}


def build_chunk(finish_reason=None, **delta):
    return {"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def generate_chat_events(reply, request_number):
    yield build_chunk(role="assistant", content="")
    yield from (build_chunk(reasoning_content=fragment) for fragment in _split_text(reply.thinking or ""))
    yield from (build_chunk(content=fragment) for fragment in _split_text(reply.text))
    for index, (name, arguments) in enumerate(reply.calls):
        yield build_chunk(
            tool_calls=[{"index": index, "id": f"call_{request_number}_{index}", "function": {"name": name}}]
        )
        for fragment in _split_text(_serialize_arguments(arguments)):
            yield build_chunk(tool_calls=[{"index": index, "function": {"arguments": fragment}}])
    yield build_chunk(reply.stop or ("tool_calls" if reply.calls else "stop"))
    details = {"cached_tokens": 60, "cache_write_tokens": 10}
    yield {"choices": [], "usage": {"prompt_tokens": 100, "prompt_tokens_details": details, "completion_tokens": 10}}
    yield "[DONE]"
