"""Supervision of one program in Monty, with the same limits as in CPython."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import anyio
import msgspec
from anyio.to_thread import run_sync
from pydantic_monty import AsyncMontySession, MontyClassProxy, MontyError, MontyRuntimeError, MontySyntaxError

from toolplait_sandbox import errors, protocol
from toolplait_sandbox.backends import DIALECTS
from toolplait_sandbox.call_dispatcher import CallDispatcher
from toolplait_sandbox.interface import (
    CallFailure,
    ProgramFailure,
    ProgramOutcome,
    SandboxLimits,
    SandboxProgram,
    ToolBridge,
)
from toolplait_sandbox.language.arguments import split_named_call
from toolplait_sandbox.language.hints import format_frames, get_error_hint, get_source_line, get_undefined_name_hint
from toolplait_sandbox.language.policy import PolicyViolationError
from toolplait_sandbox.language.values import encode_call, encode_result
from toolplait_sandbox.monty.prelude import HOST_FUNCTION, PENDING_COROUTINES, TOOL_ERROR
from toolplait_sandbox.monty.transpiler import TranspiledProgram, transpile_program
from toolplait_sandbox.time_accounting import TimeAccount

_decode = msgspec.json.Decoder().decode
_MAX_MESSAGE_LENGTH = 4000
# Transpiling a longer program would block the event loop.
_MAX_INLINE_SOURCE_LENGTH = 2000
_UNSUPPORTED_ERROR_PREFIXES = (
    "ModuleNotFoundError",
    "ImportError",
    "NotImplementedError: The monty",
    "AttributeError: module",
)


class MontySupervisor:
    """The supervisor of one program.

    The host charges wall-clock time while no call is pending, and Monty limits execution time.
    """

    def __init__(
        self,
        session: AsyncMontySession,
        limits: SandboxLimits,
        bridge: ToolBridge,
        close_interpreter: Callable[[], None],
    ) -> None:
        self._session = session
        self._limits = limits
        self._bridge = bridge
        self._close_interpreter = close_interpreter
        self._loop = asyncio.get_running_loop()
        self._dispatcher = CallDispatcher(self._deliver_result)
        self._result_futures: dict[int, asyncio.Future[bytes | CallFailure]] = {}
        self._failures: dict[str, CallFailure] = {}
        self._stdout_chunks: list[str] = []
        self._stop_error: ProgramFailure | None = None
        self._last_call_number = 0
        self._remaining_output = limits.max_output
        self._remaining_bytes = limits.memory

    async def run_program(self, program: SandboxProgram, variables: set[str]) -> ProgramOutcome:
        self._source = source = program.source
        try:
            is_short = len(source) < _MAX_INLINE_SOURCE_LENGTH
            transpiled = (
                transpile_program(program, variables)
                if is_short
                else await run_sync(transpile_program, program, variables)
            )
        except SyntaxError as error:
            return ProgramOutcome(
                error=self._build_error(f"{type(error).__name__}: {error.msg}", [(error.lineno or 1, "")])
            )
        except PolicyViolationError as error:
            return ProgramOutcome(error=self._build_error(str(error), [(error.line, "")]))
        except (RecursionError, MemoryError, ValueError) as error:
            return ProgramOutcome(error=self._build_error(f"SyntaxError: the program cannot be parsed ({error})", []))
        if (undefined_call := transpiled.undefined_call) is not None:
            program_error = self._build_error(
                f"NameError: name {undefined_call.name!r} is not defined", [(undefined_call.line, "")]
            )
            program_error.undefined_name, program_error.is_undefined_tool = undefined_call.name, undefined_call.is_tool
            program_error.hint = get_undefined_name_hint(undefined_call.name)
            return ProgramOutcome(error=program_error)
        variables |= transpiled.defined_names
        outcome = await self._supervise_program(program, transpiled)
        outcome.stdout = "".join(self._stdout_chunks)
        return outcome

    async def _supervise_program(self, program: SandboxProgram, transpiled: TranspiledProgram) -> ProgramOutcome:
        self._task = self._loop.create_task(self._execute_program(program, transpiled))
        self._time_account = TimeAccount(self._limits, self._bridge, self._stop_program)
        interrupted = True
        try:
            await asyncio.wait([self._task])
            interrupted = False
        finally:
            self._time_account.cancel_timer()
            self._last_call_number = self._limits.max_calls
            if interrupted:
                self._task.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([self._task])
            if interrupted or self._stop_error is not None:
                self._close_interpreter()
            await self._dispatcher.finish_calls(interrupted)
            for future in self._result_futures.values():
                future.cancel()
        return self._task.result() if self._stop_error is None else ProgramOutcome(error=self._stop_error)

    async def _execute_program(self, program: SandboxProgram, transpiled: TranspiledProgram) -> ProgramOutcome:
        session = self._session
        try:
            value = await session.feed_run(
                transpiled.text,
                inputs=dict(program.inputs),
                external_lookup={HOST_FUNCTION: self._call_tool},
                print_callback=self._record_output,
            )
            unstarted, unfinished = await session.feed_run(PENDING_COROUTINES)
        except (MontyRuntimeError, MontySyntaxError) as error:
            return ProgramOutcome(error=self._convert_error(error, transpiled))
        except MontyError as error:
            self._close_interpreter()
            timed_out = getattr(error, "timed_out", False)
            return ProgramOutcome(
                error=errors.build_timeout_error(self._limits) if timed_out else errors.build_crash_error("failed")
            )
        if unstarted:
            return ProgramOutcome(
                error=self._build_error(f"{str(unstarted[0])[:200]}(...) was never awaited, so it did not run.", [])
            )
        if unfinished:
            self._stdout_chunks.append(f"[{str(unfinished[0])[:200]}(...) was still waiting when the program ended]\n")
        try:
            json = encode_result(_unwrap_proxies(value))
            if len(json) > self._remaining_output:
                return ProgramOutcome(error=errors.build_output_limit_error(self._limits))
            return ProgramOutcome(_decode(json))
        except (TypeError, ValueError, RecursionError) as error:
            return ProgramOutcome(error=self._build_error(f"{type(error).__name__}: {error}", []))

    async def _call_tool(
        self, name: str | None, positional: list[Any], keywords: dict[str, Any], raw: bool
    ) -> list[Any]:
        """Call the tool `name`, and return `[failure, None]` on failure or `[None, value]` on success."""
        positional_values = tuple(_unwrap_proxies(positional))
        if name is None:
            name, positional_values, keywords = split_named_call(positional_values, keywords)
        encoded = encode_call(name, positional_values, _unwrap_proxies(keywords))
        if sum(map(len, encoded)) > protocol.MAX_ARGUMENTS_SIZE:
            return self._record_failure(
                name, CallFailure("limit_exceeded", protocol.ARGUMENTS_TOO_LARGE_MESSAGE.format(name))
            )
        self._remaining_bytes -= sum(map(protocol.estimate_decoded_size, encoded))
        self._last_call_number = call_number = self._last_call_number + 1
        future = self._result_futures[call_number] = self._loop.create_future()
        if call_number > self._limits.max_calls:
            self._stop_program(errors.build_call_limit_error(self._limits))
        elif self._remaining_bytes < 0:
            self._stop_program(errors.build_memory_error(self._limits))
        elif self._stop_error is None:
            self._time_account.switch_clock(lambda: 0)
            self._dispatcher.submit_call(
                call_number, self._bridge.prepare_call(name, _decode(encoded[0]), _decode(encoded[1]), bool(raw))
            )
            self._dispatcher.dispatch_calls()
        if isinstance(outcome := await future, CallFailure):
            return self._record_failure(name, outcome)
        return [None, _decode(outcome)]

    def _record_failure(self, name: str, failure: CallFailure) -> list[Any]:
        self._failures[failure.message] = failure
        return [asdict(failure) | {"tool": name}, None]

    def _deliver_result(self, call_number: int, outcome: bytes | CallFailure) -> None:
        if not self._dispatcher.pending_count:
            self._time_account.switch_clock(time.monotonic)
        if not (future := self._result_futures.pop(call_number)).done():
            future.set_result(outcome)

    def _record_output(self, _: str, text: str) -> None:
        if self._remaining_output >= 0:
            self._stdout_chunks.append(text[: self._remaining_output + 1])
            self._remaining_output -= len(text.encode())
            if self._remaining_output < 0:
                self._loop.call_soon_threadsafe(self._stop_program, errors.build_output_limit_error(self._limits))

    def _stop_program(self, program_error: ProgramFailure) -> None:
        if self._stop_error is None and not self._task.done():
            self._stop_error = program_error
            self._dispatcher.stop_dispatching_calls()
            self._task.cancel()

    def _convert_error(
        self, error: MontyRuntimeError | MontySyntaxError, transpiled: TranspiledProgram
    ) -> ProgramFailure:
        message = error.display("type-msg")
        frames = error.traceback()
        program_frames = [
            frame for frame in frames if frame.filename == frames[0].filename and frame.line in transpiled.line_map
        ]
        locations = [(transpiled.line_map[frame.line], frame.function_name or "") for frame in program_frames]
        program_error = self._build_error(message.replace(TOOL_ERROR, "ToolError", 1), locations)
        if message.startswith(TOOL_ERROR):
            program_error.cause = self._failures.get(error.display("msg"))
        elif message.startswith(("MemoryError", "TimeoutError: time limit", "TimeoutError: feed time limit")):
            self._close_interpreter()
            location = program_error.location
            program_error = (errors.build_memory_error if message[0] == "M" else errors.build_timeout_error)(
                self._limits
            )
            program_error.location = location
        elif message.startswith("NameError: name '"):
            program_error.undefined_name = message.split("'")[1]
        return program_error

    def _build_error(self, message: str, locations: list[tuple[int, str]]) -> ProgramFailure:
        frames = [
            (line, "" if name.startswith("<") else name, get_source_line(self._source, line))
            for line, name in locations
        ]
        hint = DIALECTS["monty"] if message.startswith(_UNSUPPORTED_ERROR_PREFIXES) else get_error_hint(message)
        return ProgramFailure("code_error", message[:_MAX_MESSAGE_LENGTH], format_frames(frames), hint)


def _unwrap_proxies(value: Any) -> Any:
    if isinstance(value, MontyClassProxy):
        return _unwrap_proxies(value.attributes) if value.is_dataclass else f"<{value.name} object>"
    if isinstance(value, dict):
        return {key: _unwrap_proxies(item) for key, item in value.items()}
    return [_unwrap_proxies(item) for item in value] if isinstance(value, list | tuple) else value
