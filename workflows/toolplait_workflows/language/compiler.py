"""Translate a validated tree to Python source that can access only its variables and the function library.

The source is generated from the tree, and no attribute, name or call is copied verbatim: an attribute becomes a key
lookup, a name a scope lookup, and a call a library function call.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from toolplait_common.suggestions import format_suggestion

from toolplait_workflows.language import (
    containers,  # noqa: F401
    dates,  # noqa: F401
    operators,
    regex,
    resource_limits,
    sql,  # noqa: F401
    strings,  # noqa: F401
)
from toolplait_workflows.language.function_registry import FUNCTIONS, METHODS, LibraryFunction
from toolplait_workflows.language.resource_limits import ExpressionError
from toolplait_workflows.language.syntax import JSON_KEYWORDS, format_excerpt, get_target_names

# The scope key of the factory that returns an `EvaluationContext` on each call.
CONTEXT_FACTORY_SLOT = "$moments"
# Code requires "meter" if it does more than select values, and "moment" if it reads the clock or a random value.
type PreludeRequirement = Literal["meter", "moment"]

_BINARY_HELPERS = {
    ast.Add: "add_values",
    ast.Sub: "subtract_values",
    ast.Mult: "multiply_values",
    ast.Div: "divide_values",
    ast.FloorDiv: "floor_divide_values",
    ast.Mod: "compute_remainder",
    ast.Pow: "compute_power",
}
_OPERATOR_SYMBOLS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.Not: "not ",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.And: " and ",
    ast.Or: " or ",
    ast.Add: "+",
    ast.Sub: "-",
}
_METERED_NODES = (ast.Call, ast.JoinedStr, ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp)
# Comparing large values is slow, so the time limit is checked after this many comparisons.
_MAX_UNMETERED_COMPARISONS = 4
# These functions short-circuit, so a generator argument stays lazy, as in Python.
_SHORT_CIRCUIT_FUNCTIONS = ("any", "all", "first", "next")
_ALTERNATIVE_HINTS = {
    "set": "use unique()",
    "map": "use a comprehension",
    "filter": "use a comprehension",
    "isinstance": "use type_of()",
    "type": "use type_of()",
    "length": "use len()",
    "format": "use an f-string",
    "append": "use + to make a longer list",
    "sort": "use sorted()",
    "contains": 'use "in"',
    "includes": 'use "in"',
    "search": "use extract() or matches()",
    "match": "use extract() or matches()",
    "loads": "use json()",
    "dumps": "use to_json()",
    "trim": "use .strip()",
}

# The globals of generated code. `ExpressionTranslator`, `parsing.values` and `taint` refer to them by these keys.
RUNTIME: dict[str, Any] = {
    "__builtins__": {},
    "OMIT": operators.OMIT,
    "add_values": operators.add_values,
    "build_object": operators.build_object,
    "collect_pairs": operators.collect_pairs,
    "compute_power": operators.compute_power,
    "compute_remainder": operators.compute_remainder,
    "divide_values": operators.divide_values,
    "floor_divide_values": operators.floor_divide_values,
    "format_value": operators.format_value,
    "get_item": operators.get_item,
    "has_member": operators.has_member,
    "join_strings": operators.join_strings,
    "merge_objects": operators.merge_objects,
    "multiply_values": operators.multiply_values,
    "remove_omitted": operators.remove_omitted_entries,
    "replace_omit_with_null": operators.replace_omit_with_null,
    "require_iterable": operators.require_iterable,
    "spread_items": operators.spread_items,
    "subtract_values": operators.subtract_values,
    "METER": resource_limits.METER,
    "check_value_size": resource_limits.check_value_size,
    "track_allocation": resource_limits.track_allocation,
    **{f"function_{name}": function for name, function in FUNCTIONS.items()},
    **{f"method_{name}": function for name, function in METHODS.items()},
}


@dataclass(frozen=True, slots=True)
class ScopeVariable:
    """A variable stored under `slot` in the scope.

    If `may_omit` is true, the value can be `OMIT`, which operators treat as None.
    """

    slot: str
    may_omit: bool = False


type NameResolver = Callable[[ast.Name], ScopeVariable | None]
"""Returns the variable for a name, or reports the unknown name and returns None."""


class ExpressionTranslator:
    """Generates Python source for an expression tree and collects its errors."""

    def __init__(self, resolve_name: NameResolver) -> None:
        self.errors: list[tuple[str, str, ast.AST | None]] = []
        self.prelude: set[PreludeRequirement] = set()
        # Whether the value can contain a child more than once, and so be larger than its operands.
        self.needs_size_check = False
        self.omission_count = 0
        self._resolve_name = resolve_name
        self._locals: Mapping[str, str] = {}
        self._local_count = 0
        self._comparison_count = 0

    def translate_node(self, node: ast.expr, *, may_omit: bool = False) -> str:
        """Return the source for `node`.

        `may_omit` is true if the value of `node` is used directly as an argument, entry or item.
        """
        if isinstance(node, _METERED_NODES):
            self.prelude.add("meter")
        match node:
            case ast.Constant(value):
                return repr(value)
            case ast.Name():
                return self._translate_name(node, may_omit)
            case ast.Attribute(owner, key):
                return f"get_item({self.translate_node(owner)}, {key!r}, {format_excerpt(owner)!r})"
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                ends = ":".join(self.translate_node(end) if end else "" for end in (lower, upper, step))
                self.prelude.add("meter")
                return f"track_allocation(({self.translate_node(owner)})[{ends}])"
            case ast.Subscript(owner, key):
                return f"get_item({self.translate_node(owner)}, {self.translate_node(key)}, {format_excerpt(owner)!r})"
            case ast.BoolOp(operator, [*leading, final]):
                operands = [*map(self.translate_node, leading), self.translate_node(final, may_omit=may_omit)]
                return f"({_OPERATOR_SYMBOLS[type(operator)].join(operands)})"
            case ast.IfExp(test, body, orelse):
                true_code, false_code = (self.translate_node(branch, may_omit=may_omit) for branch in (body, orelse))
                return f"({true_code} if {self.translate_node(test)} else {false_code})"
            case ast.UnaryOp(operator, operand):
                return f"({_OPERATOR_SYMBOLS[type(operator)]}{self.translate_node(operand)})"
            case ast.BinOp():
                return self._translate_binary(node)
            case ast.Compare():
                return self._translate_comparison(node)
            case ast.List() | ast.Tuple() | ast.Dict():
                return self._translate_display(node)
            case ast.ListComp() | ast.GeneratorExp():
                return f"meter.collect_items({self._translate_generator([node.elt], node.generators)})"
            case ast.DictComp(key, item, generators):
                return f"collect_pairs({self._translate_generator([key, item], generators)})"
            case ast.JoinedStr(fragments):
                return f"join_strings({', '.join(map(self.translate_node, fragments))})"
            case ast.FormattedValue(field_value, conversion, spec):
                format_arguments = (
                    f"{chr(conversion) if conversion > 0 else ''!r}, {self.translate_node(spec) if spec else repr('')}"
                )
                return f"format_value({self.translate_node(field_value)}, {format_arguments})"
            case ast.Call():
                return self._translate_call(node, may_omit)
            case ast.Lambda():
                return self._report_error("syntax", "a lambda can only be the key of a function such as sorted()", node)
            case ast.Set():
                return self._report_error("syntax", 'there are no sets; write a list, or {"key": value}', node)
        return self._report_error("syntax", f"{format_excerpt(node)} is not allowed here", node)

    def _report_error(self, rule: str, message: str, node: ast.AST) -> str:
        self.errors.append((rule, message, node))
        return "None"

    def _translate_name(self, node: ast.Name, may_omit: bool) -> str:
        if node.id in self._locals:
            return self._locals[node.id]
        if node.id in JSON_KEYWORDS:
            return repr(JSON_KEYWORDS[node.id])
        if node.id == "omit":
            self.omission_count += may_omit
            problem = "omit can only be a whole argument, value or item, or one branch of it"
            return "OMIT" if may_omit else self._report_error("syntax", problem, node)
        variable = self._resolve_name(node)
        if variable is None:
            return "None"
        self.omission_count += variable.may_omit and may_omit
        lookup_code = f"scope[{variable.slot!r}]"
        return f"replace_omit_with_null({lookup_code})" if variable.may_omit and not may_omit else lookup_code

    def _translate_binary(self, node: ast.BinOp) -> str:
        left, right = self.translate_node(node.left), self.translate_node(node.right)
        right_constant = node.right.value if isinstance(node.right, ast.Constant) else None
        if isinstance(node.op, ast.Add | ast.Sub) and type(right_constant) is int:
            return f"({left} {_OPERATOR_SYMBOLS[type(node.op)]} {right})"
        self.prelude.add("meter")
        self.needs_size_check |= isinstance(node.op, ast.Add | ast.BitOr)
        if isinstance(node.op, ast.BitOr):
            return f"merge_objects({left}, {right})"
        return f"{_BINARY_HELPERS[type(node.op)]}({left}, {right})"

    def _translate_comparison(self, node: ast.Compare) -> str:
        operands = [node.left, *node.comparators]
        with_omit = len(operands) == 2 and any(
            isinstance(operand, ast.Name) and operand.id == "omit" for operand in operands
        )
        omission_count, needs_size_check = self.omission_count, self.needs_size_check
        fragments = [self.translate_node(node.left, may_omit=with_omit)]
        for operator, right in zip(node.ops, node.comparators, strict=True):
            if isinstance(right, ast.Set) and isinstance(operator, ast.In | ast.NotIn):
                right = ast.List(right.elts, ast.Load())
            fragments += [_OPERATOR_SYMBOLS[type(operator)], self.translate_node(right, may_omit=with_omit)]
            if isinstance(operator, ast.In | ast.NotIn) and len(operands) == 2:
                fragments = ["not " * isinstance(operator, ast.NotIn) + f"has_member({fragments[0]}, {fragments[2]})"]
            if isinstance(operator, ast.Is | ast.IsNot) and fragments[-1] not in ("None", "True", "False", "OMIT"):
                self._report_error("syntax", '"is" only tests for None, True, False or omit; compare with ==', node)
        self.omission_count, self.needs_size_check = omission_count, needs_size_check
        self._comparison_count += len(node.ops)
        if self._comparison_count > _MAX_UNMETERED_COMPARISONS:
            self.prelude.add("meter")
            fragments.insert(0, "meter.check_time() or")
        return f"({' '.join(fragments)})"

    def _translate_display(self, node: ast.List | ast.Tuple | ast.Dict) -> str:
        omission_count = self.omission_count
        if isinstance(node, ast.Dict):
            code = self._translate_object(node)
        else:
            code = f"[{', '.join(self._translate_item(item, may_omit=True) for item in node.elts)}]"
        self.needs_size_check = True
        code = f"remove_omitted({code})" if self.omission_count > omission_count else code
        self.omission_count = omission_count
        return code

    def _translate_object(self, node: ast.Dict) -> str:
        pairs = [
            (key and self.translate_node(key), self.translate_node(item, may_omit=key is not None))
            for key, item in zip(node.keys, node.values, strict=True)
        ]
        if all(isinstance(key, ast.Constant) and type(key.value) is str for key in node.keys):
            return f"{{{', '.join(f'{key}: {item}' for key, item in pairs)}}}"
        fragments = [f"[{key}, {item}]" if key else f"{{**track_allocation({item})}}" for key, item in pairs]
        return f"build_object({', '.join(fragments)})"

    def _translate_item(self, node: ast.expr, may_omit: bool) -> str:
        if isinstance(node, ast.Starred):
            return f"*spread_items({self.translate_node(node.value)}, {format_excerpt(node.value)!r})"
        return self.translate_node(node, may_omit=may_omit)

    def _bind_locals(self, names: Sequence[str]) -> None:
        self._local_count += len(names)
        self._locals = {**self._locals, **{name: f"v{self._local_count - index}" for index, name in enumerate(names)}}

    def _translate_target(self, node: ast.expr) -> str:
        if isinstance(node, ast.Tuple | ast.List):
            return f"[{', '.join(map(self._translate_target, node.elts))}]"
        return self.translate_node(node)

    def _translate_generator(self, elements: Sequence[ast.expr], generators: Sequence[ast.comprehension]) -> str:
        enclosing_locals, needs_size_check, clauses = self._locals, self.needs_size_check, []
        for generator in generators:
            items = (
                f"meter.iterate_items(require_iterable({self.translate_node(generator.iter)}, "
                f"{format_excerpt(generator.iter)!r}))"
            )
            self._bind_locals(get_target_names(generator.target))
            clauses += [
                f"for {self._translate_target(generator.target)} in {items}",
                *(f"if {self.translate_node(c)}" for c in generator.ifs),
            ]
        element = ", ".join(map(self.translate_node, elements))
        self._locals, self.needs_size_check = enclosing_locals, needs_size_check
        return f"({element if len(elements) == 1 else f'[{element}]'} {' '.join(clauses)})"

    def _translate_call(self, node: ast.Call, may_omit: bool) -> str:
        function = find_function(node)
        arguments = get_positional_arguments(node)
        if function is None:
            self._report_unknown_function(node.func)
            for argument in node.args:
                if not isinstance(argument, ast.Lambda):
                    self._translate_item(argument, False)
            return "None"
        if any(keyword.arg is None for keyword in node.keywords):
            return self._report_error("syntax", "a function's arguments cannot be passed with **", node)
        try:
            roles = bind_arguments(function, node)
        except TypeError as error:
            return self._report_error("arguments", f"{function.label} is called as {function.usage}: {error}", node)
        if function.volatile:
            self.prelude.add("moment")
        self.needs_size_check |= function.signature.return_annotation not in (int, float, bool, str)
        fragments = ["moment"] * function.volatile
        for name, argument in [
            *((None, positional) for positional in arguments),
            *((k.arg, k.value) for k in node.keywords),
        ]:
            code = self._translate_argument(function, roles.get(argument), argument, may_omit)
            fragments.append(f"{name}={code}" if name else code)
        prefix = "method" if isinstance(node.func, ast.Attribute) else "function"
        return f"{prefix}_{function.name}({', '.join(fragments)})"

    def _translate_argument(self, function: LibraryFunction, role: str | None, node: ast.expr, may_omit: bool) -> str:
        if role == "key" and isinstance(node, ast.Lambda):
            return self._translate_lambda(node)
        if role == "key" and (key_code := translate_key_function(node)) and ast.unparse(node) not in self._locals:
            return key_code
        if role == "pattern" and isinstance(node, ast.Constant) and isinstance(node.value, str):
            try:
                regex.compile_pattern(node.value)
            except ExpressionError as error:
                return self._report_error("pattern", str(error), node)
        if role == "items" and function.name in _SHORT_CIRCUIT_FUNCTIONS and isinstance(node, ast.GeneratorExp):
            return self._translate_generator([node.elt], node.generators)
        return self._translate_item(node, may_omit and role == "default")

    def _translate_lambda(self, node: ast.Lambda) -> str:
        parameters = node.args
        if len(parameters.args) != 1 or len(list(ast.iter_child_nodes(parameters))) != 1:
            return self._report_error("syntax", "a key lambda must have one parameter, as in lambda o: o.total", node)
        enclosing_locals = self._locals
        self._bind_locals([parameters.args[0].arg])
        code = f"(lambda {self._locals[parameters.args[0].arg]}: {self.translate_node(node.body)})"
        self._locals = enclosing_locals
        return code

    def _report_unknown_function(self, callee: ast.expr) -> None:
        if isinstance(callee, ast.Name):
            name, kind, table, usage_hint = callee.id, "function", FUNCTIONS, f"it is a method: value.{callee.id}()"
        elif isinstance(callee, ast.Attribute):
            name, kind, table, usage_hint = callee.attr, "method", METHODS, f"it is a function: {callee.attr}(value)"
        else:
            self._report_error("syntax", f"{format_excerpt(callee)} cannot be called", callee)
            return
        alternative = usage_hint if name in FUNCTIONS or name in METHODS else _ALTERNATIVE_HINTS.get(name)
        hint = f"; {alternative}" if alternative else format_suggestion(name, table)
        self._report_error("unknown-function", f'no {kind} "{name}"{hint}', callee)


def find_function(call: ast.Call) -> LibraryFunction | None:
    """Return the library function or method that `call` invokes, or None if the callee is unknown."""
    if isinstance(call.func, ast.Attribute):
        return METHODS.get(call.func.attr)
    return FUNCTIONS.get(call.func.id) if isinstance(call.func, ast.Name) else None


def get_positional_arguments(call: ast.Call) -> list[ast.expr]:
    """Return the positional arguments of `call`, starting with the receiver of a method call."""
    return [call.func.value, *call.args] if isinstance(call.func, ast.Attribute) else call.args


def bind_arguments(function: LibraryFunction, call: ast.Call) -> dict[ast.expr, str]:
    """Map each argument of `call` to a parameter name.

    Raises `TypeError` if the arguments do not match the signature of `function`.
    """
    keyword_arguments = {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(keyword_arguments) < len(call.keywords):
        raise TypeError("an argument is passed twice")
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return {node: name for name, node in function.signature.bind_partial(**keyword_arguments).arguments.items()}
    bound_arguments = function.signature.bind(*get_positional_arguments(call), **keyword_arguments).arguments
    return {
        node: name for name, nodes in bound_arguments.items() for node in (nodes if type(nodes) is tuple else [nodes])
    }


def translate_key_function(node: ast.expr) -> str | None:
    """Return the source for a key function such as `len` or `str.lower`, or None if `node` is not one."""
    match node:
        case ast.Name(name) if name in ("len", "abs", "int", "float", "str", "timestamp"):
            return f"function_{name}"
        case ast.Attribute(ast.Name("str"), name) if name in METHODS:
            return f"method_{name}"
    return None
