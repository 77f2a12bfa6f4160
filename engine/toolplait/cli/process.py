"""Process setup for every command: logging, the event loop, and graceful shutdown on a signal."""

import asyncio
import gc
import io
import logging
import math
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from toolplait.cli.output import reserve_stdout_for_json

_DEFAULT_GC_THRESHOLDS = gc.get_threshold()
_RETAINED_HEAP_BYTES = 16 * 1024 * 1024
_SIGNAL_DEBOUNCE_SECONDS = 0.5


def execute_command(command: Callable[[Namespace], Awaitable[int]], args: Namespace) -> int:
    """Configure the process, run `command` in an event loop, and return its exit code."""
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING)
    logging.getLogger("toolplait").setLevel(logging.DEBUG if args.verbose else logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM unwinds like Ctrl-C, so that child processes are stopped and the journal is written.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Loading a large catalog allocates many objects and little garbage.
    gc.set_threshold(200_000, 20, 100)

    async def main() -> int:
        _debounce_interrupts()
        return await command(args)

    try:
        with reserve_stdout_for_json() if getattr(args, "json", False) else nullcontext():
            status = asyncio.run(main())
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    # Python would otherwise run garbage collection over a large catalog at exit.
    gc.freeze()
    return status


def tune_memory_for_serving() -> None:
    """Freeze the loaded objects and restore the GC thresholds, so that collections are fast in a server process."""
    gc.freeze()
    gc.set_threshold(*_DEFAULT_GC_THRESHOLDS)
    # After freeing a block this large, glibc retains freed memory, which halves the cost of forwarding a large result.
    bytes(_RETAINED_HEAP_BYTES)


def _debounce_interrupts() -> None:
    """Ignore a duplicate SIGINT. A second signal stops asyncio immediately, and `timeout` signals both the process and
    its group.
    """
    original_handler: Any = signal.getsignal(signal.SIGINT)
    last_signal_time = -math.inf

    def handle_signal(*handler_arguments: object) -> None:
        nonlocal last_signal_time
        if time.monotonic() - last_signal_time > _SIGNAL_DEBOUNCE_SECONDS:
            last_signal_time = time.monotonic()
            original_handler(*handler_arguments)

    signal.signal(signal.SIGINT, handle_signal)
