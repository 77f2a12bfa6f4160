"""Unauthenticated discovery documents: the Server Card, the catalog that links to it, and OAuth resource metadata."""

import re
from typing import Any
from urllib.parse import urlsplit

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from toolplait.config.serve import JWTSection, ServeSection
from toolplait.core.json_codec import truncate_text
from toolplait.sources.mcp.server_cards import CARD_TYPE

_TOKEN_HEADER = {
    "name": "Authorization",
    "value": "Bearer {token}",
    "isRequired": True,
    "isSecret": True,
    "variables": {"token": {"description": "The server's token.", "isRequired": True, "isSecret": True}},
}


def _get_server_identity(base_url: str, settings: ServeSection) -> tuple[str, str]:
    """Return the server's domain and name, restricted to the characters that cards and catalogs allow."""
    domain = re.sub(r"[^a-z0-9.-]", "-", urlsplit(base_url).hostname or "")
    return domain if re.search("[g-z]", domain) else "localhost", re.sub(r"[^\w.-]", "-", settings.name, flags=re.A)


def build_server_card(base_url: str, settings: ServeSection, version: str, *, needs_token: bool) -> dict[str, Any]:
    """Return the MCP Server Card of the server at `base_url`."""
    domain, name = _get_server_identity(base_url, settings)
    remote = {
        "type": "streamable-http",
        "url": f"{base_url}/mcp",
        "supportedProtocolVersions": sorted([*MODERN_PROTOCOL_VERSIONS, *HANDSHAKE_PROTOCOL_VERSIONS], reverse=True),
    }
    return {
        "$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json",
        "name": f"{'.'.join(reversed(domain.split('.')))}/{name}",
        "version": version,
        "title": truncate_text(settings.name, 100),
        "description": truncate_text(
            settings.description or "Tools, workflows and code mode behind one endpoint.", 100
        ),
        "remotes": [{**remote, "headers": [_TOKEN_HEADER]} if needs_token else remote],
    }


def build_ai_catalog(base_url: str, settings: ServeSection) -> dict[str, Any]:
    """Return the AI catalog that links to the Server Card."""
    domain, name = _get_server_identity(base_url, settings)
    entry = {
        "identifier": f"urn:air:{domain}:{name}",
        "displayName": settings.name,
        "type": CARD_TYPE,
        "url": f"{base_url}/mcp/server-card",
    }
    return {"specVersion": "1.0", "entries": [entry]}


def build_resource_metadata(base_url: str, jwt: JWTSection) -> dict[str, Any]:
    """Return the RFC 9728 protected resource metadata, which names the token issuer."""
    metadata = {
        "resource": f"{base_url}/mcp",
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
    }
    return {**metadata, "scopes_supported": list(jwt.scopes)} if jwt.scopes else metadata
