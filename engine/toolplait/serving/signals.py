"""Signal handling: graceful shutdown on the first signal, and immediate exit on the second."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handle_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Schedule `stop` on the event loop at the first SIGTERM or SIGINT, and then restore the previous handlers."""
    loop = asyncio.get_running_loop()

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        loop.call_soon_threadsafe(stop)

    previous_handlers = {
        signal_number: signal.getsignal(signal_number) for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    for signal_number in previous_handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
