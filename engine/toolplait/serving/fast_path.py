"""A fast path for `tools/call` and `tools/list`. The SDK's dispatch takes longer than the entire call pipeline.

It handles simple requests whose envelope has passed the SDK's validation, using the same handlers. The SDK handles
every other message, and so generates every validation error.
"""

import logging
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, SERVER_INFO_META_KEY, CallToolRequestParams, PaginatedRequestParams

from toolplait.serving.request_context import MCPRequest, is_current_protocol
from toolplait.serving.server import CatalogServer
from toolplait.transport.jsonrpc import Json, encode_error, encode_message

logger = logging.getLogger("toolplait")

FAST_PATH_PARAMS = {
    "tools/call": {"name": str, "arguments": dict, "_meta": dict},
    "tools/list": {"cursor": str, "_meta": dict},
}


class FastPathRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A JSON-RPC request that is eligible for the fast path."""

    jsonrpc: str
    id: int | str
    method: str
    params: Json = {}


_decode_request = msgspec.json.Decoder(FastPathRequest).decode


def parse_fast_path_request(data: bytes) -> FastPathRequest | None:
    """Return the request in `data` if the request is well formed and has only fast path fields, otherwise None."""
    try:
        parsed = _decode_request(data)
    except ValueError, RecursionError:
        return None
    params, types = parsed.params, FAST_PATH_PARAMS.get(parsed.method)
    if parsed.jsonrpc != "2.0" or types is None or any(type(params[key]) is not types.get(key) for key in params):
        return None
    complete = "name" in params or "name" not in types
    return parsed if complete and type(params.get("_meta", {}).get("progressToken", 0)) in (int, str) else None


async def handle_fast_path_request(server: CatalogServer, request: MCPRequest) -> bytes:
    """Handle `request`, and return the encoded JSON-RPC response."""

    async def dispatch_request(request: MCPRequest) -> Json:
        params = request.params or {}
        if request.method == "tools/list":
            return await server.tools.list_tools(request, PaginatedRequestParams(cursor=params.get("cursor")))
        call_params = CallToolRequestParams(name=params["name"], arguments=params.get("arguments"))
        return await server.tools.call_tool(request, call_params)

    try:
        result: Any = await server.handle_request(request, dispatch_request)
        if not is_current_protocol(request):
            del result["resultType"]
        else:
            result.setdefault("_meta", {})[SERVER_INFO_META_KEY] = server.identity
            if hint := server.cache_hints.get(request.method):
                result |= {"ttlMs": hint.ttl_ms, "cacheScope": hint.scope}
        return encode_message(id=request.request_id, result=result)
    except MCPError as error:
        return encode_error(request.request_id, error.code, error.message)
    except Exception:
        logger.exception("A request for %s failed", request.method)
        return encode_error(request.request_id, INTERNAL_ERROR, "Internal server error")
