"""Taint tracking: find the strings and numbers that an expression derives from secrets.

Only a run that has secrets evaluates instrumented expressions, so other runs have no overhead. Taint applies to a
string or a number, never to its container.
"""

import ast
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Set
from contextvars import ContextVar
from typing import Any, Protocol

from toolplait_workflows.language.resource_limits import iterate_metered_items

type Scalar = str | int | float

# A shorter string would match inside unrelated text, and a shorter number would equal unrelated counts.
_MIN_SUBSTRING_LENGTH = 4
_MIN_NUMBER_LENGTH = 3
_MASK = "\0"
_WORD = re.compile(r"""[^\0\s"'`,;:=&<>(){}\[\]\\]+""")
# A value with more new words than this is a transformation of the entire text, and is redacted as one string.
_MAX_NEW_WORDS = 16
_OPERATORS = frozenset(
    """add_values subtract_values multiply_values divide_values floor_divide_values compute_remainder compute_power
    format_value join_strings""".split()  # noqa: SIM905
)
# These return a size, an index or a type.
_METADATA_FUNCTIONS = frozenset({"len", "count", "index", "find", "rfind", "type_of"})
# These select or rearrange the items of a container, and derive new values only from a string.
_STRUCTURAL_FUNCTIONS = frozenset(
    """get_item spread_items get dig first next last keys values items pick without list dict sorted reversed unique
    flatten chunks enumerate group_by count_by index_by min max any all bool""".split()  # noqa: SIM905
)


class SecretRegistry(Protocol):
    """The values that the host redacts from stored data and logs."""

    @property
    def values(self) -> Set[str]: ...

    @property
    def credentials(self) -> Set[str]:
        """The subset of `values` that the host also redacts from the run's result."""

    def add_secrets(self, *values: str) -> None: ...

    def add_credentials(self, *values: str) -> None: ...


class TaintTracker:
    """The taint state of one evaluation."""

    def __init__(self, secrets: Set[str], credentials: Set[str] = frozenset()) -> None:
        self._secrets = secrets
        self._credential_taint = _CredentialTaintTracker(credentials) if credentials else None
        # For each derived value, the substrings that have to be redacted in it.
        self._derived: dict[Scalar, Set[str]] = {}

    def propagate_taint(self, operands: Any, result: Any) -> None:
        inputs = set(_iterate_scalars(operands))
        sources = {
            value: matched_secrets
            for value in iterate_metered_items(inputs)
            if (matched_secrets := self._find_secrets(value))
        }
        if not sources:
            return
        if self._credential_taint is not None:
            self._credential_taint.propagate_taint(operands, result)
        secrets = sorted(set().union(*sources.values()), key=len, reverse=True)
        maskable = [secret for secret in secrets if len(secret) >= _MIN_SUBSTRING_LENGTH]
        public_text = _MASK.join(_mask_secrets(str(value), secrets) for value in sources)
        for value in iterate_metered_items(set(_iterate_scalars(result)) - inputs):
            text = str(value)
            intact = {secret for secret in maskable if secret in text} if isinstance(value, str) else set()
            # Concatenation keeps every secret intact, and splitting a document yields mostly public parts.
            if len(intact) < len(secrets) and not _is_substring(_mask_secrets(text, maskable), public_text):
                self._derived[value] = self._select_substrings(text, intact, inputs, secrets)
            elif intact:
                self._derived[value] = intact

    def _select_substrings(self, text: str, intact: Set[str], inputs: Set[Scalar], secrets: list[str]) -> Set[str]:
        """Return the substrings to redact in `text`, which was computed from `inputs` and contains `intact`."""
        return {text}

    def register_result(self, registry: SecretRegistry, result: Any) -> None:
        """Add the derived secrets and credentials in `result` to `registry`."""
        registry.add_secrets(*self.collect_secrets(result))
        if self._credential_taint is not None:
            registry.add_credentials(*self._credential_taint.collect_secrets(result))

    def register_intermediates(self, registry: SecretRegistry) -> None:
        """Add the derived secrets and credentials that an error message may quote to `registry`."""
        registry.add_secrets(*self.collect_intermediates())
        if self._credential_taint is not None:
            registry.add_credentials(*self._credential_taint.collect_intermediates())

    def collect_secrets(self, result: Any) -> set[str]:
        """Return the derived secrets in `result`. Intermediate values are discarded with the evaluation."""
        if not self._derived:
            return set()
        values = (value for value in _iterate_scalars(result) if _is_distinctive_value(value))
        return {secret for value in values for secret in self._derived.get(value, ())}

    def collect_intermediates(self) -> set[str]:
        """Return the derived secrets that the error message of a failed evaluation may quote."""
        return {text for texts in self._derived.values() for text in texts if len(text) >= _MIN_SUBSTRING_LENGTH}

    def _find_secrets(self, value: Scalar) -> Set[str]:
        if value in self._derived:
            return self._derived[value]
        if str(value) in self._secrets and _is_distinctive_value(value):
            return {str(value)}
        if not isinstance(value, str):
            return set()
        return {secret for secret in self._secrets if len(secret) >= _MIN_SUBSTRING_LENGTH and secret in value}


