"""The `code:` section."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field, PositiveInt
from toolplait_sandbox.interface import BackendName, SandboxLimits

from toolplait.core.field_types import ConfigSection, Seconds, Size

_DEFAULTS = SandboxLimits()


class CodeSection(ConfigSection):
    """The sandbox backend and resource limits of code mode."""

    backend: Literal["auto", BackendName] = "auto"
    timeout: Seconds = _DEFAULTS.timeout
    # The minimum covers the interpreter's baseline memory usage.
    memory: Annotated[Size, Field(ge=8_000_000, lt=2**60)] = ByteSize(_DEFAULTS.memory)
    max_calls: Annotated[int, Field(ge=0)] = _DEFAULTS.max_calls
    max_source: Size = ByteSize(_DEFAULTS.max_source)
    max_output: Size = ByteSize(_DEFAULTS.max_output)
    max_programs: PositiveInt = _DEFAULTS.max_programs
    max_sessions: PositiveInt = _DEFAULTS.max_sessions
    max_sessions_per_caller: PositiveInt = _DEFAULTS.max_sessions_per_caller
    session_expiry: Seconds = _DEFAULTS.session_expiry

    @property
    def limits(self) -> SandboxLimits:
        sizes = {name: int(value) for name, value in self if isinstance(value, ByteSize)}
        return SandboxLimits(**{name: value for name, value in self if name != "backend"} | sizes)
