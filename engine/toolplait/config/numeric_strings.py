"""Preserve the source text of numbers in string-valued settings, so that `3.10` and `0042` do not become 3.1 and 42."""

from typing import Any

from toolplait_common.documents.loader import ParsedDocument

_SOURCE_KEYS = ("mcpServers", "servers", "openapi")
_STRING_VALUED_KEYS = ("args", "env", "headers", "auth")


def preserve_numeric_strings(config: ParsedDocument) -> None:
    """Replace each number under an upstream's `args`, `env`, `headers` or `auth` in `config` with its source text."""
    for kind in _SOURCE_KEYS:
        for name, settings in _list_members(_get_member(config.data, kind)):
            for key in _STRING_VALUED_KEYS:
                values = _get_member(settings, key)
                for item_key, value in _list_members(values):
                    if type(value) in (int, float):
                        values[item_key] = _get_source_text(config, (kind, name, key, item_key)) or value


def _get_member(data: Any, key: str) -> Any:
    return data.get(key) if isinstance(data, dict) else None


def _list_members(data: Any) -> list[tuple[Any, Any]]:
    return list(data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ())


def _get_source_text(config: ParsedDocument, path: tuple[Any, ...]) -> str:
    node: Any = config.root
    for segment in path:
        node = dict(_list_members(node and node.children)).get(segment)
    return str(node.text) if node else ""
