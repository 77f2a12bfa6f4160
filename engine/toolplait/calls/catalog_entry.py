"""A tool with its precomputed settings, validator and limits."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from toolplait.calls.concurrency_limits import ConcurrencyLimiter
from toolplait.calls.validate import ArgumentValidator
from toolplait.core.errors import ConfigError
from toolplait.core.limits import EngineLimits
from toolplait.core.secret_fields import find_secret_fields
from toolplait.core.tool import Tool
from toolplait.core.tool_settings import ToolSettings

if TYPE_CHECKING:
    from toolplait_workflows.expressions import StandaloneExpression


class CatalogEntry:
    """The precomputed state that all calls of a tool share.

    The constructor raises `ValueError` for an invalid schema.
    """

    def __init__(self, declared: Tool, settings: ToolSettings, limits: EngineLimits) -> None:
        self.declared = declared
        self.settings = settings
        self.tool = tool = _apply_settings(declared, settings)
        self.validator = ArgumentValidator(tool.name, tool.input_schema)
        self.is_composite = tool.kind != "tool"
        self.is_read = tool.effect == "read"
        self.is_restricted = settings.deny or settings.hidden or bool(settings.deprecated)
        destructive = tool.annotations.get("destructiveHint") is True and not self.is_read
        # In a composite, each destructive step requests its own approval.
        self.needs_indirect_approval = destructive and settings.approve is None and not self.is_composite
        self.may_need_approval = bool(settings.approve) or self.needs_indirect_approval
        self.timeout = settings.timeout or (limits.workflow_timeout if self.is_composite else limits.call_timeout)
        self.rate = settings.rate
        self.cache_seconds = settings.cache if self.is_read else None
        tool_limiter = ConcurrencyLimiter(tool.name, settings.concurrency) if settings.concurrency else None
        self.limiters = () if self.is_composite else tuple(limiter for limiter in (tool_limiter, tool.gate) if limiter)
        self.secret_fields = frozenset(settings.secret).union(
            find_secret_fields(tool.input_schema), find_secret_fields(declared.output_schema)
        )
        self.credentials = tool.credentials
        # An upstream's handler also accepts the context, but makes no nested calls.
        self.may_call_tools = self.is_composite or (tool.takes_context and self.credentials is None)
        self.fail_if = _compile_fail_if(tool.name, settings.fail_if, limits) if settings.fail_if else None

    @cached_property
    def rate_queue(self) -> anyio.Lock:
        return anyio.Lock()

    @property
    def is_published(self) -> bool:
        return not (self.settings.deny or self.settings.hidden or self.tool.builtin)


def _apply_settings(tool: Tool, settings: ToolSettings) -> Tool:
    if settings is Tool.settings:
        return tool
    if settings.result in ("text", "list") and tool.source != "python" and tool.kind == "tool":
        tool = replace(tool, output_schema={"type": "string" if settings.result == "text" else "array"})
    description = _add_deprecation_notice(tool.description, settings.deprecated)
    return replace(tool, settings=settings, effect=settings.effect or tool.effect, description=description)


def _add_deprecation_notice(description: str, deprecated: bool | str) -> str:
    if not deprecated:
        return description
    if deprecated is True:
        return f"Deprecated. {description}".rstrip()
    hint = f"use {deprecated} instead" if deprecated.isidentifier() else deprecated.rstrip(".")
    return f"Deprecated: {hint}. {description}".rstrip()


def _compile_fail_if(tool: str, text: str, limits: EngineLimits) -> StandaloneExpression:
    from toolplait_workflows.expressions import compile_expression

    from toolplait.core.workflow_limits import build_workflow_limits

    try:
        return compile_expression(text.removeprefix("="), ("result", "text", "blocks"), build_workflow_limits(limits))
    except ValueError as error:
        raise ConfigError(f"tools.{tool}.fail_if: {error}") from None
