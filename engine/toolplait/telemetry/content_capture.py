"""Opt-in capture of arguments and results on spans.

A value may be identified as secret later in its run, so these spans are buffered until the run stops.
"""

import os
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import Span, Status, StatusCode

from toolplait.core.json_codec import ENCODING_ERRORS, decode, encode, to_json, truncate_text
from toolplait.core.redaction import SecretTracker

# Larger values are omitted, not truncated: a partial secret could not be redacted.
_MAX_VALUE_BYTES = 32 * 1024
_MAX_BUFFERED_BYTES = 16 * 1024 * 1024
# The SDK's queue has a capacity of 2,048 spans, and drops the excess of a burst.
_MAX_BUFFERED_SPANS = 1000
# The content key for the span's status description, used instead of an attribute name.
ERROR_STATUS_KEY = ""


def is_content_capture_enabled() -> bool:
    """Return whether the environment enables content capture on spans."""
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.strip().lower() in ("true", "span_only", "span_and_event")


def encode_snapshot(value: Any) -> bytes:
    """Return `value` encoded as JSON, or empty bytes if it is not serializable."""
    try:
        return encode(value)
    except ENCODING_ERRORS:
        return b""


class SpanBuffer:
    """The finished spans of one run, each with its content as JSON."""

    def __init__(self) -> None:
        self._spans: list[tuple[Span, int, dict[str, bytes]]] = []
        self._bytes = 0

    def add_span(self, span: Span, content: Mapping[str, bytes], *, is_last: bool = False) -> None:
        retained = {name: value for name, value in content.items() if 0 < len(value) <= _MAX_VALUE_BYTES}
        is_full = not is_last and (self._bytes > _MAX_BUFFERED_BYTES or len(self._spans) >= _MAX_BUFFERED_SPANS)
        if is_full or len(retained) < len(content):
            span.set_attribute("toolplait.content.omitted", "too_large")
        if is_full:
            span.end()
            return
        self._bytes += sum(map(len, retained.values()))
        self._spans.append((span, time.time_ns(), retained))

    def flush_spans(self, secrets: SecretTracker | None) -> None:
        """End the buffered spans.

        If `secrets` is None, the run may resume and register more secrets, so content is omitted.
        """
        for span, end_time, content in self._spans:
            if secrets is None:
                span.set_attribute("toolplait.content.omitted", "run_unfinished")
            else:
                _set_content_attributes(span, content, secrets)
            span.end(end_time)
        self._spans.clear()


def _set_content_attributes(span: Span, content: Mapping[str, bytes], secrets: SecretTracker) -> None:
    for name, json in content.items():
        try:
            text = to_json(secrets.redact_value(decode(json))) if secrets else json.decode()
        except RecursionError:
            span.set_attribute("toolplait.content.omitted", "too_large")
            continue
        if name == ERROR_STATUS_KEY:
            span.set_status(Status(StatusCode.ERROR, truncate_text(decode(text), 1000)))
        else:
            span.set_attribute(name, text)
