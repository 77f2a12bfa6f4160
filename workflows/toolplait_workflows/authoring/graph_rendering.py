"""Render a workflow's dependency graph and critical path."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import networkx as nx

from toolplait_workflows.authoring.graph import BlockGraph, StepNode, build_graph
from toolplait_workflows.linking import LinkedWorkflow
from toolplait_workflows.model import WorkflowStep
from toolplait_workflows.planning import StepPlanner
from toolplait_workflows.tool_metadata import EffectTraits

_CRITICAL_COLOR = "#d9480f"
_CRITICAL_STYLE = f'color="{_CRITICAL_COLOR}", penwidth=3'
_MERMAID_DELIMITERS = {
    "read": ("(", ")"),
    "write": ("[[", "]]"),
    "idempotent": ("[[", "]]"),
    "check": ("{{", "}}"),
    "ask": ("{{", "}}"),
}


@dataclass(frozen=True, slots=True)
class GraphNode:
    """A step in the graph. `children` holds the nodes of its nested steps."""

    id: str
    path: str
    lines: list[str]
    effect: str
    children: list[GraphNode]


class WorkflowGraph:
    """The dependency graph of a workflow.

    The critical path has the most sequential call, wait and ask steps. A loop counts once.
    """

    def __init__(self, linked: LinkedWorkflow) -> None:
        self.name = linked.workflow.name
        self._planner: StepPlanner = linked.planner
        self._paths: dict[str, str] = {}
        self.edges: list[tuple[str, str, str]] = []
        self.nodes, self.critical_path, _ = self._add_block(build_graph(linked.workflow.body, linked.planner))
        self._critical_indexes = {node_id: index for index, node_id in enumerate(self.critical_path)}

    def _add_block(self, block: BlockGraph) -> tuple[list[GraphNode], list[str], float]:
        """Add `block` and return its nodes, the node IDs on its critical path, and the length of that path."""
        graph = block.dependencies
        step_entries = {node: self._add_step(node) for node in graph}
        self.edges += [(step_entries[source][0].id, step_entries[target][0].id, "") for source, target in graph.edges]
        weighted: nx.DiGraph[StepNode | str] = nx.DiGraph()
        for source, target in [*graph.edges, *(("start", node) for node in graph)]:
            weighted.add_edge(source, target, weight=step_entries[target][2])
        critical_steps = [step for step in nx.dag_longest_path(weighted) if isinstance(step, StepNode)]
        path_entries = [step_entries[step] for step in critical_steps]
        nodes, predecessors = (
            [node for node, _, _ in step_entries.values()],
            [step_entries[end][0] for end in block.exit_nodes],
        )
        for index, step in enumerate(block.cleanup_nodes):
            path_entries.append(self._add_step(step))
            self.edges += [(node.id, path_entries[-1][0].id, "" if index else "finally") for node in predecessors]
            predecessors = [path_entries[-1][0]]
            nodes += predecessors
        return (
            nodes,
            [node for _, path, _ in path_entries for node in path],
            sum(length for _, _, length in path_entries),
        )

    def _add_step(self, node: StepNode) -> tuple[GraphNode, list[str], float]:
        step, path = node.step, node.address
        node_id, traits = f"s{len(self._paths) + 1}", self._planner.get_traits(step)
        self._paths[node_id] = path
        # A value step has negligible duration, but a nonzero weight keeps it on the critical path.
        children, nested_path, length = [], [], 1.0 if step.kind in ("call", "ask", "wait") else 1e-6  # type: ignore[var-annotated]
        if node.body is not None:
            children, nested_path, length = self._add_block(node.body)
        lines = [step.name, *self._describe_step(step)]
        effect = traits.effect if EffectTraits.CALLS in traits else step.kind
        return GraphNode(node_id, path, lines, effect, children), [node_id, *nested_path], length

    def _describe_step(self, step: WorkflowStep) -> Iterator[str]:
        if step.condition is not None:
            yield f"if {_truncate_label(step.get_node('if').text.removeprefix('='))}"
        if step.loop is not None:
            concurrency = self._planner.get_concurrency(step)
            yield (
                f"for {_truncate_label(step.get_node('for').text)} "
                f"({'one by one' if concurrency == 1 else f'{concurrency} at a time'})"
            )
        if step.kind != "steps":
            repeats = "" if step.again is None else ", polled" if step.again.interval else ", paged"
            yield f"{step.tool}{repeats}" if step.tool else step.kind
        for key, nested_step in (("otherwise", step.otherwise), ("undo", step.undo)):
            if nested_step is not None:
                tools = ", ".join(
                    dict.fromkeys(descendant.tool for descendant in nested_step.iterate_steps() if descendant.tool)
                )
                yield f"{key}: {_truncate_label(tools) or nested_step.kind}"

    def _iterate_nodes(self, nodes: list[GraphNode]) -> Iterator[GraphNode]:
        for node in nodes:
            yield node
            yield from self._iterate_nodes(node.children)

    def _is_critical_edge(self, source: str, target: str) -> bool:
        return source in self._critical_indexes and target in self._critical_indexes

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "steps": [{"step": node.path, "effect": node.effect} for node in self._iterate_nodes(self.nodes)],
            "edges": [[self._paths[source], self._paths[target]] for source, target, _ in self.edges],
            "critical_path": [self._paths[node] for node in self.critical_path],
        }

    def _format_heading(self) -> str:
        return f"{self.name}; critical path: {' -> '.join(self._paths[node] for node in self.critical_path)}"

    def to_mermaid(self) -> str:
        lines = ["flowchart TD", f"  %% {self._format_heading()}", *self._render_mermaid_nodes(self.nodes, "  ")]
        for source, target, label in self.edges:
            arrow = f"-. {label} .->" if label else "==>" if self._is_critical_edge(source, target) else "-->"
            lines.append(f"  {source} {arrow} {target}")
        if self.critical_path:
            lines.append(f"  classDef critical stroke:{_CRITICAL_COLOR},stroke-width:3px")
            lines.append(f"  class {','.join(self.critical_path)} critical")
        return "\n".join(lines)

    def _render_mermaid_nodes(self, nodes: list[GraphNode], indent: str) -> Iterator[str]:
        for node in nodes:
            escaped_lines = (
                "".join(c if c.isalnum() or c in " _.,:()" else f"#{ord(c)};" for c in line) for line in node.lines
            )
            if node.children:
                yield f'{indent}subgraph {node.id}["{", ".join(escaped_lines)}"]'
                yield from self._render_mermaid_nodes(node.children, f"{indent}  ")
                yield f"{indent}end"
            else:
                left, right = _MERMAID_DELIMITERS.get(node.effect, ("[", "]"))
                yield f'{indent}{node.id}{left}"{"<br/>".join(escaped_lines)}"{right}'

    def to_dot(self) -> str:
        lines = [f'digraph "{self.name}" {{', f"  // {self._format_heading()}", "  compound=true; node [shape=box];"]
        lines += self._render_dot_nodes(self.nodes, "  ")
        nodes = {node.id: node for node in self._iterate_nodes(self.nodes)}
        for source, target, label in self.edges:
            style = [f'label="{label}", style=dashed'] * bool(label) + [_CRITICAL_STYLE] * self._is_critical_edge(
                source, target
            )
            style += [
                f"{end}=cluster_{node}" for end, node in (("ltail", source), ("lhead", target)) if nodes[node].children
            ]
            lines.append(
                f"  {_get_leaf_id(nodes[source], -1)} -> {_get_leaf_id(nodes[target], 0)} [{', '.join(style)}];"
            )
        return "\n".join([*lines, "}"])

    def _render_dot_nodes(self, nodes: list[GraphNode], indent: str) -> Iterator[str]:
        for node in nodes:
            label = "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in node.lines)
            if node.children:
                yield f'{indent}subgraph cluster_{node.id} {{ label="{label}";'
                yield from self._render_dot_nodes(node.children, f"{indent}  ")
                yield f"{indent}}}"
            else:
                style = [f'label="{label}"', *[_CRITICAL_STYLE] * (node.id in self._critical_indexes)]
                style += ["peripheries=2"] * (node.effect in ("write", "idempotent"))
                yield f"{indent}{node.id} [{', '.join(style)}];"


def _get_leaf_id(node: GraphNode, index: int) -> str:
    return _get_leaf_id(node.children[index], index) if node.children else node.id


def _truncate_label(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 50 else f"{text[:49]}…"
