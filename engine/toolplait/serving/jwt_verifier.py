"""Verification of JWT access tokens against the issuer's published keys."""

import logging
import math
import time
from typing import Any

import anyio
import httpx2
import jwt

from toolplait.calls.run import Caller
from toolplait.config.serve import JWTSection, validate_trusted_url
from toolplait.config.upstream import build_metadata_urls
from toolplait.serving.security_middleware import RequestRejectedError

logger = logging.getLogger("toolplait")

# Public-key algorithms only: with a shared-secret algorithm, the published key could sign tokens.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEY_CACHE_TTL = 300.0
# While the issuer is unavailable, cached keys remain valid for this many seconds.
_MAX_STALE_KEY_AGE = 3600.0
# Rate-limits the key fetches that tokens with unknown key ids trigger.
_MIN_FETCH_INTERVAL = 5.0


class JWTVerifier:
    """Verifies JWTs, and caches the issuer's signing keys."""

    def __init__(self, settings: JWTSection, audience: str) -> None:
        self._settings = settings
        self._audience = audience
        self._keys: list[dict[str, Any]] = []
        self._last_fetch_time = self._last_attempt_time = -math.inf
        self._fetch_lock = anyio.Lock()

    async def authenticate_token(self, token: str) -> Caller:
        """Return the caller that `token` identifies. Raise `ValueError` with the reason if it is invalid."""
        try:
            claims = await self._verify_token(token)
        except jwt.PyJWTError as error:
            raise ValueError(str(error)) from None
        subject = claims.get("sub") or claims.get("client_id")
        if not isinstance(subject, str):
            raise ValueError('the token has neither "sub" nor "client_id"')
        if self._settings.scopes is None:
            return Caller(f"jwt:{subject}")
        granted = claims.get("scope", claims.get("scp", ""))
        granted = granted if isinstance(granted, list) else str(granted).split()
        patterns = {pattern for scope, tools in self._settings.scopes.items() if scope in granted for pattern in tools}
        return Caller(f"jwt:{subject}", tuple(sorted(patterns)))

    async def _verify_token(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in _ALGORITHMS:
            raise ValueError("the token is not signed with a public-key algorithm")
        if time.monotonic() - self._last_fetch_time > _KEY_CACHE_TTL or not self._get_matching_keys(header):
            await self._refresh_keys()
        for key in self._get_matching_keys(header):
            try:
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    algorithms=[algorithm],
                    audience=self._audience,
                    issuer=self._settings.issuer,
                    # The issuer's clock may be slightly ahead, and checking `iat` adds no security.
                    options={"require": ["exp", "iss", "aud"], "verify_iat": False},
                )
            except jwt.InvalidSignatureError, jwt.InvalidKeyError:
                continue
        raise ValueError("the token is not signed with a key of the issuer")

    def _get_matching_keys(self, header: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            key
            for key in self._keys
            if header.get("kid") in (None, key.get("kid")) and key.get("alg") in (None, header["alg"])
        ]

    async def _refresh_keys(self) -> None:
        async with self._fetch_lock:
            if time.monotonic() - self._last_attempt_time > _MIN_FETCH_INTERVAL:
                try:
                    self._keys = await self._fetch_keys()
                    self._last_fetch_time = time.monotonic()
                except (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
                    logger.warning("The keys of %s could not be fetched: %r", self._settings.issuer, error)
                self._last_attempt_time = time.monotonic()
        if time.monotonic() - self._last_fetch_time > _MAX_STALE_KEY_AGE:
            message = "The token cannot be checked now: the issuer's keys are unavailable."
            raise RequestRejectedError(503, "unavailable", message, {"Retry-After": str(int(_MIN_FETCH_INTERVAL))})

    async def _fetch_keys(self) -> list[dict[str, Any]]:
        async with httpx2.AsyncClient(timeout=5) as http:
            response = await http.get(self._settings.jwks_url or await self._discover_jwks_url(http))
        return [key for key in response.raise_for_status().json()["keys"] if key.get("use", "sig") == "sig"]

    async def _discover_jwks_url(self, http: httpx2.AsyncClient) -> str:
        issuer = self._settings.issuer
        for url in build_metadata_urls(issuer):
            if (response := await http.get(url)).status_code == 200:
                metadata = response.json()
                if metadata["issuer"] != issuer:
                    raise ValueError(
                        f"the metadata has the issuer {metadata['issuer']}; serve.jwt.issuer must be the same"
                    )
                return validate_trusted_url(metadata["jwks_uri"])
        raise ValueError("the issuer publishes no metadata; set serve.jwt.jwks_url")
