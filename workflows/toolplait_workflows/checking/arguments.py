"""Check a step's arguments against the input schema of its tool."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import jsonschema_rs
from toolplait_common.documents.tree import DocumentNode
from toolplait_common.json_schema.traversal import collect_applicable_schemas
from toolplait_common.json_schema.validation import compile_schema, reduce_union_error

from toolplait_workflows.checking.schemas import convert_schema_to_type
from toolplait_workflows.checking.types import ANY, NULL, StaticType, build_union, find_mismatch
from toolplait_workflows.checking.values import ValueChecker, find_value_node
from toolplait_workflows.model import ValueNode, WorkflowValue
from toolplait_workflows.parsing.primitives import get_key_node, get_location_node
from toolplait_workflows.tool_metadata import ToolMetadata

# These keywords depend on other arguments, whose values may be unknown at check time.
_CONDITIONAL_KEYWORDS = {"then", "else", "dependentSchemas", "dependencies"}
_MAX_LITERAL_ERRORS = 100


class ToolSignature:
    """The types and validator of a tool, computed once for all steps that call it."""

    def __init__(self, tool: ToolMetadata) -> None:
        self.tool = tool

    @cached_property
    def result_type(self) -> StaticType:
        return convert_schema_to_type(self.tool.output_schema, reading=True)

    @cached_property
    def parameters_type(self) -> StaticType:
        schema = self.tool.input_schema
        if schema is None:
            return ANY
        input_type = convert_schema_to_type(schema, reading=False)
        # As in the call pipeline, an undeclared name is rejected unless the schema allows additional properties.
        field_types = {
            **input_type.fields,
            **dict.fromkeys(sorted(input_type.required.difference(input_type.fields)), ANY),
        }
        return replace(
            input_type,
            fields=field_types,
            closed=not any(map(_allows_additional_properties, collect_applicable_schemas(schema))),
        )

    @cached_property
    def validator(self) -> jsonschema_rs.Validator | None:
        with suppress(ValueError):
            return None if self.tool.input_schema is None else compile_schema(self.tool.input_schema)
        return None


def _allows_additional_properties(schema: dict[str, Any]) -> bool:
    keys = ("additionalProperties", "unevaluatedProperties", "patternProperties")
    return not _CONDITIONAL_KEYWORDS.isdisjoint(schema) or any(schema.get(key, False) is not False for key in keys)


class ArgumentChecker:
    """Reports type and constraint errors in the arguments of one tool call."""

    def __init__(self, signature: ToolSignature, value_checker: ValueChecker) -> None:
        self._signature = signature
        self._value_checker = value_checker
        self._report = value_checker.report
        self._tool_name = signature.tool.name
        # Nodes excluded from further checks, so that one error produces one diagnostic.
        self._excluded_nodes: set[ValueNode] = set()

    def check_arguments(self, value: WorkflowValue | None, call: DocumentNode | None) -> None:
        """Check the arguments in `value`, reporting missing ones at `call`.

        `call` is None for `again`, whose arguments are merged into those of the step.
        """
        expected = self._signature.parameters_type
        if value is None:
            self._check_required(set(), expected, call, self._tool_name)
            return
        arguments = value.root
        actual = self._value_checker.infer_type(arguments, expected)
        if isinstance(arguments.children, dict):
            self._check_object(arguments.children, expected, call, self._tool_name)
            if any(value_node.literal for value_node in arguments.iterate_nodes()):
                self._check_literals(arguments)
            return
        nullable = {name: build_union([field_type, NULL]) for name, field_type in expected.fields.items()}
        required = expected.required if call else frozenset()
        expected = replace(expected, kinds=frozenset({"object"}), fields=nullable, required=required)
        if problem := find_mismatch(actual, expected, f"the arguments of {self._tool_name}"):
            self._report.add_diagnostic(arguments.node, "type", problem)

    def _check_object(
        self, provided: dict[str, ValueNode], expected: StaticType, location: DocumentNode | None, owner: str
    ) -> None:
        intended_names = {name for name, value_node in provided.items() if self._value_checker.types[value_node].kinds}
        for name, value_node in provided.items():
            if (field_type := expected.get_field_type(name)) is None:
                hint = self._report.suggest_name(
                    name, (field_name for field_name in expected.fields if field_name not in provided)
                )
                intended_names |= set(hint.split('"')[1:2])
                hint = hint or f"; it takes {', '.join(expected.fields) or 'none'}"
                self._report.add_diagnostic(
                    get_key_node(value_node.node), "unknown-argument", f'{owner} has no argument "{name}"{hint}'
                )
                self._excluded_nodes.add(value_node)
            elif (
                owner == self._tool_name
                and name not in expected.required
                and self._value_checker.types[value_node].kinds == {"null"}
            ):
                self._excluded_nodes.add(value_node)
            else:
                self._check_value(value_node, field_type, f'"{name}" of {owner}')
        self._check_required(intended_names, expected, location, owner)

    def _check_required(
        self, provided: set[str], expected: StaticType, location: DocumentNode | None, owner: str
    ) -> None:
        for name in sorted(expected.required - provided):
            if location is not None:
                self._report.add_diagnostic(location, "missing-argument", f'{owner} needs the argument "{name}"')

    def _check_value(self, value_node: ValueNode, expected: StaticType, name: str) -> None:
        actual = self._value_checker.types[value_node]
        if isinstance(value_node.children, dict) and "object" in expected.kinds:
            self._check_object(value_node.children, expected, get_key_node(value_node.node), name)
        elif isinstance(value_node.children, list) and "array" in expected.kinds:
            for item in value_node.children:
                self._check_value(item, expected.item_type, f"an item of {name}")
        elif problem := find_mismatch(actual, expected, name):
            self._report.add_diagnostic(
                get_location_node(value_node.node),
                "literal" if value_node.literal else "type",
                problem + self._format_hint(value_node, expected),
            )
            self._excluded_nodes.add(value_node)
        elif actual is ANY:
            self._excluded_nodes.add(value_node)

    def _format_hint(self, value_node: ValueNode, expected: StaticType) -> str:
        if not value_node.literal or value_node.children is not None or value_node.data is None:
            return ""
        if isinstance(value_node.data, str) and expected.choices:
            return self._report.suggest_name(value_node.data, expected.choices)
        if "boolean" in expected.kinds and str(value_node.data).lower() in ("yes", "no", "on", "off", "true", "false"):
            return "; write true or false, with no quotes"
        return f'; write it in quotes: "{value_node.node.text}"' if "string" in expected.kinds else ""

    def _check_literals(self, arguments: ValueNode) -> None:
        """Check constraints such as bounds and patterns. Expressions are replaced by null, and their errors ignored."""
        if self._signature.validator is None:
            return
        for error in islice(self._signature.validator.iter_errors(_extract_literals(arguments)), _MAX_LITERAL_ERRORS):
            value_node = find_value_node(arguments, error.instance_path)
            structural = error.schema_path[-1:] in (["required"], ["additionalProperties"])
            if value_node is None or value_node is arguments or not value_node.literal or structural:
                continue
            if _CONDITIONAL_KEYWORDS.isdisjoint(error.evaluation_path) and not self._is_excluded_error(
                arguments, error, value_node
            ):
                name = ".".join(map(str, error.instance_path))
                reason = reduce_union_error(error)[0].message
                self._report.add_diagnostic(
                    get_location_node(value_node.node), "literal", f'"{name}" of {self._tool_name}: {reason}'
                )
                self._excluded_nodes.add(value_node)

    def _is_excluded_error(
        self, arguments: ValueNode, error: jsonschema_rs.ValidationError, value_node: ValueNode
    ) -> bool:
        return find_value_node(
            arguments, error.instance_path[:1]
        ) in self._excluded_nodes or not self._excluded_nodes.isdisjoint(value_node.iterate_nodes())


def _extract_literals(value_node: ValueNode) -> Any:
    if value_node.literal or value_node.children is None:
        return value_node.data
    if isinstance(value_node.children, dict):
        return {name: _extract_literals(child) for name, child in value_node.children.items()}
    return [_extract_literals(child) for child in value_node.children]
