"""Registration of an MCP server in the config file, from the Server Card that its host publishes."""

from pathlib import Path
from typing import Any

import httpx2

from toolplait.config.editor import get_servers_key, insert_server
from toolplait.config.files import read_document, write_file
from toolplait.config.mcp import MCPSection
from toolplait.config.upstream import check_url, is_secure_url
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.core.validation import parse_model
from toolplait.sources.mcp.server_cards import ServerCard, ServerConfigEntry, find_cards


async def register_server(
    path: Path, address: str, *, name: str | None = None, server_name: str | None = None, dry_run: bool = False
) -> tuple[ServerConfigEntry, bool]:
    """Add the server at `address` to the config file at `path`. Return the config entry and whether the entry already
    existed.

    Args:
        name: The key of the entry. Defaults to the short name of the card.
        server_name: Selects a card if the host publishes several.
        dry_run: Validate the change without writing the file.

    Raises:
        ToolError: If no usable card can be fetched.
    """
    url = _parse_url(address)
    data = (read_document(path)[0] if path.exists() else None) or {}
    if not isinstance(data, dict) or not isinstance(servers := data.get(get_servers_key(data)) or {}, dict):
        raise ConfigError(f"{path}: invalid config: the document and its mcpServers must be mappings.")
    card = _select_card(await find_cards(url), server_name)
    entry = ServerConfigEntry.from_card(card, name or card.short_name, url)
    parse_model(MCPSection, entry.settings, "The Server Card")
    exists = servers.get(entry.name) == entry.settings
    if not exists:
        _add_server(path, data, servers, entry, write=not dry_run)
    return entry, exists


def _parse_url(text: str) -> httpx2.URL:
    try:
        if "://" not in text:
            text = f"{'http' if is_secure_url(f'http://{text}') else 'https'}://{text}"
        return httpx2.URL(check_url(text))
    except ValueError, httpx2.InvalidURL:
        raise ConfigError("URL must be a host name, or a URL that starts with http:// or https://.") from None


def _select_card(cards: list[ServerCard], server_name: str | None) -> ServerCard:
    matches = [card for card in cards if server_name in (None, card.name, card.short_name)]
    if len(matches) == 1:
        return matches[0]
    card_list = "".join(f"\n  {card.name}  {' '.join(card.description.split())[:100]}" for card in cards)
    raise ConfigError(
        escape_control_characters(f"Select the server to add with --server NAME. The host lists:{card_list}")
    )


def _add_server(
    path: Path, data: dict[str, Any], servers: dict[str, Any], entry: ServerConfigEntry, *, write: bool
) -> None:
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    if entry.name in servers or any(name in text for name in entry.variables):
        raise ConfigError(
            f'{path} already has a server "{entry.name}", or its variables. Pass a different name with --name.'
        )
    text = insert_server(text, path.name, data, entry.name, entry.settings)
    if write:
        write_file(path, text.encode())
