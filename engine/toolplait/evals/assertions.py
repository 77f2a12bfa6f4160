"""Assertions on values and on answers."""

import math
import re
import unicodedata
from typing import Any

from toolplait_workflows.language.syntax import is_expression

from toolplait.core.json_codec import is_json_equal, to_json, truncate_text
from toolplait.evals.expressions import ValuePredicate, unescape_literal

# Digits inside a word or an id, as in ORD-12 or v2, are not a number.
_NUMBER = re.compile(r"(?<![\w.])(?<![A-Za-z]-)(-?)[$€£]?(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?(?!\d)")
# Models often write typographic quotes, hyphens and minus signs.
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2212", "''\"\"---")


def format_value(value: Any) -> str:
    """Return `value` as JSON, truncated for a failure message."""
    return truncate_text(to_json(value), 120)


class ValueMatcher:
    """An expected value. Omitted keys match anything, and `=EXPR` is a predicate on `value`."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self._expected: Any
        if isinstance(raw, dict):
            self._expected = {key: ValueMatcher(child) for key, child in raw.items()}
        elif isinstance(raw, list):
            self._expected = [ValueMatcher(child) for child in raw]
        else:
            self._expected = ValuePredicate(raw, "value") if is_expression(raw) else unescape_literal(raw)

    def find_mismatch(self, value: Any, path: str = "") -> str | None:
        expected = self._expected
        if isinstance(expected, ValuePredicate):
            reason = expected.find_mismatch(value)
            return reason and f"{path or 'it'} is {format_value(value)}, and {reason}"
        if isinstance(expected, dict) and isinstance(value, dict):
            children = [(matcher, value.get(key), f"{path}.{key}".lstrip(".")) for key, matcher in expected.items()]
        elif isinstance(expected, list) and isinstance(value, list) and len(expected) == len(value):
            children = [(matcher, value[index], f"{path}[{index}]") for index, matcher in enumerate(expected)]
        elif is_json_equal(expected, value):
            return None
        else:
            return f"{path or 'it'} is {format_value(value)}, not {format_value(self.raw)}"
        return next(
            filter(None, (matcher.find_mismatch(child, child_path) for matcher, child, child_path in children)), None
        )


class AnswerCheck:
    """An assertion that the answer contains a phrase or a number, or satisfies `=EXPR` over `answer`."""

    def __init__(self, raw: object) -> None:
        if isinstance(raw, bool) or not isinstance(raw, str | int | float) or not str(raw).strip():
            raise ValueError("should be a non-empty string, a number or =EXPRESSION")
        self._expected = ValuePredicate(raw, "answer") if is_expression(raw) else unescape_literal(raw)

    def find_mismatch(self, answer: str) -> str | None:
        expected = self._expected
        if isinstance(expected, ValuePredicate):
            return expected.find_mismatch(answer)
        answer = _normalize_text(answer)
        if isinstance(expected, str):
            return (
                None
                if _has_phrase(answer, _normalize_text(expected))
                else f"the answer does not have {format_value(expected)}"
            )
        numbers = (float("".join(groups).replace(",", "")) for groups in _NUMBER.findall(answer))
        return (
            None
            if any(math.isclose(number, expected) for number in numbers)
            else f"the answer does not state {expected}"
        )


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_ASCII_PUNCTUATION)


def _has_phrase(text: str, phrase: str) -> bool:
    """Return whether `text` contains `phrase` at word boundaries, ignoring case and spacing."""
    pattern = r"\s+".join(map(re.escape, phrase.casefold().split()))
    # Boundaries apply only to Latin letters and digits, since some scripts have no spaces between words.
    word_character = "[0-9a-z\u00df-\u024f]"
    # Do not match inside a longer number: "500" is not in "1,500", and "$12" is not in "$12.50".
    before = r"(?<!\d[.,])" if re.match(r"\s*\d", phrase) else ""
    after = r"(?!\.\d*[1-9]|,\d{3})" if re.search(r"\d\s*$", phrase) else ""
    boundary = rf"(?:(?<!{word_character})|(?!{word_character}))"
    pattern = f"{boundary}{before}{pattern}{after}{boundary}"
    return re.search(pattern, text.casefold()) is not None
