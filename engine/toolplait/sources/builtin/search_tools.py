"""Tool search, and the builtin tools with which a model finds and calls unlisted tools."""

import logging
import math
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import anyio
from anyio.to_thread import run_sync
from toolplait_common.json_schema import Schema

from toolplait.calls.context import Context
from toolplait.calls.run import Caller
from toolplait.calls.source import PublishCallback, ToolSource
from toolplait.core.errors import ConfigError, require_extra
from toolplait.core.results import Result
from toolplait.core.tool import Tool
from toolplait.sources.builtin.search_results import describe_hits

if TYPE_CHECKING:
    from toolplait.calls.runtime import CallRuntime
    from toolplait.search.index import SearchIndex
    from toolplait.search.semantic import SemanticIndex

logger = logging.getLogger("toolplait")

SEARCH_TOOLS = "search_tools"
CALL_TOOL = "call_tool"

_DEFAULT_LIMIT = 5
_BACKGROUND_INDEX_THRESHOLD = 500
# How long a search waits for the catalog to be embedded before it falls back to keyword results.
_EMBEDDING_TIMEOUT = 10.0

_SEARCH_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "minLength": 1,
            "maxLength": 2000,
            "description": 'A few words for one job, such as "list open issues", or a tool\'s name.',
        },
        "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": _DEFAULT_LIMIT},
        "regex": {"type": "boolean", "description": 'Read the query as a regular expression, such as "^git_".'},
    },
    "required": ["query"],
}
_CALL_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's exact name."},
        "arguments": {"type": "object", "additionalProperties": True, "description": "As its input_schema says."},
    },
    "required": ["name"],
}


class SearchSource(ToolSource):
    """The source of `search_tools` and `call_tool`.

    The index is built in a thread, on first use and after catalog changes.
    """

    name = "search"

    def __init__(self, method: Literal["keyword", "hybrid"] = "keyword") -> None:
        if method not in ("keyword", "hybrid"):
            raise ConfigError(f'search is {method!r}; use "keyword" or "hybrid".')
        self._hybrid = method == "hybrid"
        if self._hybrid:
            _require_hybrid_libraries()
        self._index: SearchIndex | None = None
        self._indexed_version = -1
        self._semantic_index: SemanticIndex | None = None
        self._tools = [
            Tool(
                name=SEARCH_TOOLS,
                description="Find tools for a job. Gives the best matches, each with how to call it.",
                input_schema=_SEARCH_SCHEMA,
                handler=self._search_tools,
                effect="read",
                takes_context=True,
                builtin=True,
                source=self.name,
                origin="toolplait itself",
            ),
            Tool(
                name=CALL_TOOL,
                description=f"Call a tool that {SEARCH_TOOLS} found. Do not guess a name or its arguments.",
                input_schema=_CALL_SCHEMA,
                handler=_call_tool,
                kind="relay",
                takes_context=True,
                builtin=True,
                source=self.name,
                origin="toolplait itself",
            ),
        ]

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        self._runtime = runtime
        self._build_lock = anyio.Lock()
        publish(self._tools)

    def get_dependencies(self, name: str) -> set[str] | None:
        return None if name in (SEARCH_TOOLS, CALL_TOOL) else set()

    def prepare_index(self) -> None:
        """Build the search index of a large catalog in the background, before the model's first search."""
        catalog = self._runtime.catalog
        if self._indexed_version != catalog.version and len(catalog.tools) >= _BACKGROUND_INDEX_THRESHOLD:
            self._runtime.start_task(self._get_current_index)

    async def find_tools(self, query: str, limit: int, caller: Caller, *, regex: bool = False) -> list[Tool]:
        """Return the best matches for `query`.

        Raise `ToolError` for an invalid regex, `ConfigError` for a missing model.
        """
        return await self._query_index(query, limit, caller, regex, math.inf)

    async def _query_index(self, query: str, limit: int, caller: Caller, regex: bool, timeout: float) -> list[Tool]:
        index = await self._get_current_index()
        if regex:
            return await run_sync(index.match_regex, query, limit, caller.can_call)
        similarity = None
        if self._semantic_index is not None and index.documents and query.strip():
            with anyio.move_on_after(timeout):
                similarity = await self._semantic_index.compute_similarity(index, query)
            if similarity is None:
                logger.warning("Search uses only keywords until the catalog is embedded.")
                self._runtime.start_task(self._semantic_index.prepare_embeddings, index)
        return index.rank_tools(query, limit, caller.can_call, similarity)

    async def _get_current_index(self) -> SearchIndex:
        catalog = self._runtime.catalog
        if self._indexed_version != catalog.version:
            async with self._build_lock:
                if self._indexed_version != (version := catalog.version):
                    # A mode that has `run_code` always lists it.
                    tools = [tool for tool in catalog.tools.values() if tool.kind != "program"]
                    self._index = await run_sync(self._build_index, tools, abandon_on_cancel=True)
                    self._indexed_version = version
        assert self._index is not None
        return self._index

    def _build_index(self, tools: list[Tool]) -> SearchIndex:
        # Imported here, so that loading numpy neither slows startup nor blocks the event loop.
        from toolplait.search.index import SearchIndex
        from toolplait.search.semantic import SemanticIndex

        if self._hybrid and self._semantic_index is None:
            self._semantic_index = SemanticIndex(cached_on_disk=self._runtime.uses_disk)
        return SearchIndex(tools, self._index)

    async def _search_tools(self, arguments: dict[str, Any], call: Context) -> dict[str, Any]:
        query, limit = arguments["query"], int(arguments.get("limit", _DEFAULT_LIMIT))
        regex = arguments.get("regex", False)
        try:
            matches = await self._query_index(query, limit + regex, call.caller, regex, _EMBEDDING_TIMEOUT)
        except ConfigError as error:
            logger.warning("%s", error)
            matches = (await self._get_current_index()).rank_tools(query, limit, call.caller.can_call)
        return describe_hits(call, query, matches[:limit], has_more=len(matches) > limit)


def _require_hybrid_libraries() -> None:
    """Raise `ConfigError` if a hybrid search library is missing.

    The libraries are not imported, since that would slow every command.
    """
    if sys.version_info >= (3, 15) and find_spec("onnxruntime") is None:
        major, minor = sys.version_info[:2]
        raise ConfigError(
            f"search: hybrid needs onnxruntime, which has no build for Python {major}.{minor}. "
            'Use `search: keyword`, or install toolplait on Python 3.14: pip install ".[hybrid]" in a clone.'
        )
    with require_extra("hybrid", "search: hybrid"):
        for library in ("huggingface_hub", "onnxruntime", "tokenizers"):
            if find_spec(library) is None:
                raise ModuleNotFoundError(name=library)


async def _call_tool(arguments: dict[str, Any], call: Context) -> Result:
    return await call.call(arguments["name"], arguments.get("arguments"))
