"""Bind an argument to the source of its recorded values. An argument with an ambiguous source becomes an input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolplait.core.json_codec import is_json_equal
from toolplait.core.redaction import REDACTED
from toolplait.distill.naming import to_singular
from toolplait.distill.privacy import (
    MIN_EVIDENCE_COUNT,
    has_only_common_tokens,
    is_distinctive_value,
    is_generic_text,
    is_public_value,
)
from toolplait.distill.trace_index import CallGroup
from toolplait.distill.trace_matching import MISSING, LoopIteration, TraceMatch, resolve_path
from toolplait.distill.value_locations import find_locations
from toolplait.distill.value_specificity import (
    ValueSpecificity,
    count_distinct_values,
    extract_tokens,
    find_token,
    get_specificity,
    is_identifier_name,
    is_record,
    iter_leaves,
    to_text,
)
from toolplait.distill.workflow_ir import (
    ArgumentPath,
    Binding,
    ComprehensionBinding,
    InputRef,
    ListBinding,
    LoopRef,
    LoopStack,
    ObjectBinding,
    PathOperation,
    StepResultRef,
    TemplateBinding,
    ValuePath,
    ValueRef,
    WorkflowIR,
    is_in_scope,
    is_nested_in,
    iter_binding_refs,
)
from toolplait.search.tokenizer import split_words

# Sources are searched for in this many calls, then verified against all calls.
_MAX_SEARCH_SAMPLES = 4
# Two locations that agree on this many distinct values are treated as aliases.
_MIN_ALIAS_VALUES = 5
_GOLDEN_RATIO = 0.618034


@dataclass(frozen=True, slots=True)
class ArgumentSample:
    """A recorded argument value, with the loop iteration that has to produce it."""

    match: TraceMatch
    iteration: LoopIteration
    call_group: CallGroup
    value: Any

    def select_child(self, key: str | int) -> ArgumentSample:
        return replace(self, value=resolve_path(self.value, (key,)))


def sample_items[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return at most `max_count` of `items`, at irregular intervals so that periodic patterns are not missed."""
    if len(items) <= max_count:
        return items
    return [items[index] for index in sorted({int(n * _GOLDEN_RATIO % 1 * len(items)) for n in range(max_count)})]


def can_embed_shared_values(matches: Iterable[TraceMatch]) -> bool:
    """Return whether values common to `matches` may be embedded in the workflow.

    Embedding requires that several callers sent the values, or that the user allows embedding.
    """
    indexed_traces = {match.indexed_trace for match in matches}
    return (
        all(indexed_trace.allow_constants for indexed_trace in indexed_traces)
        or len({indexed_trace.trace.caller for indexed_trace in indexed_traces} - {""}) >= MIN_EVIDENCE_COUNT
    )


def get_argument_name(argument: ArgumentPath) -> str:
    """Return the last string key in the path `argument`, or "item" if the path has no string key."""
    return next((key for key in reversed(argument) if isinstance(key, str)), "item")


