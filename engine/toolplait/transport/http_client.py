"""The HTTP client for upstreams, and the conversion of HTTP failures to `ToolError`."""

import logging
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import cache

import httpx2

from toolplait.config.upstream import UpstreamSection
from toolplait.core.errors import ErrorDetails, ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.transport.credentials import CredentialRedactor, encode_basic_token
from toolplait.transport.result_decoding import MalformedResponseError

logger = logging.getLogger("toolplait")

_CONNECT_TIMEOUT_SECONDS = 10
# Common servers close an idle connection after 5 s. A write that races with the close would have an unknown outcome.
_KEEPALIVE_SECONDS = 4
_UNSENT_REQUEST_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_MAX_REDIRECTS = 5
_LIBRARY_LOGGERS = (
    "httpx2",
    "httpcore2.http11",
    "mcp.client.streamable_http",
    "mcp.client.sse",
    "mcp.shared.jsonrpc_dispatcher",
)
_MAX_ERROR_BODY_LENGTH = 8000

_active_credentials: ContextVar[CredentialRedactor | None] = ContextVar("toolplait_upstream", default=None)


def _redirect_log_record(record: logging.LogRecord) -> bool:
    credentials = _active_credentials.get()
    if credentials is not None and logger.isEnabledFor(logging.DEBUG):
        logger.debug("%s: %s", record.name, credentials.redact_text(record.getMessage()))
    return credentials is None


for _logger_name in _LIBRARY_LOGGERS:
    logging.getLogger(_logger_name).addFilter(_redirect_log_record)


@contextmanager
def redact_library_logs(credentials: CredentialRedactor) -> Iterator[None]:
    """Redirect library logs, which contain full URLs and messages, to toolplait's debug log with `credentials`
    redacted.
    """
    token = _active_credentials.set(credentials)
    try:
        yield
    finally:
        _active_credentials.reset(token)


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def create_client(headers: Mapping[str, str] | None = None, auth: httpx2.Auth | None = None) -> httpx2.AsyncClient:
    """Create an HTTP client that follows no redirects and has only a connect timeout; the call's timeout covers the
    rest.
    """
    client = httpx2.AsyncClient(
        headers={"User-Agent": "toolplait"},
        auth=auth,
        verify=_get_ssl_context(),
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_KEEPALIVE_SECONDS),
    )
    client.headers.update(headers or {})
    return client


def build_static_headers(section: UpstreamSection, url: httpx2.URL) -> httpx2.Headers:
    """Return the configured headers, with `Authorization` from a bearer token, a password, or the userinfo of `url`."""
    headers = httpx2.Headers(section.headers)
    if section.auth is not None and section.auth.bearer is not None:
        headers["Authorization"] = f"Bearer {section.auth.bearer}"
    elif section.auth is not None and section.auth.username is not None:
        headers["Authorization"] = f"Basic {encode_basic_token(section.auth.username, section.auth.password)}"
    elif url.userinfo:
        headers.setdefault("Authorization", f"Basic {encode_basic_token(url.username, url.password)}")
    return headers


def get_origin(url: httpx2.URL) -> str:
    """Return the origin of `url`.

    Credentials are bound to the origin, which is the only URL component that is safe to display.
    """
    return f"{url.scheme}://{url.netloc.decode()}"


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """Read the body of `response`. Raise `MalformedResponseError` if it exceeds `limit` bytes."""
    chunks, size = [], 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > limit:
            raise MalformedResponseError.from_size_limit(limit)
        chunks.append(chunk)
    return b"".join(chunks)


async def send_request(
    client: httpx2.AsyncClient, request: httpx2.Request, limit: int
) -> tuple[httpx2.Response, bytes]:
    """Send `request` and read the response, following same-origin redirects.

    Raise `ToolError` on a network failure, and `MalformedResponseError` if the body exceeds `limit` bytes.
    """
    request_origin = get_origin(request.url)
    for redirect_count in range(_MAX_REDIRECTS + 1):
        try:
            response = await client.send(request, stream=True)
            try:
                body = await read_body(response, limit)
            finally:
                await response.aclose()
        except httpx2.RequestError as error:
            raise build_network_error(error, request_origin, sent=redirect_count > 0) from None
        next_request = response.next_request
        if next_request is None or get_origin(next_request.url) != request_origin or next_request.url.userinfo:
            break
        if "cookie" in request.headers:
            next_request.headers["Cookie"] = request.headers["cookie"]
        request = next_request
    return response, body


def build_network_error(error: httpx2.RequestError, origin: str, *, sent: bool = False) -> ToolError:
    """Convert the network `error` of a request to `origin` to an `unavailable` error."""
    cause: BaseException = error
    while (next_cause := cause.__cause__ or cause.__context__) is not None and not isinstance(cause, ssl.SSLError):
        cause = next_cause
    reason = "connection refused" if isinstance(cause, ConnectionRefusedError) else str(error) or type(error).__name__
    if isinstance(error, _UNSENT_REQUEST_ERRORS):
        return ToolError(f"{origin} cannot be reached ({reason}).", code="unavailable", sent=sent)
    return ToolError(f"The connection to {origin} was lost ({reason.rstrip('.')}).", code="unavailable")


def build_status_error(response: httpx2.Response, text: str) -> ToolError:
    """Convert an unsuccessful `response` to a `ToolError`. `text` is the redacted body."""
    status = response.status_code
    message = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    details = ErrorDetails(http_status=status)
    if response.has_redirect_location:
        target = response.url.join(response.headers["location"])
        return ToolError(
            f"{message}: it redirects to {get_origin(target)}{truncate_text(target.path)}, which was not followed. "
            f"A request and its credentials stay on {get_origin(response.url)}, for {_MAX_REDIRECTS} redirects at "
            f"most.",
            details=details,
        )
    message += f": {truncate_text(text.strip(), _MAX_ERROR_BODY_LENGTH)}" if text.strip() else "."
    retry_after = _parse_retry_after(response.headers.get("retry-after", ""))
    hint = "" if retry_after is None else f" Retry in {retry_after:.0f} s."
    # Some services, such as GitHub, return 403 for rate limiting.
    if status == 429 or (status == 403 and retry_after is not None):
        return ToolError(message + hint, code="rate_limited", sent=False, retry_after=retry_after, details=details)
    if status == 408 or (status >= 500 and status != 501):
        # A gateway can return 503 after forwarding the request. With Retry-After, it rejected the request.
        was_rejected = status == 408 or (status == 503 and retry_after is not None)
        return ToolError(
            message + hint, code="unavailable", sent=not was_rejected, retry_after=retry_after, details=details
        )
    if status == 401:
        message += " The credentials under auth or headers in the config are missing, wrong or expired."
    return ToolError(message, details=details)


def _parse_retry_after(value: str) -> float | None:
    with suppress(ValueError, OverflowError):
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(seconds, 0.0), 86400.0)
    return None
