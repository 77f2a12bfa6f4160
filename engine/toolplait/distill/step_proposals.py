"""Propose the next step for a tool: one call, or one call per item of a list."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from toolplait.distill.binding import (
    ArgumentBinder,
    ArgumentSample,
    get_argument_name,
    is_echoed_argument,
    sample_items,
)
from toolplait.distill.trace_index import CallGroup
from toolplait.distill.trace_matching import MISSING, LoopIteration, TraceMatch, resolve_path
from toolplait.distill.value_locations import find_locations
from toolplait.distill.value_specificity import (
    ValueSpecificity,
    extract_tokens,
    get_specificity,
    is_identifier_name,
    iter_leaves,
    to_text,
)
from toolplait.distill.workflow_ir import (
    ArgumentPath,
    IRStep,
    LoopStack,
    StepResultRef,
    ValueRef,
    WorkflowIR,
    is_in_scope,
    is_nested_in,
    iter_refs_with_paths,
)

_MAX_SEARCH_SAMPLES = 6
_MAX_ANCHORS = 24
# A read is made for all items of a list if the runs made it for at least this fraction of them.
MIN_READ_RATIO = 1 / 3


@dataclass(frozen=True, slots=True)
class LoopAnchor:
    """An argument whose value appears to come from a result location, used to map each call to a loop iteration."""

    argument: ArgumentPath
    source: ValueRef


@dataclass(frozen=True, slots=True)
class StepProposal:
    """A proposed step, with the recorded calls that it explains."""

    step: IRStep
    samples: list[ArgumentSample]
    anchor: LoopAnchor | None = None
    # The number of iterations for which the runs made no call.
    skipped_count: int = 0


def propose_single_call(
    workflow_ir: WorkflowIR, calls: Sequence[tuple[TraceMatch, CallGroup]], is_write: bool, min_match_ratio: float = 1
) -> StepProposal:
    """Return a proposal that explains `calls` with one call outside any loop."""
    samples = [ArgumentSample(match, LoopIteration(), call_group, call_group.arguments) for match, call_group in calls]
    arguments = ArgumentBinder(workflow_ir, (), is_write, min_match_ratio).bind_fields(samples)
    assert arguments is not None
    return StepProposal(IRStep(calls[0][1].tool, arguments), samples)


def find_anchors(workflow_ir: WorkflowIR, calls: Sequence[tuple[TraceMatch, CallGroup]]) -> list[LoopAnchor]:
    """Return the anchors that link an argument of `calls` to an earlier result."""
    unique_anchors: dict[LoopAnchor, None] = {}
    for match, call_group in sample_items(calls, _MAX_SEARCH_SAMPLES):
        for argument, leaf in islice(iter_leaves(call_group.arguments), _MAX_ANCHORS):
            sources = list(_iter_sources(workflow_ir, match, leaf))
            if not sources and isinstance(leaf, str):
                candidate_tokens = islice(
                    (
                        token
                        for token in extract_tokens(leaf)
                        if get_specificity(token) > ValueSpecificity.WORD or "/" in leaf
                    ),
                    8,
                )
                sources = [
                    ref
                    for token in candidate_tokens
                    for ref in _iter_sources(workflow_ir, match, token)
                    if ref.loop_stack
                ]
            unique_anchors |= {LoopAnchor(argument, source): None for source in sources}
    return list(unique_anchors)[:_MAX_ANCHORS]


def _iter_sources(workflow_ir: WorkflowIR, match: TraceMatch, target: Any) -> Iterator[ValueRef]:
    for index, step in enumerate(workflow_ir):
        if is_in_scope(workflow_ir, index, step.loop_stack):
            locations = (
                find_locations(target, call_group.value, ValueRef(StepResultRef(index, step.loop_stack)))
                for call_group in match.step_calls[index].values()
            )
            yield from next(filter(None, locations), ())
    for loop in workflow_ir[-1].loop_stack if workflow_ir else ():
        for iteration in (
            match.list_iterations(loop.loop_stack) or () if not isinstance(loop.iterable.origin, StepResultRef) else ()
        ):
            if item_locations := find_locations(target, iteration.items[-1], ValueRef(loop)):
                yield from item_locations
                break


def propose_loops(
    workflow_ir: WorkflowIR, calls: Sequence[tuple[TraceMatch, CallGroup]], is_write: bool, min_match_ratio: float = 1
) -> list[StepProposal]:
    """Return the loop proposals that explain the first of `calls` in at least one match, the best first."""
    proposals = []
    for anchor in find_anchors(workflow_ir, calls):
        if anchor.source.loop_stack:
            paired = [pair_calls_with_iterations(match, call_group.tool, anchor) for match, call_group in calls]
            samples = [sample for paired_samples, _ in paired for sample in paired_samples]
            skipped = sum(skipped for paired_samples, skipped in paired if paired_samples)
            if proposal := _propose_loop(workflow_ir, anchor.source.loop_stack, samples, is_write, min_match_ratio):
                proposals.append(replace(proposal, anchor=anchor, skipped_count=skipped))
    last_loop_stack = workflow_ir[-1].loop_stack if workflow_ir else ()
    if last_loop_stack and (
        proposal := _propose_loop(
            workflow_ir, last_loop_stack, _pair_interleaved_calls(last_loop_stack, calls), is_write, min_match_ratio
        )
    ):
        proposals.append(proposal)
    # Among the anchors of one loop, prefer an id, since a caller can select items by it.
    proposals.sort(
        key=lambda candidate: (
            not (candidate.anchor and is_identifier_name(get_argument_name(candidate.anchor.argument)))
        )
    )
    return sorted(proposals, key=lambda candidate: rank_proposal(workflow_ir, candidate), reverse=True)


def rank_proposal(workflow_ir: WorkflowIR, proposal: StepProposal) -> tuple[int, ...]:
    """Return the sort key of `proposal`. A higher key is better."""
    step, first = proposal.step, proposal.samples[0]
    non_echo_count = sum(
        not is_echoed_argument(ref, replace(first, value=resolve_path(first.value, path)))
        for path, ref in iter_refs_with_paths(step.arguments)
        if path
    )
    binder = ArgumentBinder(workflow_ir, step.loop_stack, False)
    name_similarity = sum(
        binder.score_name_similarity(ref, path)
        for path, ref in iter_refs_with_paths(step.arguments)
        if path and ref.loop_stack
    )
    is_existing_loop = any(is_nested_in(earlier.loop_stack, step.loop_stack) for earlier in workflow_ir)
    return (
        len(proposal.samples),
        -proposal.skipped_count,
        -len(step.list_inputs()),
        non_echo_count,
        is_existing_loop,
        name_similarity,
        -len(step.loop_stack),
    )


def _propose_loop(
    workflow_ir: WorkflowIR,
    loop_stack: LoopStack,
    samples: list[ArgumentSample],
    is_write: bool,
    min_match_ratio: float,
) -> StepProposal | None:
    arguments = (
        ArgumentBinder(workflow_ir, loop_stack, is_write, min_match_ratio).bind_fields(samples) if samples else None
    )
    return (
        None if arguments is None else StepProposal(IRStep(samples[0].call_group.tool, arguments, loop_stack), samples)
    )


def pair_calls_with_iterations(match: TraceMatch, tool: str, anchor: LoopAnchor) -> tuple[list[ArgumentSample], int]:
    """Return the calls that `anchor` maps to an iteration, and the number of distinct values without a call."""
    pending: dict[str, deque[LoopIteration]] = defaultdict(deque)
    iterations = match.list_iterations(anchor.source.loop_stack) or []
    for iteration in iterations:
        if (value := match.evaluate_binding(anchor.source, iteration)) is not MISSING:
            pending[to_text(value)].append(iteration)
    samples, matched_tokens = [], set()
    # Bounded, so that a long trace is not scanned in full from each of its calls.
    for call_group in islice(match.iter_pending_calls(tool), 2 * len(iterations) + 4):
        if (argument_value := resolve_path(call_group.arguments, anchor.argument)) is not MISSING:
            candidate_tokens = (
                [to_text(argument_value)] if to_text(argument_value) in pending else extract_tokens(argument_value)
            )
            if (token := next((token for token in candidate_tokens if pending.get(token)), None)) is not None:
                samples.append(ArgumentSample(match, pending[token].popleft(), call_group, call_group.arguments))
                matched_tokens.add(token)
    return samples, len(pending) - len(matched_tokens)


def _pair_interleaved_calls(
    loop_stack: LoopStack, calls: Sequence[tuple[TraceMatch, CallGroup]]
) -> list[ArgumentSample]:
    """Return samples for `calls` that alternate with those of the last step, such as a commit after each edit."""
    samples = []
    for match, first in calls:
        previous_calls = sorted(match.step_calls[-1].items(), key=lambda entry: entry[1].position)
        call_groups = list(islice(match.iter_pending_calls(first.tool), len(previous_calls)))
        order = [
            position
            for (_, previous), current in zip(previous_calls, call_groups, strict=False)
            for position in (previous.position, current.position)
        ]
        if len(call_groups) < len(previous_calls) or order != sorted(order):
            return []
        iterations = {iteration.indexes: iteration for iteration in match.list_iterations(loop_stack) or ()}
        samples += [
            ArgumentSample(match, iterations[indexes], call_group, call_group.arguments)
            for (indexes, _), call_group in zip(previous_calls, call_groups, strict=True)
        ]
    return samples if len(samples) > len(calls) else []
