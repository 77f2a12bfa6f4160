"""Determine which results a run used, from the values that recur in later arguments or in the answer."""

import re
from collections.abc import Container
from typing import Any

from toolplait.distill.binding import get_argument_name
from toolplait.distill.privacy import is_distinctive_value
from toolplait.distill.trace_index import CallGroup, IndexedTrace
from toolplait.distill.value_specificity import ValueSpecificity, extract_tokens, get_specificity, iter_leaves, to_text
from toolplait.search.tokenizer import STOP_WORDS


class ResultUsage:
    """The data dependencies of one trace. Calls are identified by their positions."""

    def __init__(self, indexed_trace: IndexedTrace) -> None:
        # For each call, the results in which its arguments were first seen.
        self.dependencies: dict[int, set[int]] = {}
        # The results that the answer quotes, and those that had any new token to quote.
        self.quoted: set[int] = set()
        self.quotable: set[int] = set()
        task = indexed_trace.trace.task
        first_seen: dict[str, int | None] = dict.fromkeys(extract_tokens(task))
        seen_words, answer = _extract_words(task), _extract_words(indexed_trace.trace.answer or "")
        for position, call_group in indexed_trace.call_groups.items():
            sources = (first_seen.setdefault(token, None) for token in _list_distinctive_values(call_group))
            self.dependencies[position] = {source for source in sources if source is not None}
            for token in extract_tokens(call_group.value):
                first_seen.setdefault(token, position)
            seen_words |= _extract_words(call_group.arguments)
            if new_words := _extract_words(call_group.value) - seen_words:
                self.quotable.add(position)
                if not new_words.isdisjoint(answer):
                    self.quoted.add(position)

    def find_used_results(self, dropped: Container[int]) -> set[int]:
        return {
            source for position, sources in self.dependencies.items() if position not in dropped for source in sources
        }


def _list_distinctive_values(call_group: CallGroup) -> list[str]:
    unique_tokens = [
        token for token in extract_tokens(call_group.arguments) if get_specificity(token) is ValueSpecificity.UNIQUE
    ]
    return unique_tokens + [
        to_text(leaf)
        for path, leaf in iter_leaves(call_group.arguments)
        if is_distinctive_value(get_argument_name(path), leaf)
    ]


def _extract_words(value: Any) -> set[str]:
    texts = (
        to_text(leaf).casefold() for _, leaf in iter_leaves(value) if get_specificity(leaf) is not ValueSpecificity.NONE
    )
    return {word for text in texts for word in re.findall(r"\w+(?:[.-]\w+)*", text)} - STOP_WORDS
