"""The settings that MCP servers and OpenAPI services have in common."""

import re
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator
from toolplait_common.suggestions import format_suggestion

from toolplait.core.field_types import ConfigSection, OneOrMore

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def _coerce_to_string(value: object) -> object:
    """Convert a path, number or boolean to a string, as in `--port, 8080` and `DEBUG: true`."""
    if isinstance(value, PurePath):
        return str(value)
    return str(value).lower() if isinstance(value, bool | int | float) else value


def check_url(url: str) -> str:
    """Return `url`, or raise `ValueError` if it is not a valid HTTP or HTTPS URL."""
    # The message omits the URL, which may contain a key.
    try:
        components = urlsplit(url)
        is_valid = components.scheme in ("http", "https") and components.hostname and components.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x20\x7f]", url):
        raise ValueError("should be a URL that starts with http:// or https://, with a host and no spaces")
    return url


def _check_header_value(value: str) -> str:
    # A token read from a file often ends in a line break.
    if not HEADER_VALUE.fullmatch(value.strip()):
        raise ValueError("should be one line of ASCII text")
    return value.strip()


def _check_header_names(headers: dict[str, str]) -> dict[str, str]:
    if not all(map(_HEADER_NAME.fullmatch, headers)):
        raise ValueError("a header name must contain only letters, digits and dashes; write `Name: value`")
    return headers


CoercedString = Annotated[str, BeforeValidator(_coerce_to_string)]
Url = Annotated[str, AfterValidator(check_url)]
HeaderValue = Annotated[CoercedString, AfterValidator(_check_header_value)]
Headers = Annotated[dict[str, HeaderValue], AfterValidator(_check_header_names)]
Patterns = Annotated[tuple[str, ...], OneOrMore]


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def is_secure_url(url: str) -> bool:
    """Return whether `url` uses HTTPS or a loopback host."""
    components = urlsplit(url)
    return components.scheme == "https" or is_loopback(components.hostname)


def build_metadata_urls(issuer: str) -> tuple[str, str]:
    """Return the RFC 8414 and OpenID Connect metadata URLs of `issuer`."""
    components = urlsplit(issuer.rstrip("/"))
    origin = f"{components.scheme}://{components.netloc}"
    return (
        f"{origin}/.well-known/oauth-authorization-server{components.path}",
        f"{origin}{components.path}/.well-known/openid-configuration",
    )


class AuthSection(ConfigSection):
    """One authentication method: a bearer token, an API key, a password, OAuth client credentials, or browser OAuth."""

    bearer: HeaderValue | None = Field(default=None, repr=False)
    api_key: HeaderValue | None = Field(default=None, repr=False)
    username: CoercedString | None = Field(default=None, repr=False)
    password: CoercedString = Field(default="", repr=False)
    browser: bool = False
    issuer: Url | None = None
    token_url: Url | None = None
    client_id: CoercedString | None = None
    client_secret: CoercedString | None = Field(default=None, repr=False)
    scopes: Patterns = ()
    redirect_port: Annotated[int, Field(ge=1, le=65535)] | None = None

    @model_validator(mode="after")
    def _validate_auth_method(self) -> Self:
        oauth = self.browser or self.client_id is not None
        methods = [self.bearer is not None, self.api_key is not None, self.username is not None, oauth]
        if sum(methods) != 1:
            raise ValueError("set exactly one of bearer, api_key, username, client_id and browser")
        if self.bearer == "" or self.api_key == "":
            raise ValueError(
                f"{'bearer' if self.bearer == '' else 'api_key'} is empty; check that its environment variable is set"
            )
        if self.client_id is not None and not self.browser and self.client_secret is None:
            raise ValueError("client_id needs client_secret, or `browser: true`")
        if self.client_id is not None and not (self.issuer or self.token_url):
            raise ValueError("client_id needs issuer, so that the credentials are sent only to that issuer")
        if not all(map(is_secure_url, filter(None, (self.issuer, self.token_url)))):
            raise ValueError("issuer and token_url must use https, except on a loopback host")
        return self


class UpstreamSection(ConfigSection):
    """The settings shared by MCP servers and OpenAPI services."""

    headers: Headers = Field(default={}, repr=False)
    auth: AuthSection | None = None
    prefix: str | None = None
    include: Patterns = ()
    exclude: Patterns = ()
    concurrency: PositiveInt | None = None
    exclusive: bool = False
    # If false, accept the upstream's definition changes and omit it from the lock file.
    pin: bool = True
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_null_keys(cls, data: Any) -> Any:
        """Treat a known key with a null value as absent."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}

    def is_tool_selected(self, *labels: str) -> bool:
        """Return whether `include` and `exclude` select a tool with these `labels`."""

        def has_matching_label(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(label, pattern) for pattern in patterns for label in labels)

        return (not self.include or has_matching_label(self.include)) and not has_matching_label(self.exclude)

    def describe_unmatched_pattern(self, key: Literal["include", "exclude"], labels: list[str]) -> str | None:
        """Return an error message if a pattern under `key` matches none of `labels`."""
        for pattern in getattr(self, key):
            if not any(fnmatchcase(label, pattern) for label in labels):
                return f'{key}: "{pattern}" matches nothing that it offers{format_suggestion(pattern, labels) or "."}'
        return None
