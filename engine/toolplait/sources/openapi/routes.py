"""Detect arguments that make one operation's path match another operation's route."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_RoutesByLiterals = dict[tuple[str, ...], list[tuple[str, list[str]]]]


def _split_path(path: str) -> list[str]:
    return [segment for segment in re.split(r"[/\\]", path) if segment]


@lru_cache(maxsize=8192)
def _compile_segment_pattern(segment: str) -> re.Pattern[str]:
    *leading, last = map(re.escape, PLACEHOLDER.split(segment)[::2])
    # Atomic groups match each literal at its first occurrence, which keeps matching linear.
    middle = "".join(f"(?>.+?{literal})" for literal in leading[1:])
    return re.compile(f"{leading[0]}{middle}.+{last}" if leading else last, re.DOTALL)


def _compute_specificity(segments: list[str]) -> list[int]:
    return [len(PLACEHOLDER.sub("", segment)) for segment in segments]


class RouteTable:
    """An index of all paths of a document, including those excluded from the catalog."""

    def __init__(self, operations: Iterable[tuple[str, str]]) -> None:
        # Keyed by method and segment count, then by the indices of the literal segments, then by their values.
        self._route_index: defaultdict[tuple[str, int], dict[tuple[int, ...], _RoutesByLiterals]] = defaultdict(dict)
        for method, template in operations:
            segments = _split_path(re.split(r"[?#]", template)[0])
            literals = {index: segment for index, segment in enumerate(segments) if "{" not in segment}
            routes_by_literals = self._route_index[method, len(segments)].setdefault(tuple(literals), {})
            routes_by_literals.setdefault(tuple(literals.values()), []).append((template, segments))

    def find_conflicting_route(self, method: str, template: str, decoded_path: str) -> str | None:
        """Return another route that a server would match for `decoded_path`, if any.

        Many servers decode `%2F` before routing.
        """
        template_segments, path_segments = _split_path(template), _split_path(decoded_path)
        for literal_indices, routes_by_literals in self._route_index.get((method, len(path_segments)), {}).items():
            for candidate, segments in routes_by_literals.get(
                tuple(path_segments[index] for index in literal_indices), ()
            ):
                is_match = all(
                    _compile_segment_pattern(pattern).fullmatch(segment)
                    for pattern, segment in zip(segments, path_segments, strict=True)
                )
                if is_match and (
                    len(template_segments) != len(path_segments)
                    or _compute_specificity(segments) > _compute_specificity(template_segments)
                ):
                    return candidate
        return None
