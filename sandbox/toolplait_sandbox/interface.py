"""The sandbox's input and result types, and the protocols for its callers and backends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True, slots=True)
class SandboxLimits:
    """The resource limits for programs and sessions."""

    timeout: float = 30.0
    memory: int = 512_000_000
    max_calls: int = 10_000
    max_source: int = 256 * 1024
    max_output: int = 1024 * 1024
    max_programs: int = 64
    max_sessions: int = 64
    max_sessions_per_caller: int = 16
    session_expiry: float = 900.0


@dataclass(slots=True)
class SandboxProgram:
    """A program's source, inputs and tools."""

    source: str
    inputs: Mapping[str, Any]
    # The tools whose names occur in the source. No others are sent to the worker, so catalog size has no cost.
    tools: Sequence[str]
    # Whether the program's variables persist after it ends.
    in_session: bool


@dataclass(frozen=True, slots=True)
class CallFailure:
    """The error of a failed tool call."""

    code: str
    message: str
    retry_after: float | None = None


class PreparedCall(Protocol):
    """A tool call that has not started."""

    async def execute_call(self) -> bytes | CallFailure:
        """Execute the call, and return its value as JSON or its failure."""

    def should_finish(self, interrupted: bool) -> bool:
        """Return whether the call must complete even if its result is discarded.

        `interrupted` means that the program's caller was cancelled too.
        """

    def mark_call_abandoned(self) -> None:
        """Record that the call will complete, but that the program will not receive its result."""


class ToolBridge(Protocol):
    """The tools available to one program run."""

    def __contains__(self, name: str) -> bool: ...

    def prepare_call(
        self, name: str, positional: Sequence[Any], arguments: dict[str, Any], raw: bool
    ) -> PreparedCall: ...

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the caller's deadline, which includes time spent waiting for tools."""


ProgramErrorCode = Literal["code_error", "timeout", "limit_exceeded", "unavailable", "conflict", "invalid_arguments"]


@dataclass(slots=True)
class ProgramFailure:
    """The error that ended a program."""

    code: ProgramErrorCode
    message: str
    # The program's traceback lines, outermost first.
    location: str = ""
    hint: str = ""
    # The uncaught tool failure, if any.
    cause: CallFailure | None = None
    # An undefined name that the program uses, and whether it was used as a tool.
    undefined_name: str | None = None
    is_undefined_tool: bool = False


@dataclass(slots=True)
class ProgramOutcome:
    """A program's result, printed output and error."""

    result: Any = None
    stdout: str = ""
    error: ProgramFailure | None = None


class BackendUnavailableError(Exception):
    """Raised if a backend cannot run programs on this machine. The message states the reason and the fix."""


class ProgramInterpreter(Protocol):
    """An interpreter that runs one program, or the programs of one session sequentially."""

    @property
    def is_alive(self) -> bool: ...

    async def run_program(self, program: SandboxProgram, bridge: ToolBridge) -> ProgramOutcome:
        """Run `program`, and return once all of the program's tool calls have ended."""

    def close(self) -> None: ...


BackendName = Literal["cpython", "monty"]


class SandboxBackend(Protocol):
    """A factory of isolated interpreters."""

    name: BackendName
    # The isolation layers, set once the backend has started.
    layers: Sequence[str]

    async def start_backend(self) -> None:
        """Initialize the backend and run its self-test. Raise `BackendUnavailableError` on failure."""

    async def create_interpreter(self) -> ProgramInterpreter:
        """Return an interpreter that has not run a program."""

    async def aclose(self) -> None: ...


# In a call's arguments, `{SOURCE_TEXT_KEY: text}` represents the value that was decoded from `text`. The keyword
# arguments then contain this key too, so that other calls need no search.
SOURCE_TEXT_KEY = "\0source_text"


class DecodedResult(bytes):
    """The JSON of an object or a list, with the text that it was decoded from."""

    source_text: str

    @classmethod
    def from_json(cls, json: bytes, source_text: str | None) -> bytes:
        if source_text is None:
            return json
        answer = cls(json)
        answer.source_text = source_text
        return answer
