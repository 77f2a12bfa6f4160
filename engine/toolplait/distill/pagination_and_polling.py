"""Infer pagination and polling rules from consecutive calls to a tool.

Each rule is a pair of workflow expressions, evaluated on the recorded results by the workflow expression compiler.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from toolplait_workflows.expressions import compile_expression

from toolplait.core.json_codec import encode_canonical, is_json_equal
from toolplait.distill.key_classification import collect_keys
from toolplait.distill.privacy import is_public_value, is_setting_value
from toolplait.distill.traces import RunTrace, TraceCall
from toolplait.distill.value_specificity import ValueSpecificity, get_specificity, has_field_name_format, to_text
from toolplait.distill.yaml_emitter import format_access
from toolplait.search.tokenizer import split_words

_MAX_SAMPLES = 20
_OFFSET_TOKENS = frozenset(("offset", "skip", "start", "from"))
_CURSOR_TOKENS = frozenset(("after", "before", "continuation", "cursor", "marker", "next", "page", "since", "token"))
_STATE_TOKENS = frozenset(("phase", "stage", "state", "status"))
_HAS_MORE_TOKENS = frozenset(("cursor", "more", "next"))
# In a condition, the number of items that the first call asked for.
PAGE_SIZE = "PAGE_SIZE"


@dataclass(frozen=True, slots=True)
class RepeatRule:
    """A pagination or polling rule, as workflow expressions."""

    condition: str
    # The pagination argument, and the expression for its next value. Both are None for polling.
    argument: str | None = None
    next_expression: str | None = None
    keep_expression: str | None = None
    # The argument that has the page size.
    size_argument: str | None = None

    def should_continue(self, first: dict[str, Any], results: list[Any]) -> bool:
        return _evaluate_expression(self.condition, results, first.get(self.size_argument or "")) is True

    def build_next_arguments(self, first: dict[str, Any], results: list[Any]) -> dict[str, Any]:
        return (
            first
            if self.argument is None
            else first | {self.argument: _evaluate_expression(self.next_expression or "", results)}
        )

    def combine_results(self, results: list[Any]) -> Any:
        return (
            results[-1] if self.argument is None else _evaluate_expression(self.keep_expression or "results", results)
        )


@lru_cache(maxsize=1024)
def _compile_cached_expression(source: str) -> Callable[..., Any]:
    return compile_expression(source, ("result", "results", PAGE_SIZE))


def _evaluate_expression(source: str, results: list[Any], size: Any = None) -> Any:
    try:
        return _compile_cached_expression(source)(result=results[-1], results=results, **{PAGE_SIZE: size})
    except ValueError:
        return None


def infer_repeat_rules(
    traces: Sequence[RunTrace], is_read: Callable[[str], bool], can_embed_key: Callable[[str], bool]
) -> dict[str, RepeatRule]:
    """Return the pagination or polling rules inferred from `traces`, keyed by tool name."""
    chains: dict[tuple[str, str | None], list[list[TraceCall]]] = defaultdict(list)
    for read_segment in (read_segment for trace in traces for read_segment in _iter_read_segments(trace, is_read)):
        for tool, calls in read_segment.items():
            for argument in [
                None,
                *{name: None for call in calls for name in call.arguments if _is_pagination_argument(name)},
            ]:
                chains[tool, argument] += _group_call_chains(calls, argument)
    rules: dict[str, RepeatRule] = {}
    for (tool, argument), tool_chains in sorted(chains.items(), key=lambda entry: entry[0][1] is None):
        sorted_chains = sorted(tool_chains, key=len, reverse=True)
        sample = sorted_chains[:_MAX_SAMPLES] + sorted_chains[_MAX_SAMPLES:][-_MAX_SAMPLES:]
        if tool in rules or len(sorted_chains[0]) < 2:
            continue
        rule = _infer_polling_rule(sample) if argument is None else _infer_pagination_rule(argument, sample)
        if rule and all(map(can_embed_key, _iter_referenced_keys(rule, sample[0]))):
            rules[tool] = rule
    return rules


def _iter_referenced_keys(rule: RepeatRule, chain: list[TraceCall]) -> Iterator[str]:
    code = f"{rule.condition} {rule.next_expression} {rule.keep_expression}"
    for key in collect_keys([call.result for call in chain]):
        if re.search(rf"\.{re.escape(key)}\b", code) or json.dumps(key) in code:
            yield key


def has_pagination_fields(result: Any) -> bool:
    """Return whether `result` has a list and a field that indicates further pages."""
    fields = list(_iter_fields(result))
    has_more_field = any(not _HAS_MORE_TOKENS.isdisjoint(split_words(path[-1])) for path, _ in fields if path)
    return has_more_field and any(type(value) is list for _, value in fields)


def _is_pagination_argument(argument: str) -> bool:
    return not (_CURSOR_TOKENS | _OFFSET_TOKENS).isdisjoint(split_words(argument))


def _iter_read_segments(trace: RunTrace, is_read: Callable[[str], bool]) -> Iterator[dict[str, list[TraceCall]]]:
    """Yield the successful reads between consecutive writes of `trace`, grouped by tool."""
    read_segment: dict[str, list[TraceCall]] = defaultdict(list)
    for call in trace.calls:
        if not is_read(call.tool):
            yield read_segment
            read_segment = defaultdict(list)
        elif call.error is None:
            read_segment[call.tool].append(call)
    yield read_segment


def _group_call_chains(calls: list[TraceCall], argument: str | None) -> list[list[TraceCall]]:
    """Group the `calls` that differ only in `argument`."""
    chains: dict[bytes, list[TraceCall]] = defaultdict(list)
    for call in calls:
        chain = chains[encode_canonical({name: value for name, value in call.arguments.items() if name != argument})]
        if argument is None or not chain or chain[-1].arguments != call.arguments:
            chain.append(call)
    return list(chains.values())


def _iter_fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield `(path, value)` for the scalars and lists in `value`, without descending into lists."""
    if not isinstance(value, dict):
        yield path, value
    elif len(path) < 3:
        for key in filter(has_field_name_format, value):
            yield from _iter_fields(value[key], (*path, key))


