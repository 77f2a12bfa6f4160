"""The semantic component of hybrid search."""

from typing import TYPE_CHECKING

import anyio
import numpy as np
from anyio.to_thread import run_sync

from toolplait.search.bm25 import ScoreArray
from toolplait.search.index import SearchIndex

if TYPE_CHECKING:
    from toolplait.search.embedding import TextEmbedder, Vector

# Embedding can be cancelled between batches.
_BATCH_SIZE = 32


class SemanticIndex:
    """The embeddings of the tools in a search index."""

    def __init__(self, cached_on_disk: bool) -> None:
        self._cached_on_disk = cached_on_disk
        self._lock = anyio.Lock()
        self._embedder: TextEmbedder | None = None
        self._vectors: dict[str, Vector] = {}
        self._prepared: tuple[SearchIndex, TextEmbedder, Vector] | None = None

    async def prepare_embeddings(self, index: SearchIndex) -> tuple[TextEmbedder, Vector]:
        """Load the model and embed the new tools of `index`. Batches that finish before a cancellation are retained."""
        async with self._lock:
            if self._prepared is None or self._prepared[0] is not index:
                embedder = self._embedder = self._embedder or await run_sync(self._load_model, abandon_on_cancel=True)
                texts = [document.embedding_text for document in index.documents]
                self._vectors |= await run_sync(embedder.load_cached_embeddings, self._filter_unembedded_texts(texts))
                missing = self._filter_unembedded_texts(texts)
                for start in range(0, len(missing), _BATCH_SIZE):
                    self._vectors |= await run_sync(
                        embedder.embed_and_cache_texts, missing[start : start + _BATCH_SIZE]
                    )
                matrix = np.array([self._vectors[text] for text in texts], np.float32)
                self._vectors = dict(zip(texts, matrix, strict=True))
                self._prepared = index, embedder, matrix
            return self._prepared[1:]

    def _load_model(self) -> TextEmbedder:
        from toolplait.search.embedding import TextEmbedder

        return TextEmbedder(self._cached_on_disk)

    def _filter_unembedded_texts(self, texts: list[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if text not in self._vectors]

    async def compute_similarity(self, index: SearchIndex, query: str) -> ScoreArray:
        """Return the cosine similarity of `query` to each document of `index`."""
        embedder, matrix = await self.prepare_embeddings(index)
        # Not `@`, whose BLAS threads would spin on every core after each query.
        scores: ScoreArray = await run_sync(lambda: np.einsum("ij,j->i", matrix, embedder.embed_text(query)))
        return scores
