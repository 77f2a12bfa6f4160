"""The graph of a workflow run: its steps in the planner's dependency order, each with its status."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import networkx as nx
from toolplait_workflows.authoring.graph import FlatGraph, build_graph
from toolplait_workflows.model import Workflow, WorkflowStep
from toolplait_workflows.parsing.workflow import parse_workflow
from toolplait_workflows.planning import StepPlanner
from toolplait_workflows.tool_metadata import Effect, EffectTraits, ToolMetadata

from toolplait.core.errors import ErrorDetails
from toolplait.core.json_codec import truncate_text
from toolplait.store.records import CallRecord
from toolplait.store.step_outcomes import StepOutcomes, strip_iteration_indexes

MAX_STEPS = 200
NODE_WIDTH, NODE_HEIGHT = 200, 50
_COLUMN_SPACING, _ROW_SPACING, _MARGIN = 216, 76, 16


@dataclass(frozen=True, slots=True)
class GraphNode:
    """One step of a run graph, with its status and position."""

    name: str
    caption: str
    status: str
    call_count: int
    # The step of the call that the node links to, if it made a call.
    step: str | None
    x: float
    y: float


@dataclass(frozen=True, slots=True)
class RunGraph:
    """The nodes, SVG edge paths and size of a run graph."""

    nodes: list[GraphNode]
    edges: list[str]
    width: float
    height: float


@lru_cache(maxsize=64)
def _parse_cached_workflow(file: str, text: str) -> Workflow:
    return parse_workflow(text, file)


def build_run_graph(
    definition: Mapping[str, str], call: CallRecord, outcomes: StepOutcomes, effects: Mapping[str, Effect], live: bool
) -> RunGraph | None:
    """Return the graph of the workflow `call`, or None if it has more than `MAX_STEPS` steps."""
    workflows = [_parse_cached_workflow(file, text) for file, text in definition.items()]
    workflow = next((candidate for candidate in workflows if candidate.name == call.tool), None)
    if workflow is None or sum(1 for _ in workflow.body.iterate_steps()) > MAX_STEPS:
        return None
    planner = StepPlanner(lambda name: ToolMetadata(name, traits=EffectTraits.from_effect(effects.get(name, "write"))))
    plan = FlatGraph(build_graph(workflow.body, planner))
    order = nx.transitive_reduction(plan.dependencies)
    positions = _compute_layout(order, list(plan.steps))
    failed_step = ErrorDetails.from_json(call.error_details).failed_step
    failed_address = failed_step and strip_iteration_indexes(failed_step)
    cleanup = {address for address in plan.steps if "finally" in address.split(".")}
    nodes = []
    for address, step in plan.steps.items():
        counts = outcomes.counts.get(address, Counter())
        status = max(counts, key=_get_severity, default=None)
        example = outcomes.examples.get((address, status or ""))
        if status is None:
            descendants = nx.descendants(order, address) - cleanup
            reached = (
                call.status == "ok" or failed_address in descendants or not descendants.isdisjoint(outcomes.counts)
            )
            status = _infer_status(step, address, outcomes, reached)
            status = call.status if address == failed_address else status
        elif status == "ok" and "ok" in outcomes.counts.get(f"{address}:undo", ()):
            status = "undone"
        status = "interrupted" if status == "running" and not live else status
        name = truncate_text(address.rpartition(".")[2].replace(":", ", "), 20)
        nodes.append(
            GraphNode(
                name, truncate_text(_format_caption(step), 27), status, counts.total(), example, *positions[address]
            )
        )
    edges = [_build_edge_path(positions[source], positions[target]) for source, target in order.edges]
    width = max((node.x for node in nodes), default=0) + NODE_WIDTH + _MARGIN
    return RunGraph(nodes, edges, width, max((node.y for node in nodes), default=0) + NODE_HEIGHT + 4)


def _get_severity(status: str) -> int:
    return {"ok": 0, "cancelled": 1, "running": 2, "approval_required": 4, "outcome_unknown": 5}.get(status, 3)


def _infer_status(step: WorkflowStep, address: str, outcomes: StepOutcomes, reached: bool) -> str:
    """Infer the status of `step`, which has no calls, from adjacent steps, because the journal records only calls."""
    if nested_statuses := [
        status
        for nested_address, counts in outcomes.counts.items()
        if nested_address.startswith(f"{address}.")
        for status in counts
    ]:
        return max(nested_statuses, key=_get_severity)
    if not reached:
        return "not_run"
    return "skipped" if any(nested_step.kind in ("call", "ask") for nested_step in step.iterate_steps()) else "passed"


def _format_caption(step: WorkflowStep) -> str:
    modifiers = [
        keyword for keyword, clause in (("if", step.condition), ("for", step.loop), ("again", step.again)) if clause
    ]
    return " · ".join([*modifiers, step.tool or step.kind])


def _compute_layout(order: nx.DiGraph[str], source_order: list[str]) -> dict[str, tuple[float, float]]:
    layers = [sorted(layer, key=source_order.index) for layer in nx.topological_generations(order)]
    max_layer_size = max(map(len, layers), default=0)
    return {
        address: (_MARGIN + (index + (max_layer_size - len(layer)) / 2) * _COLUMN_SPACING, 4 + row * _ROW_SPACING)
        for row, layer in enumerate(layers)
        for index, address in enumerate(layer)
    }


def _build_edge_path(source: tuple[float, float], target: tuple[float, float]) -> str:
    """Return the SVG path from `source` to `target`.

    An edge that spans rows is routed through the gap between columns.
    """
    points = [(source[0] + NODE_WIDTH / 2, source[1] + NODE_HEIGHT), (target[0] + NODE_WIDTH / 2, target[1] - 1)]
    if target[1] - source[1] > _ROW_SPACING:
        side = source[0] + (NODE_WIDTH + 8 if source[0] >= target[0] else -8)
        points[1:1] = [(side, source[1] + _ROW_SPACING), (side, target[1] - _ROW_SPACING + NODE_HEIGHT)]
    curves = (f"C{x:g} {(y + v) / 2:g} {u:g} {(y + v) / 2:g} {u:g} {v:g}" for (x, y), (u, v) in pairwise(points))
    return f"M{points[0][0]:g} {points[0][1]:g}{''.join(curves)}"
