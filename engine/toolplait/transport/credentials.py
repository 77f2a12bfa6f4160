"""Detect the credentials in an upstream's settings, and redact them from its messages and definitions."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, unquote

from toolplait.config.upstream import UpstreamSection
from toolplait.core.errors import ToolError
from toolplait.core.redaction import CREDENTIAL_PLACEHOLDER, SecretTracker

_SECRET_WORD = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|apikey|authorization|cookie|signature"
    r"|(?<![a-z])(?:pass|pwd|pat|(?:api|access|private|secret)[^a-z]key))"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?![a-z])|(?<![a-z])(?:key|auth|sig|jwt|bearer|session)(?![a-z])")
# The last word of a name determines the kind of value: GITHUB_TOKEN is a token, and TOKEN_LIFETIME is not.
_DEFINITE_SECRET_NAME = re.compile(rf"{_SECRET_WORD}[^a-z]*$")
# Names that refer to a secret without containing one, and keys that are not credentials.
_NON_SECRET_NAME = re.compile(
    r"(?<![a-z])(?:file|path|dir|url|uri|endpoint|host|id|name|user|username|email|type|method|mode|limit|timeout"
    r"|prefix|suffix|provider|ttl|region|scopes?|domain|issuer|audience|algorithm|bucket|table|column|field|format"
    r"|(?:project|space|issue|partition|sort|primary|public|cache|object|routing|group|grouping|join|order|shard|range"
    r"|foreign|unique|index|row|lookup|merge|dedup|label|tag)[^a-z]key)$"
)
# Values that refer to a secret or to data: the name of a credentials file, and the name of a field.
_FILE_NAME = re.compile(r"[\w ~:/\\.-]*\w\.(?:json|ya?ml|toml|ini|conf|env|txt|pem|key|crt|p8|p12|pfx|jks|pickle)")
_FIELD_NAME = re.compile(r"(?:[a-z]{1,15}[_-])+(?:id|uuid|name|at|date|time|timestamp|type|number|email)")
_IDENTITY_NAME = re.compile(r"(?:user|username|user[^a-z]id|uid|db|database|db[^a-z]?name|database[^a-z]name)$")
_PROVIDER_TOKEN = re.compile(r"(?:gh[opsur]_|github_pat_|glpat-|xox[abps]-|[sr]k[-_]|AIza|eyJ)(?=.*\d)[\w.-]{20,}")
_WORD_OR_NUMBER = re.compile(r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,2}|\d{0,10}|\d+[a-z]{1,2}")
_PUBLIC_HEADER = re.compile(r"^accept|^content-|^user-agent$|version$")
_HIGH_ENTROPY_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.~+=-]{16,}")
_USERINFO = re.compile(r"://([^/\s:@]*)(?::([^/\s]*))?@")
_DATABASE_NAME = re.compile(r"://[^/\s]*@[^/\s]*/([\w-]+)")
_SCHEME_AND_TOKEN = re.compile(r"""(?:\bBearer|Authorization["']?\s*[:=]\s*["']?\w+) +([\w.~+/=-]+)""", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""([\w-]{1,64})["']?\s*[=:]\s*["']?([^\s"'&;,]+)""")
# Redacting shorter or common values from results would corrupt ordinary data and protect nothing.
_MIN_RESULT_SECRET_LENGTH = 6
_COMMON_VALUES = frozenset({"postgres", "password", "default", "example", "disabled", "enabled", "required", "oauth2"})


def _normalize_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_low_entropy(value: str) -> bool:
    """Return whether `value` consists of words and numbers that are short, or form a phrase, a path or a URL."""
    if not all(map(_WORD_OR_NUMBER.fullmatch, re.split(r"[-_.,:/@ ]", value))):
        return False
    return len(value) < 16 or bool(re.search(r"[.,/ ]", value))


def is_credential(name: str, value: str) -> bool:
    """Return whether the setting `name` holds a credential. If `name` is ambiguous, decide from `value`."""
    name = _normalize_name(name)
    if _PROVIDER_TOKEN.fullmatch(value):
        return True
    if not _SECRET_NAME.search(name) or _NON_SECRET_NAME.search(name) or value.lower() in ("true", "false"):
        return False
    if _FILE_NAME.fullmatch(value) and "pass" not in name:
        return False
    if _DEFINITE_SECRET_NAME.search(name):
        return True
    if _FIELD_NAME.fullmatch(value):
        return False
    if name.endswith("key") and not re.search(r"[./]|^[A-Za-z]*$", value):
        return True
    return not _is_low_entropy(value)


def _has_existing_root_directory(path: str) -> bool:
    """Return whether the first segment of `path` is an existing directory. Base64 can also start with a slash."""
    first_segment = path.split("/")[1]
    return bool(first_segment) and os.path.isdir(f"/{first_segment}")  # noqa: PTH112 - Path.is_dir raises for an over-long name


def encode_basic_token(username: str, password: str) -> str:
    """Encode `username` and `password` for HTTP Basic authentication."""
    return b64encode(f"{username}:{password}".encode()).decode()


class CredentialRedactor:
    """The credentials of one upstream, and their redaction from messages, results and definitions."""

    def __init__(self, section: UpstreamSection) -> None:
        self._message_secrets = SecretTracker()
        # The credentials to redact where a result is stored or shown. Tools hold this object, so it is never replaced.
        self.result_secrets = SecretTracker()
        # User and database names. A password that equals one is public, and redacting it would only damage data.
        self._identifiers: set[str] = set()
        for name, value in section.headers.items():
            self._add_setting(name, value)
            if not _PUBLIC_HEADER.search(name.lower()):
                self.add_secrets(
                    value,
                    is_definite=bool(_HIGH_ENTROPY_VALUE.fullmatch(value))
                    and not _NON_SECRET_NAME.search(name.lower()),
                )
        if auth := section.auth:
            if auth.username is not None:
                self._add_login(auth.username, auth.password)
            self.add_secrets(auth.bearer, auth.api_key, auth.password, auth.client_secret)

    def add_secrets(self, *values: str | None, is_definite: bool = True) -> None:
        """Register `values` as secrets.

        Unless `is_definite` is true, redact `values` from messages only, since in results they may be non-secret data.
        """
        for value in filter(None, values):
            if (
                value in self._identifiers
                or value.lower() in _COMMON_VALUES
                or (not is_definite and _is_low_entropy(value))
            ):
                continue
            fragments = [value, *(line for line in value.splitlines() if len(line) >= 16)]
            self._message_secrets.add_secrets(*fragments)
            if is_definite and len(value) >= _MIN_RESULT_SECRET_LENGTH:
                self.result_secrets.add_credentials(*fragments)

    def add_secrets_from_command(self, arguments: Iterable[str], env: Mapping[str, str]) -> None:
        settings = list(env.items())
        for previous, argument in pairwise(["", *arguments]):
            is_value = (
                previous.startswith("-")
                and "=" not in previous
                and "-no-" not in previous
                and not argument.startswith("-")
            )
            settings.append((previous if is_value else "", argument))
        for name, value in settings:
            for nested_name, nested_value in [(name, value), *_ASSIGNMENT.findall(value)]:
                if _IDENTITY_NAME.search(_normalize_name(nested_name)) and _is_low_entropy(nested_value):
                    self._identifiers.add(nested_value)
            self._identifiers.update(filter(_is_low_entropy, _DATABASE_NAME.findall(value)))
        for name, value in settings:
            self._add_setting(name, value)
        for value in env.values():
            # Any variable may hold a secret. Booleans cannot be secrets, and error messages need file paths.
            if value.lower() not in ("true", "false") and not (
                value.startswith("/") and _has_existing_root_directory(value)
            ):
                self.add_secrets(value, is_definite=False)

    def add_secrets_from_url(self, url: str) -> None:
        self._add_setting("", url)
        self.add_secrets(*(value for name, value in parse_qsl(url.partition("?")[2]) if is_credential(name, value)))
        # Some services put the key in the path.
        self.add_secrets(*filter(_HIGH_ENTROPY_VALUE.fullmatch, re.split(r"[/?&=]", url)[3:]), is_definite=False)

    def _add_setting(self, name: str, value: str) -> None:
        is_path = value.startswith(("/", "~/", "./")) and not re.search(r"[+=]", value) and "." in value
        if is_credential(name, value) and not is_path:
            self.add_secrets(value, *re.findall(r"^\w+ (\S+)$", value))
            if name.lower() == "cookie":
                self.add_secrets(*(nested_value for _, nested_value in _ASSIGNMENT.findall(value)))
        self.add_secrets(*_SCHEME_AND_TOKEN.findall(value))
        for username, password in _USERINFO.findall(value):
            self._add_login(unquote(username), unquote(password))
        for segment in re.split(r"[?&;]", value):
            for nested_name, nested_value in _ASSIGNMENT.findall(segment):
                if is_credential(nested_name, nested_value) and nested_value.lower() not in (
                    "bearer",
                    "basic",
                    "token",
                ):
                    self.add_secrets(nested_value)

    def _add_login(self, username: str, password: str) -> None:
        # Without a password, the username is the API key.
        key = username if _HIGH_ENTROPY_VALUE.fullmatch(username) and not password else None
        if password == username and _is_low_entropy(username):
            self._identifiers.add(username)
        self.add_secrets(password, key, encode_basic_token(username, password))

    def redact_text(self, text: str) -> str:
        """Return `text`, a message or log line, with the secrets redacted."""
        return self._message_secrets.redact_text(text)

    def redact_error(self, error: ToolError) -> ToolError:
        error.message = self.redact_text(error.message)
        error.args = (error.message,)
        return error

    def redact_value(self, value: Any) -> Any:
        """Redact the credentials from a JSON `value` that is sent directly to a client, such as a resource."""
        return self.result_secrets.redact_credentials(value)

    def redact_definitions(self, definitions: Any) -> Any:
        """Replace the credentials in `definitions` with the placeholder that lock files use."""
        if not self.result_secrets:
            return definitions
        # An MCP listing has already passed through `redact_value`.
        return SecretTracker(values=[*self.result_secrets.values, CREDENTIAL_PLACEHOLDER]).redact_value(definitions)
