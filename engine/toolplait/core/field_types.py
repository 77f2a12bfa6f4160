"""The field types that settings share, and their base model."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
)
from toolplait_common.durations import parse_duration

_RATE = re.compile(r"\s*([0-9]+)\s*/\s*(\S.*?)\s*")
_SIZE = re.compile(r"\s*[0-9]*\.?[0-9]+\s*[A-Za-z]*\s*")


class ConfigSection(BaseModel):
    """The base model of a section in a user-written file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@dataclass(frozen=True, slots=True)
class RateLimit:
    """A limit of `calls` calls per `seconds` seconds."""

    calls: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.calls}/{Decimal(str(self.seconds)).normalize():f}s"


def _parse_rate(value: object) -> RateLimit:
    if isinstance(value, RateLimit):
        return value
    if match := _RATE.fullmatch(str(value)):
        calls, period = match.groups()
        with suppress(ValueError):
            rate = RateLimit(int(calls), parse_duration(f"1{period}" if period.isalpha() else period))
            if 0 < rate.calls < 2**63 and rate.seconds > 0:
                return rate
    raise ValueError(f"{value!r} is not a rate; write it like 10/s, 100/min or 5/30s")


def _check_size(value: object) -> object:
    """Raise `ValueError` if `value` is a malformed size.

    `ByteSize` ignores trailing text, and parses `1,5GB` as 1 byte.
    """
    is_invalid_text = isinstance(value, str) and not _SIZE.fullmatch(value)
    if is_invalid_text or isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
        raise ValueError(f"{value!r} is not a size; write it like 500KB, 1.5GB, 64MiB or an integer number of bytes")
    return int(value) if isinstance(value, float) else value


def _resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("base_directory", Path.cwd())
    return directory / path.expanduser()


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_check_size)]
RateText = Annotated[RateLimit, BeforeValidator(_parse_rate), PlainSerializer(str, when_used="json")]
RelativePath = Annotated[Path, AfterValidator(_resolve_relative_path)]
OneOrMore = BeforeValidator(_wrap_in_list)
