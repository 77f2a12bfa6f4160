"""Typed answers: the JSON Schema and the parser for the `output` type."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import to_text, truncate_text

_MAX_VALIDATION_ERRORS = 8


class OutputType:
    """The JSON Schema and the validator for an answer of `expected_type`."""

    def __init__(self, expected_type: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(expected_type)
            self.schema = self._adapter.json_schema()
            # Providers accept only an object with named properties at the root.
            self._wrapped = "properties" not in self.schema and "$ref" not in self.schema
            if self._wrapped:
                self._adapter = TypeAdapter(create_model("Answer", result=(expected_type, ...)))
                self.schema = self._adapter.json_schema()
        except PydanticUserError:
            raise ConfigError(
                f"output={expected_type!r} has no JSON Schema. Use a pydantic model, or a type like list[int]."
            ) from None

    @property
    def instruction(self) -> str:
        """The prompt text that states the schema, since a local server enforces it without showing it to the model."""
        return f"Give your final answer as JSON alone, fitting this schema: {to_text(self.schema)}"

    def parse_answer(self, text: str) -> Any:
        """Parse and validate `text`. Raise `ValueError` with the validation errors, formatted for the model."""
        json_text = text.strip()
        if json_text.startswith("```"):
            json_text = json_text.strip("`").removeprefix("json")
        try:
            value = self._adapter.validate_json(json_text)
        except ValidationError as error:
            error_messages = [
                f"{'.'.join(map(str, detail['loc'])) or 'the answer'}: {truncate_text(detail['msg'])}"
                for detail in error.errors()[:_MAX_VALIDATION_ERRORS]
            ]
            raise ValueError("; ".join(error_messages)) from None
        return value.result if self._wrapped else value
