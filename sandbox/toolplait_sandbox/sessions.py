"""Interpreters that persist between programs, keyed by caller and session name."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from toolplait_sandbox.interface import ProgramFailure, ProgramInterpreter, SandboxLimits

SessionKey = tuple[str, str]
"""The caller, and the caller's name for the session."""


@dataclass(slots=True)
class SandboxSession:
    """The interpreter, lock and expiry timer of one session."""

    interpreter: ProgramInterpreter | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    reference_count: int = 0
    expiry_timer: asyncio.TimerHandle | None = None


class SandboxSessionPool:
    """The active sessions, with their count limits and expiry."""

    def __init__(self, limits: SandboxLimits) -> None:
        self._limits = limits
        self._sessions: dict[SessionKey, SandboxSession] = {}

    def get_admission_error(self, key: SessionKey, nested: bool) -> ProgramFailure | None:
        """Return the error that prevents the use of session `key`, or None.

        Sessions are never evicted, because their variables may be the only copy of a result.
        """
        if key in self._sessions:
            if nested and self._sessions[key].reference_count:
                # The session may be held by the parent program, which is waiting for this one.
                return ProgramFailure(
                    "conflict", f'The session "{key[1]}" is busy.', hint="Use another session, or none."
                )
            return None
        limits = self._limits
        caller_sessions = [f'"{name}"' for caller, name in self._sessions if caller == key[0]]
        if len(caller_sessions) >= limits.max_sessions_per_caller:
            reason = f"one caller may have {limits.max_sessions_per_caller} (code.max_sessions_per_caller)"
        elif len(self._sessions) >= limits.max_sessions:
            reason = f"there may be {limits.max_sessions} in total (code.max_sessions)"
        else:
            return None
        hint = (
            f"Omit `session`, or use one of yours: {', '.join(caller_sessions)}."
            if caller_sessions
            else "Omit `session`."
        )
        return ProgramFailure("limit_exceeded", f"No new session can start: {reason}.", hint=hint)

    @asynccontextmanager
    async def acquire_session(self, key: SessionKey) -> AsyncIterator[SandboxSession]:
        session = self._sessions.setdefault(key, SandboxSession())
        session.reference_count += 1
        if session.expiry_timer is not None:
            session.expiry_timer.cancel()
        try:
            async with session.lock:
                yield session
        finally:
            session.reference_count -= 1
            if not session.reference_count:
                if session.interpreter is not None and session.interpreter.is_alive:
                    loop = asyncio.get_running_loop()
                    session.expiry_timer = loop.call_later(self._limits.session_expiry, self._close_session, key)
                else:
                    self._close_session(key)

    def close(self) -> None:
        for key in list(self._sessions):
            self._close_session(key)

    def _close_session(self, key: SessionKey) -> None:
        session = self._sessions.pop(key, SandboxSession())
        if session.expiry_timer is not None:
            session.expiry_timer.cancel()
        if session.interpreter is not None:
            session.interpreter.close()
