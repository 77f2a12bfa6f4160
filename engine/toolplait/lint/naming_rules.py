"""Lint rules for the name and description of a tool."""

import re
from collections.abc import Iterator

from toolplait.core.tool import Tool
from toolplait.lint.findings import LintFinding, build_finding
from toolplait.search.tokenizer import split_words
from toolplait.search.tool_verbs import VERBS, is_verb, tokenize_tool_name

_USAGE_RESTRICTION = re.compile(
    r"\b(?:do not|don['\u2019]t|never|avoid|not for|not to|not meant|not intended|instead|rather than|unless|prefer"
    r"|use only|only use|only call|only (?:for|when|if|after))\b|\bfor\b[^.]{1,80}\buse\b|不要|请勿|不适用",
    re.IGNORECASE,
)
_VAGUE_VERBS = frozenset({"do", "handle", "manage", "perform", "process"})
_FILLER_TOKENS = frozenset({"data", "info", "it", "stuff", "thing", "things", "tool"})


def check_name(tool: Tool) -> Iterator[LintFinding]:
    """Yield a finding if the name of `tool` is not verb_noun in snake_case."""
    tokens = tokenize_tool_name(tool)
    verbs = [token for token in tokens if is_verb(token) or token in _VAGUE_VERBS]
    # A source's prefix can be the object, as in `git_commit`.
    nouns = [token for token in split_words(tool.name) if token not in verbs[:1] and token not in _FILLER_TOKENS]
    suggestion = None
    if not verbs:
        message = "has no verb"
        if (verb := _extract_description_verb(tool)) and tokens:
            suggestion = [verb, *tokens]
    elif verbs[0] in _VAGUE_VERBS:
        message = f'"{verbs[0]}" does not identify the operation'
    elif not nouns:
        message = f"does not specify what to {verbs[0]}"
    elif len(tokens) > 1 and verbs[0] == tokens[-1]:
        message, suggestion = "has its verb last", [tokens[-1], *tokens[:-1]]
    elif split_words(tool.name) != tool.name.lower().strip("_").split("_"):
        message, suggestion = "is not snake_case", tokens
    else:
        return
    yield build_finding(
        "name", tool.name, message, fix=f"Rename it, for example to {'_'.join(suggestion)}." if suggestion else None
    )


def _extract_description_verb(tool: Tool) -> str | None:
    first = next(iter(split_words(tool.description[:40])), "")
    return next((verb for verb in (first, first.removesuffix("s"), first.removesuffix("es")) if verb in VERBS), None)


def check_description(tool: Tool) -> Iterator[LintFinding]:
    """Yield a finding if the description of `tool` is missing or does not state when not to use the tool."""
    if not tool.description.strip():
        yield build_finding("no-description", tool.name, "has no description")
    elif not tool.settings.deprecated and not _USAGE_RESTRICTION.search(tool.description):
        yield build_finding("when-not-to-use", tool.name, "does not state when not to use it")
