"""Run the CLI in process, because a subprocess would spend most of its time importing the SDKs."""

import gc
import logging
import os
import signal
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from subprocess import CompletedProcess

import pytest
from toolplait.cli.main import main


def run_cli(*arguments, cwd, env=None):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        patch.chdir(cwd)
        patch.setattr(sys, "path", list(sys.path))
        # A test may edit a file within the second in which it was compiled.
        patch.setattr(sys, "dont_write_bytecode", True)
        stack.callback(_unload_modules, cwd)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        streams = [stack.enter_context(_capture_stream(patch, name, fd)) for fd, name in ((1, "stdout"), (2, "stderr"))]
        logger = logging.getLogger("toolplait")
        stack.callback(logger.setLevel, logger.level)
        patch.setattr(logger, "handlers", [logging.StreamHandler(sys.stderr)])
        status = main(list(map(str, arguments)))
        output, errors = map(_read_text, streams)
    assert "Traceback" not in errors, errors
    return CompletedProcess(arguments, status, output, errors)


@contextmanager
def _capture_stream(patch, name, fd):
    original_fd = os.dup(fd)
    with tempfile.TemporaryFile("a+", encoding="utf-8") as file:
        os.dup2(file.fileno(), fd)
        patch.setattr(sys, name, file)
        try:
            yield file
        finally:
            os.dup2(original_fd, fd)
            os.close(original_fd)


def _read_text(file):
    file.seek(0)
    return file.read()


def _unload_modules(directory):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{directory}{os.sep}"):
            del sys.modules[name]
