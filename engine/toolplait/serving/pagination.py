"""Pagination of MCP list results."""

from collections.abc import Callable, Iterable

from mcp import MCPError
from mcp_types import INVALID_PARAMS

from toolplait.transport.jsonrpc import Json

_CURSOR_PREFIX = "after:"


def build_page(
    field: str, keys: Iterable[str], build_item: Callable[[str], Json], cursor: str | None, size: int
) -> Json:
    """Return the page of up to `size` items after `cursor`.

    A cursor is the key of the last returned item, so changes between pages do not skip or repeat other items.
    """
    all_keys = list(keys)
    try:
        start = all_keys.index(cursor.partition(_CURSOR_PREFIX)[2]) + 1 if cursor else 0
    except ValueError:
        raise MCPError(INVALID_PARAMS, "This cursor is not, or no longer, valid. List again from the start.") from None
    page_keys = all_keys[start : start + size]
    next_cursor = {"nextCursor": _CURSOR_PREFIX + page_keys[-1]} if start + size < len(all_keys) else {}
    return {"resultType": "complete", field: list(map(build_item, page_keys)), **next_cursor}
