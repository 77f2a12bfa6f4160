"""Checking and transpiling of a program for Monty. The program is parsed here, but never executed."""

import ast
from dataclasses import dataclass
from typing import Any

from toolplait_sandbox.interface import SandboxProgram
from toolplait_sandbox.language import rewrite
from toolplait_sandbox.language.rewrite import (
    ProgramRewriter,
    UndefinedCall,
    build_call_node,
    get_node_location,
    rewrite_last_expression_as_return,
)
from toolplait_sandbox.language.source_extraction import DYNAMIC_CALL_FUNCTIONS
from toolplait_sandbox.monty.prelude import (
    BEGIN_FUNCTION,
    GATHER_FUNCTION,
    RESET_TRACKING,
    RESULT_FUNCTION,
    TRACK_FUNCTION,
)

_TOOL_ERROR_ATTRIBUTES = frozenset({"code", "message", "tool", "retry_after", "__name__"})
_AUTO_IMPORTED_MODULES = frozenset({"asyncio", "collections", "datetime", "itertools", "json", "math", "re", "time"})


@dataclass(frozen=True, slots=True)
class TranspiledProgram:
    """A program in Monty's dialect, with its line map and defined names."""

    text: str
    # Maps a line number of `text` to the line number in the original program.
    line_map: dict[int, int]
    undefined_call: UndefinedCall | None
    defined_names: set[str]


def transpile_program(program: SandboxProgram, defined: set[str]) -> TranspiledProgram:
    """Transpile `program`, given the session variables in `defined`.

    Raise `SyntaxError` or `PolicyViolationError` if it is invalid.
    """
    tree = ast.parse(program.source)
    rewrite_last_expression_as_return(tree.body)
    local_coroutines = {node.name for node in _collect_statements(tree.body) if isinstance(node, ast.AsyncFunctionDef)}
    rewriter = _MontyRewriter(program, local_coroutines | defined)
    rewriter.visit(tree)
    if not program.in_session:
        tree.body = rewriter.remove_unused_imports(tree.body, available=())
    defined = defined | program.inputs.keys()
    preamble = [f"import {name}" for name in _AUTO_IMPORTED_MODULES & (rewriter.unimported_names - defined)]
    for name in set(program.tools) - defined - DYNAMIC_CALL_FUNCTIONS:
        variable = rewrite.TOOL_PREFIX + name if name in rewrite.BUILTIN_NAMES else name
        preamble.append(f"{variable} = {BEGIN_FUNCTION}({name!r}, False)")
    text = f"{'; '.join([*preamble, RESET_TRACKING])}\n{ast.unparse(tree)}"
    reparsed = ast.parse(text).body[len(preamble) + 1 :]
    lines = {
        new.lineno: old.lineno
        for new, old in zip(_collect_statements(reparsed), _collect_statements(tree.body), strict=True)
    }
    undefined_call = rewriter.find_undefined_call(rewrite.PREDEFINED_NAMES | defined)
    return TranspiledProgram(text, lines, undefined_call, defined | rewriter.bound_names)


def _collect_statements(body: list[ast.stmt]) -> list[ast.stmt]:
    return [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.stmt)]


class _MontyRewriter(ProgramRewriter):
    """A rewriter that tracks calls to the `tracked` names, because Monty does not warn about unawaited coroutines."""

    def __init__(self, program: SandboxProgram, tracked: set[str]) -> None:
        super().__init__(program)
        self._tracked = tracked

    def visit_Return(self, node: ast.Return) -> Any:
        if not self.scope_depth and node.value is not None:
            node.value = build_call_node(RESULT_FUNCTION, [self.visit(node.value)], get_node_location(node))
            return node
        return self.traverse_children(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "gather" and node.keywords:
            # Monty's `gather` does not accept `return_exceptions`.
            node.func = ast.Name(GATHER_FUNCTION, ast.Load(), **get_node_location(node))
            self.bound_names.add(GATHER_FUNCTION)
        match node.func:
            case ast.Name(name) | ast.Attribute(_, name) if name in self._tracked and node is not self._awaited_node:
                return build_call_node(
                    TRACK_FUNCTION, [ast.Constant(name), super().visit_Call(node)], get_node_location(node)
                )
        return super().visit_Call(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr in _TOOL_ERROR_ATTRIBUTES and type(node.ctx) is ast.Load and not self._verbatim_depth:
            return build_call_node(
                rewrite.FIELD, [self.visit(node.value), ast.Constant(node.attr)], get_node_location(node)
            )
        return super().visit_Attribute(node)
