"""Detection of tool calls that a provider sends twice, or first sends with `{}` as placeholder arguments."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence

from toolplait.agent.model import ToolCall
from toolplait.core.json_codec import encode_canonical

_DECODER = json.JSONDecoder()


def join_arguments(fragments: Sequence[str]) -> str:
    """Return the JSON text of one call's arguments, without placeholders and duplicates.

    Text that is incomplete or contains two different objects is returned unchanged, and then fails to parse.
    """
    text = "".join(fragments)
    if (document := _find_single_document(text)) is not None:
        return document
    # A provider may send the complete arguments after a part of them, or a longer prefix in every fragment.
    if significant := [fragment for fragment in fragments if fragment.strip() not in ("", "{}")]:
        *earlier, last = significant
        if last.startswith("".join(earlier)) or all(map(last.startswith, earlier)):
            return _find_single_document(last) or text
    return text


def _find_single_document(text: str) -> str | None:
    """Return the only distinct non-empty object in the concatenated JSON `text`.

    Return None if `text` contains several distinct objects, or anything other than JSON objects.
    """
    documents: dict[str, str] = {}
    rest = text.strip()
    while rest:
        try:
            value, end = _DECODER.raw_decode(rest)
        except ValueError, RecursionError:
            return None
        if not isinstance(value, dict):
            return None
        if value:
            documents.setdefault(json.dumps(value, sort_keys=True), rest[:end])
        rest = rest[end:].lstrip()
    return None if len(documents) > 1 else next(iter(documents.values()), "{}")


def find_duplicates(calls: Sequence[tuple[Hashable, ToolCall]]) -> set[int]:
    """Return the indexes of the `calls` that are a duplicate of, or a placeholder for, another call.

    Each call is paired with its provider-assigned identity, or None. Some servers use one id for all calls, so calls
    with the same identity are distinct if their names or non-empty arguments differ.
    """
    groups: defaultdict[Hashable, dict[int, ToolCall]] = defaultdict(dict)
    for index, (identity, call) in enumerate(calls):
        if identity is not None:
            groups[identity, call.name][index] = call
    duplicates = set()
    for group in (group for group in groups.values() if len(group) > 1):
        seen = {encode_canonical({})} if any(call.arguments or call.problem for call in group.values()) else set()
        for index, call in group.items():
            if call.problem is None:
                if (arguments := encode_canonical(call.arguments)) in seen:
                    duplicates.add(index)
                seen.add(arguments)
    return duplicates
