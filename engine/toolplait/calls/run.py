"""A run: one root call and all of its nested calls."""

import logging
import os
import random
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypedDict

import anyio

from toolplait.core.redaction import SecretTracker
from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.approve import Approver
    from toolplait.calls.catalog_entry import CatalogEntry
    from toolplait.calls.concurrency_limits import ConcurrencyLimiter
    from toolplait.calls.context import Context
    from toolplait.calls.runtime import CallRuntime
    from toolplait.store.journal import RunJournal

logger = logging.getLogger("toolplait")


@dataclass(frozen=True, slots=True)
class Caller:
    """The identity that makes a call. Caches, sessions, idempotency keys, approvals and runs are scoped to its `id`.

    Attributes:
        id: The caller's identifier.
        tools: Names or glob patterns of the tools that it may call, including inside composites. None allows all.
    """

    id: str = "local"
    tools: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        # Iterated by character, the string "git_*" would allow every tool.
        if self.tools is not None and type(self.tools) is not tuple:
            object.__setattr__(self, "tools", (self.tools,) if isinstance(self.tools, str) else tuple(self.tools))

    def can_call(self, name: str) -> bool:
        """Check a tool name against `tools`.

        Args:
            name: The tool's name.

        Returns:
            True if this caller may call the tool.
        """
        return self.tools is None or any(fnmatchcase(name, pattern) for pattern in self.tools)


LOCAL_CALLER = Caller()


class CallObserver(Protocol):
    """Receives every call of a run. Both methods run in the call's task, and must not block or raise."""

    def started(self, call: Context) -> None: ...

    def finished(self, call: Context, result: Result | None) -> None:
        """Handle the end of `call`. `result` is None if it was cancelled."""


class RunOptions(TypedDict, total=False):
    """The keyword options of `Engine.call` and `Engine.resume`."""

    # An idempotency key: the same caller, key and call produce one effect and the same result.
    key: str | None
    caller: Caller
    session: str | None
    # How the call arrived, for the history: python, cli, mcp, rest, or an agent's mode.
    via: str
    # The mode whose tools the caller sees, if it is a model.
    mode: str | None
    # Overrides the engine's approver.
    approve: Approver | None
    # Receives (done, total, message) from the root call.
    progress: Callable[[float, float | None, str | None], Awaitable[None]] | None
    observers: Sequence[CallObserver]
    # For mocks and dry runs: intercepts each call after validation and policy. If it returns None, the call continues.
    interceptor: Callable[[Context], Awaitable[Result | None]] | None
    # Require approval for a destructive tool called through `run_code` or `call_tool`, which are opaque to a client.
    guard_indirect: bool
    # If False, the run is not stored.
    record: bool
    # Queue the run for a worker, and return immediately with its id and `{"status": ...}`.
    detach: bool


# Ids are not secret. A private generator needs no system call, and is unaffected by a user's `random.seed`.
_id_generator = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_id_generator.seed)


def generate_random_hex(size: int) -> str:
    """Return `size` random bytes in hexadecimal."""
    return _id_generator.getrandbits(8 * size).to_bytes(size).hex()


def generate_id() -> str:
    """Return a new id. Ids sort by time, which keeps the store's indexes compact."""
    return f"{time.time_ns() // 1_000_000:011x}{generate_random_hex(5)[:9]}"


class RunState:
    """The state that all calls of one run share."""

    # Whether data that the run handles now can turn out to be secret in a later call.
    may_discover_secrets = False

    def __init__(self, runtime: CallRuntime, options: RunOptions, run_id: str | None = None) -> None:
        self.id = run_id or generate_id()
        self.runtime = runtime
        self.entries: Mapping[str, CatalogEntry] = runtime.catalog.entries
        self.key = options.get("key")
        self.caller = options.get("caller", LOCAL_CALLER)
        self.session = options.get("session")
        self.via = options.get("via", "python")
        self.mode = options.get("mode")
        self.approver = options.get("approve") or runtime.approver
        self._on_progress = options.get("progress")
        self.observers = (*runtime.observers, *options.get("observers", ()))
        self.interceptor = options.get("interceptor")
        self.guard_indirect = options.get("guard_indirect", False)
        self.journal: RunJournal | None = None
        self.ended = False
        self.remaining_calls = runtime.limits.calls
        self.exclusive_limiters: list[ConcurrencyLimiter] = []
        self.has_waited = False
        self._paused_seconds = 0.0
        self._pause_count = 0
        self._paused_at = 0.0

    @cached_property
    def trace_id(self) -> str:
        return generate_random_hex(16)

    @cached_property
    def secrets(self) -> SecretTracker:
        return SecretTracker()

    @cached_property
    def approval_lock(self) -> anyio.Lock:
        return anyio.Lock()

    @cached_property
    def approved_tools(self) -> set[str]:
        return set()

    @cached_property
    def write_summaries(self) -> dict[str, set[str]]:
        """The write summaries of failed nested calls, keyed by the address of the enclosing call.

        The error message of the enclosing call may quote these summaries.
        """
        return {}

    @property
    def progress(self) -> Callable[[float, float | None, str | None], Awaitable[None]] | None:
        return None if self._on_progress is None else self._report_progress

    async def _report_progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._on_progress is not None:
            await self._on_progress(done, total, self.secrets.redact_credentials(message))

    def expect_nested_calls(self) -> None:
        """Set `may_discover_secrets` if any tool of the catalog has secret fields or credentials."""
        catalog = self.runtime.catalog
        credentials = catalog.get_view("credentials", lambda: {entry.credentials for entry in catalog.entries.values()})
        if catalog.secret_fields or any(credentials):
            self.may_discover_secrets = True

    def log_exception(self, level: int, event: str) -> None:
        """Log the current exception at `level`, with the run's secrets redacted."""
        if self.secrets:
            logger.log(level, "%s in run %s\n%s", event, self.id, self.secrets.redact_text(traceback.format_exc()))
        else:
            logger.log(level, "%s in run %s", event, self.id, exc_info=True)

    def read_clock(self) -> float:
        """Return the monotonic time in seconds that deadlines use, excluding time spent waiting for approval."""
        return (self._paused_at if self._pause_count else time.monotonic()) - self._paused_seconds

    @contextmanager
    def pause_clock(self) -> Iterator[None]:
        if not self._pause_count:
            self._paused_at = time.monotonic()
        self.has_waited = True
        self._pause_count += 1
        try:
            yield
        finally:
            self._pause_count -= 1
            if not self._pause_count:
                self._paused_seconds += time.monotonic() - self._paused_at
