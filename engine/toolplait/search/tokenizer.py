"""Tokenize and stem text and names for search."""

import re
import unicodedata
from functools import lru_cache
from itertools import chain

import Stemmer

# Function words and politeness words, which carry no topic.
STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being between both but by can could d
    did do does doing don down during each either for from had has have having he her here him his how i if in into is
    it its just ll m may me might more most much must my need no nor not of off on onto or other our out over please re
    s shall she should so some such t than that the their them then there these they this those through to too under
    until up us ve very via want was we were what when where whether which while who whom whose why will with within
    would you your
    """.split()  # noqa: SIM905
)

# Chinese, Japanese and Thai are written without spaces, and Korean joins its particles to the word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+|[^\\W_{_UNSPACED}]+")
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
_CASE_CHANGE = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f]")


def split_words(text: str) -> list[str]:
    """Return the lowercase words of `text` in order, splitting `snake_case` and `camelCase`."""
    return [segment.casefold() for run in _find_character_runs(text) for segment in _CASE_CHANGE.split(run)]


def extract_terms(text: str) -> list[str]:
    """Return the stems of the words in `text`, without stop words."""
    return list(chain.from_iterable(map(_extract_chunk_terms, text.split())))


def _find_character_runs(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    return _RUN.findall(text)


@lru_cache(maxsize=65536)
def _extract_chunk_terms(chunk: str) -> tuple[str, ...]:
    """Return the terms of one whitespace-delimited `chunk`. Cached, since splitting is faster than finding runs."""
    return tuple(term for run in _find_character_runs(chunk) for term in _extract_run_terms(run))


def _extract_run_terms(run: str) -> tuple[str, ...]:
    if _UNSPACED_START.match(run):
        return (*run, *(run[start : start + 2] for start in range(len(run) - 1)))
    segments = _CASE_CHANGE.split(run)
    # "GitHub" is also "github".
    tokens = [token.casefold() for token in (segments if len(segments) == 1 else [*segments, run])]
    # A stemmer is not thread-safe, and creating one costs less than a lock.
    return tuple(Stemmer.Stemmer("english", 0).stemWords([token for token in tokens if token not in STOP_WORDS]))
