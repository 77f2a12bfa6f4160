"""A function's annotations, evaluated one at a time so that an undefined name affects only its own annotation."""

import inspect
from annotationlib import Format, call_evaluate_function, get_annotations
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

from toolplait.calls.context import Context

# Linters move an import under TYPE_CHECKING when only annotations use it, as is usual for `Context`.
_FALLBACK_NAMES = {"Context": Context, "toolplait": SimpleNamespace(Context=Context)}


class TypeHints:
    """The lazily evaluated type hints of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        original = inspect.unwrap(function)
        self._annotations = get_annotations(function, format=Format.FORWARDREF)
        self._globals = getattr(original, "__globals__", {})
        self._locals = {name: value for name, value in _FALLBACK_NAMES.items() if name not in self._globals}
        self._locals |= {
            type_parameter.__name__: type_parameter for type_parameter in getattr(original, "__type_params__", ())
        }

    def resolve_hint(self, name: str) -> Any:
        """Return the type hint of parameter `name` or of "return", or `Any` if no hint is declared.

        Evaluation errors propagate.
        """
        return self._evaluate_annotation(self._annotations.get(name, Any))

    def has_class(self, hint: Any, target: type) -> bool:
        """Return whether `hint` is `target` or has `target` as a type argument, resolving aliases, unions and
        `Annotated`.
        """
        if isinstance(hint, TypeAliasType):
            try:
                value = self._evaluate_annotation(call_evaluate_function(hint.evaluate_value, Format.FORWARDREF))
            except NameError:
                return False
            return self.has_class(value, target)
        if get_origin(hint) in (Union, Annotated):
            return any(self.has_class(argument, target) for argument in get_args(hint))
        return hint is target or target in get_args(hint)

    def _evaluate_annotation(self, annotation: Any) -> Any:
        if isinstance(annotation, type):
            return annotation
        # Only `get_type_hints` evaluates both strings and nested forward references, and it takes an annotated object.
        owner = SimpleNamespace(__annotations__={"hint": annotation})
        return get_type_hints(owner, self._globals, self._locals, include_extras=True)["hint"]