class _CredentialTaintTracker(TaintTracker):
    """Taints only the words that derive from a credential, so that a client still receives the surrounding text."""

    def _select_substrings(self, text: str, intact: Set[str], inputs: Set[Scalar], secrets: list[str]) -> Set[str]:
        public_parts = [_mask_secrets(str(value), secrets) for value in iterate_metered_items(inputs)]
        public_text = _MASK.join([*public_parts, *map(json.dumps, public_parts)]).casefold()
        public_words = set(_WORD.findall(public_text))
        words = set(_WORD.findall(_mask_secrets(text, [secret for secret in secrets if secret in intact])))
        new_words = [word for word in words if word.casefold() not in public_words]
        if len(new_words) > _MAX_NEW_WORDS:
            return {text}
        return intact | {word for word in new_words if word.casefold() not in public_text}


TAINT: ContextVar[TaintTracker] = ContextVar("taint")


def _is_distinctive_value(value: Scalar) -> bool:
    return isinstance(value, str) or len(str(value)) >= _MIN_NUMBER_LENGTH


def _mask_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _MASK)
    return text


def _is_substring(substring: str, text: str) -> bool:
    """Return whether `text` contains `substring`, either verbatim or JSON-escaped."""
    return substring in text or any(
        json.dumps(substring, ensure_ascii=ensure_ascii)[1:-1] in text for ensure_ascii in (False, True)
    )


def _iterate_scalars(root: Any) -> Iterator[Scalar]:
    stack, visited = [root], set()
    while stack:
        value = stack.pop()
        if isinstance(value, list | tuple | dict):
            if id(value) not in visited:
                visited.add(id(value))
                stack += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
            yield value


def _instrument_function(function: Callable[..., Any], structural: bool) -> Callable[..., Any]:
    def call_and_propagate_taint(*arguments: Any, **keyword_arguments: Any) -> Any:
        result = function(*arguments, **keyword_arguments)
        if type(result) is bool:
            return result
        if not structural:
            TAINT.get().propagate_taint((arguments, list(keyword_arguments.values())), result)
        elif arguments and isinstance(arguments[0], str):
            TAINT.get().propagate_taint(arguments[0], result)
        return result

    return call_and_propagate_taint


def instrument_runtime(runtime: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `runtime` that propagates taint, as the globals for code from `instrument_code`."""

    def check_iterable(value: Any, source: str) -> Any:
        if isinstance(value, str):
            TAINT.get().propagate_taint(value, list(set(value)))
        return runtime["require_iterable"](value, source)

    instrumented = runtime | {
        "require_iterable": check_iterable,
        "slice_of": _instrument_function(lambda value, *bounds: value[slice(*bounds)], structural=True),
        **{name: _instrument_function(getattr(operator, name.lower()), structural=False) for name in ("Add", "Sub")},
        "USub": _instrument_function(operator.neg, structural=False),
    }
    for key, function in runtime.items():
        name = key.removeprefix("function_").removeprefix("method_")
        if (name != key or name in _OPERATORS or name in _STRUCTURAL_FUNCTIONS) and name not in _METADATA_FUNCTIONS:
            instrumented[key] = _instrument_function(function, name in _STRUCTURAL_FUNCTIONS)
    return instrumented


class _OperatorCallTransformer(ast.NodeTransformer):
    """Rewrites slices, additions, subtractions and negations as function calls."""

    def visit(self, node: ast.AST) -> ast.AST:
        match self.generic_visit(node):
            case ast.Subscript(value, ast.Slice(lower, upper, step)):
                name, operands = "slice_of", [value, *(bound or ast.Constant(None) for bound in (lower, upper, step))]
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                name, operands = type(sign).__name__, [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                name, operands = "USub", [operand]
            case _:
                return node
        return ast.Call(ast.Name(name, ast.Load()), operands, [])


def instrument_code(code: str) -> str:
    """Replace the operators that translated code applies directly with calls that propagate taint."""
    return ast.unparse(_OperatorCallTransformer().visit(ast.parse(code, mode="eval")))
