"""A scripted loopback server that implements all three provider APIs and their request validation."""

import json
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agent import provider_validation, streams

MODELS = {"anthropic": "anthropic:claude-sonnet-5-6", "openai": "openai:gpt-6-luna", "chat": "chat:local-model"}
_PATHS = {
    "/v1/messages": ("anthropic", provider_validation.check_messages, streams.generate_message_events),
    "/v1/responses": ("openai", provider_validation.check_responses, streams.generate_response_events),
    "/v1/chat/completions": ("chat", provider_validation.check_chat, streams.generate_chat_events),
}


@dataclass
class ScriptedReply:
    """A scripted model response.

    Each of `calls` is a name and arguments (a value or raw text). `stop` is the provider's stop reason.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None
    thinking: str | None = None
    from_code: bool = False
    # If true, the last events of the stream are omitted.
    is_truncated: bool = False
    # The stream blocks before its last events until this event is set.
    resume_event: threading.Event | None = None


def build_call_reply(name, /, **arguments):
    return ScriptedReply(calls=[(name, arguments)])


@dataclass
class RawResponse:
    """An HTTP response that is sent unmodified: a list of stream events, or a JSON body."""

    body: object
    status: int = 200


class ModelEndpoint(ThreadingHTTPServer):
    def __init__(self, provider):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.provider, self.model = provider, MODELS[provider]
        self.url = f"http://127.0.0.1:{self.server_port}" + ("" if provider == "anthropic" else "/v1")
        self.script, self.raw, self.headers, self.validation_errors = [], [], [], []
        # Maps the signature of each thinking block to its request body and thinking text.
        self.thinking_by_signature = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Print the error, unless it is a `ConnectionError`: a cancelled client closes its connection."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def queue_replies(self, *replies):
        self.script += [ScriptedReply(reply) if isinstance(reply, str) else reply for reply in replies]

    @property
    def requests(self):
        return [json.loads(body) for body in self.raw]

    def get_tools(self, request_index=0):
        return {
            definition.get("function", definition)["name"]: definition
            for definition in self.requests[request_index].get("tools", ())
        }

    def get_tool_results(self, request_index=-1):
        """Return the content of every tool result in the request at `request_index`."""
        body = self.requests[request_index]
        if self.provider == "anthropic":
            blocks = [block for message in body["messages"] for block in message["content"]]
            return [block["content"] for block in blocks if block["type"] == "tool_result"]
        if self.provider == "openai":
            return [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
        return [message["content"] for message in body["messages"] if message["role"] == "tool"]

    def get_user_text(self, request_index=-1):
        """Return the text of the final user message in the request at `request_index`."""
        body = self.requests[request_index]
        last_message = body.get("messages", body.get("input"))[-1]
        content = last_message["content"] if last_message.get("role") == "user" else ""
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        raw = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(raw)
        if self.path in ("/v1/messages/count_tokens", "/v1/responses/input_tokens"):
            unsupported_fields = body.keys() & {"stream", "max_tokens", "max_output_tokens", "store", "include"}
            return self._send_reply(
                RawResponse({"error": {"message": str(unsupported_fields)}}, 400)
                if unsupported_fields
                else RawResponse({"input_tokens": 42})
            )
        if _PATHS.get(self.path, [None])[0] != server.provider:
            return self._send_reply(RawResponse({"error": {"message": "Not found"}}, 404))
        _, validate_request, generate_events = _PATHS[self.path]
        server.raw.append(raw)
        server.headers.append(self.headers)
        try:
            provider_validation.require_condition(
                self.headers["content-type"] == "application/json", "the body must be JSON"
            )
            validate_request(body, server.thinking_by_signature)
            provider_validation.require_condition(server.script, "no scripted reply remains")
        except provider_validation.InvalidRequestError as error:
            server.validation_errors.append(str(error))
            return self._send_reply(
                RawResponse({"error": {"type": "invalid_request_error", "message": str(error)}}, 400)
            )
        reply = server.script.pop(0)
        if isinstance(reply, RawResponse):
            return self._send_reply(reply)
        request_number = len(server.raw)
        if reply.thinking is not None:
            server.thinking_by_signature[f"sealed-{request_number}"] = (body, reply.thinking)
        stream = list(generate_events(reply, request_number))
        return self._send_reply(RawResponse(stream[:-3] if reply.is_truncated else stream), reply.resume_event)

    def _send_reply(self, reply, resume_event=None):
        is_streamed = isinstance(reply.body, list)
        frames = list(map(_encode_event, reply.body)) if is_streamed else [json.dumps(reply.body).encode()]
        self.send_response(reply.status)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("content-length", str(sum(map(len, frames))))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(b"".join(frames[:-3]))
        if resume_event is not None:
            resume_event.wait(60)
        self.wfile.write(b"".join(frames[-3:]))


def _encode_event(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
