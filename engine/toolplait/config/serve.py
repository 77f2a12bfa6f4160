"""The `serve:` section of the config."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from toolplait.config.upstream import Patterns, check_url, is_secure_url
from toolplait.core.field_types import ConfigSection, OneOrMore, Seconds


def _validate_http_url(url: str) -> str:
    parts = urlsplit(check_url(url))
    if parts.username or parts.fragment:
        raise ValueError("should be a URL like https://tools.example.com")
    return url


def _validate_base_url(url: str) -> str:
    if urlsplit(_validate_http_url(url)).query or not url.isascii() or set(url) & set('"\\'):
        raise ValueError("should be a URL like https://tools.example.com")
    return url.rstrip("/").removesuffix("/mcp")


def validate_trusted_url(url: str) -> str:
    """Return `url`. Raise `ValueError` if `url` is not a secure URL for fetching signing keys."""
    if not is_secure_url(_validate_http_url(url)):
        raise ValueError("should start with https://, since signing keys are fetched from it")
    return url


def _validate_origin(url: str) -> str:
    if urlsplit(_validate_http_url(url)).path.strip("/") or "?" in url or "*" in url:
        raise ValueError("should be one origin with no path, like https://app.example.com")
    return url.rstrip("/").lower()


def _validate_host_name(host: str) -> str:
    if not host or set(host) & set("/*@ ") or (":" in host.rpartition("]")[2]):
        raise ValueError("should be one host name with no scheme or port, like tools.example.com")
    return host.lower()


TrustedURL = Annotated[str, AfterValidator(validate_trusted_url)]


class JWTSection(ConfigSection):
    """The `serve.jwt` settings for verifying access tokens."""

    issuer: TrustedURL
    # The required `aud` claim. Defaults to the server's `url` followed by `/mcp`.
    audience: str | None = Field(default=None, min_length=1)
    # Defaults to the URL in the issuer's metadata.
    jwks_url: TrustedURL | None = None
    # The tool names or patterns that each scope allows. If omitted, any valid token may call every tool.
    scopes: dict[str, Patterns] | None = None


class ServeSection(ConfigSection):
    """The settings of the MCP and REST servers."""

    mode: Literal["auto", "loop", "code", "workflow"] = "auto"
    name: str = Field(default="toolplait", min_length=1)
    description: str | None = None
    instructions: str | None = None
    page_size: PositiveInt = 1000
    # A call that takes longer becomes a task, for a client that has the tasks extension.
    task_after: Seconds = 1.0
    drain: Seconds = 30.0
    # If false, only the operator answers approval requests. Use it when clients are not trusted to ask a user.
    elicit: bool = True
    # The time that a run that cannot be suspended, such as a program, waits for the client's answer.
    answer_wait: Seconds = 900.0

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8765, ge=0, le=65535)
    # The server's public URL, if it is behind a proxy.
    url: Annotated[str, AfterValidator(_validate_base_url)] | None = None
    hosts: Annotated[tuple[Annotated[str, AfterValidator(_validate_host_name)], ...], OneOrMore] = ()
    origins: Annotated[tuple[Annotated[str, AfterValidator(_validate_origin)], ...], OneOrMore] = ()
    jwt: JWTSection | None = None

    @property
    def host_names(self) -> list[str]:
        return [*self.hosts, *([urlsplit(self.url).hostname or ""] if self.url else [])]

    @model_validator(mode="after")
    def _validate_audience(self) -> Self:
        if self.jwt is not None and self.jwt.audience is None and self.url is None:
            raise ValueError("jwt needs an audience to validate tokens: set jwt.audience, or url")
        return self
