"""Detect and redact secrets in JSON values."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from toolplait.core.json_codec import ENCODING_ERRORS, decode, encode
from toolplait.core.json_values import to_json_value
from toolplait.core.secret_fields import find_secret_fields

REDACTED = "[redacted]"
# Replaces a credential in what a model or client receives. Unlike `REDACTED` it does not occur in ordinary data, so any
# process can reject a write that contains it.
CREDENTIAL_PLACEHOLDER = "[redacted by toolplait]"
# A shorter secret is replaced only if it is the entire value, since a substring match could be coincidental.
_MIN_SUBSTRING_LENGTH = 4
_MIN_CASE_VARIANT_LENGTH = 6
_MIN_BASE64_FRAGMENT_LENGTH = 8
_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]")
_URL_SAFE = str.maketrans("+/", "-_")


class SecretTracker:
    """The names of secret fields and the values observed in them, which are redacted wherever they occur.

    `credentials` is the subset of `values` that came from an upstream's settings. Unlike the other values, they are
    also redacted in the result that the run's caller receives.
    """

    def __init__(self, fields: Iterable[str] = (), values: Iterable[str] = (), credentials: Iterable[str] = ()) -> None:
        self.fields = set(fields)
        self.credentials = set(credentials)
        self.values = {value for value in values if value} | self.credentials
        # For each value, its encodings, each with the substring that no escaping changes.
        self._encodings: dict[str, dict[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self.fields or self.values)

    @classmethod
    def from_lists(cls, value: Any) -> SecretTracker:
        """Restore a tracker from the output of `to_lists`. Version 1 of the store has no third item."""
        return cls(*value)

    def to_lists(self) -> list[list[str]]:
        return [sorted(self.fields), sorted(self.values), sorted(self.credentials)]

    def add_secrets(self, *values: str) -> None:
        self.values.update(filter(None, values))

    def add_credentials(self, *values: str) -> None:
        self.add_secrets(*values)
        self.credentials.update(filter(None, values))

    def inherit_values(self, source: SecretTracker) -> None:
        self.values |= source.values
        self.credentials |= source.credentials

    def register_schema_fields(self, schema: Any) -> None:
        self.fields |= find_secret_fields(schema)

    def register_values(self, value: Any, fields: frozenset[str], is_secret: bool = False) -> None:
        """Register the values that `value` contains in `fields`, or all of its values if `is_secret`."""
        if isinstance(value, dict):
            self.fields |= fields & value.keys()
            for name, child in value.items():
                self.register_values(child, fields, is_secret or name in fields)
        elif isinstance(value, list):
            for child in value:
                self.register_values(child, fields, is_secret)
        elif not isinstance(value, str | int | float | None):
            # A Python caller may pass a model, a dataclass or a tuple.
            with suppress(*ENCODING_ERRORS):
                self.register_values(to_json_value(value), fields, is_secret)
        elif is_secret and value not in (None, "") and not isinstance(value, bool):
            self.values.add(str(value))

    def contains_secret(self, value: Any) -> bool:
        """Return whether `redact_value` would replace any part of `value`."""
        if not self:
            return False
        redactor = self._create_redactor(value, self.values, self.fields, REDACTED)
        redactor.redact_value(value)
        return redactor.matched

    def find_values(self, json_text: str) -> list[str]:
        """Return the secret values that occur in the JSON document `json_text`, in any encoding."""
        matches = []
        for secret in tuple(self.values):
            if encodings := self._find_candidates(secret, json_text):
                redactor = _ValueRedactor(encodings, {secret}, set(), REDACTED)
                redactor.redact_value(decode(json_text))
                if redactor.matched:
                    matches.append(secret)
        return matches

    def redact_value(self, value: Any) -> Any:
        return self._create_redactor(value, self.values, self.fields, REDACTED).redact_value(value)

    def redact_text(self, text: str) -> str:
        return self._create_redactor(text, self.values, set(), REDACTED).redact_text(text)

    def redact_credentials(self, value: Any) -> Any:
        """Return `value` with credentials redacted, or `value` itself if it contains no credentials."""
        if not self.credentials:
            return value
        redactor = self._create_redactor(value, self.credentials, set(), CREDENTIAL_PLACEHOLDER)
        redacted = redactor.redact_value(value) if redactor.encodings else value
        return redacted if redactor.matched else value

    def _create_redactor(self, value: Any, values: set[str], fields: set[str], placeholder: str) -> _ValueRedactor:
        text = value if isinstance(value, str) else None
        if values and text is None:
            with suppress(*ENCODING_ERRORS):
                text = encode(value).decode()
        encodings = [encoding for secret in tuple(values) for encoding in self._find_candidates(secret, text)]
        return _ValueRedactor(encodings, values, fields, placeholder)

    def _find_candidates(self, value: str, text: str | None) -> list[str]:
        """Return the encodings of `value` that `text` may contain.

        A substring search is much faster than a regular expression.
        """
        if (encodings := self._encodings.get(value)) is None:
            encodings = {
                encoded_value: max(_NOT_ALPHANUMERIC.split(encoded_value), key=len)
                for encoded_value in _generate_encodings(value)
            }
            self._encodings[value] = encodings
        return [encoding for encoding, probe in encodings.items() if text is None or probe in text]


class _ValueRedactor:
    """Redacts one value, and records in `matched` whether anything was replaced."""

    def __init__(self, encodings: list[str], values: set[str], fields: set[str], placeholder: str) -> None:
        self.encodings = set(encodings)
        self.matched = False
        self._values, self._fields, self._placeholder = values, fields, placeholder
        self._substrings = sorted(
            (encoding for encoding in self.encodings if len(encoding) >= _MIN_SUBSTRING_LENGTH), key=len
        )[::-1]
        self._patterns: dict[bool, re.Pattern[str]] = {}

    def redact_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.redact_text(name) if isinstance(name, str) else name: (
                    self._replace_match() if name in self._fields and child is not None else self.redact_value(child)
                )
                for name, child in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.redact_value(child) for child in value]
        if isinstance(value, str):
            return self._replace_match() if value in self.encodings else self.redact_text(value)
        is_secret_number = type(value) in (int, float) and len(str(value)) > 2 and str(value) in self._values
        return self._replace_match() if is_secret_number else value

    def redact_text(self, text: str) -> str:
        if not self._substrings:
            return text
        # Text often quotes a value, as JSON or as Python does, and encoders differ on what they escape.
        for escaped in (True, False) if "\\" in text else (False,):
            if escaped not in self._patterns:
                alternatives = (
                    map(_build_escaped_pattern, self._substrings) if escaped else map(re.escape, self._substrings)
                )
                self._patterns[escaped] = re.compile("|".join(alternatives))
            text = self._patterns[escaped].sub(self._replace_match, text)
        return text

    def _replace_match(self, _: object = None) -> str:
        self.matched = True
        return self._placeholder


def _generate_encodings(value: str) -> Iterator[str]:
    """Yield `value` and its case, hexadecimal, percent-encoded and Base64 variants."""
    for text in filter(None, {value, value.strip()}):
        yield text
        if len(text) < _MIN_SUBSTRING_LENGTH:
            continue
        if len(text) >= _MIN_CASE_VARIANT_LENGTH:
            yield from (text.lower(), text.upper(), text.title(), text.capitalize(), text.swapcase())
        data = text.encode(errors="surrogatepass")
        yield from (data.hex(), data.hex().upper())
        for quoted in (quote(data), quote(data, safe=""), quote_plus(data), quote(data, safe="!*'()")):
            yield from (quoted, re.sub("%..", lambda escape: escape[0].lower(), quoted))
        for encoded in _generate_base64(data):
            yield from (encoded, encoded.translate(_URL_SAFE), quote(encoded, safe=""))


def _generate_base64(data: bytes) -> Iterator[str]:
    padded = b64encode(data).decode()
    yield from (padded, padded.rstrip("="))
    # Inside longer data there are three alignments. The characters at either end depend on the neighboring bytes.
    for offset, start in enumerate((0, 2, 3)):
        fragment = b64encode(bytes(offset) + data).decode()[start : (offset + len(data)) * 4 // 3]
        if len(fragment) >= _MIN_BASE64_FRAGMENT_LENGTH:
            yield fragment


def _build_escaped_pattern(value: str) -> str:
    return "".join(
        character if character.isascii() and character.isalnum() else _build_character_pattern(character)
        for character in value
    )


def _build_character_pattern(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    short = (re.escape(form) for form in (json.dumps(character)[1:-1], ascii(character)[1:-1], f"\\{character}"))
    forms = ["".join(rf"\\u(?i:{unit})" for unit in units), *short, re.escape(character)]
    # An atomic group, to prevent backtracking over consecutive backslashes.
    return f"(?>{'|'.join(dict.fromkeys(forms))})"
