"""Detect Unicode spaces, common in text pasted from web pages, which YAML does not treat as whitespace."""

import re
import unicodedata

UNICODE_SPACES = "\xa0\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
UNICODE_SPACE_PATTERN = re.compile(f"[{UNICODE_SPACES}]")
# Positions where an ASCII space would change how unquoted text parses: as indentation, a list item or a comment.
_VALUE_PATTERN = re.compile(rf"(?:^-?| (?=.#)|(?=.# )){UNICODE_SPACE_PATTERN.pattern}")
_ENTRY_PATTERN = re.compile(rf"{_VALUE_PATTERN.pattern}|:{UNICODE_SPACE_PATTERN.pattern}")


def find_misplaced_space(text: str, *, after_key: bool) -> str | None:
    """Return a Unicode space in the unquoted `text` where YAML requires an ASCII space, or None.

    If `after_key` is true, `text` directly follows a key, so it cannot start another key.
    """
    match = (_VALUE_PATTERN if after_key else _ENTRY_PATTERN).search(text)
    return match and match[0][-1]


def describe_character(character: str) -> str:
    """Return the code point and Unicode name of `character`."""
    return f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