@dataclass(frozen=True, slots=True)
class ArgumentBinder:
    """Binds the arguments of the step that follows `workflow_ir`, inside the loops of `loop_stack`."""

    workflow_ir: WorkflowIR
    loop_stack: LoopStack
    is_write: bool
    # The fraction of the samples that a source has to explain.
    min_match_ratio: float = 1
    # Inside a list comprehension, the steps of a finished loop are in scope too.
    in_comprehension: bool = False

    def bind_fields(self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath = ()) -> ObjectBinding | None:
        names = dict.fromkeys(name for sample in samples for name in sample.value)
        bindings = [
            (name, self.bind_value([sample.select_child(name) for sample in samples], (*argument_path, name)))
            for name in names
        ]
        resolved_bindings = tuple((name, binding) for name, binding in bindings if binding is not None)
        return ObjectBinding(resolved_bindings) if len(resolved_bindings) == len(bindings) else None

    def bind_value(self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath) -> Binding | None:
        """Return the binding for `samples`, or None if the value has no source and varies between loop iterations."""
        if (
            binding := self._find_source(samples, argument_path) or self._bind_composite_value(samples, argument_path)
        ) is not None:
            return binding
        first_values: dict[TraceMatch, Any] = {}
        is_invariant = all(
            is_json_equal(first_values.setdefault(sample.match, sample.value), sample.value) for sample in samples
        )
        return (
            ValueRef(InputRef(len(self.workflow_ir), argument_path))
            if is_invariant and not self.in_comprehension
            else None
        )

    def _bind_composite_value(self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath) -> Binding | None:
        """Return an object, list or string binding for `samples` if at least one component has a source, else None."""
        values = [sample.value for sample in samples]
        composite: Binding | None = None
        if all(type(value) is dict and is_record(value) for value in values):
            composite = self.bind_fields(samples, argument_path)
        elif all(type(value) is list for value in values):
            composite = self._bind_comprehension(samples, argument_path)
            if (
                composite is None
                and len({len(value) for value in values}) == 1
                and len(values[0]) <= _MAX_SEARCH_SAMPLES
            ):
                item_bindings = [
                    self.bind_value([sample.select_child(n) for sample in samples], (*argument_path, n))
                    for n in range(len(values[0]))
                ]
                composite = None if None in item_bindings else ListBinding(tuple(filter(None, item_bindings)))
        elif all(type(value) is str for value in values):
            composite = self._bind_template(samples, argument_path)
        step_index = len(self.workflow_ir)
        if not composite or not any(
            ref.origin.step != step_index or ref.loop_stack for ref in iter_binding_refs(composite)
        ):
            return None
        keys = dict(composite.entries) if isinstance(composite, ObjectBinding) else ()
        return composite if all(map(samples[0].match.indexed_trace.can_embed_key, keys)) else None

    def _iter_roots(self, sample: ArgumentSample) -> Iterator[tuple[ValueRef, Any]]:
        step_results = [
            StepResultRef(index, step.loop_stack)
            for index, step in enumerate(self.workflow_ir)
            if is_in_scope(self.workflow_ir, index, self.loop_stack)
            or (self.in_comprehension and step.loop_stack == self.loop_stack)
        ]
        value_inputs = [input_ref for input_ref in sample.match.inputs if input_ref.kind == "value"]
        roots: list[InputRef | StepResultRef | LoopRef] = [*value_inputs, *reversed(self.loop_stack), *step_results]
        for root in roots:
            if (value := sample.match.evaluate_binding(ValueRef(root), sample.iteration)) is not MISSING:
                yield ValueRef(root), value

    def _iter_locations(self, sample: ArgumentSample, target: Any) -> Iterator[ValueRef]:
        for root, value in self._iter_roots(sample):
            if not isinstance(root.root, InputRef):
                yield from find_locations(target, value, root)
            elif is_json_equal(value, target):
                yield root

    def _find_source(
        self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath, as_text: bool = False
    ) -> ValueRef | None:
        search_samples = sample_items(
            [sample for sample in samples if sample.value is not MISSING], _MAX_SEARCH_SAMPLES
        )
        candidate_refs = dict.fromkeys(
            ref for sample in search_samples for ref in self._iter_locations(sample, sample.value)
        )
        if as_text:
            candidate_refs |= {
                root: None for root, _ in self._iter_roots(search_samples[0]) if isinstance(root.root, InputRef)
            }
        samples_by_ref = {
            ref: matching_samples
            for ref in candidate_refs
            if is_nested_in(self.loop_stack, ref.loop_stack)
            and (matching_samples := self._find_matching_samples(ref, samples, as_text))
            and self._is_significant_match(ref, matching_samples, argument_path)
            and self._is_path_safe_to_embed(ref, matching_samples, argument_path)
        }
        max_count = max(map(len, samples_by_ref.values()), default=0)
        best = [ref for ref, matching_samples in samples_by_ref.items() if len(matching_samples) == max_count]
        return self._select_source(best, samples_by_ref[best[0]], argument_path) if best else None

    def _find_matching_samples(
        self, ref: ValueRef, samples: Sequence[ArgumentSample], as_text: bool
    ) -> list[ArgumentSample]:
        """Return the `samples` whose value `ref` reproduces, or an empty list if the match ratio is below
        `min_match_ratio`.
        """
        matching_samples: list[ArgumentSample] = []
        for tried, sample in enumerate(samples, 1):
            if _is_sample_reproduced(ref, sample, as_text):
                matching_samples.append(sample)
            elif (len(matching_samples) + len(samples) - tried) / len(samples) < self.min_match_ratio:
                return []
        return matching_samples

    def _is_significant_match(self, ref: ValueRef, samples: list[ArgumentSample], argument_path: ArgumentPath) -> bool:
        values = [sample.value for sample in samples if sample.value is not MISSING]
        specificity, distinct_count = (
            max(map(get_specificity, values), default=ValueSpecificity.NONE),
            count_distinct_values(values),
        )
        name_similarity = self.score_name_similarity(ref, argument_path)
        if isinstance(ref.root, InputRef):
            return (
                name_similarity == 2
                or specificity is ValueSpecificity.UNIQUE
                or distinct_count >= (2 if specificity is ValueSpecificity.WORD else MIN_EVIDENCE_COUNT)
            )
        if specificity is ValueSpecificity.NONE or not self._has_evidence_for_indexes(ref, samples):
            return False
        if all(_has_input_as_key(ref, sample) for sample in samples):
            return False
        if not ref.loop_stack and all(_is_in_task_prompt(sample) for sample in samples):
            # The value is in the task prompt, so its presence in a result does not show a data dependency.
            return False
        if any(is_distinctive_value(get_argument_name(argument_path), value) for value in values):
            return True
        if (name_similarity and is_identifier_name(get_argument_name(argument_path))) or (
            name_similarity == 2 and REDACTED in values
        ):
            return True
        return (
            distinct_count + bool(name_similarity) + (specificity is ValueSpecificity.WORD) >= MIN_EVIDENCE_COUNT
            and distinct_count > 1
        )

    def _is_path_safe_to_embed(self, ref: ValueRef, samples: list[ArgumentSample], argument_path: ArgumentPath) -> bool:
        """Return whether `ref` may be embedded in the workflow.

        Path keys and pattern labels in `ref` may be personal data.
        """
        allowed_names = (
            [get_argument_name(argument_path), self.workflow_ir[ref.origin.step].tool]
            if isinstance(ref.origin, StepResultRef)
            else []
        )
        labels = " ".join(segment.label for segment in _get_full_path(ref) if isinstance(segment, PathOperation))
        are_labels_safe = has_only_common_tokens(labels, allowed_names) or can_embed_shared_values(
            sample.match for sample in samples
        )
        return are_labels_safe and all(map(samples[0].match.indexed_trace.can_embed_key, _get_path_keys(ref)))

    def _has_evidence_for_indexes(self, ref: ValueRef, samples: list[ArgumentSample]) -> bool:
        """Return whether enough `samples` support each list index in `ref`. One trace is not sufficient."""
        for index, segment in enumerate(ref.path):
            if (
                segment == PathOperation("only")
                and not isinstance(ref.root, StepResultRef)
                and len(samples) < MIN_EVIDENCE_COUNT
            ):
                return False
            if isinstance(segment, int):
                iterations = {
                    (sample.match, sample.iteration.indexes[: len(ref.loop_stack)]): sample.iteration
                    for sample in samples
                }
                lists = [
                    match.evaluate_binding(ValueRef(ref.root, ref.path[:index]), row)
                    for (match, _), row in iterations.items()
                ]
                if count_distinct_values([items for items in lists if len(items) > 1]) < (
                    MIN_EVIDENCE_COUNT if self.is_write else 2
                ):
                    return False
        return True

    def _select_source(
        self, refs: list[ValueRef], samples: list[ArgumentSample], argument_path: ArgumentPath
    ) -> ValueRef | None:
        """Return the source among `refs`, which all contain the value, or None if the source is ambiguous."""
        refs = [ref for ref in refs if isinstance(ref.root, InputRef)] or refs
        refs = [ref for ref in refs if not is_echoed_argument(ref, samples[0])] or refs
        max_similarity = max(self.score_name_similarity(ref, argument_path) for ref in refs)
        refs = [ref for ref in refs if self.score_name_similarity(ref, argument_path) == max_similarity]
        # Different paths to one location, and fields with the same name, count as one source.
        distinct_sources = {
            (_get_path_keys(ref)[-1:] if max_similarity == 2 else (ref.origin, _get_path_keys(ref))) for ref in refs
        }
        distinct_count = not self.is_write and count_distinct_values(
            [sample.value for sample in samples if sample.value is not MISSING]
        )
        return refs[0] if len(distinct_sources) == 1 or distinct_count >= _MIN_ALIAS_VALUES else None

    def score_name_similarity(self, ref: ValueRef, argument_path: ArgumentPath) -> int:
        """Return 2 if `ref` has the argument's name, 1 if one name contains the other (`id`, `user_id`), else 0."""
        origin = ref.origin
        names = (
            _get_path_keys(ref)
            if isinstance(origin, StepResultRef)
            else (get_argument_name(origin.argument), *_get_path_keys(ref))
        )
        if not names:
            return 0
        argument_tokens, source_tokens = (
            [to_singular(word) for word in split_words(name)] for name in (get_argument_name(argument_path), names[-1])
        )
        if argument_tokens == source_tokens:
            return 2
        context_names = [*names[-2:-1], self.workflow_ir[origin.step].tool] if isinstance(origin, StepResultRef) else []
        context_tokens = {to_singular(word) for name in context_names for word in split_words(name)}
        return int(
            (argument_tokens[-1:] == source_tokens and context_tokens.issuperset(argument_tokens[:-1]))
            or source_tokens in (argument_tokens[:-1], [*argument_tokens, "id"])
        )

    def _bind_comprehension(
        self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath
    ) -> ComprehensionBinding | None:
        longest_sample = max(samples, key=lambda sample: len(sample.value))
        if len(longest_sample.value) < 2 or self.in_comprehension:
            return None
        locations = (
            ref
            for _, leaf in iter_leaves(longest_sample.value[0])
            for ref in self._iter_locations(longest_sample, leaf)
        )
        loop_stacks = [*(ref.loop_stack for ref in locations), *(step.loop_stack for step in self.workflow_ir)]
        for loop_stack in dict.fromkeys(
            loop_stack for loop_stack in loop_stacks if loop_stack and loop_stack[:-1] == self.loop_stack
        ):
            rows = [sample.match.list_iterations(loop_stack, sample.iteration) for sample in samples]
            if all(
                iterations is not None and len(iterations) == len(sample.value)
                for iterations, sample in zip(rows, samples, strict=True)
            ):
                item_samples = [
                    replace(sample, iteration=row, value=value)
                    for iterations, sample in zip(rows, samples, strict=True)
                    for row, value in zip(iterations or (), sample.value, strict=True)
                ]
                if item := replace(self, loop_stack=loop_stack, in_comprehension=True).bind_value(
                    item_samples, (*argument_path, 0)
                ):
                    return ComprehensionBinding(loop_stack[-1], item)
        return None

    def _bind_template(self, samples: Sequence[ArgumentSample], argument_path: ArgumentPath) -> TemplateBinding | None:
        """Return a string template for `samples`, or None.

        Literal segments must meet the same criteria as a constant.
        """
        literals = self._extract_literals(samples[0])
        if len(literals) < 2 or not all(literals[1:-1]) or not any(literals) or not is_generic_text("x".join(literals)):
            return None
        field_values = [_extract_field_values(literals, sample.value) for sample in samples]
        runs = {sample.match.indexed_trace for sample in samples}
        has_evidence = count_distinct_values([sample.value for sample in samples]) > 1 and len(runs) > 1
        if None in field_values or (any(character.isalpha() for character in "".join(literals)) and not has_evidence):
            return None
        if not has_only_common_tokens(" ".join(literals)) and not can_embed_shared_values(
            sample.match for sample in samples
        ):
            return None
        segments: list[str | ValueRef] = [literals[0]]
        for field_index, after in enumerate(literals[1:]):
            field_samples = [
                replace(sample, value=values[field_index])
                for sample, values in zip(samples, field_values, strict=True)
                if values
            ]
            if (source := self._find_source(field_samples, argument_path, as_text=True)) is None:
                return None
            segments += [source, after]
        return TemplateBinding(tuple(character for character in segments if character))

    def _extract_literals(self, sample: ArgumentSample) -> list[str]:
        source_texts = {to_text(leaf) for _, value in self._iter_roots(sample) for _, leaf in iter_leaves(value)}
        texts = [value for _, value in self._iter_roots(sample) if isinstance(value, str)]
        source_texts |= {
            token
            for token in extract_tokens(texts).keys() & extract_tokens(sample.value)
            if get_specificity(token) is ValueSpecificity.UNIQUE
        }
        segments = [sample.value]
        for value in sorted(
            (text for text in source_texts if text and text in sample.value), key=lambda v: (-len(v), v)
        ):
            segments = [piece for segment in segments for piece in _split_on_token(segment, value)]
        return segments


