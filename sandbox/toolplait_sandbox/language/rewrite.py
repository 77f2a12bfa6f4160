"""AST rewrites that extend Python for programs, applied during the policy check.

`r.id` reads a dict key, and a tool call that cannot be awaited is executed synchronously.
"""

import ast
import builtins
import re
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolplait_sandbox.interface import SandboxProgram
from toolplait_sandbox.language.policy import SandboxPolicy
from toolplait_sandbox.language.source_extraction import DYNAMIC_CALL_FUNCTIONS

# The helper names that rewritten code calls. Each backend defines them.
TYPE, DICT, FIELD, FINISH = "_sandbox_type", "_sandbox_dict", "_sandbox_field", "_sandbox_finish"
DICT_TYPES = "_sandbox_dict_types"
TOOL_PREFIX = "_sandbox_tool_"
_TEMPORARY_NAME = "_sandbox_held"

# Reading one of these without calling it is almost always an attempt to read the key of that name.
DICT_VIEW_METHODS = frozenset({"items", "keys", "values"})
_DICT_ATTRIBUTES = frozenset(dir(dict))
BLOCKED_BUILTINS = frozenset(
    {"breakpoint", "compile", "copyright", "credits", "eval", "exec", "help", "input", "license", "open"}
)
BUILTIN_NAMES = frozenset(name for name in vars(builtins) if not name.startswith("_")) - BLOCKED_BUILTINS
PREDEFINED_NAMES = BUILTIN_NAMES | DYNAMIC_CALL_FUNCTIONS | {"ToolError", "gather"}
_POSSIBLE_KEY = re.compile(r"(?<![.\w])(\w++)[\"'\\,;=\n]")
_LOAD, _STORE, _IS, _IN, _AND = ast.Load(), ast.Store(), ast.Is(), ast.In(), ast.And()


@dataclass(slots=True)
class UndefinedCall:
    """A call to an undefined function."""

    name: str
    line: int
    is_tool: bool


