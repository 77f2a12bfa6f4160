"""A Chat Completions endpoint that responds immediately. The model name is the number of tool calls that it requests.

It does minimal work, since its time is included in every client's measurement.
"""

import asyncio
import json
import re

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_TURNS = re.compile(rb'"model": ?"(\d+)"')
_STREAM = re.compile(rb'"stream": ?true')


def build_response(request: bytes) -> bytes:
    result_count = request.count(b'"tool_call_id"')
    message = {"role": "assistant", "content": "finished"}
    finish_reason = "stop"
    if result_count < int(_TURNS.search(request)[1]):
        function = {"name": "add_one_0", "arguments": json.dumps({"number": result_count})}
        call = {"index": 0, "id": f"call_{result_count}", "type": "function", "function": function}
        message, finish_reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    is_streaming = _STREAM.search(request) is not None
    body = json.dumps(
        {
            "id": f"reply_{result_count}",
            "object": "chat.completion.chunk" if is_streaming else "chat.completion",
            "created": 1,
            "model": "instant",
            "choices": [{"index": 0, "delta" if is_streaming else "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
        }
    )
    kind, body = (
        ("text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n") if is_streaming else ("application/json", body)
    )
    return f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


class _CompletionProtocol(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._received = transport, b""

    def data_received(self, data):
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        if complete and len(body) >= int(_LENGTH.search(head)[1]):
            self._received = b""
            self._transport.write(build_response(body))


async def main():
    server = await asyncio.get_running_loop().create_server(_CompletionProtocol, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