def _infer_pagination_rule(argument: str, chains: list[list[TraceCall]]) -> RepeatRule | None:
    first = chains[0][0]
    lists = Counter(
        path for call in chains[0] for path, value in _iter_fields(call.result) if type(value) is list and value
    )
    items = next(iter(lists)) if len(lists) == 1 else None
    count = items is not None and _evaluate_expression(f"len({format_access('result', items)})", [first.result])
    size = next(
        (name for name, value in first.arguments.items() if name != argument and is_json_equal(value, count)), None
    )
    for next_expression, conditions in _generate_next_page_expressions(argument, first, items):
        is_predictive = all(_can_predict_next_argument(next_expression, argument, chain) for chain in chains)
        if is_predictive and (
            condition := _select_condition([*conditions, *_generate_conditions(first, items)], chains, size)
        ):
            keep_expression = (
                None if items is None else f"[item for page in results for item in {format_access('page', items)}]"
            )
            return RepeatRule(condition, argument, next_expression, keep_expression, size)
    return None


def _can_predict_next_argument(next_expression: str, argument: str, chain: list[TraceCall]) -> bool:
    results = []
    for call, after in pairwise(chain):
        results.append(call.result)
        value = _evaluate_expression(next_expression, results)
        if value is None or not is_json_equal(value, after.arguments.get(argument)):
            return False
    return True


