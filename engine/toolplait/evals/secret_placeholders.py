"""Remove secrets from a recording.

A placeholder records where the model read a secret, so that a replay can restore it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolplait.agent.model import Prompt, Transcript, Turn
from toolplait.core.redaction import SecretTracker

_PLACEHOLDER = re.compile(r"\[redacted (text|number) (\d+)\]")


class UnredactedSecretError(Exception):
    """A case cannot be recorded without exposing a secret. The message has the reason and a hint."""


@dataclass(frozen=True, slots=True)
class SecretPlaceholder:
    """A span in one of the texts that the model read. `text` is the index of that text; the system prompt is 0."""

    text: int
    start: int
    length: int


def find_placeholders(transcript: Transcript, secrets: Iterable[str]) -> list[SecretPlaceholder]:
    """Return the first location in `transcript` of each of `secrets` that the model read."""
    texts = _list_prompt_texts(transcript)
    locations = (
        next(
            (
                SecretPlaceholder(index, text.find(secret), len(secret))
                for index, text in enumerate(texts)
                if secret in text
            ),
            None,
        )
        for secret in sorted(secrets)
    )
    return sorted(
        filter(None, locations), key=lambda placeholder: (placeholder.text, placeholder.start, placeholder.length)
    )


class PlaceholderValues:
    """The values of the placeholders that the transcript contains so far."""

    def __init__(self, transcript: Transcript, placeholders: Sequence[SecretPlaceholder]) -> None:
        texts = _list_prompt_texts(transcript)
        self.values = [
            texts[placeholder.text][placeholder.start :][: placeholder.length]
            for placeholder in placeholders
            if placeholder.text < len(texts)
        ]

    def redact_turn(self, turn: Turn, secrets: SecretTracker) -> Turn:
        """Return `turn` with `secrets` replaced by placeholders. Raise `UnredactedSecretError` if a secret remains."""

        def redact_value(value: Any) -> Any:
            for index, secret in sorted(enumerate(self.values), key=lambda entry: -len(entry[1])):
                if SecretTracker(values=[secret]).redact_value(value) != value:
                    placeholder = f"[redacted {'text' if isinstance(value, str) else 'number'} {index}]"
                    value = str(value).replace(secret, placeholder)
            return value

        redacted = _map_turn_values(turn, redact_value)
        remainder = _map_turn_values(
            redacted, lambda value: _PLACEHOLDER.sub("", value) if isinstance(value, str) else value
        )
        if (
            _map_turn_values(remainder, SecretTracker(values=secrets.values).redact_value) != remainder
            or self.restore_turn(redacted) != turn
        ):
            raise UnredactedSecretError(
                "the model wrote a secret that does not occur verbatim in the input or in a result, so a replay "
                "could not supply it. Put a dummy secret in the case's input."
            )
        return redacted

    def restore_turn(self, turn: Turn) -> Turn:
        def get_secret(placeholder: re.Match[str]) -> str:
            return self.values[int(placeholder[2])] if int(placeholder[2]) < len(self.values) else placeholder[0]

        def restore_value(value: Any) -> Any:
            if not isinstance(value, str):
                return value
            text = _PLACEHOLDER.sub(get_secret, value)
            if value.startswith("[redacted number") and re.fullmatch(r"-?\d+(\.\d+)?", text):
                return float(text) if "." in text else int(text)
            return text

        return _map_turn_values(turn, restore_value)


def _list_prompt_texts(transcript: Transcript) -> list[str]:
    prompts = (message for message in transcript.messages if isinstance(message, Prompt))
    return [
        transcript.system,
        *(text for prompt in prompts for text in (*(result.text for result in prompt.results), prompt.text)),
    ]


def _map_turn_values(turn: Turn, transform: Callable[[Any], Any]) -> Turn:
    def transform_nested_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {transform(key): transform_nested_value(child) for key, child in value.items()}
        return list(map(transform_nested_value, value)) if isinstance(value, list) else transform(value)

    calls = (
        replace(call, arguments=transform_nested_value(call.arguments), problem=transform(call.problem))
        for call in turn.calls
    )
    return replace(turn, text=transform(turn.text), calls=tuple(calls))
