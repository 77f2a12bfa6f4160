"""Opening an engine for one call, with only the upstreams that the call can reach."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from toolplait.config.config import ProjectConfig
from toolplait.core.tool_names import RUN_CODE
from toolplait.engine.engine import Engine, get_runtime, limit_startup


@asynccontextmanager
async def open_scoped_engine(
    config: ProjectConfig, tool: str, program: object, **overrides: Any
) -> AsyncIterator[Engine]:
    """Yield an open engine with the upstreams that `tool` needs. `program` is the call's `code` argument, if any."""
    reachable = expected = {tool}
    if tool == RUN_CODE and config.code is not None and isinstance(program, str):
        from toolplait_sandbox.language.rewrite import PREDEFINED_NAMES
        from toolplait_sandbox.language.source_extraction import (
            DYNAMIC_CALL_FUNCTIONS,
            extract_identifiers,
            find_awaited_only_names,
        )

        # A program can call only the tools that it names, unless it computes a tool name at run time.
        if (identifiers := extract_identifiers(program)) and identifiers.isdisjoint(DYNAMIC_CALL_FUNCTIONS):
            reachable, expected = identifiers, find_awaited_only_names(program) - PREDEFINED_NAMES
    async with limit_startup(Engine.from_config(config, **overrides), *reachable) as engine:
        if all(
            name in get_runtime(engine).catalog.entries or get_runtime(engine).catalog.find_problem(name)
            for name in expected
        ):
            yield engine
            return
    # A misspelt name needs the full catalog, to suggest the correct name and to redact that tool's secret arguments.
    async with Engine.from_config(config, **overrides) as engine:
        yield engine
