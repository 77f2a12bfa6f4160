"""Add a server to a config file, preserving all other content, including comments."""

import json
import re
from contextlib import suppress
from typing import Any

from toolplait_common.documents.loader import DocumentError, load_document

from toolplait.core.errors import ConfigError

_SERVERS_BLOCK = re.compile(
    r"""^["']?mcpServers["']?[ \t]*:(?P<empty>[ \t]+(?:\{[ \t]*\}|null|~))?(?P<rest>[ \t]*(?:#.*)?)$""", re.M
)
_FIRST_CHILD = re.compile(r"(?:\n[ \t]*(?:#.*)?)*?\n( +)[^\s#]")


def get_servers_key(data: dict[str, Any]) -> str:
    """Return the key under which `data` lists its MCP servers."""
    return "servers" if "servers" in data and "mcpServers" not in data else "mcpServers"


def insert_server(text: str, file: str, data: dict[str, Any], name: str, settings: dict[str, Any]) -> str:
    """Return `text` with the server `name` added. `data` is the parsed `text`.

    Raise `ConfigError` unless the result parses to exactly `data` plus the server.
    """
    key = get_servers_key(data)
    expected = data | {key: (data.get(key) or {}) | {name: settings}}
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    candidates = [
        _insert_flow_style_entry(text, key, data, name, settings),
        _insert_block_style_entry(text, name, settings),
    ]
    for candidate in candidates if file.endswith((".json", ".jsonc")) else reversed(candidates):
        with suppress(DocumentError):
            if load_document(candidate, file).data == expected:
                return candidate.replace("\n", newline)
    raise ConfigError(
        f"{file} has a layout that cannot be edited safely. Add this under {key} manually:\n"
        f"  {json.dumps(name)}: {json.dumps(settings)}"
    )


def _insert_block_style_entry(text: str, name: str, settings: dict[str, Any]) -> str:
    match = _SERVERS_BLOCK.search(text)
    child = match and _FIRST_CHILD.match(text, match.end())
    indent = child[1] if child else "  "
    label = name if re.fullmatch(r"(?!true$|false$|null$)[a-z][\w-]*", name) else json.dumps(name)
    lines = f"\n{indent}{label}:" + "".join(
        f"\n{indent * 2}{key}: {json.dumps(value)}" for key, value in settings.items()
    )
    if match is None:
        return f"{text.rstrip(chr(10))}\nmcpServers:{lines}\n".lstrip("\n")
    return f"{text[: match.start()]}mcpServers:{match['rest']}{lines}{text[match.end() :]}"


def _insert_flow_style_entry(text: str, key: str, data: dict[str, Any], name: str, settings: dict[str, Any]) -> str:
    entry = f"{json.dumps(name)}: {json.dumps(settings)}"
    if not text.strip():
        return f'{{\n  "{key}": {{\n    {entry}\n  }}\n}}\n'
    if key in data:
        opening_pattern, siblings = rf"""(?<![\w-])["']?{key}["']?\s*:\s*\{{""", data[key]
    else:
        opening_pattern, siblings, entry = r"(?m)^\s*\{", data, f'"{key}": {{{entry}}}'
    match = re.search(rf"{opening_pattern}(?=(\s*))", text)
    if match is None:
        return text
    return f"{text[: match.end()]}{match[1] if siblings else ''}{entry}{',' if siblings else ''}{text[match.end() :]}"
