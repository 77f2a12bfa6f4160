"""Task patterns such as `Refund order {id}.`, whose placeholders are the initial variables of a plan."""

import re
from collections.abc import Callable
from typing import Any

import re2

_PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*)(?::(\w+))?\}")


def _parse_number(text: str) -> int | float:
    return float(text.replace(",", "")) if "." in text else int(text.replace(",", ""))


def _parse_list(text: str) -> list[str]:
    return re.split(r", ?(?:and )?| and ", text)


_PLACEHOLDER_TYPES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "text": ("(.+?)", str),
    "number": (r"(-?\d[\d,]{0,24}(?:\.\d+)?)", _parse_number),
    "list": ("(.+?)", _parse_list),
}


def normalize_task(text: str) -> str:
    """Collapse the whitespace in `text` and strip its final punctuation."""
    return " ".join(text.split()).rstrip(".?!")


class TaskPattern:
    """A task text with typed placeholders, compiled to a regular expression."""

    def __init__(self, raw: object) -> None:
        if not isinstance(raw, str) or not raw.strip():
            raise ValueError('should be the task text, with placeholders like {id}; in quotes if it starts with "{"')
        segments = _PLACEHOLDER.split(normalize_task(raw))
        self.placeholders = {name: kind or "text" for name, kind in zip(segments[1::3], segments[2::3], strict=True)}
        if len(self.placeholders) < len(segments) // 3:
            raise ValueError(
                f'two placeholders have the same name, "{max(self.placeholders, key=segments[1::3].count)}"'
            )
        if unknown := set(self.placeholders.values()) - _PLACEHOLDER_TYPES.keys():
            raise ValueError(
                f'a placeholder cannot have the type "{unknown.pop()}"; '
                f"write {{name}}, {{name:number}} or {{name:list}}"
            )
        groups = [*(_PLACEHOLDER_TYPES[kind][0] for kind in self.placeholders.values()), ""]
        source = "".join(re2.escape(literal) + group for literal, group in zip(segments[::3], groups, strict=True))
        self._regex = re2.compile(f"(?i){source}")
        # If two patterns match a task, the one with more literal text wins.
        self.literal_length = sum(map(len, segments[::3]))

    def match_task(self, task: str) -> dict[str, Any] | None:
        regex_match = self._regex.fullmatch(normalize_task(task))
        if regex_match is None:
            return None
        pairs = zip(self.placeholders.items(), regex_match.groups(), strict=True)
        return {name: _PLACEHOLDER_TYPES[kind][1](text) for (name, kind), text in pairs}
