"""Dashboard authentication. The operator token is exchanged for a session, and never appears in a URL or a cookie."""

import re
import secrets
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from toolplait.serving.credentials import BearerToken, get_bearer_token

_SESSION_SECONDS = 12 * 3600
_CODE_SECONDS = 3600
_SESSION_COOKIE = "toolplait-session"
# Matches this process's base path, or a bookmarked one from an earlier process.
_BASE_PATH = re.compile(r"^/[0-9a-f]{24}(/|$)")


def _generate_secret() -> str:
    return secrets.token_urlsafe(32)


def strip_base_path(path: str) -> str:
    """Return `path` without its random base prefix."""
    return _BASE_PATH.sub("/", path)


@dataclass(slots=True)
class DashboardSession:
    """An authenticated browser session.

    A browser sends a cookie to every port of a host, so the cookie is restricted to the random `base` path. A URL can
    leak, so a form must also submit `key`, from storage that no other origin can read.
    """

    key: BearerToken | None
    base: str = ""
    expires: float = field(default_factory=lambda: time.time() + _SESSION_SECONDS)
    # The CSS class and message to display on the next page.
    notice: tuple[str, str] | None = None

    def is_valid_key(self, submitted_key: str | None) -> bool:
        return self.key is None or self.key.is_token_match(submitted_key)


class SessionRegistry:
    """The active sessions and single-use login codes."""

    def __init__(self, operator_token: BearerToken) -> None:
        self.operator_token = operator_token
        self.base = f"/{secrets.token_hex(12)}"
        self._sessions: dict[str, DashboardSession] = {}
        self._codes: dict[str, float] = {}
        # A browser never sends a bearer token automatically, so a script that sends one needs no key.
        self._bearer_session = DashboardSession(None)

    def create_login_code(self) -> str:
        """Return a new single-use code for a login URL."""
        self._codes[code := _generate_secret()] = time.time() + _CODE_SECONDS
        return code

    def consume_login_code(self, code: str) -> bool:
        return self._codes.pop(code, 0) > time.time()

    def find_session(self, request: Request) -> DashboardSession | None:
        if self.operator_token.is_token_match(get_bearer_token(request)):
            return self._bearer_session
        session = self._sessions.get(request.cookies.get(_SESSION_COOKIE, ""))
        return session if session is not None and session.expires > time.time() else None

    def start_session(self, response: Response) -> None:
        self._sessions = {name: session for name, session in self._sessions.items() if session.expires > time.time()}
        name, key = _generate_secret(), _generate_secret()
        self._sessions[name] = DashboardSession(BearerToken(key, "the session's key"), self.base)
        response.set_cookie(_SESSION_COOKIE, name, _SESSION_SECONDS, path=self.base, httponly=True, samesite="lax")
        # The next page's script moves the key into browser storage, and deletes the cookie.
        response.set_cookie("toolplait-key", key, 30, path=self.base, samesite="lax")

    def end_session(self, request: Request, response: Response) -> None:
        self._sessions.pop(request.cookies.get(_SESSION_COOKIE, ""), None)
        response.delete_cookie(_SESSION_COOKIE, self.base)
