"""The search index for one version of the catalog."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate, chain

import numpy as np

from toolplait.core.errors import ToolError
from toolplait.core.tool import Tool
from toolplait.search.bm25 import KeywordIndex, ScoreArray
from toolplait.search.document import SearchDocument
from toolplait.search.tokenizer import split_words

type ToolFilter = Callable[[str], bool]

_SEMANTIC_WEIGHT = 0.7
_DEPRECATED_WEIGHT = 0.5


class SearchIndex:
    """An immutable, thread-safe index of tools. The documents of `previous` are reused."""

    def __init__(self, tools: Iterable[Tool], previous: SearchIndex | None = None) -> None:
        cached = {document.tool: document for document in previous.documents} if previous else {}
        self.documents: list[SearchDocument] = [cached.get(tool) or SearchDocument(tool) for tool in tools]
        self._keywords = KeywordIndex(self.documents)
        self._tools = {document.tool.name: document.tool for document in self.documents}
        self._by_tokens = {document.name_tokens: document.tool for document in reversed(self.documents)}
        self._weights = np.array(
            [_DEPRECATED_WEIGHT if document.tool.settings.deprecated else 1 for document in self.documents], np.float32
        )

    def rank_tools(
        self, query: str, limit: int, is_allowed: ToolFilter, similarity: ScoreArray | None = None
    ) -> list[Tool]:
        """Return the tools named in `query`, then the highest-scoring ones.

        `similarity` has the semantic score of each.
        """
        scores = self._keywords.score_documents(query)
        if similarity is not None and scores.size:
            semantic_scores = _normalize_scores(similarity - similarity.min()) + 1e-6
            scores = _SEMANTIC_WEIGHT * semantic_scores + (1 - _SEMANTIC_WEIGHT) * _normalize_scores(scores)
        matches = np.flatnonzero(scores)
        order = matches[np.argsort(-(scores * self._weights)[matches], kind="stable")]
        return _select_allowed_tools(
            chain(self._iter_named_tools(query), (self.documents[position].tool for position in order)),
            limit,
            is_allowed,
        )

    def match_regex(self, pattern: str, limit: int, is_allowed: ToolFilter) -> list[Tool]:
        """Return the tools whose name matches `pattern`, then those whose description or parameters match."""
        import re2

        options = re2.Options()
        options.case_sensitive = options.log_errors = False
        # No match crosses a line, and so none crosses from one tool to the next.
        options.never_capture = options.never_nl = True
        try:
            re2.compile(pattern.encode(errors="replace"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            message = f"The query is not a regular expression ({reason}). RE2 has no lookaround or backreferences."
            raise ToolError(message, code="invalid_arguments") from None
        search = re2.compile(f"(?m){pattern}".encode(errors="replace"), options).search

        def iter_matches() -> Iterator[Tool]:
            text, ends = self._corpus
            start = 0
            while start < len(text) and (match := search(text, start)) and match.start() < len(text):
                position = bisect_right(ends, match.start())
                start = ends[position]
                yield self.documents[position % len(self.documents)].tool

        return _select_allowed_tools(iter_matches(), limit, is_allowed)

    @cached_property
    def _corpus(self) -> tuple[bytes, list[int]]:
        """All names and then all details, with the end offset of each. One regex pass is faster than one per tool."""
        texts = [document.tool.name for document in self.documents] + [document.details for document in self.documents]
        chunks = [f"{text}\n".encode(errors="replace") for text in texts]
        return b"".join(chunks), list(accumulate(map(len, chunks)))

    def _iter_named_tools(self, query: str) -> Iterator[Tool]:
        # Inside a sentence, a single word such as "search" is not treated as a tool name.
        names = [query.strip(), *(word for word in re.findall(r"\w+", query) if "_" in word)]
        yield from (self._tools[name] for name in names if name in self._tools)
        token_match = self._by_tokens.get(tuple(split_words(query)))
        if token_match is not None and not token_match.settings.deprecated:
            yield token_match


def _normalize_scores(scores: ScoreArray) -> ScoreArray:
    return scores / (float(scores.max()) or 1.0)


def _select_allowed_tools(tools: Iterable[Tool], limit: int, is_allowed: ToolFilter) -> list[Tool]:
    selected: dict[Tool, None] = {}
    for tool in tools:
        if len(selected) >= limit:
            break
        if is_allowed(tool.name):
            selected[tool] = None
    return list(selected)
