"""Metadata of the tools in a set of traces, from the catalog if there is one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from toolplait_common.json_schema.references import ReferenceResolver
from toolplait_common.json_schema.transforms import normalize_references
from toolplait_workflows.tool_metadata import EffectTraits, ToolMetadata

from toolplait.core.json_codec import encode_canonical
from toolplait.distill.key_classification import KeyClassifier
from toolplait.distill.naming import READ_NOUNS
from toolplait.distill.traces import RunTrace, TraceCall
from toolplait.engine.engine import get_runtime
from toolplait.search.tokenizer import split_words
from toolplait.search.tool_verbs import is_read_name, is_verb
from toolplait.sources.workflows.catalog_adapter import CatalogToolResolver

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine

# Verbs that start a tool's name more often as nouns.
_AMBIGUOUS_VERBS = frozenset(("issue", "order"))
# Words that suggest a side effect, as in get_next_job, which dequeues the job.
_MUTATION_TOKENS = frozenset(("lease", "lock", "new", "next", "token"))


class TraceToolResolver:
    """The tool resolver for generated workflows. A tool is a write unless there is evidence that it is a read."""

    def __init__(self, traces: Sequence[RunTrace], engine: Engine | None = None, reads: Sequence[str] = ()) -> None:
        self._entries = {} if engine is None else get_runtime(engine).catalog.entries
        self._catalog = engine and CatalogToolResolver(get_runtime(engine).catalog, self)
        calls: dict[str, list[TraceCall]] = defaultdict(list)
        for trace in traces:
            for call in trace.calls:
                calls[call.tool].append(call)
        # The tools whose effect is inferred heuristically, and whether each is a read.
        self.inferred_reads: dict[str, bool] = {}
        self._metadata = {name: self._resolve_metadata(name, tool_calls, reads) for name, tool_calls in calls.items()}
        for name in _find_non_idempotent_tools(traces, self) & self.inferred_reads.keys():
            self.inferred_reads[name], self._metadata[name] = False, ToolMetadata(name)
        self.key_classifier = KeyClassifier(traces, self._metadata.values())

    def _resolve_metadata(self, name: str, calls: list[TraceCall], reads: Sequence[str]) -> ToolMetadata:
        if self._catalog and (metadata := self._catalog.find_tool(name)):
            return metadata
        if recorded := {call.effect for call in calls} - {None}:
            is_read = recorded == {"read"}
        elif not (is_read := any(fnmatchcase(name, pattern) for pattern in reads)):
            is_read = self.inferred_reads[name] = _has_read_name(name) and not any(map(_has_mutating_method, calls))
        return ToolMetadata(name, traits=EffectTraits.from_effect("read" if is_read else "write"))

    def is_read(self, name: str) -> bool:
        return name in self._metadata and self._metadata[name].traits.effect == "read"

    def is_denied(self, name: str) -> bool:
        return name in self._entries and bool(self._entries[name].settings.deny)

    def is_secret(self, tool: str, argument: str) -> bool:
        return argument in self._metadata[tool].secret_fields

    def get_argument_schema(self, tool: str, path: Sequence[str | int]) -> dict[str, Any]:
        """Return the schema of the argument of `tool` at `path`, or an empty dict if the catalog has none."""
        schema = normalize_references(self._metadata[tool].input_schema or {})
        resolver = ReferenceResolver(schema)
        for key in path:
            subschema = schema.get("properties", {}).get(key) if isinstance(key, str) else schema.get("items")
            schema = subschema if isinstance(subschema, dict) else {}
            if isinstance(target := resolver.resolve_reference(schema), dict):
                schema = target | schema
        return schema

    def find_tool(self, name: str) -> ToolMetadata | None:
        return self._metadata.get(name)

    def list_tool_names(self) -> Iterable[str]:
        return self._metadata.keys() | self._entries.keys()

    def is_name_in_use(self, name: str, text: str) -> bool:
        """Return whether a tool named `name` exists, other than an earlier copy of the workflow `text`."""
        if name in self._metadata or name not in self._entries:
            return name in self._metadata
        return not any(
            definition.startswith(text) for definition in (self._entries[name].tool.definition or {}).values()
        )

    def is_missing(self, name: str) -> bool:
        return self._catalog is not None and name not in self._entries

    def get_unavailable_reason(self, name: str) -> None:
        return None

    def apply_settings(self, workflow: ToolMetadata) -> ToolMetadata:
        return workflow


def _has_read_name(name: str) -> bool:
    tokens = split_words(name)
    if not _MUTATION_TOKENS.isdisjoint(tokens):
        return False
    verbs = [token for token in tokens if is_verb(token) and token not in _AMBIGUOUS_VERBS]
    is_read_noun = not verbs and not READ_NOUNS.isdisjoint(tokens[-1:])
    return is_read_noun or is_read_name(tokens)


def _has_mutating_method(call: TraceCall) -> bool:
    method = call.arguments.get("method")
    return isinstance(method, str) and method.upper() in ("POST", "PUT", "PATCH", "DELETE")


def _find_non_idempotent_tools(traces: Sequence[RunTrace], tools: TraceToolResolver) -> set[str]:
    """Return the tools that returned different ids for the same arguments with no write in between."""
    tool_names = set()
    for trace in traces:
        ids: dict[tuple[str, bytes], Any] = {}
        for call in trace.calls:
            result_id = call.result.get("id") if isinstance(call.result, dict) else None
            if not tools.is_read(call.tool):
                ids = {}
            elif (
                result_id is not None
                and ids.setdefault((call.tool, encode_canonical(call.arguments)), result_id) != result_id
            ):
                tool_names.add(call.tool)
    return tool_names
