"""The OAuth client credentials flow.

The secret is sent only to the configured issuer, never to a URL from the document.
"""

import math
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus, urlsplit

import anyio
import httpx2

from toolplait.config.upstream import HEADER_VALUE, AuthSection, build_metadata_urls, is_loopback
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import decode, to_text, truncate_text
from toolplait.transport.credentials import CredentialRedactor, encode_basic_token
from toolplait.transport.http_client import get_origin, send_request
from toolplait.transport.result_decoding import DECODE_ERRORS

_MAX_RESPONSE_SIZE = 1024 * 1024
_TOKEN_TIMEOUT_SECONDS = 20


class TokenProvider:
    """Fetches, caches and renews the OAuth access token of one service."""

    def __init__(self, auth: AuthSection, client: httpx2.AsyncClient, credentials: CredentialRedactor) -> None:
        """Initialize the provider. `client` must not carry any of the service's headers."""
        self._auth = auth
        self._client = client
        self._credentials = credentials
        self._endpoint = auth.token_url
        self._lock = anyio.Lock()
        self._token = ""
        self._expires_at = 0.0

    async def get_token(self, rejected: str | None = None) -> str:
        async with self._lock:
            if self._token == rejected or time.monotonic() >= self._expires_at:
                try:
                    with anyio.fail_after(_TOKEN_TIMEOUT_SECONDS):
                        await self._renew_token()
                except TimeoutError:
                    raise ToolError("authentication timed out.", code="unavailable", sent=False) from None
                except ToolError as error:
                    raise ToolError(f"authentication failed: {error.message}", code=error.code, sent=False) from None
            return self._token

    async def _renew_token(self) -> None:
        auth = self._auth
        self._endpoint = self._endpoint or await self._discover_token_endpoint()
        form = {"grant_type": "client_credentials"} | ({"scope": " ".join(auth.scopes)} if auth.scopes else {})
        basic_credentials = encode_basic_token(quote_plus(auth.client_id or ""), quote_plus(auth.client_secret or ""))
        self._credentials.add_secrets(basic_credentials)
        status, reply = await self._request_json(
            "POST", self._endpoint, data=form, headers={"Authorization": f"Basic {basic_credentials}"}
        )
        if status in (400, 401):
            # The standard allows credentials in the header or the body, and some issuers accept only the body.
            form |= {"client_id": auth.client_id or "", "client_secret": auth.client_secret or ""}
            status, reply = await self._request_json("POST", self._endpoint, data=form)
        token = reply.get("access_token")
        if status != 200 or not isinstance(token, str) or not token or not HEADER_VALUE.fullmatch(token):
            reason = to_text(reply.get("error_description") or reply.get("error") or "no token")
            message = (
                f"{get_origin(httpx2.URL(self._endpoint))} answered HTTP {status}: "
                f"{self._credentials.redact_text(reason)}."
            )
            raise ToolError(truncate_text(message, 400), code="unavailable" if status >= 429 else "tool_error")
        self._credentials.add_secrets(token)
        lifetime = math.inf
        with suppress(ValueError, TypeError):
            lifetime = float(reply.get("expires_in", math.inf))
        self._token, self._expires_at = token, time.monotonic() + 0.9 * lifetime

    async def _discover_token_endpoint(self) -> str:
        issuer = (self._auth.issuer or "").rstrip("/")
        for metadata_url in build_metadata_urls(issuer):
            status, metadata = await self._request_json("GET", metadata_url)
            endpoint = str(metadata.get("token_endpoint"))
            if status == 200 and str(metadata.get("issuer")).rstrip("/") == issuer:
                is_local = endpoint.startswith("http://") and all(
                    is_loopback(urlsplit(url).hostname) for url in (endpoint, issuer)
                )
                if endpoint.startswith("https://") or is_local:
                    return endpoint
        raise ToolError(f"{issuer} publishes no token endpoint in metadata with a matching issuer. Set auth.token_url.")

    async def _request_json(self, method: str, url: str, **options: Any) -> tuple[int, dict[str, Any]]:
        response, body = await send_request(
            self._client, self._client.build_request(method, url, **options), _MAX_RESPONSE_SIZE
        )
        with suppress(*DECODE_ERRORS):
            if isinstance(reply := decode(body), dict):
                return response.status_code, reply
        return response.status_code, {}
