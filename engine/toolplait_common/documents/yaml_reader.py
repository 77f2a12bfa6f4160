"""Parse YAML 1.2 into JSON types. A library produces the events, and this module resolves scalar types."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from yaml import CBaseLoader, YAMLError

from toolplait_common.documents import unicode_spaces
from toolplait_common.documents.tree import DocumentError, DocumentNode, TreeBuilder

# Syntax that the C parser reads as YAML 1.1: indicators that end an anchor name, and Unicode line breaks.
_C_PARSER_UNSUPPORTED = re.compile(r"&[\w-]++[:?%@`]|[\x85\u2028\u2029]")
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"
_KEYWORD_VALUES: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)
_MAX_NUMBER_LENGTH = 1000
_STRING_TAGS = {"!", *(_CORE_TAG_PREFIX + name for name in ("str", "binary", "timestamp"))}
_TYPED_TAGS = {
    f"{_CORE_TAG_PREFIX}int": int,
    f"{_CORE_TAG_PREFIX}float": float,
    f"{_CORE_TAG_PREFIX}bool": bool,
    f"{_CORE_TAG_PREFIX}null": type(None),
}
_COLLECTION_TAGS = {None, "!", *(_CORE_TAG_PREFIX + name for name in ("map", "seq", "set", "omap", "pairs"))}


def read_yaml(text: str, create_builder: Callable[[], TreeBuilder]) -> list[DocumentNode]:
    """Return the root of each document in `text`. Tries the much faster C parser before the fallback parser."""
    if not _C_PARSER_UNSUPPORTED.search(text):
        try:
            return list(_build_roots(iter(CBaseLoader(text).get_event, None), create_builder))
        except YAMLError, UnicodeError:
            pass
        except DocumentError as error:
            if error.rule in ("limit", "duplicate-key"):
                raise
    from toolplait_common.documents.yaml_fallback import iterate_events

    return list(_build_roots(iterate_events(text, create_builder().name), create_builder))


def _build_roots(events: Iterator[Any], create_builder: Callable[[], TreeBuilder]) -> Iterator[DocumentNode]:
    builder = create_builder()
    anchors: dict[str, DocumentNode] = {}
    open_anchors: list[str | None] = []
    key_line = 0
    for event in events:
        # The two parsers define distinct event classes with the same names.
        kind, mark = type(event).__name__, event.start_mark
        if kind == "ScalarEvent":
            node = DocumentNode(event.value, mark.line + 1, mark.column + 1, event.style or "", event.value)
            if not (node.style or node.text.isascii()):
                _check_unicode_spaces(node, node.line == key_line and not builder.expects_key, builder)
            key_line = node.line if builder.expects_key else 0
            if event.anchor or not builder.expects_key:
                node.data = _resolve_scalar(node, event.tag, builder)
            builder.add_scalar(node)
            if event.anchor:
                anchors[event.anchor] = node
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            mapping = kind == "MappingStartEvent"
            style = ("{" if mapping else "[") if event.flow_style else ""
            node = DocumentNode({} if mapping else [], mark.line + 1, mark.column + 1, style)
            if event.tag not in _COLLECTION_TAGS:
                raise _build_unknown_tag_error(node, event.tag, builder)
            builder.open_collection(node)
            key_line = 0
            open_anchors.append(event.anchor)
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            node = builder.close_collection()
            if anchor := open_anchors.pop():
                anchors[anchor] = node
        elif kind == "AliasEvent":
            node = DocumentNode(None, mark.line + 1, mark.column + 1)
            if event.anchor in open_anchors:
                raise builder.build_error(node, f"*{event.anchor} is inside the value that it refers to")
            if event.anchor not in anchors:
                raise builder.build_error(
                    node, f"no anchor &{event.anchor} comes before; quote a string that starts with *"
                )
            builder.add_alias(anchors[event.anchor])
        elif kind == "DocumentEndEvent":
            yield builder.root
            builder, anchors = create_builder(), {}


def _check_unicode_spaces(node: DocumentNode, after_key: bool, builder: TreeBuilder) -> None:
    if character := unicode_spaces.find_misplaced_space(node.text, after_key=after_key):
        reason = (
            f"{node.text[:60]!r} has {unicode_spaces.describe_character(character)}; "
            f"type a plain space there, or quote the string"
        )
        raise builder.build_error(node, reason, "encoding")
    node.data = node.text = node.text.rstrip(f" \n{unicode_spaces.UNICODE_SPACES}")


def _resolve_scalar(node: DocumentNode, tag: str | None, builder: TreeBuilder) -> Any:
    if tag in _STRING_TAGS or (tag is None and node.style):
        return node.text
    if tag is not None and tag not in _TYPED_TAGS:
        raise _build_unknown_tag_error(node, tag, builder)
    value = _KEYWORD_VALUES[node.text] if node.text in _KEYWORD_VALUES else _parse_number_or_string(node, builder)
    if tag is None or type(value) is _TYPED_TAGS[tag] or (type(value) is int and _TYPED_TAGS[tag] is float):
        return value
    raise builder.build_error(node, f"{node.text[:60]!r} is not a {tag.replace(_CORE_TAG_PREFIX, '!!')}")


def _parse_number_or_string(node: DocumentNode, builder: TreeBuilder) -> int | float | str:
    match = _NUMBER.fullmatch(node.text)
    if match is None:
        return node.text
    if len(node.text) <= _MAX_NUMBER_LENGTH:
        if match["decimal"] or match["based"]:
            return int(node.text, 10 if match["decimal"] else 0)
        if match["float"] and math.isfinite(value := float(node.text)):
            return value
    raise builder.build_error(node, f"{node.text[:60]} is not a valid JSON number; quote it if it is a string")


def _build_unknown_tag_error(node: DocumentNode, tag: str | None, builder: TreeBuilder) -> DocumentError:
    formatted_tag = str(tag).replace(_CORE_TAG_PREFIX, "!!")[:80]
    return builder.build_error(
        node, f"the tag {formatted_tag} is not supported; quote a string that starts with !", "tag"
    )
