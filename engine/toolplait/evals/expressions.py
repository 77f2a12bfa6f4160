"""Values in an eval file that contain `=` expressions, in the workflow expression language."""

import ast
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator
from toolplait_common.suggestions import format_suggestion
from toolplait_workflows.expressions import ExpressionError, TranslatedExpression, build_function
from toolplait_workflows.language.compiler import CONTEXT_FACTORY_SLOT, ScopeVariable
from toolplait_workflows.language.dates import EvaluationContext
from toolplait_workflows.language.operators import replace_omit_with_null
from toolplait_workflows.language.syntax import is_expression, parse_expression


class JSONExpression:
    """A JSON value in which any string may be an expression. Construction and evaluation may raise `ValueError`."""

    def __init__(self, tree: ast.expr) -> None:
        self.tree = tree
        # Its free variables, excluding those that its comprehensions bind.
        self.free_variables: set[ast.Name] = set()
        expression = TranslatedExpression(tree, self._resolve_name)
        self.names = {node.id for node in self.free_variables}
        self._evaluate = build_function(expression.code, expression.prelude, {})

    def _resolve_name(self, node: ast.Name) -> ScopeVariable:
        self.free_variables.add(node)
        return ScopeVariable(node.id)

    @classmethod
    def from_value(cls, value: Any) -> JSONExpression:
        return cls(_build_ast(value))

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        return replace_omit_with_null(
            self._evaluate({CONTEXT_FACTORY_SLOT: EvaluationContext.from_current_time, **scope})
        )

    def restrict_variables(self, names: Collection[str]) -> JSONExpression:
        for name in sorted(self.names.difference(names)):
            hint = format_suggestion(name, names) or f"; the names here are {', '.join(sorted(names)) or 'none'}"
            raise ValueError(f'no variable "{name}"{hint}')
        return self


ExpressionField = Annotated[JSONExpression, PlainValidator(JSONExpression.from_value)]


def unescape_literal(value: Any) -> Any:
    """Return `value` with a leading `==` replaced by a literal `=`."""
    return value[1:] if isinstance(value, str) and value.startswith("==") else value


def _build_ast(value: Any) -> ast.expr:
    if is_expression(value):
        return parse_expression(value[1:])
    if isinstance(value, dict):
        return ast.Dict([ast.Constant(key) for key in value], [_build_ast(child) for child in value.values()])
    if isinstance(value, list):
        return ast.List([_build_ast(child) for child in value], ast.Load())
    return ast.Constant(unescape_literal(value))


class ValuePredicate:
    """A boolean expression over one value, which is bound to `name`."""

    def __init__(self, raw: object, name: str) -> None:
        if not is_expression(raw):
            raise ValueError(f"must be an expression over `{name}` that starts with =")
        self.source, self._name = str(raw), name
        self._expression = JSONExpression.from_value(raw).restrict_variables([name])

    def find_mismatch(self, value: Any) -> str | None:
        """Return why `value` fails the predicate, or None. Only true passes; other truthy values do not."""
        try:
            outcome = self._expression({self._name: value})
        except ExpressionError as error:
            return f"{self.source} failed: {error}"
        if outcome is True:
            return None
        return f"{self.source} is {'false' if outcome is False else 'neither true nor false'}"
