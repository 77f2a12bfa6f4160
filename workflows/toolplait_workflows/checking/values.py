"""Infer the type of a value that mixes literals and expressions, and report literals that lack a leading `=`."""

import ast
from collections.abc import Mapping

from toolplait_workflows.checking.inference import TypeInferrer
from toolplait_workflows.checking.quoting import QuotingChecker
from toolplait_workflows.checking.types import (
    ANY,
    StaticType,
    build_list_type,
    build_record_type,
    build_tuple_type,
    build_union,
    find_mismatch,
    infer_literal_type,
)
from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.model import ValueNode
from toolplait_workflows.parsing.missing_expression_hints import FILE_EXTENSIONS


class ValueChecker:
    """Infers and records the type of each value node of a workflow."""

    def __init__(self, report: DiagnosticReport) -> None:
        self.report = report
        self.slots: dict[str, StaticType] = {}
        # The slots of steps that run for their side effects, so their values need not be used.
        self.side_effect_slots: set[str] = set()
        self.types: dict[ValueNode, StaticType] = {}
        self.quoting = QuotingChecker(report)

    def infer_type(self, value_node: ValueNode, expected: StaticType = ANY) -> StaticType:
        """Infer and record the type of `value_node`. `expected` only helps to detect a literal that lacks `=`."""
        self.types[value_node] = inferred_type = self._compute_type(value_node, expected)
        return inferred_type

    def _compute_type(self, value_node: ValueNode, expected: StaticType) -> StaticType:
        if isinstance(value_node.children, dict):
            fields = {
                name: self.infer_type(child, expected.get_field_type(name) or ANY)
                for name, child in value_node.children.items()
            }
            return build_record_type(fields, (name for name, child in value_node.children.items() if child.may_omit))
        if value_node.children is not None:
            items = [self.infer_type(child, expected.item_type) for child in value_node.children]
            return (
                build_list_type(build_union(items))
                if any(child.may_omit for child in value_node.children)
                else build_tuple_type(*items)
            )
        if value_node.tree is None:
            return infer_literal_type(value_node.data) if value_node.literal else ANY
        if not value_node.literal:
            self.quoting.check_expression(value_node)
            return TypeInferrer(value_node, self.slots, self.report).infer_type(value_node.tree)
        if not self._is_missing_expression_prefix(value_node, expected):
            return infer_literal_type(value_node.data)
        corrected_line = self.report.format_corrected_line(value_node.node, f"={value_node.data}")
        hint = (
            f'write: {corrected_line} (or ="{value_node.data}" for the literal)'
            if '"' not in value_node.data
            else f"write: {corrected_line}"
        )
        self.report.add_diagnostic(
            value_node.node, "missing-equals", f'this is a string literal, since it has no leading "="; {hint}'
        )
        return ANY

    def _is_missing_expression_prefix(self, value_node: ValueNode, expected: StaticType) -> bool:
        assert value_node.tree is not None
        if expected.choices is not None and value_node.data in expected.choices:
            return False
        if find_mismatch(infer_literal_type(value_node.data), expected):
            return True
        if isinstance(value_node.tree, ast.Name):
            return self._is_intended_reference(value_node, expected)
        scratch_report = DiagnosticReport(self.report.file, self.report.lines)
        inferred_type = TypeInferrer(value_node, self.slots, scratch_report).infer_type(value_node.tree)
        if isinstance(value_node.tree, ast.Attribute) and value_node.tree.attr.lower() in FILE_EXTENSIONS:
            return not scratch_report.diagnostics and inferred_type is not ANY
        return True

    def _is_intended_reference(self, value_node: ValueNode, expected: StaticType) -> bool:
        """Return whether a one-word literal was intended as a variable. A matching name alone is not sufficient."""
        symbol, key = value_node.names[value_node.data], value_node.node.key
        if value_node.node.style:
            return False
        if key is not None and key.text in (symbol.name, "output", "keep", "else"):
            return True
        is_unused = (
            symbol.kind != "given" and not symbol.used_outside_messages and symbol.slot not in self.side_effect_slots
        )
        return is_unused and not find_mismatch(self.slots.get(symbol.slot, ANY), expected)


def find_value_node(value_node: ValueNode, path: list[str | int]) -> ValueNode | None:
    """Return the node at `path`, a list of keys and indexes, or None if the path crosses an expression."""
    for key in path:
        children = value_node.children
        if isinstance(children, Mapping) and str(key) in children:
            value_node = children[str(key)]
        elif isinstance(children, list) and isinstance(key, int) and key < len(children):
            value_node = children[key]
        else:
            return None
    return value_node
