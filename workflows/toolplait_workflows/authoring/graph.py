"""The dependency graph of a workflow's steps, which every renderer takes as its input."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx

from toolplait_workflows.model import StepBlock, WorkflowStep
from toolplait_workflows.planning import StepPlanner


@dataclass(frozen=True, slots=True, eq=False)
class StepNode:
    """A step, with the subgraph of its nested block and the node of its `otherwise` branch."""

    step: WorkflowStep
    address: str
    body: BlockGraph | None
    otherwise: StepNode | None


@dataclass(frozen=True, slots=True)
class BlockGraph:
    """The steps of one block."""

    # Nodes are in source order. The target of an edge waits for its source.
    dependencies: nx.DiGraph[StepNode]
    # The nodes that have no successor in `dependencies`.
    exit_nodes: list[StepNode]
    # The `finally` steps, which run sequentially after `exit_nodes`.
    cleanup_nodes: list[StepNode]


def build_graph(block: StepBlock, planner: StepPlanner, prefix: str = "") -> BlockGraph:
    """Build the graph of `block` from the stages of `planner`. `prefix` is prepended to every step address."""
    nodes = {step: _build_node(step, planner, prefix + step.name) for step in block.steps}
    dependencies: nx.DiGraph[StepNode] = nx.DiGraph()
    dependencies.add_nodes_from(nodes.values())
    exit_nodes: list[StepNode] = []
    for stage in planner.plan_stages(block):
        stage_nodes = [nodes[step] for step in stage.steps]
        for node, follower_indexes in zip(stage_nodes, stage.dependents, strict=True):
            dependencies.add_edges_from((node, stage_nodes[index]) for index in follower_indexes)
        entry_nodes = [node for node in stage_nodes if not dependencies.pred[node]]
        dependencies.add_edges_from((source, target) for source in exit_nodes for target in entry_nodes)
        exit_nodes = [node for node in stage_nodes if not dependencies.succ[node]]
    cleanup_nodes = [_build_node(step, planner, f"{prefix}finally.{step.name}") for step in block.cleanup]
    return BlockGraph(dependencies, exit_nodes, cleanup_nodes)


def _build_node(step: WorkflowStep, planner: StepPlanner, address: str) -> StepNode:
    body = None if step.block is None else build_graph(step.block, planner, f"{address}.")
    otherwise = None if step.otherwise is None else _build_node(step.otherwise, planner, f"{address}:otherwise")
    return StepNode(step, address, body, otherwise)


class FlatGraph:
    """A `BlockGraph` without nesting, keyed by step address. A block's steps follow the step that contains it."""

    def __init__(self, graph: BlockGraph) -> None:
        self.steps: dict[str, WorkflowStep] = {}
        self.dependencies: nx.DiGraph[str] = nx.DiGraph()
        self._add_block(graph, [])

    def _add_block(self, graph: BlockGraph, predecessors: Sequence[str]) -> Sequence[str]:
        """Add `graph` after the addresses `predecessors`, and return its exit addresses."""
        exits: dict[StepNode, list[str]] = {}
        for node in graph.dependencies:
            sources = [address for source in graph.dependencies.pred[node] for address in exits[source]]
            exits[node] = self._add_node(node, sources or predecessors)
        predecessors = [address for node in graph.exit_nodes for address in exits[node]] or predecessors
        for node in graph.cleanup_nodes:
            predecessors = self._add_node(node, predecessors)
        return predecessors

    def _add_node(self, node: StepNode, predecessors: Sequence[str]) -> list[str]:
        self.steps[node.address] = node.step
        self.dependencies.add_node(node.address)
        self.dependencies.add_edges_from((source, node.address) for source in predecessors)
        exits = list(self._add_block(node.body, [node.address])) if node.body else [node.address]
        return exits + (self._add_node(node.otherwise, predecessors) if node.otherwise else [])
