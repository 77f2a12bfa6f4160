"""JSON Schema validation, reference resolution and traversal."""

from typing import Any

Schema = dict[str, Any]
