"""Compilation of a program's source to a function's code object.

As a function with global variables, a program can `return` and `await` at its top level, and its loops run faster than
in a module.
"""

import __future__

import ast
import sys
from collections.abc import Container
from copy import deepcopy
from types import CodeType
from typing import Any

from toolplait_sandbox.interface import SandboxProgram
from toolplait_sandbox.language.rewrite import (
    DICT_TYPES,
    TYPE,
    ProgramRewriter,
    build_call_node,
    get_node_location,
    rewrite_last_expression_as_return,
)
from toolplait_sandbox.worker.namespace import IMPORT_ALL

_TOP_LEVEL_NAME = "<module>"
_START_LOCATION: dict[str, Any] = {"lineno": 1, "col_offset": 0}
_NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])
# A long chain of `elif` or `+` is a deep tree, and traversal uses several stack frames per level.
_COMPILE_RECURSION_LIMIT = 10_000
# A nested loop would be duplicated again. The others declare or bind names, or may read the item in a later iteration.
_NON_DUPLICABLE_NODES = {
    *(ast.For, ast.Global, ast.Nonlocal, ast.Match),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp),
}


class ProgramCompiler(ProgramRewriter):
    """A rewriter that compiles a program for a CPython worker."""

    def __init__(self, program: SandboxProgram, enforced: bool) -> None:
        super().__init__(program, enforced)
        self._flags = 0
        self._defines_classes = "class " in program.source
        self._may_use_frozendict = program.in_session or "frozendict" in program.source

    def compile_program(self, filename: str, modules: Container[str]) -> CodeType:
        """Return the program's code object. Raise `SyntaxError` or `PolicyViolationError` if it is invalid."""
        source = self._source
        tree = compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(_COMPILE_RECURSION_LIMIT)
        try:
            body = self.remove_unused_imports(self.visit(tree).body, modules)
            rewrite_last_expression_as_return(body)
            if "__doc__" in self.loaded_names and (docstring := ast.get_docstring(tree, clean=False)):
                body[:0] = ast.parse(f"__doc__ = {docstring!r}").body
                self.bound_names.add("__doc__")
            body.insert(
                0,
                ast.Global(list(self.bound_names), **_START_LOCATION)
                if self.bound_names
                else ast.Pass(**_START_LOCATION),
            )
            function_type = ast.AsyncFunctionDef if "await" in source or "async " in source else ast.FunctionDef
            tree.body = [function_type(_TOP_LEVEL_NAME, _NO_ARGUMENTS, body, [], **_START_LOCATION)]
            module = compile(tree, filename, "exec", self._flags, dont_inherit=True)
        finally:
            sys.setrecursionlimit(limit)
        code: CodeType = module.co_consts[0]
        return code

    def build_dict_test(self, value: ast.expr, location: dict[str, Any]) -> ast.expr:
        # A membership test is slower than `is`, so it is used only if the program can have another dict type.
        if not (self._may_use_frozendict or self._has_external_data):
            return super().build_dict_test(value, location)
        dict_types = ast.Name(DICT_TYPES, ast.Load(), **location)
        return ast.Compare(build_call_node(TYPE, [value], location), [ast.In()], [dict_types], **location)

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> Any:
        if not self.scope_depth:
            raise SyntaxError("'yield' outside function", ("", node.lineno, 1, ""))
        return self.traverse_children(node)

    visit_YieldFrom = visit_Yield

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        return node if self.scope_depth else ast.Pass(**get_node_location(node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if not self.scope_depth:
            # A function may not annotate a global name, unless it counts as an expression.
            node.simple = 0
        return super().visit_AnnAssign(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        location = get_node_location(node)
        if node.module == "__future__":
            if any(alias.name == "annotations" for alias in node.names):
                self._flags = __future__.annotations.compiler_flag
            return ast.Pass(**location)
        if node.names[0].name == "*" and not self.scope_depth:
            self.bound_names.add("*")
            return ast.Expr(build_call_node(IMPORT_ALL, [ast.Constant(node.module, **location)], location), **location)
        return super().visit_ImportFrom(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), []) if (
                not self.scope_depth and name not in self.bound_names
            ):
                variables = build_call_node("globals", [], get_node_location(node))
                return build_call_node("sorted", [variables], get_node_location(node)) if name == "dir" else variables
        return super().visit_Call(node)

    def visit_For(self, node: ast.For) -> Any:
        """Emit one dict type check per iteration if the loop reads several attributes of its item.

        The rewrite duplicates the loop body, which slows a short program and helps only if the items are objects.
        """
        item = node.target.id if type(node.target) is ast.Name else None
        if item is None or not self._defines_classes or self._count_key_reads(item, node.body) < 2:
            return self.traverse_children(node)
        object_body = deepcopy(node.body)
        self.traverse_children(node)
        self._non_dict_name = item
        object_body = [self.visit(statement) for statement in object_body]
        self._non_dict_name = None
        location = get_node_location(node.target)
        node.body = [
            ast.If(
                self.build_dict_test(ast.Name(item, ast.Load(), **location), location),
                node.body,
                object_body,
                **location,
            )
        ]
        return node

    def _count_key_reads(self, item: str, body: list[ast.stmt]) -> int:
        """Count the attribute reads of `item` that may be key reads.

        Return 0 if `body` cannot be duplicated or may rebind `item`.
        """
        read_count = 0
        for node in (node for statement in body for node in ast.walk(statement)):
            if type(node) in _NON_DUPLICABLE_NODES:
                return 0
            if type(node) is ast.Name and node.id == item and type(node.ctx) is not ast.Load:
                return 0
            match node:
                case ast.Attribute(ast.Name(owner), name) if owner == item:
                    read_count += self._can_be_key(name)
                case ast.Call(ast.Attribute(ast.Name(owner), name)) if owner == item:
                    read_count -= self._can_be_key(name)
        return read_count