def _split_on_token(text: str, value: str) -> Iterator[str]:
    start = 0
    while (index := find_token(value, text, start)) >= 0:
        yield text[start:index]
        start = index + len(value)
    yield text[start:]


def _extract_field_values(literals: list[str], text: str) -> list[str] | None:
    if not (text.startswith(literals[0]) and text.endswith(literals[-1])):
        return None
    rest, values = text[len(literals[0]) : len(text) - len(literals[-1])], []
    for literal in literals[1:-1]:
        value, separator, rest = rest.partition(literal)
        if not separator:
            return None
        values.append(value)
    return [*values, rest]


def _is_sample_reproduced(ref: ValueRef, sample: ArgumentSample, as_text: bool) -> bool:
    value, source = (
        sample.match.evaluate_binding(ref, sample.iteration),
        sample.match.get_source_call(ref, sample.iteration),
    )
    if source is not None and (value is MISSING or not source.can_be_source_for(sample.call_group)):
        return False
    if value is MISSING and not isinstance(ref.root, InputRef):
        return False
    return is_json_equal(str(value) if as_text and type(value) is int else value, sample.value)


def _has_input_as_key(ref: ValueRef, sample: ArgumentSample) -> bool:
    """Return whether a key in `ref` equals an input value, as in `rates.EUR` after a call with EUR."""
    # Such a key is data, not a field name.
    return any(
        value in ref.path and not (value.islower() and is_public_value(get_argument_name(input_ref.argument), value))
        for input_ref, value in sample.match.inputs.items()
        if isinstance(value, str)
    )


def _is_in_task_prompt(sample: ArgumentSample) -> bool:
    return (
        get_specificity(sample.value) > ValueSpecificity.SMALL
        and find_token(to_text(sample.value), sample.match.indexed_trace.trace.task) >= 0
    )


def is_echoed_argument(ref: ValueRef, sample: ArgumentSample) -> bool:
    """Return whether the result that `ref` reads only repeats an argument of its call."""
    source = sample.match.get_source_call(ref, sample.iteration)
    return source is not None and any(is_json_equal(leaf, sample.value) for _, leaf in iter_leaves(source.arguments))


def _get_full_path(ref: ValueRef) -> ValuePath:
    return (*(_get_full_path(ref.root.iterable) if isinstance(ref.root, LoopRef) else ()), *ref.path)


def _get_path_keys(ref: ValueRef) -> tuple[str, ...]:
    return tuple(segment for segment in _get_full_path(ref) if isinstance(segment, str))
