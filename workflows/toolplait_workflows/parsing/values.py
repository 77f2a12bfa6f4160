"""Parse a value that may contain expressions, and compile it into one function."""

import ast
import re
from functools import partial
from typing import Any

from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.expressions import CompiledExpression, CompileError, TranslatedExpression, build_function
from toolplait_workflows.language.compiler import PreludeRequirement, ScopeVariable
from toolplait_workflows.language.syntax import is_expression, parse_expression
from toolplait_workflows.limits import WorkflowLimits
from toolplait_workflows.model import ScopeSymbol, ValueNode, WorkflowValue
from toolplait_workflows.parsing.missing_expression_hints import (
    parse_literal_as_expression,
    suggest_template_expression,
    suggest_unprefixed_expression,
)
from toolplait_workflows.parsing.scopes import SymbolTable

# Python rejects deeply nested code. Code with at most this many brackets is safe to compile lazily.
_MAX_LAZY_BRACKET_COUNT = 50


class ValueReader:
    """Parses one value and generates its code."""

    def __init__(self, symbol_table: SymbolTable, report: DiagnosticReport, limits: WorkflowLimits) -> None:
        self._symbol_table = symbol_table
        self._report = report
        self._limits = limits
        self._uses: set[str] = set()
        self._prelude: set[PreludeRequirement] = set()
        self._constants: dict[str, Any] = {}
        self._expression_count = 0

    def read_value(self, node: DocumentNode, *, stored: bool = False) -> WorkflowValue:
        """Parse `node`. If `stored` is true, later steps can use the value, so the value size limit applies."""
        value_node, code = self._read_node(node)
        if stored and self._expression_count > 1:
            code = f"check_value_size({code})"
            self._prelude.add("meter")
        return self._build_value(value_node, code)

    def read_tree(self, node: DocumentNode, tree: ast.expr) -> WorkflowValue:
        return self._build_value(*self._translate_expression(node, tree))

    def _build_value(self, value_node: ValueNode, code: str) -> WorkflowValue:
        if value_node.literal:
            constant = CompiledExpression(lambda _: value_node.data, frozenset(), self._limits)
            return WorkflowValue(value_node, lambda: constant, frozenset(), False, False)
        build = partial(build_function, code, self._prelude, self._constants, self._limits)
        if sum(map(code.count, "([{")) > _MAX_LAZY_BRACKET_COUNT:
            try:
                build()
            except CompileError as error:
                self._report_compile_error(value_node.node, error)
        return WorkflowValue(
            value_node, build, frozenset(self._uses), "moment" in self._prelude, "meter" in self._prelude
        )

    def _read_node(self, node: DocumentNode) -> tuple[ValueNode, str]:
        """Return the value node and generated code for `node`.

        The code of a literal is generated only if the enclosing container requires code.
        """
        if node.children is not None:
            return self._read_container(node)
        if is_expression(node.data):
            try:
                return self._translate_expression(node, parse_expression(node.data[1:], self._limits.expression_length))
            except CompileError as error:
                if not self._report_intended_expression(node, node.data[1:]):
                    self._report_compile_error(node, error)
                return ValueNode(node), "None"
        value_node = ValueNode(node, literal=True, data=node.data)
        if isinstance(node.data, str) and node.data.startswith("=="):
            value_node.data = node.data[1:]
        elif isinstance(node.data, str):
            if self._report_intended_expression(node, node.data):
                return ValueNode(node), "None"
            value_node.tree, value_node.names = parse_literal_as_expression(node.data, self._symbol_table.visible)
        return value_node, ""

    def _report_intended_expression(self, node: DocumentNode, text: str) -> bool:
        template = suggest_template_expression(text, self._symbol_table.visible)
        if (suggestion := template or suggest_unprefixed_expression(text, self._symbol_table.visible)) is None:
            return False
        expression, symbols = suggestion
        for symbol in symbols:
            symbol.used = symbol.used_outside_messages = True
        hint = f"write: {self._report.format_corrected_line(node, expression)}"
        if template:
            self._report.add_diagnostic(node, "template", f"there are no ${{ }} or {{{{ }}}} templates; {hint}")
        else:
            self._report.add_diagnostic(
                node, "missing-equals", f'this is a string literal, since it has no leading "="; {hint}'
            )
        return True

    def _read_container(self, node: DocumentNode) -> tuple[ValueNode, str]:
        assert node.children is not None
        keys = list(node.children) if isinstance(node.children, dict) else None
        nodes = node.children.values() if isinstance(node.children, dict) else node.children
        parsed_children = [self._read_node(child) for child in nodes]
        children = [value_node for value_node, _ in parsed_children]
        container = ValueNode(node, children=children if keys is None else dict(zip(keys, children, strict=True)))
        if all(value_node.literal for value_node in children):
            data = [value_node.data for value_node in children]
            container.literal, container.data = True, data if keys is None else dict(zip(keys, data, strict=True))
            return container, ""
        codes = [code or self._register_constant(value_node.data) for value_node, code in parsed_children]
        if keys is None:
            code = f"[{', '.join(codes)}]"
        else:
            code = f"{{{', '.join(f'{key!r}: {child_code}' for key, child_code in zip(keys, codes, strict=True))}}}"
        return container, f"remove_omitted({code})" if any(value_node.may_omit for value_node in children) else code

    def _register_constant(self, data: Any) -> str:
        if not isinstance(data, list | dict):
            return repr(data)
        name = f"constant{len(self._constants)}"
        self._constants[name] = data
        return name

    def _translate_expression(self, node: DocumentNode, tree: ast.expr) -> tuple[ValueNode, str]:
        names: dict[str, ScopeSymbol] = {}
        value_node = ValueNode(node, tree=tree, names=names)

        def resolve_name(name: ast.Name) -> ScopeVariable | None:
            if (symbol := self._symbol_table.resolve_reference(name, node)) is None:
                return None
            names[name.id] = symbol
            self._uses.add(symbol.slot)
            return ScopeVariable(symbol.slot, symbol.may_omit)

        if (
            isinstance(tree, ast.Set)
            and re.match(r"=\s*\{\{", node.text)
            and self._report_intended_expression(node, node.text[1:])
        ):
            return ValueNode(node), "None"
        try:
            expression = TranslatedExpression(tree, resolve_name)
        except CompileError as error:
            self._report_compile_error(node, error)
            return value_node, "None"
        self._expression_count += 1
        self._prelude |= expression.prelude
        value_node.may_omit = expression.may_omit
        return value_node, expression.code

    def _report_compile_error(self, node: DocumentNode, error: CompileError) -> None:
        for rule, message, subexpression in error.errors:
            self._report.add_diagnostic(node, rule, message, subexpression)
