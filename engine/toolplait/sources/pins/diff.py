"""Compute the diff between two tool definitions."""

import json
from difflib import unified_diff

from toolplait.core.json_codec import truncate_text
from toolplait.sources.pins.lockfile import Definition


def diff_definitions(before: Definition, after: Definition, max_lines: int | None = None) -> str:
    """Return a unified diff of `before` and `after`, truncated to `max_lines` unless `max_lines` is None."""
    old, new = (json.dumps(definition, indent=1, sort_keys=True).splitlines() for definition in (before, after))
    lines = [line for line in list(unified_diff(old, new, n=2, lineterm=""))[2:] if not line.startswith("@@")]
    if max_lines is not None:
        truncation_notice = [f"… and {len(lines) - max_lines} more lines"] if len(lines) > max_lines else []
        lines = [truncate_text(line, 400) for line in lines[:max_lines]] + truncation_notice
    return "\n".join(lines)
