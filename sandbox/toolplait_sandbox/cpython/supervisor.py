"""Host-side supervision of one program. The worker is untrusted, so every limit is enforced here."""

import asyncio
import signal
import time
from collections.abc import Callable

import msgspec

from toolplait_sandbox import errors, protocol
from toolplait_sandbox.call_dispatcher import CallDispatcher
from toolplait_sandbox.cpython.worker_connection import WorkerConnection
from toolplait_sandbox.interface import (
    CallFailure,
    DecodedResult,
    ProgramFailure,
    ProgramOutcome,
    SandboxLimits,
    SandboxProgram,
    ToolBridge,
)
from toolplait_sandbox.time_accounting import TimeAccount

_encode = msgspec.json.Encoder().encode
# The seconds that a worker being stopped has to report its current line.
_STOP_GRACE_PERIOD = 0.2
_MAX_TEXT_LENGTH = 6000
_MESSAGE_OVERHEAD = 4096
_BATCH_SIZE = 50


class CPythonSupervisor:
    """The supervisor of one program. It charges wall-clock time while no call is pending, and CPU time otherwise."""

    def __init__(
        self, connection: WorkerConnection, limits: SandboxLimits, bridge: ToolBridge, close_worker: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._limits = limits
        self._bridge = bridge
        self._close_worker = close_worker
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._reader = protocol.MessageReader(max(protocol.MAX_ARGUMENTS_SIZE, limits.max_output) + _MESSAGE_OVERHEAD)
        self._dispatcher = CallDispatcher(self._deliver_result)
        self._outcome = ProgramOutcome()
        self._stdout_chunks: list[str] = []
        self._failures: dict[int, CallFailure] = {}
        self._pending_frames: list[bytes] = []
        self._in_session = False
        self._last_call_number = -1
        self._remaining_calls = limits.max_calls
        self._remaining_output = limits.max_output
        self._remaining_bytes = limits.memory + 32 * limits.max_output
        # Each call can be requested and dropped, and each print contains at least one byte.
        self._remaining_messages = 2 * limits.max_calls + limits.max_output + _MESSAGE_OVERHEAD

    async def run_program(self, program: SandboxProgram) -> ProgramOutcome:
        connection, limits = self._connection, self._limits
        self._in_session = program.in_session
        connection.on_data = self._receive_data
        start = protocol.StartRequest(
            program.source, program.inputs, program.tools, program.in_session, limits.max_output
        )
        connection.send_data(protocol.encode_start_frame(start))
        self._time_account = TimeAccount(limits, self._bridge, self._stop_program)
        interrupted = True
        try:
            await self._ended
            interrupted = False
        finally:
            self._time_account.cancel_timer()
            connection.on_data = None
            if interrupted:
                self._close_worker()
            await self._dispatcher.finish_calls(interrupted)
        self._outcome.stdout = "".join(self._stdout_chunks)
        return self._outcome

    def _receive_data(self, data: bytes) -> None:
        if not data:
            self._end_run(errors.build_crash_error("ended without a result"))
            return
        self._remaining_bytes -= protocol.estimate_decoded_size(data)
        if self._remaining_bytes < 0:
            # The host retains call arguments, so they count against the program's memory limit.
            self._end_run(errors.build_memory_error(self._limits))
            return
        try:
            for message in self._reader.feed_data(data):
                if self._ended.done():
                    return
                self._handle_message(message)
        except protocol.MalformedMessageError as error:
            self._end_run(errors.build_crash_error(f"was stopped for sending {error}"))
        self._dispatcher.dispatch_calls()

    def _handle_message(self, message: protocol.WorkerMessage) -> None:
        stopping = self._outcome.error is not None
        self._remaining_messages -= 1
        if self._remaining_messages < 0:
            raise protocol.MalformedMessageError("too many messages")
        if type(message) is protocol.Ask:
            if not stopping:
                self._handle_call_request(message)
        elif type(message) is protocol.Print:
            self._record_output(message.text)
        elif type(message) is protocol.Drop:
            if message.number <= self._last_call_number:
                self._dispatcher.drop_call(message.number)
        elif type(message) is protocol.Failed:
            self._handle_failure(message)
        elif type(message) is protocol.Done:
            if stopping or len(_encode(message.result)) > self._remaining_output:
                self._end_run(errors.build_output_limit_error(self._limits))
            else:
                self._outcome.result = message.result
                self._end_run(None, is_reusable=True)

    def _handle_call_request(self, request: protocol.Ask) -> None:
        if request.number <= self._last_call_number:
            raise protocol.MalformedMessageError("calls out of order")
        self._last_call_number = request.number
        self._remaining_calls -= 1
        if self._remaining_calls < 0:
            self._stop_program(errors.build_call_limit_error(self._limits))
            return
        if not self._dispatcher.pending_count:
            self._time_account.switch_clock(self._connection.get_cpu_seconds)
        self._dispatcher.submit_call(
            request.number, self._bridge.prepare_call(request.name, request.positional, request.arguments, request.raw)
        )

    def _deliver_result(self, call_number: int, answer: bytes | CallFailure) -> None:
        if self._ended.done() or self._outcome.error is not None:
            return
        if isinstance(answer, CallFailure):
            self._failures[call_number] = answer
            failure = [answer.code, answer.message.encode(errors="replace").decode(), answer.retry_after]
            self._pending_frames.append(protocol.encode_frame(protocol.FAILURE, call_number, _encode(failure)))
        elif isinstance(answer, DecodedResult):
            payload = b"%b\n%b" % (answer, answer.source_text.encode(errors="replace"))
            self._pending_frames.append(protocol.encode_frame(protocol.DECODED, call_number, payload))
        else:
            self._pending_frames.append(protocol.encode_frame(protocol.VALUE, call_number, answer))
        if not self._dispatcher.pending_count:
            self._send_pending_frames()
            self._time_account.switch_clock(time.monotonic)
        elif len(self._pending_frames) >= _BATCH_SIZE or len(self._pending_frames[-1]) > _MESSAGE_OVERHEAD:
            self._send_pending_frames()
        elif len(self._pending_frames) == 1:
            self._loop.call_soon(self._send_pending_frames)

    def _send_pending_frames(self) -> None:
        if self._pending_frames and not self._ended.done():
            self._connection.send_data(b"".join(self._pending_frames))
            self._pending_frames.clear()
            if self._connection.unsent_bytes > self._limits.memory:
                self._stop_program(errors.build_memory_error(self._limits))

    def _record_output(self, text: str) -> None:
        if text and self._remaining_output >= 0:
            self._remaining_output -= len(text.encode())
            self._stdout_chunks.append(text)
            if self._remaining_output < 0:
                self._stop_program(errors.build_output_limit_error(self._limits))

    def _handle_failure(self, failure: protocol.Failed) -> None:
        if self._outcome.error is not None:
            program_error = self._outcome.error
        elif failure.kind == "memory":
            program_error = errors.build_memory_error(self._limits)
        elif failure.kind == "output":
            program_error = errors.build_output_limit_error(self._limits)
        else:
            message = failure.message[:_MAX_TEXT_LENGTH] or "The program was stopped externally."
            program_error = ProgramFailure("code_error", message, hint=failure.hint[:_MAX_TEXT_LENGTH])
            program_error.cause = None if failure.call is None else self._failures.get(failure.call)
            program_error.undefined_name, program_error.is_undefined_tool = failure.missing, failure.missing_tool
        program_error.location = failure.where[:_MAX_TEXT_LENGTH]
        self._end_run(program_error, is_reusable=failure.kind in ("error", "output") and self._outcome.error is None)

    def _stop_program(self, program_error: ProgramFailure) -> None:
        """End the run with `program_error`, after a grace period in which the worker can report the current source
        location.
        """
        if self._outcome.error is None and not self._ended.done():
            self._outcome.error = program_error
            self._dispatcher.stop_dispatching_calls()
            self._connection.send_signal(signal.SIGUSR1)
            self._loop.call_later(_STOP_GRACE_PERIOD, self._end_run, program_error)

    def _end_run(self, program_error: ProgramFailure | None, is_reusable: bool = False) -> None:
        """End the run. `is_reusable` means that the worker finished normally and can run another program."""
        if self._ended.done():
            return
        self._outcome.error = self._outcome.error or program_error
        self._connection.on_data = None
        self._dispatcher.stop_dispatching_calls()
        if is_reusable and self._in_session:
            # Time is not accounted between programs, so the worker is suspended.
            self._connection.send_signal(signal.SIGSTOP)
        else:
            self._close_worker()
        self._ended.set_result(None)
