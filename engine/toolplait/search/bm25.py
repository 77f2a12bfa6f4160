"""BM25F: BM25 over the name, description and parameters of a tool, each with its own weight and average length."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import chain, count, pairwise

import numpy as np
from numpy.typing import NDArray

from toolplait.search.document import SearchDocument
from toolplait.search.tokenizer import STOP_WORDS, extract_terms, split_words

type ScoreArray = NDArray[np.float32]

# The standard BM25 constants k1 and b.
_SATURATION = 1.2
_LENGTH_PENALTY = 0.75
_FIELD_WEIGHTS = (2.0, 1.0, 0.5)
_STOP_WORD_WEIGHT = 0.1
# The bonus is proportional to the fraction of the name in the query: "create issue" is not `create_issue_link`.
_NAME_BONUS = 0.5
# An extra bonus for a full multi-word name, which a query rarely contains by coincidence.
_FULL_NAME_BONUS = 0.25
_MAX_FUZZY_TERMS = 4


class KeywordIndex:
    """An inverted index that scores documents with BM25F."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        self._size = len(documents)
        self._postings = _build_postings(documents)
        name_postings: dict[str, list[int]] = defaultdict(list)
        for position, document in enumerate(documents):
            for term in document.name_terms:
                name_postings[term].append(position)
        self._name_postings = {term: np.array(positions) for term, positions in name_postings.items()}
        self._name_lengths = np.array([max(1, len(document.name_terms)) for document in documents], np.float32)

    def score_documents(self, query: str) -> ScoreArray:
        """Return the score of each document for `query`, which is zero if no term matches."""
        terms = list(dict.fromkeys(extract_terms(query)))
        scores = self._sum_term_scores(terms)
        if terms and not scores.any():
            scores = self._sum_term_scores(
                similar_term for term in terms[:_MAX_FUZZY_TERMS] for similar_term in self._find_similar_terms(term)
            )
        name_match_counts = np.zeros(self._size, np.float32)
        for term in self._name_postings.keys() & terms:
            name_match_counts[self._name_postings[term]] += 1
        name_coverage = name_match_counts / self._name_lengths
        scores *= 1 + _NAME_BONUS * name_coverage + _FULL_NAME_BONUS * ((name_coverage == 1) & (name_match_counts > 1))
        # Stop words add no matches to other terms, but they distinguish `turn_on` from `turn_off`.
        stop_word_scores = self._sum_term_scores(
            word for word in dict.fromkeys(split_words(query)) if word in STOP_WORDS
        )
        return scores + _STOP_WORD_WEIGHT * stop_word_scores * (scores > 0) if terms else stop_word_scores

    def _sum_term_scores(self, terms: Iterable[str]) -> ScoreArray:
        scores = np.zeros(self._size, np.float32)
        for term in terms:
            if posting := self._postings.get(term):
                scores[posting[0]] += posting[1]
        return scores

    def _find_similar_terms(self, term: str) -> list[str]:
        """Return the indexed terms that start with `term`, or else those with a similar spelling."""
        if len(term) < 3:
            return []
        candidates = [indexed_term for indexed_term in self._postings if indexed_term[0] == term[0]]
        return [indexed_term for indexed_term in candidates if indexed_term.startswith(term)] or get_close_matches(
            term, candidates, cutoff=0.8
        )


def _build_postings(documents: Sequence[SearchDocument]) -> dict[str, tuple[NDArray[np.intp], ScoreArray]]:
    """Return, for each term, the indexes of the `documents` that contain the term and the term's score in each
    document.
    """
    size = len(documents)
    term_ids: dict[str, int] = defaultdict(count().__next__)
    pairs, weights = [], []
    for field, weight in enumerate(_FIELD_WEIGHTS):
        texts = [document.fields[field] for document in documents]
        lengths = np.fromiter(map(len, texts), np.intp)
        average_length = lengths.sum() / max(1, int(np.count_nonzero(lengths))) or 1
        terms = np.fromiter(map(term_ids.__getitem__, chain.from_iterable(texts)), np.int64)
        # Encode each term and document pair as one integer, so that sorting groups them by term.
        pairs.append(terms * size + np.repeat(np.arange(size), lengths))
        weights.append(np.repeat(weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * lengths / average_length), lengths))
    distinct, inverse_indexes = np.unique(np.concatenate(pairs), return_inverse=True)
    term_frequencies = np.bincount(inverse_indexes, np.concatenate(weights))
    terms, document_indexes = np.divmod(distinct, max(1, size))
    document_frequencies = np.bincount(terms)
    idf = np.log(1 + (size - document_frequencies + 0.5) / (document_frequencies + 0.5))
    scores = (idf[terms] * term_frequencies / (term_frequencies + _SATURATION)).astype(np.float32)
    spans = pairwise([0, *document_frequencies.cumsum().tolist()])
    return {
        term: (document_indexes[start:end], scores[start:end])
        for term, (start, end) in zip(term_ids, spans, strict=True)
    }
