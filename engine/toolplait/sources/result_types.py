"""Infers the type of an upstream tool's results from its name, description and arguments."""

import re
from collections.abc import Iterable
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_READ_VERBS = frozenset({"read", "cat", "fetch", "view", "download", "scrape", "open", "head", "tail"})
_GET_VERBS = _READ_VERBS | {"get", "load", "show", "retrieve", "print"}
_FILE_NOUNS = frozenset({"file", "webpage", "html", "markdown", "text", "raw"})
_CONTENT_NOUNS = _FILE_NOUNS | {"content", "contents", "page", "url", "document", "doc", "note", "blob", "source"}
_EXCERPT_NOUNS = frozenset({"line", "lines", "chunk", "range", "slice", "section", "excerpt", "snippet"})
_LOCATION_NOUNS = frozenset({"path", "filepath", "file", "filename", "url", "uri"})
_READS_CONTENT = re.compile(
    r"\s*(read|return|get|fetch|download|show)\w* (the |a )?(\w+ )?"
    r"((contents?|text|source|body) of (a|an|the|one) (\w+ )?(file|page|url)\b|(file|page)('s)? (contents?|text)\b)",
    re.IGNORECASE,
)
_LIST_VERBS = frozenset({"list", "search", "find", "query"})
_RETURNS_LIST = re.compile(r"\s*(list|(return|get)s? (a|the) list)\b", re.IGNORECASE)


def split_words(name: str) -> list[str]:
    """Split a snake_case or camelCase `name` into lowercase words."""
    return [token.lower() for token in _WORD.findall(name)]


def is_content_reader(name: str, description: str, argument_names: Iterable[str]) -> bool:
    """Return whether the tool returns the content of a file or page, which must not be decoded as JSON."""
    tokens = split_words(name) or [""]
    if "json" in tokens:
        return False
    has_verb = not _GET_VERBS.isdisjoint(tokens)
    if has_verb and tokens[-1] in _FILE_NOUNS - {"file"}:
        return True
    if tokens[-2:] in (["read", "file"], ["file", "read"], ["file", "content"], ["file", "contents"]):
        return has_verb
    if has_verb and tokens[-2:-1] == ["file"] and tokens[-1] in _EXCERPT_NOUNS:
        return True
    # `get_page(page_id)` is usually a record of an API, and `get_page(url)` a document.
    if all(_LOCATION_NOUNS.isdisjoint(split_words(argument)[-1:]) for argument in argument_names):
        return False
    has_content_noun = tokens[-1] in _CONTENT_NOUNS | _EXCERPT_NOUNS | _READ_VERBS
    return (has_verb and has_content_noun) or bool(_READS_CONTENT.match(description))


def is_list_tool(name: str) -> bool:
    """Return True for a `name` such as `list_orders` or `shop_search_orders`, but not `find_order` or `create_list`."""
    tokens = split_words(name)
    return not _LIST_VERBS.isdisjoint(tokens[:-1][:2]) and _is_plural_word(tokens[-1])


def can_return_list(name: str, description: str) -> bool:
    """Return whether `name` or `description` suggests that the tool returns a list."""
    tokens = split_words(name)
    gets_plural = len(tokens) > 1 and tokens[0] in _GET_VERBS and _is_plural_word(tokens[-1])
    return gets_plural or tokens[:1] == ["list"] or tokens == ["search"] or bool(_RETURNS_LIST.match(description))


def _is_plural_word(token: str) -> bool:
    singular_results = ("ss", "us", "is", "stats", "details", "settings", "statistics", "metrics", "preferences")
    return token in ("people", "children") or (token.endswith("s") and not token.endswith(singular_results))


def get_argument_names(input_schema: Any) -> list[str]:
    """Return the property names of `input_schema`, or an empty list if it is malformed."""
    properties = input_schema.get("properties") if isinstance(input_schema, dict) else None
    return list(properties) if isinstance(properties, dict) else []
