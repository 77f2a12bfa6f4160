"""The provider base class: SDK client lifecycle, incremental request encoding and error translation."""

import os
import re
import ssl
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType
from typing import Any, Self
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import anyio
import httpx2
import msgspec

from toolplait.agent.model import (
    CostEstimate,
    IncompleteResponseError,
    Model,
    ModelError,
    Prompt,
    TokenCounts,
    Transcript,
    Turn,
)
from toolplait.agent.providers.prices import PriceTable
from toolplait.agent.providers.stream_accumulator import JSONPayload, StreamAccumulator, extract_error_message
from toolplait.agent.request_size import MAX_OVERHEAD_TOKENS, compute_max_input_tokens, estimate_tokens
from toolplait.config.agent import AgentSection
from toolplait.config.upstream import is_loopback
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import decode, encode, to_json, truncate_text
from toolplait.core.redaction import SecretTracker

# The SDKs require an API key even when a local server does not.
PLACEHOLDER_API_KEY = "none"
_MAX_REASON_LENGTH = 400
_API_KEY_PATTERN = re.compile(r"[!-~]([ -~]*[!-~])?")
_CONTEXT_FULL = re.compile(r"prompt is too long|context[ _](length|size|window)", re.IGNORECASE)
_TOO_MANY_TOOLS = re.compile(r"'tools'\W+(array too long|maximum number of items)|too many tools", re.IGNORECASE)
# A cost limit requires an output limit on each response, and models reject one above their maximum.
_CAPPED_OUTPUT_TOKENS = 16_000
_TOKEN_COUNT_TIMEOUT = 10
_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
# The exceptions that parsing a malformed response can raise.
_MALFORMED_RESPONSE_ERRORS = (msgspec.DecodeError, LookupError, TypeError, AttributeError, RecursionError)


@cache
def get_tls_context() -> ssl.SSLContext:
    """Return the shared TLS context, cached because loading certificates takes longer than 20 agent loop turns."""
    return httpx2.create_ssl_context()


def _get_api_keys(client: Any) -> list[str]:
    return [key for key in (client.api_key, getattr(client, "auth_token", None)) if key and key != PLACEHOLDER_API_KEY]


@dataclass(slots=True)
class _EncodedTranscript:
    """The encoded part of a transcript. Resending identical bytes keeps the request append-only."""

    fixed_fields: dict[str, msgspec.Raw]
    items: list[msgspec.Raw] = field(default_factory=list)
    message_count: int = 0


