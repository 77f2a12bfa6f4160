"""The first isolation layer: RestrictedPython, with a policy that allows ordinary Python.

All checks run before the program, so they add no run-time cost. They reject accidental access to interpreter internals
with a clear message. They are not a security boundary; the kernel is.
"""

import ast
from collections.abc import Callable
from typing import Any, ClassVar

from RestrictedPython.transformer import INSPECT_ATTRIBUTES, RestrictingNodeTransformer

FORBIDDEN_ATTRIBUTES = frozenset(INSPECT_ATTRIBUTES) | {
    *("__base__", "__builtins__", "__closure__", "__code__", "__getattribute__", "__globals__", "__import__"),
    *("__loader__", "__reduce__", "__reduce_ex__", "__self__", "__spec__", "__subclasses__"),
}
_FORBIDDEN_NAMES = frozenset({"__build_class__", "__builtins__", "__loader__", "__spec__"})

# Node types that need no check. RestrictedPython rejects any type that is neither listed here nor known to it.
_UNCHECKED_NODES = """
    Module Return Delete Assign AugAssign AnnAssign For AsyncFor While If With AsyncWith Match Raise Try TryStar Assert
    Global Nonlocal Expr Pass Break Continue Import ImportFrom TypeAlias BoolOp NamedExpr BinOp UnaryOp Lambda IfExp
    Dict Set ListComp SetComp DictComp GeneratorExp Await Yield YieldFrom Compare Call FormattedValue JoinedStr
    Subscript Starred List Tuple Slice comprehension arguments keyword withitem match_case MatchValue MatchSingleton
    MatchSequence MatchOr
""".split()  # noqa: SIM905
# Node types that bind a name, and the field that contains the name.
_BINDING_FIELDS = {
    **dict.fromkeys(["FunctionDef", "AsyncFunctionDef", "ClassDef", "ExceptHandler", "MatchAs", "MatchStar"], "name"),
    **dict.fromkeys(["TypeVar", "ParamSpec", "TypeVarTuple"], "name"),
    "MatchMapping": "rest",
    "arg": "arg",
}
_LEAF_FIELDS = {"ctx", "op", "ops", "type_comment", "type_ignores"}


class PolicyViolationError(Exception):
    """Raised if the policy rejects a program before it runs."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class SandboxPolicy(RestrictingNodeTransformer):
    """A transformer that checks an AST and records every name that it binds or reads, in any scope."""

    _visitors: ClassVar[dict[type, Callable[[Any, Any], Any]]] = {}
    _fields: ClassVar[dict[type, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        cls._visitors = {}

    def __init__(self, enforced: bool = True) -> None:
        super().__init__()
        self.bound_names: set[str] = set()
        self.loaded_names: set[str] = set()
        self._enforced = enforced

    def visit(self, node: Any) -> Any:
        return (self._visitors.get(type(node)) or self._resolve_visitor(type(node)))(self, node)

    @classmethod
    def _resolve_visitor(cls, node_type: type[ast.AST]) -> Callable[[Any, Any], Any]:
        name = node_type.__name__
        cls._fields[node_type] = tuple(field for field in node_type._fields if field not in _LEAF_FIELDS)
        visitor = getattr(cls, f"visit_{name}", cls.generic_visit)
        if visitor.__module__.startswith("RestrictedPython"):
            # RestrictedPython's visitors add a guard to each subscript and loop, and call `f` twice in `x = a, b =
            # f()`.
            visitor = (
                cls.traverse_children
                if name in _UNCHECKED_NODES
                else cls.record_binding
                if name in _BINDING_FIELDS
                else visitor
            )
        cls._visitors[node_type] = visitor
        return visitor

    def traverse_children(self, node: Any) -> Any:
        for field in self._fields[type(node)]:
            value = getattr(node, field)
            if type(value) is list:
                for index, item in enumerate(value):
                    if isinstance(item, ast.AST):
                        value[index] = self.visit(item)
            elif isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
        return node

    def record_binding(self, node: Any) -> Any:
        if name := getattr(node, _BINDING_FIELDS[type(node).__name__]):
            self.bound_names.add(name)
        return self.traverse_children(node)

    def error(self, node: Any, info: str) -> None:
        if self._enforced:
            raise PolicyViolationError(getattr(node, "lineno", 1), info)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        (self.loaded_names if type(node.ctx) is ast.Load else self.bound_names).add(node.id)
        if node.id in _FORBIDDEN_NAMES:
            self.error(node, f'The name "{node.id}" is not allowed in the sandbox.')
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self._check_attribute(node, node.attr)
        node.value = self.visit(node.value)
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> Any:
        for name in node.kwd_attrs:
            self._check_attribute(node, name)
        return self.traverse_children(node)

    def visit_alias(self, node: ast.alias) -> ast.alias:
        self._check_attribute(node, node.name)
        self.bound_names.add(node.asname or node.name.partition(".")[0])
        return node

    def _check_attribute(self, node: ast.AST, name: str) -> None:
        if name in FORBIDDEN_ATTRIBUTES:
            self.error(node, f'The attribute "{name}" is not allowed in the sandbox.')
