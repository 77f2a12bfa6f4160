"""The engine's limits, the `limits:` section."""

from typing import Annotated

from pydantic import ByteSize, Field, PositiveInt
from toolplait_common.documents.loader import MIB

from toolplait.core.field_types import ConfigSection, Seconds, Size

DAY = 86400.0


class EngineLimits(ConfigSection):
    """The size, time and count limits under `limits:`."""

    calls: PositiveInt = 100_000
    depth: PositiveInt = 16
    result_size: Size = ByteSize(64 * MIB)
    request_size: Size = ByteSize(4 * MIB)
    call_timeout: Seconds = 60.0
    workflow_timeout: Seconds = 3600.0
    workflow_size: Size = ByteSize(MIB)
    workflow_nesting: PositiveInt = 32
    workflow_expanded_size: Size = ByteSize(16 * MIB)
    expression_length: PositiveInt = 64 * 1024
    expression_time: Seconds = 5.0
    value_size: Size = ByteSize(64 * MIB)
    held_size: Size = ByteSize(256 * MIB)
    listed_tools: PositiveInt = 30
    cache_size: Size = ByteSize(128 * MIB)
    approval_expiry: Seconds = 7 * DAY
    lease: Annotated[Seconds, Field(ge=1)] = 15.0
    history_age: Seconds = 30 * DAY
    history_size: Size = ByteSize(1024 * MIB)
