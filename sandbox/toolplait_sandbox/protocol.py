"""The message protocol between the host and a worker.

A worker sends JSON lines, which the host validates against these types and a size limit. The host sends a header and a
payload, so that a tool's result is forwarded without re-encoding.
"""

import struct
from typing import Annotated, Any, Literal

import msgspec

MAX_ARGUMENTS_SIZE = 16 * 1024 * 1024
ARGUMENTS_TOO_LARGE_MESSAGE = f"{{}} was not called: its arguments are over the limit of {MAX_ARGUMENTS_SIZE:,} bytes."
_NAME_CONSTRAINT = msgspec.Meta(max_length=1000)
CallNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]

# The kind, the number of the call, and the length of the payload.
HEADER = struct.Struct("<BIQ")
# The payload of DECODED is the JSON of a value, a newline, and the text that the value was decoded from.
START, VALUE, FAILURE, DECODED = range(4)


class StartRequest(msgspec.Struct, array_like=True):
    """The host's request to run a program."""

    source: str
    inputs: Any
    tools: Any
    in_session: bool
    max_output: int


class _TaggedMessage(msgspec.Struct, array_like=True, tag=True, forbid_unknown_fields=True, gc=False):
    """The base class of worker messages. The class name is the message tag."""


class Ask(_TaggedMessage):
    """A request to call a tool."""

    number: CallNumber
    name: Annotated[str, _NAME_CONSTRAINT]
    arguments: dict[str, Any]
    positional: list[Any]
    raw: bool


class Drop(_TaggedMessage):
    """A notification that the program no longer awaits a call."""

    number: CallNumber


class Print(_TaggedMessage):
    """A chunk of the program's printed output."""

    text: str


class Done(_TaggedMessage):
    """The result of a program that succeeded."""

    result: Any


class Failed(_TaggedMessage):
    """The error of a program that failed."""

    kind: Literal["error", "memory", "output", "stopped"]
    where: str = ""
    message: str = ""
    hint: str = ""
    # The number of the call whose failure was uncaught. The host looks up the error code, so a program cannot forge it.
    call: CallNumber | None = None
    missing: Annotated[str, _NAME_CONSTRAINT] | None = None
    missing_tool: bool = False


WorkerMessage = Ask | Drop | Print | Done | Failed


class MalformedMessageError(Exception):
    """Raised if a worker sends data that is not a valid message."""


class MessageReader:
    """An incremental decoder of worker messages, with linear time and memory use."""

    _decode = msgspec.json.Decoder(WorkerMessage).decode

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._buffer = bytearray()

    def feed_data(self, data: bytes) -> list[WorkerMessage]:
        *lines, rest = data.split(b"\n")
        if len(self._buffer) + len(lines[0] if lines else rest) > self._max_size:
            raise MalformedMessageError(f"a message of over {self._max_size:,} bytes")
        if lines and self._buffer:
            lines[0] = bytes(self._buffer + lines[0])
            self._buffer.clear()
        self._buffer += rest
        try:
            return [self._decode(line) for line in lines]
        except RecursionError:
            raise MalformedMessageError("a value that is nested too deeply") from None
        except msgspec.DecodeError, ValueError:
            raise MalformedMessageError("a malformed message") from None


def estimate_decoded_size(data: bytes) -> int:
    """Estimate the memory that the JSON `data` uses once decoded. The three bytes `{},` become about 70."""
    return len(data) + 128 * data.count(b"{") + 64 * data.count(b"[") + 16 * data.count(b",")


_encode = msgspec.json.Encoder().encode


def encode_message(message: WorkerMessage) -> bytes:
    """Encode `message` as one JSON line."""
    return _encode(message) + b"\n"


def encode_frame(kind: int, call_number: int, payload: bytes) -> bytes:
    """Return `payload` prefixed with its header."""
    return HEADER.pack(kind, call_number, len(payload)) + payload


def encode_start_frame(start: StartRequest) -> bytes:
    """Encode `start` as a START frame."""
    return encode_frame(START, 0, _encode(start))
