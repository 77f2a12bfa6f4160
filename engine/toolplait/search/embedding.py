"""A small ONNX sentence-embedding model, with a disk cache of its vectors."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from platformdirs import user_cache_path
from tokenizers import Tokenizer, Truncation

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import truncate_text
from toolplait.store.vector_cache import VectorCache

Vector = NDArray[np.float32]

MODEL_VARIABLE = "TOOLPLAIT_EMBEDDING_MODEL"
_DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 128


class TextEmbedder:
    """Computes and caches text embeddings. All methods block, so call them from a worker thread."""

    def __init__(self, cached_on_disk: bool) -> None:
        model = os.environ.get(MODEL_VARIABLE) or _DEFAULT_MODEL
        options = onnxruntime.SessionOptions()
        # Otherwise idle threads spin and take CPU time from tool calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            tokenizer, weights = (_resolve_model_file(model, name) for name in _FILES)
            self._tokenizer = Tokenizer.from_file(tokenizer).compile()
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # The three libraries share no narrower base class.
            raise ConfigError(
                f"search: hybrid could not load the model {model}: {truncate_text(' '.join(str(error).split()))}\n"
                f"Run once with access to huggingface.co, set {MODEL_VARIABLE} to a directory that contains "
                f"{' and '.join(_FILES)}, or use `search: keyword`."
            ) from None
        self._inputs = [model_input.name for model_input in self._session.get_inputs()]
        self._identity = f"{weights} {weights.stat().st_size} {weights.stat().st_mtime_ns} {_MAX_TOKENS}\n"
        self._cache = VectorCache(user_cache_path("toolplait") / "vectors.db" if cached_on_disk else None)

    def embed_text(self, text: str) -> Vector:
        """Return the normalized mean of the token vectors of `text`.

        Texts are not batched, since padding makes batching slower on a CPU.
        """
        sanitized = text.encode(errors="replace").decode()
        encoding = self._tokenizer.encode(sanitized, padding=None, truncation=Truncation(_MAX_TOKENS))
        features = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        feed = {name: np.array([features.get(name, encoding.type_ids)], np.int64) for name in self._inputs}
        mean = self._session.run(None, feed)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)

    def load_cached_embeddings(self, texts: Sequence[str]) -> dict[str, Vector]:
        keys = {text: self._compute_cache_key(text) for text in texts}
        vectors = self._cache.load_vectors(keys.values())
        return {text: np.frombuffer(vectors[key], np.float32) for text, key in keys.items() if key in vectors}

    def embed_and_cache_texts(self, texts: Sequence[str]) -> dict[str, Vector]:
        vectors = {text: self.embed_text(text) for text in texts}
        self._cache.save_vectors({self._compute_cache_key(text): vector.tobytes() for text, vector in vectors.items()})
        return vectors

    def _compute_cache_key(self, text: str) -> bytes:
        return sha256((self._identity + text).encode(errors="replace")).digest()


def _resolve_model_file(model: str, name: str) -> Path:
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser().absolute() / name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Once the model is cached, search makes no network request.
    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
