"""Suggest corrections for misspelled names."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from heapq import nlargest

_MAX_CANDIDATES = 200


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return `'; did you mean "x"?'` for the candidate closest to `name`, or an empty string."""
    folded = {candidate.lower(): candidate for candidate in candidates}
    query = name[:100].lower()
    # Users and models often omit the source prefix.
    matches = [candidate for candidate in folded if candidate.endswith(f"_{query}")]
    matches = matches or get_close_matches(query, _prefilter_candidates(query, folded), n=1)
    return f'; did you mean "{folded[matches[0]]}"?' if matches else ""


def _prefilter_candidates(query: str, candidates: Collection[str]) -> Collection[str]:
    """Limit `candidates` to those that share the most trigrams with `query`, because fuzzy matching is slow."""
    if len(candidates) <= _MAX_CANDIDATES:
        return candidates
    trigrams = re.compile("|".join(re.escape(query[offset : offset + 3]) for offset in range(max(len(query) - 2, 1))))
    return nlargest(_MAX_CANDIDATES, candidates, key=lambda name: 6 * len(trigrams.findall(name)) - len(name))
