"""Resolve the tool names and patterns of a case to catalog tools."""

import fnmatch
from collections.abc import Iterable

from toolplait.calls.runtime import CallRuntime


def find_matching_tools(runtime: CallRuntime, pattern: str) -> list[str]:
    """Return the names of the catalog tools that match `pattern`."""
    entries = runtime.catalog.entries
    if pattern.isidentifier():
        return [pattern] if pattern in entries else []
    return runtime.catalog.get_view(("matching", pattern), lambda: fnmatch.filter(entries, pattern))


def resolve_leaf_tools(runtime: CallRuntime, names: Iterable[str], excluded: Iterable[str] = ()) -> set[str]:
    """Return `names` with each workflow replaced by the tools that it may call, at any depth, skipping `excluded`."""
    seen = set(excluded)
    leaf_tools = set()
    stack = list(names)
    while stack:
        if (name := stack.pop()) in seen:
            continue
        seen.add(name)
        entry = runtime.catalog.entries.get(name)
        if entry is None or entry.tool.kind != "workflow":
            leaf_tools.add(name)
        else:
            stack += [
                dependency
                for source in runtime.sources
                if source.derived
                for dependency in source.get_dependencies(name) or ()
            ]
    return leaf_tools
