"""Convert an HTTP response to a tool result."""

from base64 import b64encode
from typing import Any, Literal

import httpx2

from toolplait.core.errors import ToolError
from toolplait.core.json_codec import decode, to_text, truncate_text
from toolplait.core.results import Reply
from toolplait.core.tool_settings import ResultType
from toolplait.sources.openapi.request_plan import RequestPlan, is_json, normalize_media_type
from toolplait.sources.openapi.routes import PLACEHOLDER
from toolplait.sources.pins.lockfile import Definition
from toolplait.sources.result_types import get_argument_names, is_content_reader
from toolplait.transport.credentials import CredentialRedactor
from toolplait.transport.http_client import build_status_error
from toolplait.transport.result_decoding import DECODE_ERRORS, check_reported_error, decode_text

_BINARY_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")


type InferredType = Literal["text", "typed", "auto"]
"""`typed` is JSON with a declared schema."""


def infer_result_type(name: str, plan: RequestPlan, definition: Definition) -> InferredType:
    """Infer the result type from the operation only, so that it is the same for every response."""
    if (schema := definition.get("outputSchema")) is not None:
        return "text" if isinstance(schema, dict) and schema.get("format") == "binary" else "typed"
    media_types = [normalize_media_type(media_type) for media_type in (plan.accept or "*/*").split(",")]
    if not any(is_json(media_type) or media_type.endswith("/*") for media_type in media_types):
        return "text"
    # Frameworks declare JSON with no schema for every route, also one that serves files.
    argument_names = get_argument_names(definition.get("inputSchema"))
    names = (name, f"{plan.method} {PLACEHOLDER.sub('', plan.path).rstrip('/').removesuffix('s')}")
    is_content = any(
        is_content_reader(candidate, definition.get("description", ""), argument_names) for candidate in names
    )
    return "text" if is_content else "auto"


def read_response(
    request: httpx2.Request,
    response: httpx2.Response,
    body: bytes,
    credentials: CredentialRedactor,
    *,
    write: bool,
    result_type: ResultType | InferredType = "auto",
) -> Any:
    """Decode `response` to a tool result according to `result_type`. Raise `ToolError` if it reports a failure."""
    if not response.is_success:
        error = build_status_error(response, credentials.redact_text(body[:65536].decode(errors="replace")))
        if write and (response.request.method != request.method or response.status_code in (302, 303)):
            # Services redirect after executing a write, so this failure does not show whether the write happened.
            raise ToolError(
                f"The request was redirected, and then failed: {error.message}",
                code="unavailable",
                details=error.details,
            )
        # HTTP 500 is not a transient error, but a write may have been executed before it.
        raise ToolError(error.message, details=error.details) if response.status_code == 500 and not write else error
    if response.request.method == "HEAD":
        return {name: text for name, text in response.headers.items() if name != "set-cookie"}
    media_type = normalize_media_type(response.headers.get("content-type", ""))
    if not body:
        if "location" in response.headers:
            return {"location": response.headers["location"]}
        if result_type == "list":
            return []
        return "" if (result_type == "text" or media_type.startswith("text/")) and response.status_code == 200 else None
    text = None if media_type.startswith(_BINARY_MEDIA_TYPES) else _decode_text_body(response, body, media_type)
    if text is None:
        return _build_binary_result(body, media_type or "application/octet-stream")
    value = _decode_body(text, media_type, result_type)
    preserves_text = type(value) is not str and result_type != "typed" and text.lstrip()[:1] in ("{", "[")
    if result_type == "list" and type(value) is not list:
        value, preserves_text = [value], False
    if next_link := response.links.get("next"):
        # Only the Link header indicates that the value is one page of a longer list.
        query = credentials.redact_text(next_link["url"].partition("?")[2])
        pagination_hint = f"This is one page, and there are more. The next has the query: {truncate_text(query, 1000)}"
        return Reply(
            value,
            [
                {"type": "text", "text": block_text}
                for block_text in (text if preserves_text else to_text(value), pagination_hint)
            ],
        )
    return Reply(value, [{"type": "text", "text": text}]) if preserves_text else value


def _decode_body(text: str, media_type: str, result_type: ResultType | InferredType) -> Any:
    if result_type in ("text", "json") or not is_json(media_type):
        return decode_text(text, result_type)
    try:
        value = decode(text)
    except DECODE_ERRORS:
        return text
    check_reported_error(value)
    return value


def _decode_text_body(response: httpx2.Response, body: bytes, media_type: str) -> str | None:
    is_declared_text = media_type.startswith("text/") or is_json(media_type)
    try:
        text = body.decode(response.encoding or "utf-8", "replace" if is_declared_text else "strict").removeprefix(
            "\ufeff"
        )
    except UnicodeError, LookupError:
        return None
    return text if is_declared_text or "\0" not in text else None


def _build_binary_result(body: bytes, media_type: str) -> Any:
    data = b64encode(body).decode()
    value = {"media_type": media_type, "size": len(body), "base64": data}
    kind = media_type.partition("/")[0]
    return Reply(value, [{"type": kind, "data": data, "mimeType": media_type}]) if kind in ("image", "audio") else value
