"""Number formatting for messages and dashboard pages. None is formatted as a dash."""

import math
import re

DASH = "\N{EN DASH}"
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that printing `text` cannot alter the terminal state."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def format_integer(value: float) -> str:
    return f"{value:,.0f}"


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, pluralized if required."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_percent(ratio: float | None) -> str:
    """Format `ratio`, between 0 and 1, as a percentage."""
    if ratio is None:
        return DASH
    # A ratio strictly between 0 and 1 must not round to 0% or 100%.
    return f"{round(min(max(ratio, 0.001), 0.999) * 100, 1) if 0 < ratio < 1 else ratio * 100:g}%"


def format_duration(seconds: float | None) -> str:
    """Format `seconds` in a unit from milliseconds to days."""
    if seconds is None:
        return DASH
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= (size * 2 if size > 1 else 0.9995):
            return f"{_format_significant_digits(seconds / size)} {unit}"
    return f"{_format_significant_digits(max(round(seconds * 1000, 2), 0))} ms"


def format_quantity(value: float | None) -> str:
    """Format `value`, with the suffix k, M or B if it is large."""
    if value is None:
        return DASH
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size * (0.9995 if size > 1e3 else 100):
            return f"{_format_significant_digits(value / size)}{unit}"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1):g}"


def format_dollars(value: float | None) -> str:
    """Format `value` as a dollar amount, or as "-" if it is None."""
    if value is None:
        return DASH
    return f"${value:,.{min(1 - math.floor(math.log10(value)), 6) if 0 < value < 0.1 else 2}f}"


def _format_significant_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