def get_node_location(node: Any) -> dict[str, Any]:
    """Return the source location attributes of `node`."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def build_call_node(name: str, arguments: list[ast.expr], location: dict[str, Any]) -> ast.Call:
    """Return an AST node that calls the function `name` with `arguments`."""
    return ast.Call(ast.Name(name, _LOAD, **location), arguments, [], **location)


class ProgramRewriter(SandboxPolicy):
    """A transformer that applies the policy and the sandbox's syntax extensions."""

    def __init__(self, program: SandboxProgram, enforced: bool = True) -> None:
        super().__init__(enforced)
        self._source = program.source
        self._tools = set(program.tools)
        self._has_external_data = bool(program.tools or program.inputs or program.in_session)
        # A program that never mentions `await` treats tools as synchronous functions, so its calls block.
        self._is_synchronous = not ("await" in self._source or "async" in self._source or "gather" in self._source)
        self._function_calls: dict[str, UndefinedCall] = {}
        self._unknown_tool_calls: list[UndefinedCall] = []
        self._attribute_owners: set[str] = set()
        self._awaited_node: ast.expr | None = None
        self._statement_node: ast.expr | None = None
        self._try_depth = self._attribute_guard_depth = 0
        self._verbatim_depth = 0
        self._non_dict_name: str | None = None
        # True where an assignment expression is illegal, or where the name that it binds would be visible.
        self._forbids_temporary = self._exposes_locals = "locals" in self._source or "vars()" in self._source
        self.scope_depth = 0
        self.defines_coroutines = False

    def find_undefined_call(self, defined: Container[str]) -> UndefinedCall | None:
        """Return the first call to a name that is not in `defined`, so that the program can fail before it makes any
        call.
        """
        undefined_calls = list(self._unknown_tool_calls)
        if "NameError" not in self._source and "*" not in self.bound_names:
            undefined_calls += (
                call
                for name, call in self._function_calls.items()
                if name not in self.bound_names and name not in defined
            )
        return min(undefined_calls, key=lambda call: call.line) if undefined_calls else None

    @property
    def unimported_names(self) -> set[str]:
        """The unbound names that are used as `name.attribute`, like a module.

        A bare `email` is an undefined variable.
        """
        return self._attribute_owners - self.bound_names

    def remove_unused_imports(self, body: list[ast.stmt], available: Container[str]) -> list[ast.stmt]:
        """Return `body` without the unused imports of standard modules that are not in `available`."""
        # A program that ends with an import is testing whether the module exists.
        if not body or isinstance(body[-1], ast.Import | ast.ImportFrom):
            return body
        statements = []
        for statement in body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                statement.names = [
                    alias for alias in statement.names if not self._is_unused_import(statement, alias, available)
                ]
                if not statement.names:
                    continue
            statements.append(statement)
        return statements

    def _is_unused_import(
        self, statement: ast.Import | ast.ImportFrom, alias: ast.alias, available: Container[str]
    ) -> bool:
        module = alias.name if isinstance(statement, ast.Import) else statement.module or ""
        package = module.partition(".")[0]
        if alias.name == "*" or package not in sys.stdlib_module_names or module in available:
            return False
        return (alias.asname or alias.name.partition(".")[0]) not in self.loaded_names

    def build_blocking_call(self, value: ast.expr) -> ast.expr:
        """Return an expression that waits for `value` if it is a tool call."""
        return build_call_node(FINISH, [value], get_node_location(value))

    def build_dict_test(self, value: ast.expr, location: dict[str, Any]) -> ast.expr:
        """Return an expression that tests whether attribute access on `value` may read a key."""
        return ast.Compare(
            build_call_node(TYPE, [value], location), [_IS], [ast.Name(DICT, _LOAD, **location)], **location
        )

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        # A program is compiled as a function, where `lazy import` is illegal. Its modules are already loaded.
        vars(node)["is_lazy"] = 0
        return self.traverse_children(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        return self.visit_Import(node)

    def visit_Await(self, node: ast.Await) -> Any:
        self._awaited_node = node.value
        return self.traverse_children(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        self._statement_node = node.value
        return self.traverse_children(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_awaited, is_statement = node is self._awaited_node, node is self._statement_node
        function = node.func
        node.func = (
            SandboxPolicy.visit_Attribute(self, function) if type(function) is ast.Attribute else self.visit(function)
        )
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(argument) for argument in node.keywords]
        if type(function) is not ast.Name:
            if type(function) is ast.Attribute and type(function.value) is ast.Name:
                self._attribute_owners.add(function.value.id)
            return node
        name = function.id
        if name in DYNAMIC_CALL_FUNCTIONS:
            self._record_named_tool(node)
        elif name not in self._tools:
            self._function_calls.setdefault(name, UndefinedCall(name, node.lineno, is_awaited))
            return node
        elif name in BUILTIN_NAMES:
            # A tool named `list` must not shadow the builtin. No builtin returns an awaitable, so only awaited calls
            # use the tool.
            if is_awaited and name not in self.bound_names:
                function.id = TOOL_PREFIX + name
            return node
        return self.build_blocking_call(node) if is_statement or self._is_synchronous else node

    def _record_named_tool(self, node: ast.Call) -> None:
        name_node = (
            node.args[0]
            if node.args
            else next((keyword.value for keyword in node.keywords if keyword.arg == "name"), None)
        )
        # Inside `try`, a program may be testing whether the tool exists.
        tool_name = isinstance(name_node, ast.Constant) and name_node.value
        if isinstance(tool_name, str) and tool_name and tool_name not in self._tools and not self._try_depth:
            self._unknown_tool_calls.append(UndefinedCall(tool_name, node.lineno, True))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        super().visit_Attribute(node)
        name, owner = node.attr, node.value
        if type(owner) is ast.Name:
            self._attribute_owners.add(owner.id)
        if type(node.ctx) is not ast.Load or self._verbatim_depth or not self._can_be_key(name):
            return node
        if type(owner) is ast.Name and owner.id in ("self", "cls", self._non_dict_name):
            return node
        location = get_node_location(node)
        key = ast.Constant(name, **location)
        if name in DICT_VIEW_METHODS or (type(owner) is not ast.Name and self._forbids_temporary):
            return build_call_node(FIELD, [owner, key], location)
        # Inlined, because a function call per attribute would slow every loop over objects.
        tested_value = owner
        if type(owner) is not ast.Name:
            tested_value = ast.NamedExpr(ast.Name(_TEMPORARY_NAME, _STORE, **location), owner, **location)
            owner = node.value = ast.Name(_TEMPORARY_NAME, _LOAD, **location)
        has_key = ast.BoolOp(
            _AND,
            [self.build_dict_test(tested_value, location), ast.Compare(key, [_IN], [owner], **location)],
            **location,
        )
        return ast.IfExp(has_key, ast.Subscript(owner, key, _LOAD, **location), node, **location)

    def _can_be_key(self, name: str) -> bool:
        if (
            self._attribute_guard_depth
            or name.startswith("__")
            or (name in _DICT_ATTRIBUTES and name not in DICT_VIEW_METHODS)
        ):
            return False
        return self._has_external_data or name in self._keys_in_source

    @cached_property
    def _keys_in_source(self) -> set[str]:
        return set(_POSSIBLE_KEY.findall(self._source))

    def _visit_node_verbatim(self, node: Any) -> Any:
        """Check a pattern or an annotation without rewriting it."""
        self._verbatim_depth += 1
        node = node and self.visit(node)
        self._verbatim_depth -= 1
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.pattern = self._visit_node_verbatim(node.pattern)
        node.guard = node.guard and self.visit(node.guard)
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        self.bound_names.add(node.arg)
        node.annotation = self._visit_node_verbatim(node.annotation)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        node.target = self.visit(node.target)
        node.annotation = self._visit_node_verbatim(node.annotation)
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        self._try_depth += 1
        self._visit_guarded_statement(node, [handler.type for handler in node.handlers if handler.type])
        self._try_depth -= 1
        return node

    def visit_With(self, node: ast.With) -> Any:
        return self._visit_guarded_statement(node, node.items)

    def _visit_guarded_statement(self, node: ast.Try | ast.With, guards: Sequence[ast.AST]) -> Any:
        """Visit `node`, without rewriting attribute access in its body if `guards` expect an `AttributeError`."""
        name_nodes = (child for guard in guards for child in ast.walk(guard) if type(child) is ast.Name)
        if "AttributeError" not in self._source or all(name_node.id != "AttributeError" for name_node in name_nodes):
            return self.traverse_children(node)
        body, node.body = node.body, []
        self.traverse_children(node)
        self._attribute_guard_depth += 1
        node.body = [self.visit(statement) for statement in body]
        self._attribute_guard_depth -= 1
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.target = self.visit(node.target)
        previous, self._forbids_temporary = self._forbids_temporary, True
        node.iter = self.visit(node.iter)
        self._forbids_temporary = previous
        node.ifs = [self.visit(condition) for condition in node.ifs]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self.scope_depth += 1
        self.traverse_children(node)
        self.scope_depth -= 1
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        body, node.body = node.body, []
        self.record_binding(node)
        node.body = self._visit_scope(body, forbids_temporary=True)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        body, returns, node.body, node.returns = node.body, node.returns, [], None
        self.record_binding(node)
        node.returns = self._visit_node_verbatim(returns)
        node.body = self._visit_scope(body, forbids_temporary=self._exposes_locals)
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> Any:
        self.defines_coroutines = True
        return self.visit_FunctionDef(node)

    def _visit_scope(self, body: list[ast.stmt], forbids_temporary: bool) -> list[ast.stmt]:
        previous, self._forbids_temporary = self._forbids_temporary, forbids_temporary
        self.scope_depth += 1
        body = [self.visit(statement) for statement in body]
        self.scope_depth -= 1
        self._forbids_temporary = previous
        return body


def rewrite_last_expression_as_return(body: list[ast.stmt]) -> None:
    """Rewrite `body` to return its last expression, including one that ends a branch of a final `if`, `try`, `with` or
    `match`.
    """
    last = body[-1] if body else None
    if isinstance(last, ast.Expr):
        body[-1] = ast.Return(last.value, **get_node_location(last))
    elif isinstance(last, ast.If):
        rewrite_last_expression_as_return(last.body)
        rewrite_last_expression_as_return(last.orelse)
    elif isinstance(last, ast.Try):
        for branch in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
            rewrite_last_expression_as_return(branch)
    elif isinstance(last, ast.With | ast.AsyncWith):
        rewrite_last_expression_as_return(last.body)
    elif isinstance(last, ast.Match):
        for case in last.cases:
            rewrite_last_expression_as_return(case.body)
