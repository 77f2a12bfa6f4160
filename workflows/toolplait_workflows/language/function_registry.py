"""The registry of expression functions and methods. `check` reads their types from their annotations."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, Union, get_args, get_origin

from toolplait_workflows.language.decoded import DECODED_TYPES, get_json_type, restore_source_text
from toolplait_workflows.language.resource_limits import (
    MAX_UNMETERED_LENGTH,
    ExpressionError,
    describe_type,
    track_allocation,
)

_SAMPLES: dict[Any, Any] = {str: "", bool: True, int: 0, float: 0.0, list: [], dict: {}, type(None): None}
# These functions return an existing child of an argument, so they allocate nothing.
_SELECTOR_FUNCTIONS = ("get", "dig", "first", "next", "last")


class LibraryFunction:
    """A function or method of the expression language.

    A parameter named `moment` receives the `EvaluationContext`, `key` may be a lambda, and `pattern` is a regex.
    """

    def __init__(self, name: str, body: Callable[..., Any], method: bool) -> None:
        self.name = name
        self.body = body
        self.label = f".{name}()" if method else f"{name}()"
        self.volatile = body.__code__.co_varnames[:1] == ("moment",)
        self._is_selector = name in _SELECTOR_FUNCTIONS

    @cached_property
    def signature(self) -> inspect.Signature:
        full_signature = inspect.signature(self.body)
        return full_signature.replace(parameters=list(full_signature.parameters.values())[self.volatile :])

    @property
    def usage(self) -> str:
        formatted_parameters = [
            f"*{parameter.name}"
            if parameter.kind is parameter.VAR_POSITIONAL
            else parameter.name + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")
            for parameter in self.signature.parameters.values()
        ]
        if self.label.startswith("."):
            return f"{formatted_parameters[0]}.{self.name}({', '.join(formatted_parameters[1:])})"
        return f"{self.name}({', '.join(formatted_parameters)})"

    def __call__(self, *arguments: Any, **keyword_arguments: Any) -> Any:
        for argument in (*arguments, *keyword_arguments.values()) if keyword_arguments else arguments:
            if type(argument) in DECODED_TYPES:
                arguments, keyword_arguments = self._restore_string_arguments(arguments, keyword_arguments)
                break
        try:
            value = self.body(*arguments, **keyword_arguments)
        except ExpressionError:
            raise
        except (TypeError, AttributeError, ValueError, LookupError, ArithmeticError) as error:
            reason = (
                self._find_argument_mismatch(arguments[self.volatile :], keyword_arguments)
                or f"failed: {str(error)[:300]}"
            )
            raise ExpressionError(f"{self.label} {reason}") from None
        kind = type(value)
        if kind is int or (kind is str and len(value) <= MAX_UNMETERED_LENGTH) or self._is_selector:
            return value
        if kind is list or kind is dict:
            # Its items may also be new, in which case they are derived from the arguments.
            for argument in (*arguments, *keyword_arguments.values()):
                track_allocation(argument)
        return track_allocation(value)

    @cached_property
    def _string_parameters(self) -> frozenset[str | int]:
        """The names and indexes of the parameters that accept a string but no list or object."""
        parameters: set[str | int] = set()
        for index, parameter in enumerate(self.signature.parameters.values(), self.volatile):
            classes = _get_json_classes(parameter.annotation)
            if str in classes and list not in classes and dict not in classes:
                parameters |= {index, parameter.name}
        return frozenset(parameters)

    def _restore_string_arguments(
        self, arguments: tuple[Any, ...], keyword_arguments: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def restore_argument(parameter: str | int, value: Any) -> Any:
            return restore_source_text(value) if parameter in self._string_parameters else value

        positional = tuple(restore_argument(index, value) for index, value in enumerate(arguments))
        return positional, {name: restore_argument(name, value) for name, value in keyword_arguments.items()}

    def _find_argument_mismatch(self, arguments: tuple[Any, ...], keyword_arguments: dict[str, Any]) -> str | None:
        """Describe the first argument of the wrong type.

        Runs only after a failure, so successful calls have no overhead.
        """
        try:
            bound_arguments = self.signature.bind(*arguments, **keyword_arguments).arguments
        except TypeError:
            return f"is called as {self.usage}"
        for name, value in bound_arguments.items():
            classes = _get_json_classes(self.signature.parameters[name].annotation)
            if classes and get_json_type(value) in _SAMPLES and get_json_type(value) not in classes:
                # "A number" includes integers.
                distinct_classes = [entry for entry in classes if entry is not int or float not in classes]
                expected = " or ".join(describe_type(_SAMPLES[json_class]) for json_class in distinct_classes)
                return f"needs {expected} for {name}, not {describe_type(value)}"
        return None


def _get_json_classes(annotation: Any) -> list[type]:
    """Return the JSON classes that `annotation` allows, or an empty list if it also allows non-JSON classes."""
    members = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    classes = [get_origin(member) or member for member in members]
    return classes + [int] * (float in classes) if all(json_class in _SAMPLES for json_class in classes) else []


FUNCTIONS: dict[str, LibraryFunction] = {}
METHODS: dict[str, LibraryFunction] = {}


def function[F: Callable[..., Any]](body: F) -> F:
    """Register `body` as an expression function, under its name without trailing underscores."""
    name = body.__name__.rstrip("_")
    FUNCTIONS[name] = LibraryFunction(name, body, method=False)
    return body


def method[F: Callable[..., Any]](body: F) -> F:
    """Register `body` as an expression method, under its name without trailing underscores."""
    name = body.__name__.rstrip("_")
    METHODS[name] = LibraryFunction(name, body, method=True)
    return body
