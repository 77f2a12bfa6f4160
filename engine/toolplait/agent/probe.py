"""The checks of `doctor --model`, which send each request type that the agent loop uses. No tool is executed."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel

from toolplait.agent.model import (
    EncodedImage,
    ModelError,
    ModelToolDefinition,
    ModelToolDefinitions,
    Prompt,
    ToolCall,
    ToolResult,
    Transcript,
    Turn,
)
from toolplait.agent.model_factory import SCRIPTED, create_provider, resolve_agent_settings
from toolplait.agent.providers.provider import ModelProvider
from toolplait.agent.structured_output import OutputType
from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import truncate_text

_SYSTEM_PROMPT = "This is a connection test. Keep each reply to a few words."
_WEATHER_PROMPT = Prompt("What is the weather in Paris? Use the get_weather tool.")
_CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER_TOOL = ModelToolDefinition("get_weather", "Get the weather in a city.", _CITY_SCHEMA)
_SEARCH_TOOL = ModelToolDefinition(
    "search_tools", "Find tools.", {"type": "object", "properties": {"query": {"type": "string"}}}
)
_NON_PORTABLE_SCHEMA = {
    "anyOf": [_CITY_SCHEMA, {"properties": {"position": {"type": "array"}}, "required": ["position"]}],
    "properties": {"$units": {"type": "string"}},
}
_BOUNDED_SCHEMA = {
    **_CITY_SCHEMA,
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}},
}
_RED_SQUARE = EncodedImage(
    "image/png",
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQMAAABJtOi3AAAAA1BMVEX/AAAZ4gk3AAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC",
)
# High enough for reasoning tokens, and low enough to keep the cost negligible.
_MAX_OUTPUT_TOKENS = 2048


class ProbeResult(NamedTuple):
    """The outcome of one probe request."""

    request_type: str
    ok: bool
    detail: str


class _ProbeOutput(BaseModel):
    city: str


async def probe_model(
    model: str, base_url: str | None = None, config: ProjectConfig | None = None
) -> list[ProbeResult]:
    """Return a `ProbeResult` for each request type. If the first probe fails, return only its result."""
    if model == SCRIPTED:
        return [ProbeResult("text", True, "a scripted model, which is sent no requests")]
    settings = resolve_agent_settings(config, model, {"base_url": base_url})
    limit = min(settings.max_output_tokens or _MAX_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
    provider = create_provider(model, settings.model_copy(update={"max_output_tokens": limit}))
    results = []
    try:
        async with provider:
            for request_type, run_probe in _select_probes(provider).items():
                try:
                    results.append(ProbeResult(request_type, True, await run_probe(provider)))
                except ModelError as error:
                    results.append(ProbeResult(request_type, False, error.reason))
                if not results[0].ok:
                    break
    except ConfigError as error:
        results.append(ProbeResult("text", False, str(error)))
    return results


def _select_probes(provider: ModelProvider) -> dict[str, Callable[[ModelProvider], Awaitable[str]]]:
    probes: dict[str, Callable[[ModelProvider], Awaitable[str]]] = {
        "text": _probe_text,
        "tool call and result": partial(_probe_round_trip, _WEATHER_TOOL),
        "parallel results and an error": _probe_parallel_results,
        "adapted schema": partial(_probe_definition, replace(_WEATHER_TOOL, schema=_NON_PORTABLE_SCHEMA)),
        "strict tool": partial(_probe_definition, replace(_WEATHER_TOOL, schema=_BOUNDED_SCHEMA, strict=True)),
        "structured output": _probe_structured_output,
        "image in a result": _probe_image,
    }
    if provider.defers_tools:
        probes["deferred tool"] = _probe_deferred_tool
    if provider.settings.provider_code:
        probes["provider's code execution"] = partial(_probe_definition, replace(_WEATHER_TOOL, from_code=True))
    if provider.count_path is not None:
        probes["token count"] = _probe_token_count
    return probes


def _build_transcript(tools: Iterable[ModelToolDefinition], *messages: Prompt | Turn) -> Transcript:
    return Transcript(_SYSTEM_PROMPT, ModelToolDefinitions(tools), list(messages))


async def _send_request(provider: ModelProvider, transcript: Transcript) -> Turn:
    turn = await provider.respond(transcript, lambda _: None)
    if turn.stop not in ("done", "paused"):
        raise ModelError(f"The request was accepted, but the response ended with {turn.finish_reason or turn.stop}.")
    return turn


async def _probe_text(provider: ModelProvider) -> str:
    turn = await _send_request(provider, _build_transcript([], Prompt("Say hello.")))
    usage = "no usage reported" if turn.tokens.estimated else f"{turn.tokens.input} tokens in, {turn.tokens.output} out"
    return f"{usage}; {'price unknown' if turn.cost is None else f'${turn.cost:.6f}'}"


async def _probe_definition(tool: ModelToolDefinition, provider: ModelProvider) -> str:
    await _send_request(provider, _build_transcript([tool], _WEATHER_PROMPT))
    return "accepted"


async def _probe_round_trip(tool: ModelToolDefinition, provider: ModelProvider) -> str:
    transcript = _build_transcript([tool], _WEATHER_PROMPT)
    turn = await _send_request(provider, transcript)
    if not turn.calls or turn.calls[0].problem:
        reason = turn.calls[0].problem if turn.calls else f'it responded "{truncate_text(turn.text, 80)}"'
        raise ModelError(f"The model made no valid tool call: {reason}. A local server may need tool calling enabled.")
    transcript.messages += [turn, Prompt(results=tuple(ToolResult(c.id, c.name, "Sunny, 21 C") for c in turn.calls))]
    return (
        f"called {turn.calls[0].name}; "
        f"{(await _send_request(provider, transcript)).tokens.cache_read} tokens from the cache"
    )


async def _send_results(provider: ModelProvider, tools: tuple[ModelToolDefinition, ...], *results: ToolResult) -> str:
    """Send `results` after a synthetic turn that contains the matching calls."""
    calls = tuple(
        ToolCall(result.call_id, result.name, {"query" if result.loads else "city": "Paris"}) for result in results
    )
    await _send_request(provider, _build_transcript(tools, _WEATHER_PROMPT, Turn(calls=calls), Prompt(results=results)))
    return "accepted"


async def _probe_parallel_results(provider: ModelProvider) -> str:
    error_result = ToolResult("call_1", _WEATHER_TOOL.name, "timeout: no answer", is_error=True)
    return await _send_results(
        provider, (_WEATHER_TOOL,), error_result, ToolResult("call_2", _WEATHER_TOOL.name, "Sunny, 21 C")
    )


async def _probe_image(provider: ModelProvider) -> str:
    return await _send_results(
        provider, (_WEATHER_TOOL,), ToolResult("call_1", _WEATHER_TOOL.name, "Sunny", images=(_RED_SQUARE,))
    )


async def _probe_deferred_tool(provider: ModelProvider) -> str:
    search_result = ToolResult("call_1", _SEARCH_TOOL.name, "", loads=(_WEATHER_TOOL.name,))
    return await _send_results(provider, (_SEARCH_TOOL, replace(_WEATHER_TOOL, deferred=True)), search_result)


async def _probe_structured_output(provider: ModelProvider) -> str:
    output = OutputType(_ProbeOutput)
    prompt = Prompt(f"What is the capital of France? Use no tool.\n\n{output.instruction}")
    turn = await _send_request(
        provider, replace(_build_transcript([_WEATHER_TOOL], prompt), output_schema=output.schema, answer_due=True)
    )
    try:
        return "accepted" if turn.calls else f"returned {output.parse_answer(turn.text)}"
    except ValueError as error:
        raise ModelError(f"The answer does not match the schema: {error}") from None


async def _probe_token_count(provider: ModelProvider) -> str:
    return f"{await provider.count_tokens(_build_transcript([_WEATHER_TOOL], _WEATHER_PROMPT))} tokens"
