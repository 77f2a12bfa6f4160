"""Stage 4: the read cache."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachetools import TLRUCache

from toolplait.core.json_codec import decode, encode, encode_canonical
from toolplait.core.results import Result

if TYPE_CHECKING:
    from toolplait.calls.context import Context

type CacheKey = tuple[object, ...]
# Approximate bytes that a cache entry uses in addition to its payload.
_ENTRY_OVERHEAD_BYTES = 500


@dataclass(frozen=True, slots=True)
class _CacheEntry:
    """An encoded result with its time to live and size in bytes."""

    json: bytes
    blocks: bytes
    ttl_seconds: float
    size: int


class ReadCache:
    """A cache of read results. Keys include the source's write count, so a write invalidates all earlier entries."""

    def __init__(self, size: int) -> None:
        self._entries: TLRUCache[CacheKey, _CacheEntry] = TLRUCache(
            size,
            lambda _, cache_entry, now: now + cache_entry.ttl_seconds,
            time.monotonic,
            lambda cache_entry: cache_entry.size,
        )
        self._write_counts: Counter[str | None] = Counter()

    def invalidate_source(self, source: str) -> None:
        self._write_counts[source] += 1
        self._write_counts[None] += 1

    def get_result(self, call: Context) -> Result | None:
        entry = call.entry
        # A composite may read from any source.
        write_count = self._write_counts[None if entry.is_composite else entry.tool.source]
        call.cache_key = (entry, call.caller, write_count, encode_canonical(call.arguments))
        is_polling = call.fresh or any(ancestor.fresh for ancestor in call.iter_ancestors())
        if is_polling or (cache_entry := self._entries.get(call.cache_key)) is None:
            return None
        call.cached = True
        return Result(call.run_id, json=cache_entry.json, content_blocks=decode(cache_entry.blocks))

    def store_result(self, call: Context, result: Result) -> None:
        if result.error is not None or call.writes or call.run.interceptor is not None:
            return
        blocks = encode(result.content_blocks)
        size = len(result.json) + len(blocks) + len(encode_canonical(call.arguments)) + _ENTRY_OVERHEAD_BYTES
        if size <= self._entries.maxsize:
            self._entries[call.cache_key] = _CacheEntry(result.json, blocks, call.entry.cache_seconds or 0, size)
