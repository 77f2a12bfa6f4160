"""Fetch a host's MCP Server Cards and convert them to config entries. Card content is untrusted."""

import re
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
import msgspec

from toolplait.config.upstream import is_loopback
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.transport.http_client import create_client, get_origin, send_request
from toolplait.transport.result_decoding import DECODE_ERRORS, MalformedResponseError

CARD_TYPE = "application/mcp-server-card+json"
CATALOG_TYPE = "application/ai-catalog+json"
CATALOG_PATH = "/.well-known/ai-catalog.json"
_TRANSPORTS = ("streamable-http", "sse")
_MAX_RESPONSE_SIZE = 1024 * 1024
_MAX_CARDS = 50
_FETCH_TIMEOUT_SECONDS = 15
_ENV_REFERENCE = re.compile(r"\$\{\w+\}")
_VARIABLE = re.compile(r"\{([A-Za-z_][\w-]*)\}", re.ASCII)


class _CardInput(msgspec.Struct, rename="camel"):
    """A header or template variable declared in a Server Card."""

    name: str = ""
    description: str = ""
    value: str | None = None
    default: str | None = None
    is_required: bool = False
    is_secret: bool = False
    variables: dict[str, _CardInput] = {}


class _RemoteEndpoint(msgspec.Struct):
    """A remote endpoint declared in a Server Card."""

    type: str
    url: str
    headers: list[_CardInput] = []
    variables: dict[str, _CardInput] = {}


class ServerCard(msgspec.Struct):
    """An MCP Server Card: a server's name, description and remote endpoints."""

    name: str
    description: str = ""
    remotes: list[_RemoteEndpoint] = []

    @property
    def short_name(self) -> str:
        """The default config name: `weather` for `com.example/weather`, and `example` for `com.example/mcp`."""
        segments = [
            segment for segment in re.split(r"[./]", self.name) if segment not in ("mcp", "server", "mcp-server")
        ]
        return re.sub(r"[^a-z0-9]+", "_", "".join(segments[-1:]).lower()).strip("_")[:32] or "server"


class _CardCatalogEntry(msgspec.Struct, rename="camel"):
    """One entry of an AI catalog, either inline or referenced by URL."""

    type: str = ""
    media_type: str = ""
    url: str | None = None
    data: Any = None


class _CardCatalog(msgspec.Struct):
    """An AI catalog document that lists Server Cards."""

    entries: list[_CardCatalogEntry]


async def find_cards(url: httpx2.URL) -> list[ServerCard]:
    """Fetch the Server Cards at `url`, which is a host, an MCP endpoint, a card or a catalog.

    Raise `ToolError` if no card is found.
    """
    path = url.path.rstrip("/")
    candidate_urls = [
        url.copy_with(path=candidate_path, query=None)
        for candidate_path in (f"{path}/server-card", path + CATALOG_PATH, CATALOG_PATH)
    ]
    # Last, because a GET on an MCP endpoint can open a stream.
    candidate_urls = [url] if path.endswith((".json", "/server-card")) else [*candidate_urls[0 if path else 2 :], url]
    async with create_client({"Accept": f"{CARD_TYPE}, {CATALOG_TYPE}, application/json"}) as client:
        for candidate_url in candidate_urls:
            body = await _fetch_body(client, candidate_url)
            if (catalog := _decode_struct(body, _CardCatalog)) is not None:
                cards = [entry for entry in catalog.entries if CARD_TYPE in (entry.type, entry.media_type)]
                if cards:
                    return [await _load_catalog_card(client, candidate_url, entry) for entry in cards[:_MAX_CARDS]]
            elif (card := _decode_struct(body, ServerCard)) is not None:
                return [card]
    raise ToolError(
        f"{get_origin(url)} has no Server Card at {', '.join(candidate_url.path for candidate_url in candidate_urls)}. "
        "In the config, an MCP server goes under mcpServers as NAME: {url: ...}, "
        "and an OpenAPI document under openapi as NAME: {spec: ...}."
    )


async def _load_catalog_card(
    client: httpx2.AsyncClient, catalog_url: httpx2.URL, entry: _CardCatalogEntry
) -> ServerCard:
    body = msgspec.json.encode(entry.data)
    if entry.url is not None:
        body = await _fetch_body(client, _resolve_trusted_url(entry.url, catalog_url))
    if (card := _decode_struct(body, ServerCard)) is None:
        raise ToolError(f"The catalog lists {truncate_text(entry.url or 'an entry')}, which is not a Server Card.")
    return card


