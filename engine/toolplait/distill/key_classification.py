"""Distinguish keys that a tool defines, such as `owner`, from keys that may be data, such as `alice`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from toolplait_common.json_schema.traversal import walk_schema
from toolplait_workflows.tool_metadata import ToolMetadata

from toolplait.distill.naming import to_singular
from toolplait.distill.privacy import FIELD_TOKENS, MIN_EVIDENCE_COUNT
from toolplait.distill.traces import RunTrace
from toolplait.distill.value_specificity import iter_leaves
from toolplait.search.tokenizer import split_words


class KeyClassifier:
    """Classifies object keys as field names or as possible user data."""

    def __init__(self, traces: Sequence[RunTrace], tools: Iterable[ToolMetadata]) -> None:
        self._traces = traces
        names = {name for trace in traces for call in trace.calls for name in (call.tool, *call.arguments)}
        names |= {
            name
            for tool in tools
            for schema in (tool.input_schema, tool.output_schema)
            for name in _iter_property_names(schema)
        }
        self._vocabulary = {word for name in (*FIELD_TOKENS, *names) for word in _stem_name(name)}
        # Each key that a workflow could have used, and whether it is a field name.
        self.classifications: dict[str, bool] = {}

    def is_field_name(self, key: str) -> bool:
        if key not in self.classifications:
            self.classifications[key] = (
                self._vocabulary.issuperset(_stem_name(key)) or len(self._callers_by_key[key]) >= MIN_EVIDENCE_COUNT
            )
        return self.classifications[key]

    @cached_property
    def _callers_by_key(self) -> dict[str, set[str]]:
        callers = defaultdict(set)
        for trace in (trace for trace in self._traces if trace.caller):
            for key in collect_keys([[call.arguments, call.result] for call in trace.calls]):
                callers[key].add(trace.caller)
        return callers


def collect_keys(value: Any) -> set[str]:
    """Return the object keys on the path to any leaf of `value`."""
    return {key for path, _ in iter_leaves(value) for key in path if isinstance(key, str)}


def _stem_name(name: str) -> list[str]:
    return [to_singular(word.rstrip("0123456789") or word).removesuffix("s") for word in split_words(name)]


def _iter_property_names(schema: Any) -> Iterator[str]:
    for subschema in walk_schema(schema):
        if isinstance(subschema.get("properties"), dict):
            yield from subschema["properties"]
