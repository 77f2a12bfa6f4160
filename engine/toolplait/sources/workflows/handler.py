"""Wrap a linked workflow as a tool."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from toolplait_workflows.running.errors import StepFailedError

from toolplait.core.errors import ErrorCode, ErrorDetails, ToolError
from toolplait.core.json_codec import to_text
from toolplait.core.results import Block, Reply
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import ToolSettings

if TYPE_CHECKING:
    from toolplait_workflows.linking import LinkedWorkflow

    from toolplait.calls.context import Context

_MEDIA_BLOCK_TYPES = ("image", "audio")


class WorkflowHandler:
    """The tool handler that runs a linked workflow."""

    def __init__(self, linked: LinkedWorkflow, owner: object) -> None:
        self.linked = linked
        self.owner = owner
        # Scan the output for media only if the workflow references content blocks.
        self._can_return_media = any(
            "blocks" in text or "mimeType" in text for text in linked.metadata.definition.values()
        )

    async def __call__(self, arguments: dict[str, Any], context: Context) -> Any:
        try:
            value = await self.linked.program.run_workflow(arguments, context)
        except StepFailedError as failure:
            failure.clear_traceback()
            details = ErrorDetails(failed_step=failure.address or None, cause_code=failure.cause_code)
            raise ToolError(failure.message, code=cast("ErrorCode", failure.code), details=details) from None
        if not self._can_return_media or not (media := list(_iter_media_blocks(value))):
            return value
        only_media = value in (media, media[0])
        return Reply(
            value, media if only_media else [{"type": "text", "text": to_text(_strip_media_data(value))}, *media]
        )


def _is_media(value: Any) -> bool:
    is_block = isinstance(value, dict) and value.get("type") in _MEDIA_BLOCK_TYPES
    return is_block and isinstance(value.get("data"), str) and isinstance(value.get("mimeType"), str)


def _iter_media_blocks(value: Any) -> Iterator[Block]:
    if _is_media(value):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_media_blocks(item)


def _strip_media_data(value: Any) -> Any:
    if _is_media(value):
        return f"({value['mimeType']}, attached)"
    if isinstance(value, dict):
        return {key: _strip_media_data(item) for key, item in value.items()}
    return [_strip_media_data(item) for item in value] if isinstance(value, list) else value


def build_workflow_tool(linked: LinkedWorkflow, owner: object = None) -> Tool:
    """Build the tool that runs `linked`. `owner` identifies the source that publishes it."""
    workflow, metadata = linked.workflow, linked.metadata
    return Tool(
        name=workflow.name,
        handler=WorkflowHandler(linked, owner),
        description=workflow.description,
        input_schema=workflow.inputs.schema,
        output_schema=metadata.output_schema,
        effect=metadata.traits.effect,
        takes_context=True,
        kind="workflow",
        source="workflows",
        origin=workflow.file,
        annotations=metadata.annotations,
        settings=ToolSettings.model_construct(timeout=workflow.timeout, secret=tuple(sorted(metadata.secret_fields))),
        definition=metadata.definition,
    )
