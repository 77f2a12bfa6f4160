"""Which parts of a write's result are secret. It is stored with the write, because settling has no tool catalog."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from toolplait.core.redaction import SecretTracker
from toolplait.core.secret_fields import find_secret_fields
from toolplait.core.tool import Tool
from toolplait.store.protocols import ToolEntry

# Followed by a step path, it is the key of a saved value.
RESULT_SECRETS_PREFIX = "result_secrets "


def describe_result_secrets(entry: ToolEntry) -> dict[str, Any] | None:
    """Return the value to save for a write of `entry`, or None if its result has no declared secret."""
    is_secret = _has_secret_result(entry.tool)
    if not is_secret and not entry.secret_fields:
        return None
    return {"fields": sorted(entry.secret_fields), "is_secret": is_secret}


def register_result_secrets(secrets: SecretTracker, saved_values: Mapping[str, Any], step: str, result: Any) -> None:
    """Add to `secrets` the parts of `result` that the call at `step`, or a write nested in it, declared secret."""
    secrets.register_values(result, frozenset(secrets.fields))
    for key, description in saved_values.items():
        if f"{key}/".startswith(f"{RESULT_SECRETS_PREFIX}{step}/"):
            secrets.register_values(result, frozenset(description["fields"]), description["is_secret"])


@lru_cache(maxsize=1024)
def _has_secret_result(tool: Tool) -> bool:
    """Return whether the output schema of `tool` marks the result itself as secret, as `SecretStr` does."""
    schema = tool.output_schema or {}
    # The empty property name stands for the result. The definitions stay at the root, where references point.
    definitions = {keyword: schema[keyword] for keyword in ("$defs", "definitions") if keyword in schema}
    return "" in find_secret_fields({**definitions, "properties": {"": schema}})
