"""Every notation of a rate, a duration or a size is parsed correctly or rejected."""

import pytest
from pydantic import TypeAdapter, ValidationError
from toolplait.core.field_types import RateLimit, RateText, Seconds, Size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5/.5s", 0.5),
        ("5/0.5s", 0.5),
        ("5 / s", 1),
        ("5/ms", 0.001),
        ("5/.5", 0.5),
        ("5/1h30m", 5400),
        ("5/2w", 1209600),
    ],
)
def test_rate_is_parsed_and_survives_serialization(text, seconds):
    adapter = TypeAdapter(RateText)
    rate = adapter.validate_python(text)
    assert rate == adapter.validate_python(str(rate)) == RateLimit(5, seconds)


@pytest.mark.parametrize(
    ("value", "expected"), [("1.5GB", 1_500_000_000), (".5 KiB", 512), ("2m", 2_000_000), (100, 100), (1e6, 1_000_000)]
)
def test_size_is_parsed(value, expected):
    assert TypeAdapter(Size).validate_python(value) == expected


@pytest.mark.parametrize(
    ("field_type", "value"),
    [
        *((RateText, text) for text in ("5", "5/", "5/m30s", "5/-1s", "1.5/s", "5/0s", "5/M", "5/s/s", "5/1,5s")),
        *((Seconds, value) for value in ("1,5s", "1.5.5s", "1h30", "3M", "1e3s", "-1s", True)),
        *((Size, value) for value in ("1,5GB", "1,000", "1GB 500MB", "1.5.5MB", "5MB/s", "0", 1.5, True)),
    ],
)
def test_ambiguous_or_malformed_value_is_rejected(field_type, value):
    with pytest.raises(ValidationError):
        TypeAdapter(field_type).validate_python(value)
