"""OAuth for MCP servers through the SDK's flows, which bind tokens to the issuer and the server URL."""

import httpx2
import platformdirs
from mcp.client.oauth import (
    AuthorizationFailedError,
    BrowserAuth,
    ClientCredentialsAuth,
    FileOAuthStore,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
)

from toolplait.config.upstream import AuthSection
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.sources.mcp.transport import InteractiveLoginRequiredError


def build_oauth_handler(auth: AuthSection | None, server_url: str) -> httpx2.Auth | None:
    """Build the OAuth handler for `auth`, or return None if `auth` needs no handler.

    The handler caches tokens, so reuse it for every connection.
    """
    if auth is None or not (auth.browser or auth.client_id):
        return None
    url = str(httpx2.URL(server_url).copy_with(userinfo=b""))
    if not auth.browser:
        assert auth.issuer is not None and auth.client_id is not None
        return ClientCredentialsAuth(
            url, issuer=auth.issuer, client_id=auth.client_id, client_secret=auth.client_secret, scopes=auth.scopes
        )
    client = None
    if auth.client_id is not None and auth.issuer is not None:
        client = RegisteredClient(issuer=auth.issuer, client_id=auth.client_id, client_secret=auth.client_secret)
    # With `redirect_port`, the redirect URI is pre-registered, so it must be fixed.
    redirect = auth.redirect_port and f"http://127.0.0.1:{auth.redirect_port}/callback"
    settings = ServerSettings(
        client=client,
        issuer=auth.issuer,
        scopes=auth.scopes or None,
        redirect_uri=redirect or None,
        allow_fixed_redirect_uri=bool(redirect),
    )
    store = FileOAuthStore(platformdirs.user_state_path("toolplait") / "oauth", encryption_key=None)
    return BrowserAuth("toolplait", store=store, server_settings={url: settings})


def convert_oauth_error(error: OAuthError) -> ToolError:
    """Convert `error` to a `ToolError` with `sent=False`, since the server does not execute unauthorized requests."""
    detail = f" ({truncate_text(error.description)})" if error.description else ""
    message = f"authentication failed: {str(error).rstrip('.')}{detail}."
    if isinstance(error, OAuthUnavailableError):
        return ToolError(message, code="unavailable", sent=False, retry_after=error.retry_after)
    if isinstance(error, PreRegistrationRequiredError):
        message += f" Register a client with {error.issuer}, and set auth's issuer, client_id and redirect_port."
    if isinstance(error, AuthorizationFailedError):
        return InteractiveLoginRequiredError(f"{message} Run `toolplait doctor` to authenticate.", sent=False)
    return ToolError(message, sent=False)
