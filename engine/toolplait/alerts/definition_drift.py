"""Detect changes to the description, schemas or annotations of upstream tools."""

import time
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from toolplait.core.json_codec import compute_digest
from toolplait.core.tool import Tool
from toolplait.engine.engine import get_runtime
from toolplait.store.definition_digests import record_definition_digests

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

_digests: WeakKeyDictionary[Tool, str] = WeakKeyDictionary()


async def find_changed_definitions(engine: Engine, seconds: float) -> dict[str, str]:
    """Return a message for each tool that differs from its pin, or is unpinned and changed in the last `seconds`."""
    pin_mismatches = {
        problem.tool: problem.message
        for problem in engine.problems
        if problem.code == "definition_changed" and problem.tool
    }
    unpinned = {source.name for source in get_runtime(engine).sources if getattr(source, "pinned", None) is False}
    tools = [
        entry.declared for entry in get_runtime(engine).catalog.entries.values() if entry.declared.source in unpinned
    ]
    if not tools:
        return pin_mismatches
    current_digests = {tool.name: _get_definition_digest(tool) for tool in tools}
    stored_digests = await record_definition_digests(engine.store, current_digests)
    hint = "It is not pinned, so it is served as it is now. Review it, then run `toolplait pin`."
    recent = [name for name in current_digests if stored_digests[name][1] > time.time() - seconds]
    return {name: f"The definition of {name} has changed upstream. {hint}" for name in recent} | pin_mismatches


def _get_definition_digest(tool: Tool) -> str:
    if tool not in _digests:
        _digests[tool] = compute_digest(
            [tool.description, tool.input_schema, tool.output_schema, dict(tool.annotations)]
        )[:20]
    return _digests[tool]
