"""The HTTP status of each error code.

Proxies and client libraries retry after a 5xx, so a failure that may have performed a write maps to 409.
"""

from toolplait.core.errors import ErrorCode

HTTP_STATUSES: dict[ErrorCode, int] = {
    "tool_error": 400,
    "check_failed": 400,
    "code_error": 400,
    "denied": 403,
    "approval_required": 403,
    "unknown_tool": 404,
    "conflict": 409,
    "partial": 409,
    "outcome_unknown": 409,
    "definition_changed": 409,
    "limit_exceeded": 413,
    "invalid_arguments": 422,
    "rate_limited": 429,
    "internal": 500,
    "unavailable": 503,
    "timeout": 504,
}
