"""Models that are implemented in a layer above the agent, which therefore cannot import them."""

from collections.abc import Callable
from typing import Any

# By model name: a function from an `Engine` to a `Model`.
MODEL_FACTORIES: dict[str, Callable[[Any], Any]] = {}
