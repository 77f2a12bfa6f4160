"""Detect near-duplicate tools in linear time."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolplait.core.tool import Tool
from toolplait.lint.findings import LintFinding, build_finding
from toolplait.search.document import strip_usage_warnings
from toolplait.search.tokenizer import STOP_WORDS, extract_terms, split_words
from toolplait.search.tool_verbs import SYNONYMS, find_first_verb, tokenize_tool_name

# Similar tools share their rarest terms, so each tool is compared only with the last few that have one of them.
_RARE_TERM_COUNT = 4
_MAX_COMPARISONS = 12
_MIN_SIMILARITY = 0.85
_MIN_SIMILARITY_FOR_SAME_NAME = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class _ToolProfile:
    """The normalized name, description terms and argument names of a tool."""

    tool: Tool
    name: str
    verb: str | None
    terms: frozenset[str]
    arguments: frozenset[str]


def _normalize_terms(tokens: list[str]) -> frozenset[str]:
    return frozenset(extract_terms(" ".join(SYNONYMS.get(token, token) for token in tokens)))


def _build_profile(tool: Tool) -> _ToolProfile:
    tokens = tokenize_tool_name(tool)
    # Kept in order and unstemmed: `get_users` is not `get_user`, nor `pdf_to_docx` `docx_to_pdf`.
    name = " ".join(SYNONYMS.get(token, token) for token in tokens if token not in ("a", "an", "the"))
    terms = _normalize_terms(split_words(strip_usage_warnings(tool.description)))
    return _ToolProfile(
        tool, name, find_first_verb(name.split()), terms, frozenset(tool.input_schema.get("properties", ()))
    )


def _describe_similarity(left: _ToolProfile, right: _ToolProfile) -> str | None:
    if left.name == right.name:
        left_terms, right_terms = left.terms | left.arguments, right.terms | right.arguments
        is_similar = len(left_terms & right_terms) >= _MIN_SIMILARITY_FOR_SAME_NAME * min(
            len(left_terms), len(right_terms)
        )
        is_similar = is_similar and not (
            _has_distinct_source_term(left, right) and _has_distinct_source_term(right, left)
        )
        reason = "nearly the same name and purpose"
    else:
        shared_count = len(left.terms & right.terms)
        threshold = _MIN_SIMILARITY if left.verb == right.verb else 1
        union_count = len(left.terms) + len(right.terms) - shared_count
        is_similar = (
            shared_count > 0 and shared_count >= threshold * union_count and not _is_distinguishable(left, right)
        )
        reason = "nearly the same description"
    # A description that names the other tool disambiguates them.
    return (
        reason
        if is_similar and not (_has_reference_to(left.tool, right.tool) or _has_reference_to(right.tool, left.tool))
        else None
    )


def _is_distinguishable(left: _ToolProfile, right: _ToolProfile) -> bool:
    """Return whether the descriptions differ in a word that the names differ in (`start_video`, `stop_video`)."""
    differing = list(set(tokenize_tool_name(left.tool)) ^ set(tokenize_tool_name(right.tool)))
    differing_in_descriptions = set(split_words(left.tool.description)) ^ set(split_words(right.tool.description))
    return bool(
        _normalize_terms(differing) & (left.terms ^ right.terms)
        or STOP_WORDS.intersection(differing) & differing_in_descriptions
    )


def _has_distinct_source_term(left: _ToolProfile, right: _ToolProfile) -> bool:
    return bool(set(extract_terms(left.tool.source)) & (left.terms - right.terms))


def _has_reference_to(tool: Tool, other_tool: Tool) -> bool:
    return other_tool.name in tool.description and other_tool.name not in tool.name


def check_duplicates(tools: Sequence[Tool]) -> Iterator[LintFinding]:
    """Yield a finding for each of `tools` that nearly duplicates an earlier one."""
    profiles = [_build_profile(tool) for tool in tools if not tool.settings.deprecated]
    term_counts = Counter(term for profile in profiles for term in profile.terms)
    earlier: dict[object, deque[_ToolProfile]] = defaultdict(lambda: deque(maxlen=_MAX_COMPARISONS))
    for profile in profiles:
        shared = sorted((term_counts[term], term) for term in profile.terms if term_counts[term] > 1)
        keys = [profile.name, profile.terms, *shared[:_RARE_TERM_COUNT]]
        for candidate in dict.fromkeys(candidate for key in keys for candidate in earlier[key]):
            if reason := _describe_similarity(profile, candidate):
                yield build_finding("near-duplicate", profile.tool.name, f"{reason} as {candidate.tool.name}")
                break
        else:
            for key in keys:
                earlier[key].append(profile)
