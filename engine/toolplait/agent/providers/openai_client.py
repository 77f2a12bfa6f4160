"""Code shared by OpenAI's Chat Completions and Responses APIs."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openai

from toolplait.agent.model import EncodedImage, TokenCounts, ToolCall, Transcript
from toolplait.agent.providers.provider import PLACEHOLDER_API_KEY, ModelProvider, get_tls_context
from toolplait.agent.providers.stream_accumulator import JSONPayload
from toolplait.agent.schemas import build_strict_schema, normalize_schema
from toolplait.agent.strict_schemas import remove_placeholder_nulls


class OpenAIProvider(ModelProvider):
    """The base class of providers that use the OpenAI SDK."""

    sdk = openai
    key_variable = "OPENAI_API_KEY"
    base_url_variable = "OPENAI_BASE_URL"
    vendor_host = "api.openai.com"

    @property
    def has_custom_url(self) -> bool:
        return bool(self.settings.base_url or os.environ.get(self.base_url_variable))

    def create_client(self, **options: Any) -> openai.AsyncOpenAI:
        key = options.pop("api_key") or os.environ.get(self.key_variable)
        if not key and not self.has_custom_url:
            raise self.build_missing_key_error()
        http_client = openai.DefaultAsyncHttpxClient(verify=get_tls_context())
        return openai.AsyncOpenAI(**options, api_key=key or PLACEHOLDER_API_KEY, http_client=http_client)

    def remove_environment_headers(self, client: Any) -> None:
        super().remove_environment_headers(client)
        client.organization = client.project = client.admin_api_key = None


def build_answer_format(schema: JSONPayload) -> JSONPayload:
    """Return the structured output format for `schema`, in strict mode if possible."""
    adapted = normalize_schema(schema)
    strict = build_strict_schema(adapted, "openai", answer=True)
    return {"name": "answer", "schema": strict or adapted, "strict": strict is not None}


def sanitize_tool_name(name: str) -> str:
    """Return `name` in a form that the API accepts. A model can emit an invalid name like `multi_tool_use.parallel`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def build_data_url(image: EncodedImage) -> str:
    """Return `image` as a base64 `data:` URL."""
    return f"data:{image.media_type};base64,{image.base64}"


def parse_token_counts(usage: JSONPayload | None, input_name: str, output_name: str) -> TokenCounts:
    """Return the token counts in `usage`, whose keys are `input_name` and `output_name`."""
    usage = usage or {}
    details = usage.get(f"{input_name}_details") or {}
    cache_read, cache_write = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    prompt = usage.get(input_name) or 0
    input_tokens, output_tokens = max(prompt, cache_read + cache_write), usage.get(output_name) or 0
    if prompt:
        # Some servers report thinking tokens only in `total_tokens`, and bill them as output.
        output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - input_tokens)
    return TokenCounts(input_tokens, output_tokens, cache_read, cache_write)


def strip_strict_nulls(calls: Sequence[ToolCall], transcript: Transcript) -> tuple[ToolCall, ...]:
    """Return `calls` without the nulls that strict mode requires for omitted optional arguments."""
    stripped_calls = []
    for call in calls:
        tool = transcript.tools.by_name.get(call.name)
        if tool and tool.strict and build_strict_schema(schema := normalize_schema(tool.schema), "openai"):
            call = replace(call, arguments=remove_placeholder_nulls(call.arguments, schema))
        stripped_calls.append(call)
    return tuple(stripped_calls)
