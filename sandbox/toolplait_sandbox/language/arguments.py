"""Binding of a program's call arguments, and the Python names of a tool's parameters."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any


def split_named_call(
    positional: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """Return the tool name, positional arguments and keyword arguments of a `call_tool(name, arguments)` call."""
    name, *rest = positional or (keywords.pop("name", None),)
    if not isinstance(name, str):
        raise TypeError('call_tool accepts the name of a tool and a dict of arguments: call_tool("name", {...}).')
    if not rest and len(keywords) == 1:
        ((key, value),) = keywords.items()
        if key in ("arguments", "args") and (value is None or isinstance(value, dict)):
            rest, keywords = [value], {}
    return name, () if rest == [None] else tuple(rest), keywords


def build_python_names(names: Collection[str]) -> dict[str, str]:
    """Map each of `names` to a valid Python keyword argument, such as `from_` or `files_0`.

    Valid names are unchanged.
    """
    identifiers = {}
    used_names = set(names)
    for name in names:
        identifier = name
        if not _is_keyword_argument(name):
            identifier = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "value"
            identifier = identifier if identifier.isidentifier() else f"_{identifier}"
            while identifier in used_names or keyword.iskeyword(identifier):
                identifier += "_"
            used_names.add(identifier)
        identifiers[name] = identifier
    return identifiers


def _is_keyword_argument(name: str) -> bool:
    reserved = keyword.iskeyword(name) or name == "__debug__"
    return name.isidentifier() and not reserved and unicodedata.is_normalized("NFKC", name)


class ArgumentBinder:
    """A binder that maps a program's arguments to the parameter names of a schema."""

    def __init__(self, properties: Mapping[str, Any], required: Collection[str]) -> None:
        self._schema_names = {
            identifier: name for name, identifier in build_python_names(properties).items() if identifier != name
        }
        # A positional value is accepted only if it is unambiguous.
        candidates = required or properties
        self._sole_parameter = next(iter(candidates)) if len(candidates) == 1 else None

    def bind_arguments(self, positional: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by schema name. Raise `ValueError`, with a message fragment, if they cannot be bound."""
        if not positional and not self._schema_names:
            return keywords
        positional_arguments: dict[str, Any] = {}
        if len(positional) == 1 and isinstance(positional[0], dict):
            positional_arguments = positional[0]
        elif len(positional) == 1 and self._sole_parameter is not None:
            positional_arguments = {self._sole_parameter: positional[0]}
        elif positional:
            raise ValueError("pass them by keyword, or as one dict")
        arguments = {}
        for identifier, value in (*positional_arguments.items(), *keywords.items()):
            name = self._schema_names.get(identifier, identifier)
            if name in arguments:
                raise ValueError(f'"{name}" is given twice')
            arguments[name] = value
        return arguments
