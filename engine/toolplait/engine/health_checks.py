"""Health checks of the store, the sources and the sandbox."""

import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from toolplait.core.errors import StoreError
from toolplait.core.formatting import format_count
from toolplait.engine.engine import Engine, get_runtime
from toolplait.sources.code.source import CodeMode
from toolplait.store.health import StoreProbe
from toolplait.store.prune import CAPACITY_MESSAGE
from toolplait.store.records import UNFINISHED_STATUSES
from toolplait.store.sqlite import has_wal_reset_bug
from toolplait.store.store import RunStore


class Finding(NamedTuple):
    """The result of one health check."""

    part: str
    ok: bool
    detail: str


async def check_store(store: RunStore) -> Finding:
    """Open `store`, probe its database and count its unfinished runs."""
    is_file = store.is_durable and not store.is_shared
    is_missing = is_file and not Path(str(store.location)).expanduser().exists()
    try:
        async with store:
            if problem := await StoreProbe(store.database).find_problem(thorough=True):
                return Finding("store", False, problem)
            name = await store.get_dialect_name()
            counts = {status: len(await store.history.list_runs(1000, status=status)) for status in UNFINISHED_STATUSES}
            if await store.is_over_capacity():
                return Finding("store", False, f"{name}: {CAPACITY_MESSAGE}")
    except StoreError as error:
        return Finding("store", False, str(error))
    details = [name, *(f"{count} {status}" for status, count in counts.items() if count)]
    if is_missing:
        details.append("did not exist, so an empty store was created")
    if is_file and has_wal_reset_bug():
        details.append(f"SQLite {sqlite3.sqlite_version} has the WAL-reset bug, so checkpoints take the write lock")
    return Finding("store", True, "; ".join(details))


async def check_sources(engine: Engine) -> AsyncIterator[Finding]:
    """Yield a finding for the sandbox and for each source of `engine` that has tools or problems."""
    for source in get_runtime(engine).sources:
        tools, problems = get_runtime(engine).catalog.get_published_tools(source)
        if isinstance(source, CodeMode):
            yield await _check_sandbox(source)
        elif problems:
            yield Finding(source.name, False, "\n".join(problem.message for problem in problems))
        elif count := sum(not tool.builtin for tool in tools):
            yield Finding(source.name, True, format_count(count, "tool"))


async def _check_sandbox(code: CodeMode) -> Finding:
    status = await code.get_status()
    detail = f"{status['backend']}: {', '.join(status['layers'])}" if status["ok"] else status["error"]
    return Finding("sandbox", status["ok"], detail)
