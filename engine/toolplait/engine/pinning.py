"""Synchronization of the lock file with the tool definitions that upstreams list."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolplait_common.suggestions import format_suggestion

from toolplait.config.config import ProjectConfig
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import is_json_equal
from toolplait.engine.engine import Engine
from toolplait.engine.source_factory import create_upstream_source
from toolplait.sources.pins.diff import diff_definitions
from toolplait.sources.pins.lockfile import Definitions, LockFile, get_lock_path, read_lock, write_lock
from toolplait.sources.pins.source import PinnedSource


@dataclass(frozen=True, slots=True)
class PinUpdate:
    """The result of comparing the upstream definitions with the lock file at `path`, with one report per source."""

    path: Path
    reports: list[dict[str, Any]]
    differs: bool
    written: bool


async def update_pins(config: ProjectConfig, source_names: list[str], *, check_only: bool = False) -> PinUpdate:
    """List the upstreams in `source_names` (all if empty) and write the lock file, unless `check_only` is set."""
    path = get_lock_path(config.path)
    before = read_lock(path)
    sources, pinnable = _build_upstream_sources(config, source_names)
    # A source that is unavailable, disabled or not selected retains its pins. One removed from the config loses them.
    after = LockFile(sources={key: pins for key, pins in before.sources.items() if key in pinnable})
    async with Engine(*sources, limits=config.limits):
        reports = [_build_report(source, before.sources.get(source.lock_key)) for source in sources]
        after.sources |= {
            source.lock_key: source.upstream_definitions
            for source in sources
            if source.upstream_definitions is not None
        }
    differs = not is_json_equal(before.sources, after.sources)
    if written := differs and not check_only:
        write_lock(path, after)
    return PinUpdate(path, reports, differs, written)


def _build_upstream_sources(config: ProjectConfig, selected_names: list[str]) -> tuple[list[PinnedSource], set[str]]:
    """Return the sources to list again, and the lock keys of all pinnable sources."""
    sections_by_kind: dict[str, dict[str, Any]] = {"mcpServers": config.mcp_servers, "openapi": config.openapi}
    entries = [
        (kind, name, section)
        for kind, sections in sections_by_kind.items()
        for name, section in sections.items()
        if section.pin
    ]
    enabled_names = [name for _, name, section in entries if not section.disabled]
    for name in selected_names:
        if name not in enabled_names:
            raise ConfigError(f'There is no upstream "{name}" to pin{format_suggestion(name, enabled_names) or "."}')
    built_sources = [
        create_upstream_source(name, entry, config)
        for _, name, entry in entries
        if name in (selected_names or enabled_names) and not entry.disabled
    ]
    sources = [source for source in built_sources if isinstance(source, PinnedSource)]
    for source in sources:
        source.lock = None
    return sources, {f"{kind}.{name}" for kind, name, _ in entries}


def _build_report(source: PinnedSource, pinned: Definitions | None) -> dict[str, Any]:
    old = pinned or {}
    new = old if source.upstream_definitions is None else source.upstream_definitions
    changed = [key for key in new if key in old and not is_json_equal(old[key], new[key])]
    return {
        "name": source.name,
        "error": source.failure if source.upstream_definitions is None else None,
        "tools": len(new),
        "first": pinned is None,
        "added": [source.tool_name(key) for key in new if key not in old],
        "removed": [source.tool_name(key) for key in old if key not in new],
        "changed": {source.tool_name(key): diff_definitions(old[key], new[key]) for key in changed},
    }
