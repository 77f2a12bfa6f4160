"""Length-based token estimates for a request and its components."""

from dataclasses import dataclass

from toolplait.agent.model import ModelToolDefinition, Prompt, Transcript, Turn
from toolplait.core.json_codec import encode

_BYTES_PER_TOKEN = 4
# Upper bounds on the tokens that a provider adds, such as tool instructions, and on the tokens of one image.
MAX_OVERHEAD_TOKENS = 1000
_MAX_IMAGE_TOKENS = 50_000


@dataclass(frozen=True, slots=True)
class RequestSize:
    """The estimated tokens of a request's tool definitions, its tool results, and the entire request."""

    definitions: int
    results: int
    total: int


def estimate_tokens(value: object) -> int:
    """Estimate the tokens in `value`: a string, bytes, or any other value encoded as compact JSON."""
    data = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else encode(value)
    return -(-len(data) // _BYTES_PER_TOKEN)


def estimate_request_size(transcript: Transcript) -> RequestSize:
    """Estimate the token counts of the request for `transcript`."""
    tools = transcript.tools
    results = [result for prompt in transcript.messages if isinstance(prompt, Prompt) for result in prompt.results]
    loaded = {name for result in results for name in result.loads}
    definitions = tools.get_cached_value(
        "tokens", lambda: sum(_estimate_tool_tokens(tool) for tool in tools if not tool.deferred)
    )
    definitions += sum(_estimate_tool_tokens(tools.by_name[name]) for name in loaded)
    total = estimate_tokens(transcript.system) + definitions + sum(map(estimate_message_tokens, transcript.messages))
    return RequestSize(definitions, sum(estimate_tokens(result.text) for result in results), total)


def compute_max_input_tokens(transcript: Transcript) -> int:
    """Return an upper bound on input tokens: the provider's last count, plus one token for each byte added since."""
    reported_tokens, new_messages = 0, []
    for message in reversed(transcript.messages):
        if isinstance(message, Turn) and message.tokens.input and not message.tokens.estimated:
            reported_tokens = message.tokens.input + message.tokens.output
            break
        new_messages.append(message)
    results = [result for prompt in new_messages if isinstance(prompt, Prompt) for result in prompt.results]
    loaded = sum(_estimate_tool_tokens(transcript.tools.by_name[name]) for result in results for name in result.loads)
    uncounted = loaded + (
        sum(map(estimate_message_tokens, new_messages)) if reported_tokens else estimate_request_size(transcript).total
    )
    uncounted += estimate_tokens(transcript.output_schema)
    images = sum(len(result.images) for result in results)
    return reported_tokens + uncounted * _BYTES_PER_TOKEN + images * _MAX_IMAGE_TOKENS + MAX_OVERHEAD_TOKENS


def estimate_message_tokens(message: Prompt | Turn) -> int:
    """Estimate the tokens in `message`, including its calls or results."""
    if isinstance(message, Prompt):
        parts = [estimate_tokens(result.call_id) + estimate_tokens(result.text) for result in message.results]
    else:
        parts = [estimate_tokens({"name": call.name, "input": call.arguments}) for call in message.calls]
    return estimate_tokens(message.text) + sum(parts)


def _estimate_tool_tokens(tool: ModelToolDefinition) -> int:
    return estimate_tokens({"name": tool.name, "description": tool.description, "input_schema": tool.schema})