class ModelProvider(Model):
    """The base class of models that are accessed through a vendor's SDK."""

    sdk: ModuleType
    path: str
    # The token counting endpoint, if any, and the request fields that it accepts.
    count_path: str | None = None
    counted_fields: frozenset[str] = frozenset()
    # The request field that contains the messages.
    items_field = "messages"
    key_variable: str
    base_url_variable: str
    vendor_host: str
    # The provider id in genai-prices. None selects the provider by URL.
    price_provider_id: str | None
    # The tool limit of the vendor's service, and the default output limit if the API requires one.
    max_tools: int | None = None
    default_output_limit: int | None = None

    def __init__(self, name: str, settings: AgentSection) -> None:
        self.name, self.settings = name, settings
        self.model_id = name.partition(":")[2]
        self._client: Any = None
        self._reference_count = 0
        self._price_table: PriceTable | None = None
        self._encoded: WeakKeyDictionary[Transcript, _EncodedTranscript] = WeakKeyDictionary()
        if reserved_keys := settings.request.keys() & {
            self.items_field,
            "tools",
            "system",
            "instructions",
            "stream",
            "model",
        }:
            raise ConfigError(f'agent.request: "{min(reserved_keys)}" is set by the loop. Remove it.')

    @abstractmethod
    def create_client(self, **options: Any) -> Any:
        """Return the SDK client. Raise `ConfigError` if a required API key is missing."""

    @abstractmethod
    def build_fixed_fields(self, transcript: Transcript) -> JSONPayload:
        """Return the request fields that depend only on the system prompt and the tools."""

    @abstractmethod
    def build_turn_fields(self, transcript: Transcript) -> JSONPayload:
        """Return the request fields that can differ between turns."""

    def build_initial_items(self, transcript: Transcript) -> Sequence[JSONPayload]:
        return ()

    @abstractmethod
    def build_message_items(self, message: Prompt | Turn) -> Sequence[JSONPayload]: ...

    @abstractmethod
    def create_accumulator(self, transcript: Transcript, on_text: Callable[[str], None]) -> StreamAccumulator: ...

    async def __aenter__(self) -> Self:
        if not self._reference_count:
            self._client = self._create_validated_client()
        self._reference_count += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reference_count -= 1
        if not self._reference_count:
            with anyio.CancelScope(shield=True):
                await self._client.close()

    def _create_validated_client(self) -> Any:
        settings = self.settings
        key = settings.api_key and settings.api_key.get_secret_value()
        if not key and self._is_third_party_host():
            key = PLACEHOLDER_API_KEY
        try:
            client = self.create_client(base_url=settings.base_url, api_key=key, max_retries=settings.retries)
        except httpx2.InvalidURL as error:
            raise ConfigError(f"The base URL for {self.name} is not a URL ({error}). Check base_url.") from None
        if self._is_third_party_host():
            self.remove_environment_headers(client)
        if not all(map(_API_KEY_PATTERN.fullmatch, _get_api_keys(client))):
            raise ConfigError(
                f"The key for {self.name} has a line break or an invalid character. Check {self.key_variable}."
            )
        if self._price_table is None:
            self._price_table = PriceTable(self.model_id, settings.prices, self.price_provider_id, str(client.base_url))
        if settings.max_cost is not None and self._price_table.compute_cost(TokenCounts()) is None:
            raise ConfigError(
                f"The price of {self.name} is not known, so max_cost cannot be enforced. Set agent.prices."
            )
        if settings.max_cost is not None and (limit_keys := settings.request.keys() & _OUTPUT_LIMIT_FIELDS):
            raise ConfigError(
                f'agent.request: "{min(limit_keys)}" would override max_cost. Set agent.max_output_tokens instead.'
            )
        return client

    def remove_environment_headers(self, client: Any) -> None:
        """Remove from `client` the headers set by `*_CUSTOM_HEADERS`, which often contain a gateway key.

        The SDKs have no option to disable these headers.
        """
        client._custom_headers = {}

    def _is_third_party_host(self) -> bool:
        """Return whether `base_url` is on a host that must not receive the credentials from the environment."""
        if self.settings.base_url is None:
            return False
        host = urlsplit(self.settings.base_url).hostname or ""
        environment_host = urlsplit(os.environ.get(self.base_url_variable, "")).hostname
        return not (host == environment_host or is_loopback(host) or self._is_vendor_host(host))

    def _is_vendor_host(self, host: str) -> bool:
        return f".{host}".endswith(f".{self.vendor_host}")

    def build_missing_key_error(self) -> ConfigError:
        return ConfigError(f"{self.name} needs a key. Set {self.key_variable}, or set base_url to a local server.")

    def get_output_limit(self, transcript: Transcript) -> int | None:
        return transcript.output_limit or self.settings.max_output_tokens or self.default_output_limit

    def quote(self, transcript: Transcript) -> CostEstimate:
        return self._estimate_cost(transcript, compute_max_input_tokens(transcript))

    async def fetch_cost_estimate(self, transcript: Transcript) -> CostEstimate:
        if self.count_path:
            # A compatible server may have no token counting endpoint.
            with suppress(ModelError), anyio.move_on_after(_TOKEN_COUNT_TIMEOUT):
                return self._estimate_cost(transcript, await self.count_tokens(transcript) + MAX_OVERHEAD_TOKENS)
        return self.quote(transcript)

    def _estimate_cost(self, transcript: Transcript, input_tokens: int) -> CostEstimate:
        assert self._price_table is not None
        return self._price_table.estimate_cost(input_tokens, self.get_output_limit(transcript) or _CAPPED_OUTPUT_TOKENS)

    async def respond(self, transcript: Transcript, on_text: Callable[[str], None]) -> Turn:
        if (
            (max_tools := self.max_tools)
            and len(transcript.tools) > max_tools
            and self._is_vendor_host(self._client.base_url.host)
        ):
            return Turn(stop="too_many_tools", cost=0.0, finish_reason=f"its limit is {max_tools}")
        body = encode(self._build_body(transcript))
        try:
            stream = await self._client.post(
                self.path, content=body, cast_to=object, stream=True, stream_cls=self.sdk.AsyncStream[object]
            )
        except self.sdk.APIStatusError as error:
            reason = extract_error_message(error.body) if error.status_code in (400, 413) else ""
            if _CONTEXT_FULL.search(reason):
                return Turn(stop="context_full", cost=0.0, finish_reason=self._redact_message(reason))
            if _TOO_MANY_TOOLS.search(reason):
                return Turn(stop="too_many_tools", cost=0.0, finish_reason=self._redact_message(reason).rstrip("."))
            raise self._translate_error(error) from None
        except self.sdk.APIError as error:
            raise self._translate_error(error) from None
        turn = await self._read_response(stream.response, self.create_accumulator(transcript, on_text))
        tokens = turn.tokens
        if not tokens.input:
            output_text = turn.text + "".join(to_json((call.name, call.arguments)) for call in turn.calls)
            tokens = TokenCounts(estimate_tokens(body), tokens.output or estimate_tokens(output_text), estimated=True)
        assert self._price_table is not None
        return replace(turn, tokens=tokens, cost=self._price_table.compute_cost(tokens))

    async def count_tokens(self, transcript: Transcript) -> int:
        """Return the provider's token count for the next request."""
        body = {key: value for key, value in self._build_body(transcript).items() if key in self.counted_fields}
        try:
            return int((await self._client.post(self.count_path, content=encode(body), cast_to=object))["input_tokens"])
        except self.sdk.APIError as error:
            raise self._translate_error(error) from None
        except _MALFORMED_RESPONSE_ERRORS:
            raise ModelError(f"{self._display_url} returned no token count.") from None

    def _build_body(self, transcript: Transcript) -> JSONPayload:
        encoded = self._encoded.get(transcript)
        if encoded is None:
            encoded = self._encoded[transcript] = _EncodedTranscript(self._encode_fixed_fields(transcript))
            encoded.items += (msgspec.Raw(encode(item)) for item in self.build_initial_items(transcript))
        for message in transcript.messages[encoded.message_count :]:
            encoded.items += (msgspec.Raw(encode(item)) for item in self.build_message_items(message))
        encoded.message_count = len(transcript.messages)
        body = {"model": self.model_id, "stream": True, **encoded.fixed_fields, **self.build_turn_fields(transcript)}
        for key, value in self.settings.request.items():
            body[key] = body[key] | value if isinstance(body.get(key), dict) and isinstance(value, dict) else value
            if value is None:
                del body[key]
        body[self.items_field] = encoded.items
        return body

    def _encode_fixed_fields(self, transcript: Transcript) -> dict[str, msgspec.Raw]:
        """Return the encoded fixed fields.

        They are cached, since conversations share them and adapting schemas is slow.
        """
        return transcript.tools.get_cached_value(
            (self.name, transcript.system),
            lambda: {key: msgspec.Raw(encode(value)) for key, value in self.build_fixed_fields(transcript).items()},
        )

    async def _read_response(self, response: httpx2.Response, accumulator: StreamAccumulator) -> Turn:
        try:
            if "event-stream" not in response.headers.get("content-type", ""):
                accumulator.add_complete_response(decode(await response.aread()))
                return accumulator.build_turn()
            events: Any = aiter(httpx2.EventSource(response, max_event_size=None))
            async with aclosing(events):
                async for event in events:
                    if event.data == "[DONE]":
                        accumulator.closed = True
                    elif event.data:
                        accumulator.add_event(decode(event.data))
            return accumulator.build_turn()
        except IncompleteResponseError as error:
            raise IncompleteResponseError(
                self._redact_message(f"{self.name} failed during the response: {error.message}")
            ) from None
        except httpx2.RequestError as error:
            raise IncompleteResponseError(
                f"The connection to {self._display_url} was lost during the response ({type(error).__name__})."
            ) from None
        except _MALFORMED_RESPONSE_ERRORS as error:
            raise ModelError(
                f"The response from {self._display_url} is not in the format of {self.path} ({type(error).__name__}). "
                "Check base_url, and the model's prefix."
            ) from None
        finally:
            if not response.is_closed:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    @property
    def _display_url(self) -> str:
        return str(self._client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")

    def _redact_message(self, text: str) -> str:
        """Redact API keys, which some servers echo, and then truncate `text`.

        Truncating first could leave a partial key.
        """
        secrets = SecretTracker(values=[*_get_api_keys(self._client), self._client.base_url.password])
        return truncate_text(secrets.redact_text(text), _MAX_REASON_LENGTH)

    def _translate_error(self, error: Any) -> ModelError:
        if isinstance(error, self.sdk.APITimeoutError):
            return ModelError(f"{self._display_url} timed out. Check that it is running.", code="timeout")
        if not isinstance(error, self.sdk.APIStatusError):
            connection_error = self._redact_message(extract_error_message(str(error.__cause__ or error)))
            return ModelError(
                f"{self._display_url} cannot be reached ({connection_error}). Check base_url, and that it is running."
            )
        status, reason = (
            error.status_code,
            self._redact_message(extract_error_message(error.body or "no reason given")).rstrip("."),
        )
        message = f"{self.name} rejected the request ({status}): {reason}."
        if status in (401, 403):
            if self._is_third_party_host():
                return ModelError(
                    f"{message} Check agent.api_key: {self.key_variable} is not sent there.", code="denied"
                )
            return ModelError(f"{message} Check {self.key_variable}, or agent.api_key.", code="denied")
        if status == 404:
            return ModelError(
                f"{message} Check the model's name, and that {self._display_url}{self.path} is the correct URL."
            )
        if status == 429:
            return ModelError(f"{message} Try again later, or raise agent.retries.", code="rate_limited")
        if status >= 500:
            return ModelError(f"{self.name} failed ({status}): {reason}. Try again later, or raise agent.retries.")
        return ModelError(
            message, doctor_hint=f"`toolplait doctor --model {self.name}` shows which requests it accepts."
        )
