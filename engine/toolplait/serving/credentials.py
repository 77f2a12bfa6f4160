"""Request authentication: a caller by token or JWT, or the operator, who alone may approve."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from platformdirs import user_state_path
from starlette.requests import Request

from toolplait.calls.run import LOCAL_CALLER, Caller
from toolplait.config.serve import ServeSection
from toolplait.config.upstream import is_loopback
from toolplait.core.errors import ConfigError
from toolplait.serving.security_middleware import RequestRejectedError
from toolplait.store.state_directory import STATE_DIRECTORY, create_private_directory

type AuthenticateCallback = Callable[[Request], Awaitable[Caller | None]]
METADATA_PATH = "/.well-known/oauth-protected-resource"
_TOKEN_CALLER = Caller("token")


@dataclass(frozen=True, slots=True)
class BearerToken:
    """A bearer token and its source."""

    value: str = field(repr=False)
    # The environment variable or file that contains the token, for use in messages.
    location: str

    def __post_init__(self) -> None:
        if not (self.value and self.value.isascii() and self.value.isprintable() and " " not in self.value):
            raise ConfigError(f"{self.location}: a token must be non-empty printable ASCII without spaces.")

    def is_token_match(self, provided: str | None) -> bool:
        return provided is not None and hmac.compare_digest(provided.encode(errors="replace"), self.value.encode())


def load_caller_token(project_directory: Path | None) -> BearerToken | None:
    """Return the callers' token from `TOOLPLAIT_TOKEN` or the state directory of `project_directory`."""
    return _load_token("TOOLPLAIT_TOKEN", project_directory and project_directory / STATE_DIRECTORY / "token")


def load_operator_token(project_directory: Path | None) -> BearerToken | None:
    """Return the operator's token.

    The token file is stored outside `project_directory`, so that a served file tool cannot expose the token.
    """
    name = project_directory and sha256(bytes(project_directory.resolve())).hexdigest()[:16]
    return _load_token(
        "TOOLPLAIT_OPERATOR_TOKEN", user_state_path("toolplait") / "operator-tokens" / name if name else None
    )


def _load_token(variable: str, file: Path | None) -> BearerToken | None:
    """Return the token in the environment variable `variable`, or else in `file`, which is created on first use."""
    if value := os.environ.get(variable, "").strip():
        return BearerToken(value, variable)
    if file is None:
        return None
    try:
        if not file.exists():
            # Hard-link the complete file atomically, so that servers that start concurrently use the same token.
            with tempfile.NamedTemporaryFile("w", dir=create_private_directory(file.parent)) as temporary_file:
                print(secrets.token_urlsafe(32), file=temporary_file, flush=True)
                os.fsync(temporary_file.fileno())
                with suppress(FileExistsError):
                    os.link(temporary_file.name, file)
        if os.name == "posix" and file.stat().st_mode & 0o077:
            raise ConfigError(
                f"{file}: other users can read this token. Delete it to generate a new token, or chmod 600 it."
            )
        return BearerToken(file.read_text("utf-8-sig", "replace").strip(), str(file))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Make it writable, or set {variable}.") from None


def get_bearer_token(request: Request) -> str | None:
    """Return the bearer token in the Authorization header of `request`, or None."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


class RequestAuthenticator:
    """Authenticates requests. `auth` is True for tokens, False for none, or the host app's authentication callback."""

    def __init__(
        self,
        settings: ServeSection,
        project_directory: Path | None,
        auth: bool | AuthenticateCallback,
        token: str | None,
        operator: str | None,
    ) -> None:
        self._auth = auth
        self._settings = settings
        self.operator = (
            BearerToken(operator, "operator_token") if operator is not None else load_operator_token(project_directory)
        )
        self.token = self.jwt_verifier = None
        if auth is False and (remote_hosts := [host for host in settings.host_names if not is_loopback(host)]):
            raise ConfigError(
                f'--no-auth works on loopback only, and this server has the host name "{remote_hosts[0]}". Use a token.'
            )
        if auth is not True:
            return
        if settings.jwt is not None:
            from toolplait.serving.jwt_verifier import JWTVerifier

            self.jwt_verifier = JWTVerifier(settings.jwt, settings.jwt.audience or f"{settings.url}/mcp")
        # With JWTs enabled, an unrestricted token exists only if it is set explicitly.
        self.token = (
            BearerToken(token, "token")
            if token is not None
            else load_caller_token(None if self.jwt_verifier else project_directory)
        )
        if self.token is None and self.jwt_verifier is None:
            raise ConfigError("Serving over HTTP needs a token: pass token=, or set TOOLPLAIT_TOKEN.")
        if self.token and self.operator and self.token.value == self.operator.value:
            raise ConfigError(
                f"{self.operator.location} is the callers' token too, so they could approve calls. Change one token."
            )

    @property
    def is_required(self) -> bool:
        return self._auth is not False

    def is_operator(self, request: Request) -> bool:
        return self.operator is not None and self.operator.is_token_match(get_bearer_token(request))

    async def require_operator(self, request: Request) -> None:
        if not self.is_operator(request):
            await self.authenticate_caller(request)
            raise RequestRejectedError(
                403, "denied", "This route requires the operator's token. A caller's token cannot approve."
            )

    async def authenticate_caller(self, request: Request) -> Caller:
        if self._auth is False:
            if request.client is not None and not is_loopback(request.client.host):
                raise RequestRejectedError(
                    403, "denied", "This server has no authentication, so it serves loopback only."
                )
            return LOCAL_CALLER
        if self._auth is not True:
            if (identified_caller := await self._auth(request)) is None:
                raise self._build_challenge(request, 401, "The caller is not authenticated.")
            return identified_caller
        if (provided := get_bearer_token(request)) is None:
            raise self._build_challenge(request, 401, "Send a token, as `Authorization: Bearer TOKEN`.")
        if self.token is not None and self.token.is_token_match(provided):
            return _TOKEN_CALLER
        if self.is_operator(request):
            raise RequestRejectedError(403, "denied", "The operator's token approves calls and cannot make them.")
        if self.jwt_verifier is None:
            raise self._build_challenge(request, 401, "The token is not valid for this server.", "invalid_token")
        try:
            caller = await self.jwt_verifier.authenticate_token(provided)
        except ValueError as error:
            raise self._build_challenge(request, 401, f"The token is rejected: {error}", "invalid_token") from None
        if caller.tools == ():
            raise self._build_challenge(
                request, 403, "The token has no scope that allows a tool.", "insufficient_scope"
            )
        return caller

    def _build_challenge(
        self, request: Request, status: int, message: str, error: str | None = None
    ) -> RequestRejectedError:
        auth_parameters = ['realm="toolplait"', *([f'error="{error}"'] if error else [])]
        if self.jwt_verifier is not None:
            auth_parameters.append(f'resource_metadata="{get_base_url(request, self._settings)}{METADATA_PATH}/mcp"')
        return RequestRejectedError(
            status, "denied", message, {"WWW-Authenticate": f"Bearer {', '.join(auth_parameters)}"}
        )


def get_base_url(request: Request, settings: ServeSection) -> str:
    """Return the app's public URL. `SecurityMiddleware` has already validated the Host header."""
    return settings.url or f"{request.scope['scheme']}://{request.headers['host']}{request.scope.get('root_path', '')}"
