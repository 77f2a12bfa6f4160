"""Arguments that were decoded from a tool's text and are passed to a string parameter."""

from typing import Any

import jsonschema_rs
from toolplait_sandbox.interface import SOURCE_TEXT_KEY
from toolplait_workflows.language.decoded import DECODED_TYPES, attach_source_text, restore_source_text

from toolplait.core.json_codec import decode


def contains_decoded_value(value: Any) -> bool:
    """Return whether `value` contains a value that was decoded from a tool's text."""
    if type(value) is dict or type(value) is list:
        return any(map(contains_decoded_value, value.values() if type(value) is dict else value))
    return type(value) in DECODED_TYPES


def restore_string_arguments(arguments: Any, json_arguments: Any, validator: jsonschema_rs.Validator) -> None:
    """In `json_arguments`, a copy of `arguments`, restore the source text wherever the schema requires a string."""
    errors = list(validator.iter_errors(json_arguments))
    while errors:
        error = errors.pop()
        errors += [nested_error for branch in getattr(error.kind, "context", ()) for nested_error in branch]
        if not error.instance_path or "string" not in getattr(error.kind, "types", ()):
            continue
        original, parent = arguments, json_arguments
        *parent_path, key = error.instance_path
        try:
            for segment in parent_path:
                original, parent = original[segment], parent[segment]
            if type(text := restore_source_text(original[key])) is str:
                parent[key] = text
        except LookupError, TypeError:
            continue


def decode_marked_values(value: Any) -> Any:
    """Rebuild the decoded values in a program's arguments, which the sandbox sends as their source text."""
    if type(value) is list:
        return [decode_marked_values(item) for item in value]
    if type(value) is not dict:
        return value
    if type(text := value.get(SOURCE_TEXT_KEY)) is str:
        return attach_source_text(decode(text), text)
    return {key: decode_marked_values(item) for key, item in value.items() if key != SOURCE_TEXT_KEY}