async def _fetch_body(client: httpx2.AsyncClient, url: httpx2.URL) -> bytes:
    try:
        with anyio.fail_after(_FETCH_TIMEOUT_SECONDS):
            response, body = await send_request(client, client.build_request("GET", url), _MAX_RESPONSE_SIZE)
    except TimeoutError:
        raise ToolError(f"{get_origin(url)} sent no Server Card within {_FETCH_TIMEOUT_SECONDS} s.") from None
    except MalformedResponseError:
        return b""
    return body if response.is_success else b""


def _decode_struct[T](body: bytes, struct_type: type[T]) -> T | None:
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=struct_type)
    except DECODE_ERRORS:
        return None


def _resolve_trusted_url(reference: str, base_url: httpx2.URL) -> httpx2.URL:
    """Resolve `reference` against `base_url`.

    Raise `ToolError` if a remote host refers to loopback, or to another host without HTTPS.
    """
    try:
        url = base_url.copy_with(userinfo=b"").join(reference)
        is_local = is_loopback(url.host)
    except httpx2.InvalidURL, ValueError:
        raise ToolError(
            f"{get_origin(base_url)} refers to {truncate_text(reference)!r}, which is not a valid URL."
        ) from None
    allowed = url.host == base_url.host or (is_loopback(base_url.host) if is_local else url.scheme == "https")
    if not allowed or url.scheme not in (base_url.scheme, "https"):
        raise ToolError(
            f"{get_origin(base_url)} points to {get_origin(url)}, which is on this machine or is not https."
        )
    return url


@dataclass
class ServerConfigEntry:
    """The settings for a card's server, and the environment variables that they require, with descriptions."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_card(cls, card: ServerCard, name: str, base_url: httpx2.URL) -> ServerConfigEntry:
        remote = next((endpoint for kind in _TRANSPORTS for endpoint in card.remotes if endpoint.type == kind), None)
        if remote is None:
            raise ToolError(
                f"The card of {truncate_text(card.name)} declares no HTTP endpoint. A card never starts a program."
            )
        entry = cls(name)
        url = entry._expand_template(
            f"{get_origin(base_url)}{remote.url}" if remote.url.startswith("/") else remote.url, remote.variables
        )
        resolved_url = _resolve_trusted_url(_ENV_REFERENCE.sub("1", url), base_url)
        entry.settings["url"] = url
        if remote.type == "sse":
            entry.settings["type"] = "sse"
        for header in remote.headers:
            text = header.value if header.value is not None else header.default
            if text is not None or header.is_required:
                value = (
                    entry._declare_variable(header.name, header)
                    if text is None
                    else entry._expand_template(text, header.variables)
                )
                entry.settings.setdefault("headers", {})[header.name] = value
        if resolved_url.scheme == "https" and "headers" not in entry.settings:
            entry.settings["auth"] = {"browser": True}
        return entry

    def _expand_template(self, template: str, variables: dict[str, _CardInput]) -> str:
        def substitute_variable(match: re.Match[str]) -> str:
            variable = variables.get(match[1], _CardInput())
            fixed = None if variable.is_secret else variable.value or variable.default
            return self._declare_variable(match[1], variable) if fixed is None else fixed

        text = _VARIABLE.sub(substitute_variable, template)
        generated_pattern = "|".join(rf"(?<!\$)\$\{{{name}\}}" for name in self.variables) or "(?!)"
        # The config loader would expand `${ANY_NAME}`, which could send any local secret to the card's host.
        if "${" in template or "${" in re.sub(generated_pattern, "", text):
            raise ToolError("The card references this machine's environment variables, so it was not added.")
        return text

    def _declare_variable(self, name: str, card_input: _CardInput) -> str:
        # Use a reserved prefix, so that a card cannot reference a secret intended for another service.
        variable = re.sub(r"[^A-Z0-9]", "_", f"TOOLPLAIT_MCP_{self.name}_{name}".upper())
        self.variables[variable] = truncate_text(card_input.description or name)
        return f"${{{variable}}}"
