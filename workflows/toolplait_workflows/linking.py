"""Check and plan a set of workflows against their tools and against each other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any

from toolplait_workflows.checking.checker import SignatureCache, WorkflowChecker
from toolplait_workflows.checking.secrets import find_secret_inputs
from toolplait_workflows.diagnostics import DiagnosticReport, WorkflowDiagnostic
from toolplait_workflows.model import Workflow, WorkflowStep
from toolplait_workflows.planning import StepPlanner
from toolplait_workflows.running.workflow import WorkflowProgram
from toolplait_workflows.tool_metadata import EffectTraits, ToolMetadata, ToolResolver


@dataclass(eq=False)
class LinkedWorkflow:
    """A checked workflow with its tool metadata, planner and diagnostics."""

    workflow: Workflow
    metadata: ToolMetadata
    planner: StepPlanner
    diagnostics: list[WorkflowDiagnostic] = field(default_factory=list)
    # The name of an invalid workflow that this one calls.
    blocked_by: str | None = None

    @property
    def is_runnable(self) -> bool:
        return not self.diagnostics and self.blocked_by is None

    @cached_property
    def program(self) -> WorkflowProgram:
        assert self.is_runnable
        return WorkflowProgram(self.workflow, self.planner)


def link_workflows(workflows: Sequence[Workflow], tool_resolver: ToolResolver) -> list[LinkedWorkflow]:
    """Link `workflows` against `tool_resolver` and return one result per workflow, in input order."""
    return _WorkflowLinker(workflows, tool_resolver).link_workflows()


class _WorkflowLinker:
    """Checks workflows in dependency order, callees first."""

    def __init__(self, workflows: Sequence[Workflow], tool_resolver: ToolResolver) -> None:
        self._workflows = workflows
        self._tool_resolver = tool_resolver
        self._workflows_by_name: dict[str, list[Workflow]] = defaultdict(list)
        for workflow in workflows:
            self._workflows_by_name[workflow.name].append(workflow)
        self._reports = {workflow: DiagnosticReport(workflow.file, workflow.lines) for workflow in workflows}
        self._metadata: dict[str, ToolMetadata] = {}
        self._signatures = SignatureCache()
        self._linked: dict[Workflow, LinkedWorkflow] = {}

    def link_workflows(self) -> list[LinkedWorkflow]:
        self._report_duplicate_names()
        self._report_infinite_recursion()
        for members in _sort_components(
            self._build_call_graph({workflow: workflow.calls for workflow in self._workflows})
        ):
            self._link_component(sorted(members, key=lambda member: member.file))
        return [self._linked[workflow] for workflow in self._workflows]

    def _find_tool(self, name: str) -> ToolMetadata | None:
        return self._metadata.get(name) if name in self._workflows_by_name else self._tool_resolver.find_tool(name)

    def _build_call_graph(self, calls: Mapping[Workflow, Iterable[str]]) -> dict[Workflow, Iterable[Workflow]]:
        workflows_by_name = self._workflows_by_name
        return {
            caller: [callee for name in names for callee in workflows_by_name.get(name, ())]
            for caller, names in calls.items()
        }

    def _report_duplicate_names(self) -> None:
        for name, duplicates in self._workflows_by_name.items():
            for workflow in duplicates if len(duplicates) > 1 else ():
                duplicate = duplicates[duplicates[0] is workflow]
                message = f'two workflows are named "{name}": this one, and the one in {duplicate.file}'
                self._reports[workflow].add_diagnostic(workflow.name_node, "duplicate-name", message)

    def _report_infinite_recursion(self) -> None:
        unconditional_calls = {
            member: _find_unconditional_calls([*member.body.steps, *member.body.cleanup]) for member in self._workflows
        }
        graph = self._build_call_graph(unconditional_calls)
        for members in _sort_components(graph):
            for workflow in members:
                for callee in (callee for callee in graph[workflow] if callee in members):
                    cycle_suffix = "" if callee is workflow else f', which always leads back to "{workflow.name}"'
                    message = (
                        f'"{workflow.name}" always calls "{callee.name}"{cycle_suffix}; put a call under "if" or "for"'
                    )
                    self._reports[workflow].add_diagnostic(
                        unconditional_calls[workflow][callee.name].get_node("call"), "recursion", message
                    )

    def _link_component(self, members: list[Workflow]) -> None:
        """Link the mutually recursive workflows `members`, which share traits and start with unknown output types."""
        for workflow in members:
            schema = workflow.inputs.schema if workflow.is_parsed else None
            self._metadata[workflow.name] = ToolMetadata(
                workflow.name, schema, traits=EffectTraits.CALLS, composite=True
            )
        traits = reduce(
            or_, (StepPlanner(self._find_tool).get_block_traits(member.body) for member in members), EffectTraits.CALLS
        )
        names = {workflow.name for workflow in members}
        callees = {name: self._find_tool(name) for workflow in members for name in workflow.calls if name not in names}
        resolved_callees = [callee for callee in callees.values() if callee is not None]
        definition = reduce(
            or_, (dict(item.definition) for item in resolved_callees), {item.file: item.text for item in members}
        )
        shared = {
            "traits": traits & ~EffectTraits.GUARDS,
            "definition": definition,
            "annotations": _derive_annotations(traits, resolved_callees),
        }
        member_metadata = {workflow: replace(self._metadata[workflow.name], **shared) for workflow in members}  # type: ignore[arg-type]
        if any(not names.isdisjoint(workflow.calls) for workflow in members):
            self._publish_metadata(member_metadata)
        for workflow in members:
            output = WorkflowChecker(
                workflow, self._reports[workflow], self._find_tool, self._signatures
            ).check_workflow()
            member_metadata[workflow] = replace(
                member_metadata[workflow], output_schema=output if workflow.is_parsed else None
            )
            self._report_unknown_tools(workflow)
        # A secret can propagate through every member, so iterate once for each.
        for _ in members:
            member_metadata = {
                member: replace(metadata, secret_fields=find_secret_inputs(member, self._find_tool))
                for member, metadata in member_metadata.items()
            }
            self._publish_metadata(member_metadata)
        for workflow, metadata in member_metadata.items():
            diagnostics = sorted({*workflow.diagnostics, *self._reports[workflow].diagnostics})
            self._linked[workflow] = LinkedWorkflow(workflow, metadata, StepPlanner(self._find_tool), diagnostics)
        reachable = [*members, *(member for name in callees for member in self._workflows_by_name.get(name, ()))]
        invalid_name = next((member.name for member in reachable if not self._linked[member].is_runnable), None)
        for workflow in members:
            self._linked[workflow].blocked_by = None if self._linked[workflow].diagnostics else invalid_name

    def _publish_metadata(self, member_metadata: Mapping[Workflow, ToolMetadata]) -> None:
        self._metadata |= {
            metadata.name: self._tool_resolver.apply_settings(metadata) for metadata in member_metadata.values()
        }

    def _report_unknown_tools(self, workflow: Workflow) -> None:
        report = self._reports[workflow]
        called = [step.get_node("call") for step in workflow.body.iterate_steps() if step.tool]
        for node in [*called, *(node for case in workflow.inline_tests for node in case.tool_names)]:
            name = node.text
            if name in self._workflows_by_name or self._tool_resolver.find_tool(name) is not None:
                continue
            if (reason := self._tool_resolver.get_unavailable_reason(name)) is None:
                hint = report.suggest_name(
                    name,
                    (
                        candidate
                        for names in (self._tool_resolver.list_tool_names(), self._workflows_by_name)
                        for candidate in names
                    ),
                )
                report.add_diagnostic(node, "unknown-tool", f'no tool "{name[:100]}"{hint}')
            elif name in workflow.calls and workflow.calls[name].get_node("call") is node:
                report.add_diagnostic(node, "unavailable", f'"{name}" is not available: {reason}')


def _sort_components(calls: dict[Workflow, Iterable[Workflow]]) -> list[set[Workflow]]:
    """Return the strongly connected components of `calls`, callees first."""
    if not any(calls.values()):
        return [{workflow} for workflow in calls]
    import networkx as nx

    graph: nx.DiGraph[Workflow] = nx.DiGraph(calls)
    groups = nx.condensation(graph)
    return [groups.nodes[group]["members"] for group in reversed(list(nx.topological_sort(groups)))]


def _find_unconditional_calls(steps: Iterable[WorkflowStep]) -> dict[str, WorkflowStep]:
    """Return the tools that `steps` call unconditionally, each with its calling step."""
    unconditional_calls: dict[str, WorkflowStep] = {}
    for step in steps:
        step_calls = {step.tool: step} if step.tool else {}
        if step.block is not None:
            step_calls = _find_unconditional_calls([*step.block.steps, *step.block.cleanup])
        if step.loop is not None:
            step_calls = {}
        if step.condition is not None and step.condition.root.data is not True:
            otherwise_calls = _find_unconditional_calls(filter(None, [step.otherwise]))
            step_calls = {name: calling_step for name, calling_step in step_calls.items() if name in otherwise_calls}
        unconditional_calls |= step_calls
    return unconditional_calls


def _derive_annotations(traits: EffectTraits, callees: Sequence[ToolMetadata]) -> dict[str, Any]:
    """Derive MCP annotations from `traits` and `callees`.

    A hint that any callee omits is omitted, unless another callee sets that hint to true.
    """
    hints = {"readOnlyHint": traits.effect == "read", "idempotentHint": traits.effect != "write"}
    mutating_callees = [callee for callee in callees if EffectTraits.CHANGES in callee.traits]
    for hint, tools in (("destructiveHint", mutating_callees), ("openWorldHint", callees)):
        hint_values = [tool.annotations.get(hint) for tool in tools]
        if True in hint_values or None not in hint_values:
            hints[hint] = True in hint_values
    return hints