def _generate_next_page_expressions(
    argument: str, first: TraceCall, items: tuple[str, ...] | None
) -> Iterator[tuple[str, list[str]]]:
    """Yield expressions for `argument` of the next page, each with its candidate continuation conditions."""
    fields = [(path, value) for path, value in _iter_fields(first.result) if path and type(value) in (str, int)]
    for path, _ in sorted(fields, key=lambda field: "next" not in "".join(field[0]).lower()):
        cursor, optional_cursor = format_access("result", path), f"dig(result, {', '.join(map(json.dumps, path))})"
        yield (
            cursor,
            [f"{cursor} is not None", f"{optional_cursor} is not None", f'{cursor} != ""', f"bool({optional_cursor})"],
        )
    if isinstance(first.result, str):
        for label in dict.fromkeys(re.findall(r"(?i)\b(?:[a-z]+[ _])?(?:cursor|token|page)[:=] ?", first.result)):
            pattern = f'r"{label}([\\w=+/-]+)"'
            yield f"extract({pattern}, result)", [f"matches({pattern}, result)"]
    tokens, start = split_words(argument), first.arguments.get(argument)
    totals = [format_access("result", path) for path, value in fields if type(value) is int]
    if "page" in tokens:
        for step in (" + 1", "") if start is None else (" + 1",) if start == 1 else ("",):
            yield f"len(results){step}", [f"len(results) < {total}" for total in totals if "page" in total.lower()]
    if items is not None:
        if not _OFFSET_TOKENS.isdisjoint(tokens):
            yield f"sum(len({format_access('page', items)}) for page in results)", []
        last = _evaluate_expression(f"{format_access('result', items)}[-1]", [first.result])
        for path, _ in _iter_fields(last):
            yield format_access("result", (*items, -1, *path)), []


def _generate_conditions(first: TraceCall, items: tuple[str, ...] | None) -> Iterator[str]:
    fields = list(_iter_fields(first.result))
    for path, value in fields:
        if isinstance(value, bool):
            yield f"{'' if value else 'not '}{format_access('result', path)}"
    if items is not None:
        for path, value in fields:
            if type(value) is int and re.search("total|count", "".join(path), re.I):
                yield f"sum(len({format_access('page', items)}) for page in results) < {format_access('result', path)}"
        size = f"len({format_access('result', items)})"
        yield f"{size} > 0"
        # A page that is shorter than the first one is the last.
        yield f"{size} == {PAGE_SIZE}"
        yield f"0 < {size} == len({format_access('results[0]', items)})"


def _select_condition(candidates: list[str], chains: list[list[TraceCall]], size: str | None = None) -> str | None:
    """Return the condition in `candidates` that is true wherever a chain continued and false at the most chain ends.

    Return None if no condition qualifies. A run may stop before the last page.
    """

    def count_terminations(condition: str) -> int:
        termination_count = 0
        for chain in chains:
            results = []
            for call in chain:
                results.append(call.result)
                should_continue = _evaluate_expression(condition, results, chain[0].arguments.get(size or ""))
                if should_continue is None or (should_continue is not True and call is not chain[-1]):
                    return 0
            termination_count += should_continue is False
        return termination_count

    best = max(candidates, key=count_terminations, default=None)
    return best if best and count_terminations(best) else None


def _is_state_value(field: str, value: str) -> bool:
    return is_public_value(field, value) or (
        is_setting_value(field, value) and not _STATE_TOKENS.isdisjoint(split_words(field))
    )


def _infer_polling_rule(chains: list[list[TraceCall]]) -> RepeatRule | None:
    repeated = [chain for chain in chains if len(chain) > 1]
    for path, value in _iter_fields(repeated[0][0].result):
        field = format_access("result", path)
        pending_states = [_evaluate_expression(field, [call.result]) for chain in repeated for call in chain[:-1]]
        if isinstance(value, bool):
            condition = f"{'' if value else 'not '}{field}"
        elif all(
            get_specificity(state) is ValueSpecificity.WORD and _is_state_value("".join(path[-1:]), state)
            for state in pending_states
        ):
            states = list(dict.fromkeys(map(to_text, pending_states)))
            condition = f"{field} in {json.dumps(states)}" if states[1:] else f"{field} == {json.dumps(states[0])}"
        else:
            continue
        if _select_condition([condition], chains) and not any(
            _evaluate_expression(condition, [repeated_chain[-1].result]) for repeated_chain in repeated
        ):
            return RepeatRule(condition)
    return None
