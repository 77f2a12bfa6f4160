"""JSON-RPC message encoding, shared by the server and the upstream transports."""

import re
from typing import Any

from toolplait.core.json_codec import decode, encode

Json = dict[str, Any]

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

# Python writes a message's id before its content, and Node after it.
_ID = rb'"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[ !#-\[\]-~]*")\s*'
_ID_FIRST = re.compile(rb'^\s*\{(?:\s*"\w+"\s*:\s*"[^"]*"\s*,)*\s*' + _ID + rb"[,}]")
_ID_LAST = re.compile(_ID + rb'(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*\}\s*$')


def encode_message(**members: Any) -> bytes:
    """Encode a JSON-RPC 2.0 message with the fields `members`."""
    return encode({"jsonrpc": "2.0", **members})


def encode_error(request_id: object, code: int, message: str) -> bytes:
    """Encode a JSON-RPC error response to `request_id`."""
    return encode_message(id=request_id, error={"code": code, "message": message})


def extract_message_id(head: bytes, tail: bytes) -> Any:
    """Extract the id of an unparsable message from its `head` or `tail` bytes, so that the pending request can be
    failed.
    """
    match = _ID_FIRST.search(head) or _ID_LAST.search(tail)
    return match and decode(match[1])
