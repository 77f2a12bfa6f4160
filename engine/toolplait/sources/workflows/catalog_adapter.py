"""Resolve tool names against the catalog when workflows are checked and planned."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from toolplait_workflows.tool_metadata import EffectTraits, ToolMetadata

from toolplait.calls.catalog import ToolCatalog
from toolplait.calls.catalog_entry import CatalogEntry
from toolplait.calls.source import SourceProblem
from toolplait.core.tool import Tool
from toolplait.sources.workflows.handler import WorkflowHandler

_EFFECT_TRAITS = EffectTraits.CHANGES | EffectTraits.WRITES


class CatalogToolResolver:
    """A tool resolver that excludes the workflows of `owner`, which are being linked, and records every lookup."""

    def __init__(self, catalog: ToolCatalog, owner: object) -> None:
        self._catalog = catalog
        self._owner = owner
        self._metadata: dict[str, ToolMetadata | None] = {}
        self._observed_states: dict[str, CatalogEntry | str | None] = {}

    @property
    def is_outdated(self) -> bool:
        return any(self._get_state(name) != observed for name, observed in self._observed_states.items())

    def _get_entry(self, name: str) -> CatalogEntry | None:
        entry = self._catalog.entries.get(name)
        is_owned = entry and isinstance(entry.tool.handler, WorkflowHandler) and entry.tool.handler.owner is self._owner
        return None if is_owned else entry

    def _get_state(self, name: str) -> CatalogEntry | str | None:
        return self._get_entry(name) or self.get_unavailable_reason(name)

    def find_tool(self, name: str) -> ToolMetadata | None:
        if name not in self._metadata:
            entry, self._observed_states[name] = self._get_entry(name), self._get_state(name)
            self._metadata[name] = _build_tool_metadata(entry) if entry else None
        return self._metadata[name]

    def list_tool_names(self) -> Iterable[str]:
        return (name for name in self._catalog.entries if self._get_entry(name))

    def get_unavailable_reason(self, name: str) -> str | None:
        problem = self._catalog.find_problem(name)
        return None if problem is None or isinstance(problem, InvalidWorkflowProblem) else problem.message

    def apply_settings(self, workflow: ToolMetadata) -> ToolMetadata:
        entry = self._catalog.build_entry(
            Tool(name=workflow.name, handler=raise_not_implemented_error, effect=workflow.traits.effect)
        )
        secret_fields = workflow.secret_fields | entry.secret_fields
        return replace(workflow, traits=_compute_traits(entry, workflow.traits), secret_fields=secret_fields)


class InvalidWorkflowProblem(SourceProblem):
    """The source problem of an invalid workflow.

    Other diagnostics never cite this problem, since it may be stale or form a reference cycle with them.
    """


async def raise_not_implemented_error(arguments: dict[str, Any]) -> None:
    """Raise `NotImplementedError`.

    This is the placeholder handler of a tool that is built only to resolve its settings.
    """
    raise NotImplementedError


def _compute_traits(entry: CatalogEntry, body_traits: EffectTraits) -> EffectTraits:
    approval_traits = EffectTraits.ASKS if entry.settings.approve else EffectTraits.NONE
    return (body_traits & ~_EFFECT_TRAITS) | EffectTraits.from_effect(entry.tool.effect) | approval_traits


def _build_tool_metadata(entry: CatalogEntry) -> ToolMetadata:
    tool = entry.tool
    body_traits = (
        tool.handler.linked.metadata.traits if isinstance(tool.handler, WorkflowHandler) else EffectTraits.NONE
    )
    return ToolMetadata(
        name=tool.name,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        traits=_compute_traits(entry, body_traits),
        composite=entry.is_composite,
        secret_fields=entry.secret_fields,
        annotations=tool.annotations,
        definition=tool.definition or {},
    )
