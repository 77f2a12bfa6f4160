"""Execution of programs inside a worker."""

import asyncio
import gc
import inspect
import os
import signal
import sys
import warnings
from contextlib import suppress
from types import CoroutineType, FrameType, FunctionType
from typing import Any

import msgspec

from toolplait_sandbox import protocol
from toolplait_sandbox.interface import SandboxProgram
from toolplait_sandbox.language.hints import AWAIT_HINT, get_undefined_name_hint
from toolplait_sandbox.language.values import encode_result
from toolplait_sandbox.worker import error_report
from toolplait_sandbox.worker.channel import OUT_OF_MEMORY, HostChannel, OutputStream, escape_surrogates
from toolplait_sandbox.worker.compiler import ProgramCompiler
from toolplait_sandbox.worker.loop import has_unretrieved_exception
from toolplait_sandbox.worker.namespace import ProgramNamespace
from toolplait_sandbox.worker.tools import ToolClient

_decode_start = msgspec.json.Decoder(protocol.StartRequest).decode
_MAX_TASK_WARNINGS = 5
_OUTPUT_LIMIT_MESSAGE = protocol.encode_message(protocol.Failed("output"))


class ProgramRunner:
    """The executor of a worker's programs. It is created in the fork server, so that workers inherit it initialized."""

    def __init__(self, descriptor: int, restricted: bool) -> None:
        self.channel = HostChannel(descriptor)
        self._output = OutputStream(self.channel)
        self._tools = ToolClient(self.channel)
        self._loop = self._tools.loop
        self._namespace = ProgramNamespace(self._tools, restricted)
        self._restricted = restricted
        self._program_count = 0
        # Whether this program, or an earlier one of its session, defines coroutines.
        self._has_coroutines = False
        self._unawaited_names: list[str] = []
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "coroutine .* was never awaited")
        warnings.showwarning = self._record_warning
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGUSR1, self._report_location_and_exit)

    def install_event_loop(self) -> None:
        """Set the running event loop.

        Each new process must call this method, because asyncio resets the running loop on fork.
        """
        asyncio._set_running_loop(self._loop)  # type: ignore[arg-type]

    def reset_state(self) -> None:
        """Discard the state of all previous programs."""
        self._namespace.reset_variables()
        self._tools.reset_call_numbers()
        self._program_count = 0

    def serve_program(self) -> None:
        kind = None
        # Skip call results that the previous program did not await.
        while kind != protocol.START:
            kind, _, payload = self.channel.receive_frame()
        self._program_count += 1
        sys.stdout = sys.stderr = self._output
        self._output.lines_sent = 0
        self._tools.is_closed = False
        filename, in_session = "", True
        try:
            start = _decode_start(payload)
            filename, in_session = error_report.register_source(start.source, self._program_count), start.in_session
            final_message = self._run_program(
                SandboxProgram(start.source, start.inputs, start.tools, in_session), filename, start.max_output
            )
        except BaseException as error:
            final_message = self._encode_failure(error, filename)
        if in_session and final_message.startswith(b'["Failed","error"'):
            self._clean_up_failed_program()
        self._output.flush()
        self.channel.send_buffer.append(final_message)
        self.channel.flush_output()

    def _encode_failure(self, error: BaseException, filename: str) -> bytes:
        if isinstance(error, MemoryError):
            # This error ends the session, and building the traceback needs free memory.
            self._namespace.variables.clear()
        try:
            return protocol.encode_message(error_report.build_failure_report(error, filename))
        except MemoryError:
            return OUT_OF_MEMORY

    def _run_program(self, program: SandboxProgram, filename: str, max_output: int) -> bytes:
        """Run `program`, and return its final protocol message."""
        namespace = self._namespace
        namespace.bind_program(program)
        compiler = ProgramCompiler(program, self._restricted)
        code = compiler.compile_program(filename, namespace.modules)
        self._has_coroutines |= compiler.defines_coroutines
        namespace.auto_import_modules(compiler.unimported_names)
        if undefined_call := compiler.find_undefined_call(namespace):
            location, name = (
                error_report.format_source_line(filename, undefined_call.line),
                escape_surrogates(undefined_call.name[:200]),
            )
            message = f"NameError: name {name!r} is not defined"
            return protocol.encode_message(
                protocol.Failed(
                    "error", location, message, get_undefined_name_hint(name), None, name, undefined_call.is_tool
                )
            )
        result = self._evaluate_program(FunctionType(code, namespace.variables))
        if self._loop.tasks:
            self._finalize_tasks()
        if (self._loop.unstarted_calls or self._has_coroutines or self._unawaited_names) and (
            failure := self._report_unawaited_calls()
        ):
            return protocol.encode_message(failure)
        return _OUTPUT_LIMIT_MESSAGE if len(result) > max_output else b'["Done",%b]\n' % result

    def _evaluate_program(self, main: Any) -> bytes:
        try:
            value = main()
            if main.__code__.co_flags & inspect.CO_COROUTINE:
                value = self._loop.run_until_complete(value)
            # Await a final expression such as `main()`, because its value is the result.
            while type(value) is CoroutineType or asyncio.isfuture(value):
                value = self._loop.run_until_complete(value)
        except SystemExit as request:
            if request.code not in (None, 0):
                raise
            value = None
        return encode_result(value)

    def _finalize_tasks(self) -> None:
        """Let unawaited tasks make their calls, and report the tasks that failed or cannot finish."""
        loop = self._loop
        messages = []
        # The program handled these failures and continued. At exit, Python would start no more of their calls.
        abandoned = (
            child
            for gather_future, children in loop.failed_gathers
            if not has_unretrieved_exception(gather_future)
            for child in children
        )
        if cancelled_count := sum(child.cancel() for child in abandoned):
            messages.append(
                f"the program ended before the rest of a failed gather; tasks cancelled: {cancelled_count:,}"
            )
        loop.run_until_idle()
        for gather_future, _ in loop.failed_gathers:
            if has_unretrieved_exception(gather_future) and isinstance(error := gather_future.exception(), Exception):
                messages.append(f"a gather was never awaited, and failed with {error_report.summarize_error(error)}")
        # With no timer set, a pending task would block forever, like an idle queue consumer.
        can_progress = not loop.is_idle
        for task in loop.tasks:
            if not task.done() and can_progress:
                messages.append(f"{_describe_task(task)} was still waiting when the program ended, and was cancelled")
            elif has_unretrieved_exception(task) and isinstance(error := task.exception(), Exception):
                messages.append(
                    f"{_describe_task(task)} was never awaited, and failed with {error_report.summarize_error(error)}"
                )
        self._cancel_tasks()
        if messages:
            overflow_lines = (
                [f"and {len(messages) - _MAX_TASK_WARNINGS:,} more tasks"] if len(messages) > _MAX_TASK_WARNINGS else []
            )
            self._output.write(
                "".join(f"[{message}]\n" for message in (*messages[:_MAX_TASK_WARNINGS], *overflow_lines))
            )
        loop.clear_state()

    def _report_unawaited_calls(self) -> protocol.Failed | None:
        sites = self._tools.close_unawaited_calls()
        names = [site.tool for site in sites] or [*self._unawaited_names, *_close_unstarted_coroutines()]
        self._unawaited_names.clear()
        if not names:
            return None
        suffix = f" Nor did {len(names) - 1:,} more calls." if len(names) > 1 else ""
        message = escape_surrogates(f"{names[0][:200]}(...) was never awaited, so it did not run.{suffix}")
        return protocol.Failed(
            "error", error_report.format_locations(site[1:] for site in sites[:1]), message, AWAIT_HINT
        )

    def _cancel_tasks(self) -> None:
        self._tools.is_closed = True
        for task in self._loop.tasks:
            if not task.done():
                task.cancel()
        with suppress(BaseException):
            self._loop.run_until_idle()

    def _clean_up_failed_program(self) -> None:
        """Discard the tasks and coroutines of a failed program, so that none runs during the session's next program."""
        self._cancel_tasks()
        self._loop.clear_state()
        self._tools.close_unawaited_calls()
        _close_unstarted_coroutines()
        self._unawaited_names.clear()

    def _record_warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        text = str(message)
        if text.startswith("coroutine '") and "was never awaited" in text:
            self._unawaited_names.append(text.split("'")[1])

    def _report_location_and_exit(self, _: int, frame: FrameType | None) -> None:
        """Handle the stop signal by reporting the current source location and exiting.

        The host sends the signal before it kills the process.
        """
        try:
            if not self.channel.is_writing:
                sys.setrecursionlimit(sys.getrecursionlimit() + 100)
                self._output.flush()
                self.channel.send_message(error_report.build_stop_report(frame))
        finally:
            os._exit(1)


def _describe_task(task: asyncio.Task[Any]) -> str:
    return f"the task {getattr(task.get_coro(), '__qualname__', 'of a coroutine')}(...)"


def _close_unstarted_coroutines() -> list[str]:
    """Close the unstarted coroutines and return their names.

    A coroutine that a variable references emits no warning. The fork server's objects are frozen, and are not scanned.
    """
    names = []
    for candidate in gc.get_objects():
        if type(candidate) is CoroutineType and inspect.getcoroutinestate(candidate) == inspect.CORO_CREATED:
            names.append(candidate.__qualname__)
            candidate.close()
    return names
