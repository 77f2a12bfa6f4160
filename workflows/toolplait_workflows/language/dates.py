"""Date, clock and random functions. A date is an ISO 8601 string, so it is a JSON value."""

import os
import re
import time
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from random import Random
from uuid import UUID
from zoneinfo import ZoneInfo

from toolplait_common.durations import parse_duration

from toolplait_workflows.language.function_registry import function
from toolplait_workflows.language.resource_limits import ExpressionError

_DATE_ONLY = re.compile(r"\d{4}-?\d\d-?\d\d")
# C libraries pad to any width that a format specifies.
_WIDE_PADDING = re.compile(r"%[-_0^#+]*\d{3}")
_MAX_FORMAT_LENGTH = 200


class EvaluationContext:
    """The timestamp and random seed of one evaluation. A resumed run receives the same values."""

    def __init__(self, seconds: float, seed: str) -> None:
        self.seconds = seconds
        self.seed = seed

    @classmethod
    def from_current_time(cls) -> EvaluationContext:
        return cls(time.time(), os.urandom(16).hex())

    def copy_initial_state(self) -> EvaluationContext:
        """Return a copy whose random generator is in its initial state."""
        return EvaluationContext(self.seconds, self.seed)

    @cached_property
    def random_generator(self) -> Random:
        return Random(self.seed)


def _load_time_zone(name: str | None) -> tzinfo:
    try:
        return UTC if name is None else ZoneInfo(name)
    except LookupError, ValueError, OSError:
        raise ExpressionError(
            f"there is no time zone {str(name)[:60]!r}; use an IANA name such as Europe/Paris"
        ) from None


def parse_iso_date(date: str) -> datetime:
    """Parse the ISO 8601 string `date`, defaulting to UTC. Raises `ExpressionError` if `date` is malformed."""
    try:
        date_time = datetime.fromisoformat(date)
    except ValueError:
        raise ExpressionError(f"{date[:60]!r} is not an ISO 8601 date; parse other formats with parse_date()") from None
    return date_time if date_time.tzinfo else date_time.replace(tzinfo=UTC)


def _format_utc(date_time: datetime) -> str:
    return date_time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _validate_format(date_format: str) -> str:
    if len(date_format) > _MAX_FORMAT_LENGTH or _WIDE_PADDING.search(date_format):
        raise ValueError("the format is too long")
    return date_format


@function
def now(moment: EvaluationContext) -> str:
    """Return the current time in UTC, such as `2027-01-02T15:04:05Z`."""
    return from_timestamp(moment.seconds)


@function
def today(moment: EvaluationContext, zone: str | None = None) -> str:
    """Return the current date, such as `2027-01-02`, in UTC or in `zone`."""
    return datetime.fromtimestamp(moment.seconds, _load_time_zone(zone)).date().isoformat()


@function
def add_time(
    date: str, *, weeks: float = 0, days: float = 0, hours: float = 0, minutes: float = 0, seconds: float = 0
) -> str:
    """Add a duration, which may be negative, to `date`. A date without a time stays one if only full days are added."""
    delta = timedelta(weeks=weeks, days=days, hours=hours, minutes=minutes, seconds=seconds)
    date_time = parse_iso_date(date) + delta
    return date_time.date().isoformat() if _DATE_ONLY.fullmatch(date) and not delta.seconds else _format_utc(date_time)


@function
def days_between(start: str, end: str) -> float:
    """Return the fractional number of days from `start` to `end`."""
    return (parse_iso_date(end) - parse_iso_date(start)) / timedelta(days=1)


@function
def timestamp(date: str) -> float:
    """Return the Unix timestamp of `date`. Use it to compare dates whose time zones may differ."""
    return parse_iso_date(date).timestamp()


@function
def from_timestamp(seconds: float) -> str:
    """Convert the Unix timestamp `seconds` to a time in UTC."""
    return _format_utc(datetime.fromtimestamp(seconds, UTC))


@function
def parse_date(text: str, format: str | None = None, zone: str | None = None) -> str:
    """Parse `text` as ISO 8601 or a `strptime` format into UTC. `zone` applies if `text` has no time zone."""
    date_time = datetime.fromisoformat(text) if format is None else datetime.strptime(text, _validate_format(format))
    return _format_utc(date_time if date_time.tzinfo else date_time.replace(tzinfo=_load_time_zone(zone)))


@function
def format_date(date: str, format: str, zone: str | None = None) -> str:
    """Format `date` with a `strftime` format, in its original time zone or in `zone`."""
    date_time = parse_iso_date(date)
    return (date_time if zone is None else date_time.astimezone(_load_time_zone(zone))).strftime(
        _validate_format(format)
    )


@function
def weekday(date: str) -> int:
    """Return the day of the week, from 0 for Monday to 6 for Sunday."""
    return parse_iso_date(date).weekday()


@function
def duration(text: str | float) -> float:
    """Convert a duration such as `1h30m` to seconds."""
    return parse_duration(text)


@function
def random(moment: EvaluationContext) -> float:
    """Return a random number from 0 up to but excluding 1."""
    return moment.random_generator.random()


@function
def uuid(moment: EvaluationContext) -> str:
    """Return a random UUID."""
    return str(UUID(int=moment.random_generator.getrandbits(128), version=4))
