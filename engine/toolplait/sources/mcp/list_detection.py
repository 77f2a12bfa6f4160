"""Detect the lists that a server sends as one text block per item.

A list of one item is identical on the wire to the item itself, so the tool's definition and its earlier replies decide.
"""

import re
from typing import Any

from toolplait.sources.pins.lockfile import Definition
from toolplait.sources.result_types import can_return_list, is_list_tool, split_words
from toolplait.transport.jsonrpc import Json

_IDENTIFIER_WORDS = frozenset({"id", "uuid", "key", "name", "title", "url", "sku", "email"})
_COLLECTION_WORDS = frozenset({"items", "results", "entries", "records", "rows", "data", "hits", "matches", "values"})
_PAGINATION_WORDS = frozenset({"next", "cursor", "more", "pagination"})
_SUMMARY_WORDS = frozenset({"total", "count", "page", "offset", "limit", "ok", "success", "error", "message", "status"})
# A sentence has a lowercase word after the first, unlike a name such as "Acme Inc." or "No Limits".
_STATUS_MESSAGE = re.compile(r"^$|^Error\b|^([Nn]o|[Nn]othing|[Nn]one|Not|Found) [a-z\d]| [a-z].*[.!]$")


class ListDetector:
    """Decides whether the text blocks in the replies of one tool are the items of a list."""

    def __init__(self, name: str, definition: Definition) -> None:
        has_output_schema = "outputSchema" in definition
        self._name_words = frozenset(split_words(name)[1:])
        self._has_list_name = is_list_tool(name)
        self._can_return_list = not has_output_schema and (
            self._has_list_name or can_return_list(name, definition.get("description", ""))
        )
        self._input_schema = definition.get("inputSchema")
        # The first item of the latest list that arrived as several blocks: its keys, or whether it was a string.
        self._item_keys: frozenset[str] = frozenset()
        self._has_string_items = False
        # The item types that are ruled out, because an earlier reply held a complete list in one block.
        self._excluded_types: set[type] = set()

    def detect_list(self, values: list[Any], capabilities: Json, *, has_media: bool) -> bool:
        """Return whether `values`, the decoded text blocks of a reply, are list items, and record the evidence.

        `capabilities` are the server's, and `has_media` is whether the reply also has blocks of other types.
        """
        if not values:
            return not has_media and (self._can_return_list or bool(self._item_keys))
        splits_lists = self._can_return_list and _is_python_sdk_tool(self._input_schema, capabilities)
        if len(values) == 1:
            return self._detect_single_item(values[0], splits_lists)
        if any(type(value) is str for value in values) and (has_media or not splits_lists):
            return False
        self._item_keys = frozenset(values[0] if type(values[0]) is dict else ())
        self._has_string_items = type(values[0]) is str
        self._excluded_types.clear()
        return True

    def _detect_single_item(self, value: Any, splits_lists: bool) -> bool:
        if type(value) is dict:
            # Most keys match those of a known item. The others may be optional fields.
            if 2 * len(self._item_keys.intersection(value)) > len(self._item_keys.union(value)):
                return True
            return splits_lists and dict not in self._excluded_types and self._is_record(value)
        if type(value) is list:
            self._excluded_types |= {dict, str}
            return False
        if self._has_string_items:
            return not _STATUS_MESSAGE.search(value)
        if "\n" in value:
            self._excluded_types.add(str)
        expects_item = splits_lists and self._has_list_name and str not in self._excluded_types
        return expects_item and not self._item_keys and not _STATUS_MESSAGE.search(value)

    def _is_record(self, value: dict[str, Any]) -> bool:
        """Return whether `value` is one record, rather than a page of records or a status."""
        words_by_key = {key: split_words(key) or [""] for key in value}
        collection_keys = [key for key, field in value.items() if type(field) in (list, dict)]
        if len(collection_keys) == len(value):
            return False
        if any(words_by_key[key][-1] in self._name_words | _COLLECTION_WORDS for key in collection_keys):
            return False
        if "id" in value or not self._has_list_name:
            return "id" in value
        words = {word for key_words in words_by_key.values() for word in key_words}
        if words & _PAGINATION_WORDS:
            return False
        return bool(words & _IDENTIFIER_WORDS) or not (collection_keys or words & _SUMMARY_WORDS)


def _is_python_sdk_tool(input_schema: Any, capabilities: Json) -> bool:
    """Return whether a tool appears to be served by the Python SDK, which sends a list as one block per item.

    Older versions title each `input_schema`. Newer ones generate a schema that looks handwritten, but their
    `capabilities` include prompts and resources even if the server has none.
    """
    if not isinstance(input_schema, dict) or "$schema" in input_schema:
        return False
    if "title" in input_schema:
        return str(input_schema["title"]).endswith("Arguments")
    return capabilities.keys() >= {"prompts", "resources"}
