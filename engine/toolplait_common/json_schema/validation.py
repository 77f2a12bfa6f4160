"""Compiling a JSON Schema and reading its errors, the same way for the checker and for the call path."""

from contextlib import suppress
from typing import Any, NoReturn

import jsonschema_rs

from toolplait_common.json_schema.transforms import transform_schema

_MAX_REASON_LENGTH = 200


def _reject_remote_reference(uri: str) -> NoReturn:
    raise ValueError(f"a schema may not refer to {uri}")


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Return a validator for `schema` that never fetches remote references.

    Raises `ValueError` if `schema` is invalid.
    """
    try:
        with suppress(ValueError):
            return jsonschema_rs.validator_for(schema, retriever=_reject_remote_reference)
        return jsonschema_rs.Draft202012Validator(_upgrade_schema(schema), retriever=_reject_remote_reference)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        location = ".".join(map(str, getattr(error, "instance_path", ())))
        reason = str(error).splitlines()[0]
        reason = reason if len(reason) <= _MAX_REASON_LENGTH else f"{reason[:_MAX_REASON_LENGTH]}…"
        raise ValueError(f"{location}: {reason}" if location else reason) from None


def reduce_union_error(error: jsonschema_rs.ValidationError) -> tuple[jsonschema_rs.ValidationError, list[str]]:
    """Return the most specific error within `error`, and the message of each non-null branch if that error is still a
    union error.

    For `x | None`, the error of the `x` branch is more specific than "not valid under any of the schemas".
    """
    branch_errors = [branch[0] for branch in getattr(error.kind, "context", ()) if branch]
    relevant_errors = [inner for inner in branch_errors if not inner.message.endswith('is not of type "null"')]
    if len(relevant_errors) == 1:
        return reduce_union_error(relevant_errors[0])
    return error, [inner.message for inner in relevant_errors]


def _upgrade_schema(schema: Any) -> Any:
    """Convert `schema` to draft 2020-12. Servers mix drafts, using draft 4 bounds and draft 7 tuples."""
    return (
        transform_schema(schema, lambda copy, _: upgrade_legacy_keywords(copy)) if isinstance(schema, dict) else schema
    )


def upgrade_legacy_keywords(schema: dict[str, Any]) -> None:
    """Convert the draft 4 and draft 7 keywords at the top level of `schema`, in place."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        schema["items"] = schema.pop("additionalItems", {})
    for exclusive_keyword, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive_keyword), bool) and schema.pop(exclusive_keyword) and bound in schema:
            schema[exclusive_keyword] = schema.pop(bound)
