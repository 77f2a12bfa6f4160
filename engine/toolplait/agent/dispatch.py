"""Execution of one turn's tool calls, with the same ordering as workflow steps.

Reads run concurrently. Any other call waits for all earlier calls and blocks all later ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import anyio

from toolplait.agent.conversation import Conversation
from toolplait.agent.model import ToolCall, ToolResult
from toolplait.agent.result_truncation import build_error_result, build_tool_result
from toolplait.calls.catalog_entry import CatalogEntry
from toolplait.calls.context import Context
from toolplait.calls.pipeline import execute_call
from toolplait.calls.secret_tracking import redact_result
from toolplait.sources.builtin.search_tools import CALL_TOOL, SEARCH_TOOLS

_MAX_CONCURRENT_READS = 16


def resolve_call_target(task: Context, call: ToolCall) -> tuple[CatalogEntry | None, Any]:
    """Return the catalog entry and the arguments that `call` targets, unwrapping `call_tool`."""
    if call.name == CALL_TOOL and isinstance(target_name := call.arguments.get("name"), str):
        return task.run.entries.get(target_name), call.arguments.get("arguments")
    return task.run.entries.get(call.name), call.arguments


def _is_write_call(task: Context, call: ToolCall) -> bool:
    entry, _ = resolve_call_target(task, call)
    return entry is not None and not entry.is_read


def build_skipped_result(call: ToolCall, reason: str) -> ToolResult:
    """Return the error result for a `call` that was not executed because of `reason`."""
    return build_error_result(call, "unavailable", f"This call was not run: {reason}.")


class CallDispatcher:
    """Executes the calls of one turn.

    `results` always has an item for each call, so a cancelled task leaves a valid conversation.
    """

    def __init__(self, task: Context, conversation: Conversation, calls: Sequence[ToolCall], limit: int) -> None:
        self._task, self._calls, self._limit = task, calls, limit
        self._tool_set, self._image_budget = conversation.tool_set, conversation.image_budget
        # The ids of the calls that performed a write. A program or a workflow may be read-only.
        self.write_call_ids: set[str] = set()
        # Messages for the model that do not belong in a result.
        self.notices: list[str] = []
        self.results = [build_skipped_result(call, "the task was interrupted") for call in calls]

    async def dispatch_calls(self) -> None:
        read_indexes: list[int] = []
        failed_write: ToolCall | None = None
        for index, call in enumerate(self._calls):
            if not _is_write_call(self._task, call):
                read_indexes.append(index)
                continue
            await self._run_calls_concurrently(read_indexes)
            read_indexes = []
            # It may depend on the failed write, as a commit depends on an edit. A program handles that itself.
            if failed_write is not None and not call.from_code:
                reason = f"{failed_write.name} failed before it in this turn. Call it again if it is still wanted"
                self.results[index] = replace(build_skipped_result(call, reason), is_skipped=True)
                continue
            self.results[index] = build_error_result(
                call, "outcome_unknown", "It was interrupted, and may have taken effect."
            )
            await self._run_call(index)
            if self.results[index].is_error:
                failed_write = call
        await self._run_calls_concurrently(read_indexes)

    async def _run_calls_concurrently(self, indexes: list[int]) -> None:
        if len(indexes) == 1:
            await self._run_call(indexes[0])
        elif indexes:
            pending_indexes = iter(indexes)
            async with anyio.create_task_group() as group:
                for _ in indexes[:_MAX_CONCURRENT_READS]:
                    group.start_soon(self._run_pending_calls, pending_indexes)

    async def _run_pending_calls(self, pending_indexes: Iterator[int]) -> None:
        for index in pending_indexes:
            await self._run_call(index)

    async def _run_call(self, index: int) -> None:
        self.results[index] = await self._execute_call(self._calls[index])

    async def _execute_call(self, call: ToolCall) -> ToolResult:
        if rejection_reason := self._tool_set.get_rejection_reason(call.name):
            return build_error_result(call, "unknown_tool", rejection_reason)
        if call.problem is not None:
            return build_error_result(call, "invalid_arguments", f"This call was not run: {call.problem}")
        child = self._task.create_child(call.name, call.arguments)
        child.call_id = call.id
        result = await execute_call(child)
        result = redact_result(self._task.run.secrets, result)
        if result.writes:
            self.write_call_ids.add(call.id)
        if call.name == SEARCH_TOOLS and result.ok and (loads := self._tool_set.get_tools_to_load(result.value)):
            if listed_names := [hit["name"] for hit in result.value["tools"] if hit["name"] not in loads]:
                self.notices.append(
                    f"{SEARCH_TOOLS} also found these, which you have already: {', '.join(listed_names)}."
                )
            return ToolResult(call.id, call.name, f"Loaded {', '.join(loads)}.", loads=loads)
        return build_tool_result(call, result, self._limit, self._image_budget)
