"""Translate plan expressions to the Python that a model would write."""

import ast
import copy
import keyword
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from toolplait.evals.expressions import JSONExpression

_BUILTINS = {
    "abs",
    "all",
    "any",
    "bool",
    "dict",
    "float",
    "int",
    "len",
    "list",
    "max",
    "min",
    "round",
    "sorted",
    "str",
    "sum",
}
# These return lists in a plan, and iterators in Python.
_ITERATOR_FUNCTIONS = {"enumerate", "range", "reversed", "zip", "keys", "values", "items"}
_DEFINITION_KEYWORDS = {
    "findall": "from re import findall",
    "json": "from json import loads as json",
    "floor": "from math import floor",
    "ceil": "from math import ceil",
    "lines": "def lines(text):\n    return text.splitlines()",
    "flatten": "def flatten(lists):\n    return [item for items in lists for item in items]",
    "unique": "def unique(items):\n    return [item for n, item in enumerate(items) if item not in items[:n]]",
}
_FUNCTIONS = (_BUILTINS | _ITERATOR_FUNCTIONS | _DEFINITION_KEYWORDS.keys()) - {"keys", "values", "items"}
_LITERAL_NAMES = {"true": True, "false": False, "null": None, "omit": None}


def check_expression_translatable(expression: JSONExpression) -> None:
    """Raise `ValueError` if `expression` calls a function that has no Python translation."""
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id not in _FUNCTIONS:
            raise ValueError(
                f"the scripted model cannot write {node.func.id}() in a program. "
                f"Move it to a `judge` step, or do it with "
                f"a comprehension and {', '.join(sorted(_FUNCTIONS))}"
            )


class PythonGenerator:
    """Generates Python, inlining the values in `scope` as literals. `definitions` collects the program's preamble."""

    def __init__(self, scope: Mapping[str, Any], tools: Collection[str]) -> None:
        self.definitions: dict[str, None] = {}
        self._scope = scope
        self._reserved_names = {*tools, *_FUNCTIONS, "asyncio", "ToolError"}

    def get_variable_name(self, name: str) -> str:
        return f"{name}_" if name in self._reserved_names or keyword.iskeyword(name) else name

    def generate_expression(self, expression: JSONExpression, local_names: Collection[str] = ()) -> str:
        """Return the Python source of `expression`. `local_names` are bound by the step and shadow the scope."""
        tree, free = copy.deepcopy((expression.tree, expression.free_variables))
        inlined_names = {node for node in free if node.id in self._scope and node.id not in local_names}
        return ast.unparse(ast.fix_missing_locations(_PythonTransformer(self, inlined_names, self._scope).visit(tree)))

    def generate_arguments(self, expressions: Mapping[str, JSONExpression], local_names: Collection[str] = ()) -> str:
        sources = {name: self.generate_expression(expression, local_names) for name, expression in expressions.items()}
        return ", ".join(
            f"{name}={code}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{{{name!r}: {code}}}"
            for name, code in sources.items()
        )


class _PythonTransformer(ast.NodeTransformer):
    """Rewrites the AST of a plan expression as equivalent Python."""

    def __init__(self, writer: PythonGenerator, inlined_names: set[ast.Name], values: Mapping[str, Any]) -> None:
        self._writer, self._inlined_names, self._values = writer, inlined_names, values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node in self._inlined_names:
            return _build_literal(self._values[node.id])
        if node.id in _LITERAL_NAMES:
            return ast.Constant(_LITERAL_NAMES[node.id])
        return ast.Name(self._writer.get_variable_name(node.id), node.ctx)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(self._writer.get_variable_name(node.arg))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _build_subscript(self.visit(node.value), ast.Constant(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return _build_subscript(self.visit(node.value), self.visit(node.slice))

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        items = [self.visit(item) for item in node.elts]
        return ast.Tuple(items, node.ctx) if isinstance(node.ctx, ast.Store) else ast.List(items, node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        if isinstance(function, ast.Attribute):
            name, function.value = function.attr, self.visit(function.value)
        else:
            assert isinstance(function, ast.Name)
            name = function.id
            if name in _DEFINITION_KEYWORDS:
                self._writer.definitions[_DEFINITION_KEYWORDS[name]] = None
        arguments = [self.visit(argument) for argument in node.args]
        if name not in ("any", "all", "sum", "join"):
            arguments = [
                _wrap_in_list_call(argument) if isinstance(argument, ast.GeneratorExp) else argument
                for argument in arguments
            ]
        call = ast.Call(function, arguments, [self.visit(argument) for argument in node.keywords])
        return _wrap_in_list_call(call) if name in _ITERATOR_FUNCTIONS else call


def _build_literal(value: Any) -> ast.expr:
    """Return the AST node for `value`.

    A negative number is a unary operation, since `unparse` does not parenthesize -1.
    """
    negative = isinstance(value, int | float) and value < 0
    return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if negative else ast.Constant(value)


def _build_subscript(container: ast.expr, key: ast.expr) -> ast.expr:
    """Return `container[key]`, folded if both are constants, since a model copies only the value that it needs."""
    if isinstance(container, ast.Constant) and isinstance(key, ast.Constant):
        constant: Any = container.value
        with suppress(LookupError, TypeError):
            return _build_literal(constant[key.value])
    return ast.Subscript(container, key, ast.Load())


def _wrap_in_list_call(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("list", ast.Load()), [node], [])
