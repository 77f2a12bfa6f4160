"""Stage 2: validate arguments against the tool's input schema."""

from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs
from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.traversal import collect_applicable_schemas
from toolplait_common.json_schema.validation import compile_schema, reduce_union_error
from toolplait_common.suggestions import format_suggestion

from toolplait.calls.source_text import contains_decoded_value, restore_string_arguments
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import ENCODING_ERRORS, decode, encode, truncate_text
from toolplait.core.json_values import SecretCallback, encode_lossless_json
from toolplait.core.redaction import SecretTracker

_MAX_ERRORS = 8


class ArgumentValidator:
    """Validates and normalizes the arguments of one tool."""

    def __init__(self, tool: str, schema: Schema) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError('it must have type "object"')
        self._tool, self._schema = tool, schema
        self._validator = compile_schema(schema)
        self._is_valid = self._validator.is_valid
        subschemas = collect_applicable_schemas(schema)
        self._names = dict.fromkeys(
            name for subschema in subschemas for key in ("properties", "required") for name in subschema.get(key, ())
        ).keys()
        self._required = frozenset(schema.get("required", ()))
        # Not with `re`, which reads patterns in another dialect.
        self._patterns = [
            compile_schema({"pattern": pattern})
            for subschema in subschemas
            for pattern in subschema.get("patternProperties", ())
        ]
        self._allows_extra_properties = any(
            subschema.get(key, False) is not False
            for subschema in subschemas
            for key in ("additionalProperties", "unevaluatedProperties")
        )

    def validate_arguments(self, arguments: Any, on_secret: SecretCallback | None = None) -> dict[str, Any]:
        """Return a deep copy of `arguments` in JSON types. Raise `ToolError` if they are invalid."""
        if type(arguments) is dict:
            for name, value in arguments.items():
                kind = type(value)
                is_primitive = kind is int or kind is bool or (kind is str and value.isascii())
                if not is_primitive or name not in self._names:
                    break
            else:
                if self._is_valid(arguments):
                    return {**arguments}
        try:
            return self._validate_json(decode(encode_lossless_json(arguments, on_secret)), arguments)
        except ENCODING_ERRORS as error:
            self._raise_invalid_arguments([f"they are not JSON ({truncate_text(str(error))})"])

    def restore_source_texts(self, arguments: Any) -> Any:
        """Return `arguments` with each decoded value that `validate_arguments` would pass as a string replaced by that
        string.
        """
        if not contains_decoded_value(arguments):
            return arguments
        json_arguments = decode(encode_lossless_json(arguments, None))
        restore_string_arguments(arguments, json_arguments, self._validator)
        return json_arguments

    def _validate_json(self, arguments: Any, original: Any) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            self._raise_invalid_arguments([f"they must be a JSON object, not {truncate_text(repr(arguments), 60)}"])
        unknown = [name for name in arguments if not self._is_allowed_name(name)]
        if not unknown and self._is_valid(arguments):
            return arguments
        for name in unknown:
            del arguments[name]
        if contains_decoded_value(original):
            restore_string_arguments(original, arguments, self._validator)
        self._remove_invalid_nulls(arguments)
        error_messages = [self._describe_unknown_argument(name) for name in unknown[:_MAX_ERRORS]]
        error_messages += map(_describe_error, islice(self._validator.iter_errors(arguments), _MAX_ERRORS))
        if error_messages:
            self._raise_invalid_arguments(error_messages)
        return arguments

    def find_misnamed_secrets(self, arguments: Any, secret_fields: frozenset[str]) -> Any:
        """Return the values passed without a name, or under unknown names while one of `secret_fields` is missing.

        If no secret field is missing, such values are not secrets, and must remain visible to the approver of the
        corrected call.
        """
        if not isinstance(arguments, dict):
            return arguments
        if not (unknown_values := [value for name, value in arguments.items() if not self._is_allowed_name(str(name))]):
            return None
        provided_secrets, schema = SecretTracker(), encode(self._schema)
        provided_secrets.register_values(arguments, secret_fields)
        return (
            unknown_values if any(encode(name) in schema for name in secret_fields - provided_secrets.fields) else None
        )

    def _is_allowed_name(self, name: str) -> bool:
        return (
            self._allows_extra_properties
            or name in self._names
            or any(pattern.is_valid(name) for pattern in self._patterns)
        )

    def _remove_invalid_nulls(self, arguments: dict[str, Any]) -> None:
        """Remove from `arguments` each optional null that the schema rejects.

        Nulls that the schema allows are retained.
        """
        optional = {name for name, value in arguments.items() if value is None} - self._required
        errors = list(self._validator.iter_errors(arguments)) if optional else []
        while errors:
            error = errors.pop()
            errors += [nested_error for branch in getattr(error.kind, "context", ()) for nested_error in branch]
            if len(error.instance_path) == 1 and error.instance_path[0] in optional:
                arguments.pop(str(error.instance_path[0]), None)

    def _describe_unknown_argument(self, name: str) -> str:
        hint = (
            format_suggestion(name, self._names)
            or f"; it accepts {truncate_text(', '.join(self._names), 400) or 'none'}"
        )
        return f'there is no argument "{truncate_text(name, 80)}"{hint}'

    def _raise_invalid_arguments(self, error_messages: list[str]) -> NoReturn:
        details = (
            f" {error_messages[0]}"
            if len(error_messages) == 1
            else "".join(f"\n- {error_message}" for error_message in error_messages)
        )
        raise ToolError(f"Invalid arguments for {self._tool}:{details}", code="invalid_arguments")


def _describe_error(error: jsonschema_rs.ValidationError) -> str:
    error, branch_messages = reduce_union_error(error)
    location = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in error.instance_path)
    message = " or ".join(branch_messages[:4]) or error.message
    if len(message) > 300:
        # The rule is at the end, after the value.
        message = f"{message[:100]}…{message[-200:]}"
    return f"{location.lstrip('.')}: {message}" if location else message
