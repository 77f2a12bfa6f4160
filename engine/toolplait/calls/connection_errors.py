"""Detect the timeouts and connection errors of client libraries, without importing them."""

import errno
import re
from contextlib import suppress
from typing import Any

# Matched against the name of an exception's class and of each base class.
_CLASS_NAME = re.compile(
    r"Time[dD]?[Oo]ut|DeadlineExceeded|Disconnect|Reconnect|IncompleteRead|BrokenPipe|(Lost|Closed|Broken)Connection"
    r"|Connect(ion)?(Error|Exception|Fail|Closed|Lost|Reset|Abort|Refused|Broken|Dropped|DoesNotExist|Interrupted)"
    r"|(Network|Transport|Socket|Communication)(Error|Exception)"
)
# Errors in the request itself, although their names or base classes match.
_MISUSE_NAME = re.compile(r"Invalid|UnsupportedProtocol$|LocalProtocolError$|TimeoutStateError$")
# By top-level package, the classes whose names follow no convention.
_LIBRARY_CLASSES = {
    "aiohttp": {"ClientPayloadError"},
    "anyio": {"BrokenResourceError", "EndOfStream"},
    "botocore": {"HTTPClientError"},
    "http": {"BadStatusLine"},
    "httpcore": {"RemoteProtocolError"},
    "httpcore2": {"RemoteProtocolError"},
    "neo4j": {"ServiceUnavailable", "SessionExpired", "IncompleteCommit"},
    "requests": {"ChunkedEncodingError"},
    "socket": {"gaierror"},
    "ssl": {"SSLEOFError", "SSLZeroReturnError", "SSLSyscallError"},
    "urllib3": {"ProtocolError"},
}
_NETWORK_ERRNOS = frozenset({errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTUNREACH, errno.ENOTCONN})
# Connection exception, server shutdown, completion unknown, and ODBC's timeouts.
_SQLSTATE_PREFIXES = ("08", "57P01", "57P02", "57P03", "40003", "HYT")
_MYSQL_CODES = (2002, 2003, 2006, 2013, 2055)
# A gateway reports that its request to the service timed out or was interrupted.
_GATEWAY_STATUSES = (502, 504)


def find_connection_error(error: BaseException | None, outer_error: BaseException | None) -> BaseException | None:
    """Return the first timeout or connection error among `error`, its causes and its group members.

    `outer_error`, the exception that the tool's caller was handling, is skipped: Python chains that exception although
    it is unrelated.
    """
    pending, seen = [error], {id(outer_error)}
    while pending:
        current = pending.pop()
        if current is None or id(current) in seen:
            continue
        seen.add(id(current))
        # The attributes of an unknown class may be properties that raise.
        with suppress(Exception):
            if _is_connection_error_class(type(current)) or _has_connection_error_code(current):
                return current
        pending += [current.__context__, current.__cause__]
        # urllib and urllib3 pass the cause as an argument.
        pending += [argument for argument in current.args if isinstance(argument, BaseException)]
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
    return None


def _is_connection_error_class(error_type: type) -> bool:
    if issubclass(error_type, ConnectionError | TimeoutError):
        return True
    return not _MISUSE_NAME.match(error_type.__name__) and any(
        _CLASS_NAME.search(base.__name__) or base.__name__ in _LIBRARY_CLASSES.get(_get_package_name(base), ())
        for base in error_type.__mro__
    )


def _has_connection_error_code(error: Any) -> bool:
    """Return whether the code of `error` indicates a connection failure, for libraries that use one exception class for
    all errors.
    """
    packages = {_get_package_name(base) for base in type(error).__mro__}
    if isinstance(error, OSError) and error.errno in _NETWORK_ERRNOS:
        return True
    if "sqlalchemy" in packages:
        return bool(error.connection_invalidated)
    if "grpc" in packages:
        return error.code().name in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED")
    if packages & {"pymysql", "MySQLdb", "mysql", "asyncmy"}:
        return error.args[0] in _MYSQL_CODES
    if "pyodbc" in packages:
        return str(error.args[0]).startswith(_SQLSTATE_PREFIXES)
    if sqlstate := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return str(sqlstate).startswith(_SQLSTATE_PREFIXES)
    if packages & {"psycopg", "psycopg2"}:
        # With no SQLSTATE, the error did not come from the server.
        return type(error).__name__ == "OperationalError"
    holders = (error, getattr(error, "response", None))
    return any(
        getattr(holder, name, None) in _GATEWAY_STATUSES for holder in holders for name in ("status_code", "status")
    )


def _get_package_name(error_type: type) -> str:
    return error_type.__module__.partition(".")[0]
