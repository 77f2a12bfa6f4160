"""Validate user input against a pydantic model, with error messages that include the location and a hint."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from toolplait_common.suggestions import format_suggestion

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import truncate_text

KeyPath = Sequence[str | int]
_MAX_ERRORS = 20
_TYPE_DESCRIPTIONS: dict[type, str] = {str: "a string", list: "a list", dict: "a mapping"}


def parse_model[M: BaseModel](
    model: type[M], data: Any, location: str | Callable[[KeyPath], str], base_directory: Path | None = None
) -> M:
    """Return `data` as an instance of `model`, or raise `ConfigError` with a line for each validation error.

    `location` names the origin of `data`, or returns `FILE:LINE:COL` for a key path. Paths are relative to
    `base_directory`.
    """
    try:
        return model.model_validate(data, context={"base_directory": base_directory or Path.cwd()})
    except ValidationError as error:
        lines: dict[KeyPath, str] = {}
        for error_details in error.errors()[:_MAX_ERRORS]:
            path = _get_source_path(data, error_details)
            position = location if isinstance(location, str) else location(path)
            lines.setdefault(path, f"{position}: {_describe_error(model, path, error_details)}")
        raise ConfigError("\n".join(lines.values())) from None


def _get_source_path(data: Any, error_details: ErrorDetails) -> KeyPath:
    """Return the error's location in `data`, without the names that pydantic adds for union members."""
    path = []
    for key in error_details["loc"]:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, dict) and key in data):
            path.append(key)
            data = data[key]
    return tuple(path)


def _describe_error(model: type[BaseModel], path: KeyPath, error_details: ErrorDetails) -> str:
    kind, value = error_details["type"], error_details["input"]
    if kind == "extra_forbidden":
        key, valid_keys = str(path[-1]), _list_valid_keys(model, path[:-1])
        path = path[:-1]
        text = f'unknown key "{key}"' + (
            format_suggestion(key, valid_keys) or f"; the keys here are {', '.join(valid_keys)}"
        )
    elif kind == "missing":
        text = f'"{error_details["loc"][-1]}" is missing'
    elif kind == "value_error":
        text = error_details["msg"].removeprefix("Value error, ")
    else:
        mapping = kind in ("model_type", "dict_type")
        text = "should be a mapping" if mapping else error_details["msg"].replace("Input should", "should")
        text = text.replace("a valid tuple", "a list")
        # A string, or a value that should be one, may be a secret, so only its type is shown.
        should_show_value = kind in ("literal_error", "enum") or not (
            kind == "string_type" or type(value) in _TYPE_DESCRIPTIONS
        )
        type_description = _TYPE_DESCRIPTIONS.get(type(value), "a number or a boolean; put it in quotes")
        if should_show_value or kind.endswith(("_type", "_parsing")):
            actual = truncate_text(repr(value), 60) if should_show_value else type_description
            text += f", not {'empty' if value is None else actual}"
    return f"{'.'.join(map(str, path))}: {text}" if path else text


def _list_valid_keys(annotation: Any, path: KeyPath) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        if not path:
            return list(fields)
        # A key that is no field is a name or an index in the container around this model.
        return _list_valid_keys(fields.get(str(path[0]), annotation), path[1:])
    return [key for type_argument in get_args(annotation) for key in _list_valid_keys(type_argument, path)]
