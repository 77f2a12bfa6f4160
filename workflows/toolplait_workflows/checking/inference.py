"""Infer the type of an expression and report errors that occur for every possible value."""

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from toolplait_workflows.checking import types as t
from toolplait_workflows.checking.signatures import infer_call_type
from toolplait_workflows.checking.types import (
    ANY,
    BOOLEAN,
    INTEGER,
    NEVER,
    NULL,
    NUMBER,
    STRING,
    StaticType,
    build_union,
)
from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.language.compiler import bind_arguments, find_function, translate_key_function
from toolplait_workflows.language.function_registry import METHODS
from toolplait_workflows.language.syntax import JSON_KEYWORDS, format_excerpt, list_nodes
from toolplait_workflows.model import ValueNode

_ARITHMETIC_KINDS = ("integer", "number", "boolean")
_OPERATOR_SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class TypeInferrer:
    """Infers the types in one expression. After an error the type is `ANY`, which prevents cascading errors."""

    def __init__(self, value_node: ValueNode, slots: Mapping[str, StaticType], report: DiagnosticReport) -> None:
        self._value_node = value_node
        self._report = report
        self._omittable = {name for name, symbol in value_node.names.items() if symbol.may_omit} | {"omit"}
        self._names = ChainMap({name: slots.get(symbol.slot, ANY) for name, symbol in value_node.names.items()})

    def report_error(self, node: ast.AST, message: str, rule: str = "type") -> StaticType:
        self._report.add_diagnostic(self._value_node.node, rule, message, node)
        return ANY

    def infer_type(self, node: ast.expr) -> StaticType:
        match node:
            case ast.Constant(value):
                return t.infer_literal_type(value)
            case ast.Name(name):
                return self._infer_name(name)
            case ast.Attribute(owner, name):
                return self.infer_field_type(self.infer_type(owner), name, node, format_excerpt(owner))
            case ast.Subscript():
                return self._infer_subscript(node)
            case ast.BoolOp(operator, values):
                types = [self.infer_type(value) for value in values]
                leading_types = [
                    operand_type.exclude_null() if isinstance(operator, ast.Or) else operand_type
                    for operand_type in types[:-1]
                ]
                return build_union([*leading_types, types[-1]])
            case ast.IfExp(test, body, orelse):
                self.infer_type(test)
                return build_union([self.infer_type(body), self.infer_type(orelse)])
            case ast.UnaryOp(operator, operand):
                operand_type = self.infer_type(operand)
                return (
                    BOOLEAN
                    if isinstance(operator, ast.Not)
                    else self._infer_arithmetic(node, "-", operand_type, INTEGER)
                )
            case ast.BinOp():
                return self._infer_binary(node, self.infer_type(node.left), self.infer_type(node.right))
            case ast.Compare():
                return self._infer_comparison(node)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                types = [self.infer_type(item) for item in items]
                fixed = not any(isinstance(item, ast.Starred) or self._can_omit_value(item) for item in items)
                return t.build_tuple_type(*types) if fixed else t.build_list_type(build_union(types))
            case ast.Starred(value):
                return self.infer_element_type(value)
            case ast.Dict():
                return self._infer_object(node)
            case ast.ListComp(element, clauses) | ast.GeneratorExp(element, clauses):
                return self._infer_comprehension(clauses, lambda: t.build_list_type(self.infer_type(element)))
            case ast.DictComp(key, value, clauses):
                return self._infer_comprehension(
                    clauses, lambda: t.build_mapping_type(self.infer_type(key), self.infer_type(value))
                )
            case ast.JoinedStr() | ast.FormattedValue():
                for child in ast.iter_child_nodes(node):
                    self.infer_type(child)  # type: ignore[arg-type]
                return STRING
            case ast.Call():
                return self._infer_call(node)
        return ANY

    def _infer_name(self, name: str) -> StaticType:
        if name in self._names:
            return self._names[name]
        return t.infer_literal_type(JSON_KEYWORDS[name]) if name in JSON_KEYWORDS else NEVER if name == "omit" else ANY

    def _can_omit_value(self, node: ast.expr) -> bool:
        return any(isinstance(child, ast.Name) and child.id in self._omittable for child in list_nodes(node))

    def infer_field_type(self, owner: StaticType, name: str, node: ast.AST, source: str) -> StaticType:
        if not owner.can_have_kind("object"):
            hint = ""
            if name in ("length", "size", "count") and owner.can_have_kind("array", "string"):
                hint = f"; write len({source})"
            elif name in METHODS and owner.can_have_kind("string"):
                hint = f"; the method is called as {source}.{name}()"
            elif (
                owner.can_have_kind("array")
                and owner.item_type.can_have_kind("object")
                and owner.item_type.get_field_type(name)
            ):
                hint = f"; select one item, as in {source}[0].{name}, or all, as in [x.{name} for x in {source}]"
            return self.report_error(node, f'{source} is {owner}, so it has no key "{name}"{hint}', "unknown-field")
        if (field_type := owner.get_field_type(name)) is None:
            if name in self._guarded_keys:
                return ANY
            hint = self._report.suggest_name(name, owner.fields) or f"; it has {', '.join(owner.fields) or 'no keys'}"
            return self.report_error(node, f'{source} has no key "{name}"{hint}', "unknown-field")
        return field_type

    @cached_property
    def _guarded_keys(self) -> set[str]:
        """The keys that the expression allows to be missing, as in `x.note if "note" in x else ""`."""
        keys = set()
        for node in list_nodes(self._value_node.tree) if self._value_node.tree else ():
            match node:
                case ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()]):
                    keys.add(key)
                case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(key)), *_]):
                    keys.add(key)
        return keys

    def infer_element_type(self, node: ast.expr) -> StaticType:
        collection_type = self.infer_type(node)
        if not collection_type.can_have_kind("array", "object", "string"):
            return self.report_error(node, f"{format_excerpt(node)} is {collection_type}, not a list")
        return collection_type.element_type

    def _infer_subscript(self, node: ast.Subscript) -> StaticType:
        owner, source = self.infer_type(node.value), format_excerpt(node.value)
        if isinstance(node.slice, ast.Slice):
            for end in filter(None, (node.slice.lower, node.slice.upper, node.slice.step)):
                if not (position := self.infer_type(end)).can_have_kind("integer", "null", "boolean"):
                    self.report_error(end, f"the end of a slice must be an integer, not {position}")
            if not owner.can_have_kind("array", "string"):
                return self.report_error(node, f"{source} is {owner}, so it cannot be sliced")
            return (
                ANY if owner is ANY else replace(owner.narrow_to_kinds("array", "string"), positions=None, choices=None)
            )
        index = self.infer_type(node.slice)
        literal = node.slice.value if isinstance(node.slice, ast.Constant) else None
        if isinstance(literal, str):
            return self.infer_field_type(owner, literal, node, source)
        options = []
        if index.can_have_kind("integer", "boolean") and "array" in owner.kinds:
            position_index = literal if isinstance(literal, int) and literal < len(owner.positions or ()) else None
            options.append(
                owner.positions[position_index] if owner.positions and position_index is not None else owner.item_type
            )
        if index.can_have_kind("integer", "boolean") and "string" in owner.kinds:
            options.append(STRING)
        if "object" in owner.kinds and (
            index.can_have_kind("string") or owner.key_type.can_have_kind(*_ARITHMETIC_KINDS, "null")
        ):
            options.append(owner.value_type)
        if owner.kinds and not options:
            keys_hint = f"; it has {', '.join(owner.fields)}" if owner.fields else ""
            return self.report_error(
                node, f"{source} is {owner}, so it has no item [{format_excerpt(node.slice)}]{keys_hint}"
            )
        return build_union(options)

    def _infer_arithmetic(self, node: ast.expr, symbol: str, left: StaticType, right: StaticType) -> StaticType:
        if not (left.can_have_kind(*_ARITHMETIC_KINDS) and right.can_have_kind(*_ARITHMETIC_KINDS)):
            has_string_operand = left.kinds == {"string"} or right.kinds == {"string"}
            hint = "; use an f-string, or int()" if symbol == "+" else "; use int(), or for dates add_time()"
            return self.report_error(
                node, f"{symbol} does not accept {left} and {right}{hint if has_string_operand else ''}"
            )
        return NUMBER if symbol in ("/", "**") or "number" in left.kinds | right.kinds else INTEGER

    def _infer_binary(self, node: ast.BinOp, left: StaticType, right: StaticType) -> StaticType:
        def can_operands_have_kind(kind: str) -> bool:
            return left.can_have_kind(kind) and right.can_have_kind(kind)

        numeric = left.can_have_kind(*_ARITHMETIC_KINDS) and right.can_have_kind(*_ARITHMETIC_KINDS)
        if isinstance(node.op, ast.BitOr):
            if numeric:
                return ANY
            error_message = f"| merges two objects, not {left} and {right}"
            return (
                _merge_object_types(left, right)
                if can_operands_have_kind("object")
                else self.report_error(node, error_message)
            )
        options = []
        if isinstance(node.op, ast.Add):
            options += [STRING] * can_operands_have_kind("string") + [
                t.build_list_type(build_union([left.item_type, right.item_type]))
            ] * can_operands_have_kind("array")
        if isinstance(node.op, ast.Mult):
            for repeated, times in ((left, right), (right, left)):
                if times.can_have_kind("integer", "boolean"):
                    options += [STRING] * repeated.can_have_kind("string")
                    options += [t.build_list_type(repeated.item_type)] * repeated.can_have_kind("array")
        if numeric or not options:
            options.append(self._infer_arithmetic(node, _OPERATOR_SYMBOLS[type(node.op)], left, right))
        return build_union(options)

    def _infer_comparison(self, node: ast.Compare) -> StaticType:
        left = self.infer_type(node.left)
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            right = self.infer_type(operand)
            groups = (_ARITHMETIC_KINDS, ("string",), ("array",))
            comparable = any(left.can_have_kind(*group) and right.can_have_kind(*group) for group in groups)
            if isinstance(operator, _ORDERINGS) and not comparable:
                self.report_error(node, f"{left} cannot be compared with {right}")
            elif isinstance(operator, ast.In | ast.NotIn):
                if not (
                    right.can_have_kind("array", "object")
                    or (right.can_have_kind("string") and left.can_have_kind("string"))
                ):
                    self.report_error(node, f'"in" cannot look for {left} in {right}')
            elif isinstance(operator, ast.Eq | ast.NotEq) and not comparable and self._value_node.names:
                # Null is ignored, because schemas often omit that a value is nullable.
                sides = [side.exclude_null() for side in (left, right)]
                if not all(side.can_have_kind("object") for side in sides) and all(side.kinds for side in sides):
                    self.report_error(node, f"{sides[0]} is never equal to {sides[1]}")
            left = right
        return BOOLEAN

    def _infer_object(self, node: ast.Dict) -> StaticType:
        object_type = t.build_record_type({})
        fields: dict[str, StaticType] = {}
        optional: set[str] = set()
        for key, value in zip(node.keys, node.values, strict=True):
            value_type = self.infer_type(value)
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                fields[key.value] = value_type
                optional |= {key.value} if self._can_omit_value(value) else set()
                continue
            if key is not None:
                value_type = t.build_mapping_type(self.infer_type(key), value_type)
            elif not value_type.can_have_kind("object"):
                value_type = self.report_error(value, f"** needs an object, not {value_type}")
            object_type, fields = (
                _merge_object_types(
                    _merge_object_types(object_type, t.build_record_type(fields, optional)), value_type
                ),
                {},
            )
        return _merge_object_types(object_type, t.build_record_type(fields, optional))

    def _bind_target(self, target: ast.expr, value: StaticType) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            types = unpack_type(value, len(target.elts))
            if types is None:
                types = [self.report_error(target, format_unpack_error(value, len(target.elts)))] * len(target.elts)
            for child_target, child_type in zip(target.elts, types, strict=True):
                self._bind_target(child_target, child_type)

    def _infer_comprehension(
        self, clauses: Sequence[ast.comprehension], infer_result: Callable[[], StaticType]
    ) -> StaticType:
        self._names = self._names.new_child()
        for clause in clauses:
            self._bind_target(clause.target, self.infer_element_type(clause.iter))
            for condition in clause.ifs:
                self.infer_type(condition)
        result_type = infer_result()
        self._names = self._names.parents
        return result_type

    def _infer_call(self, node: ast.Call) -> StaticType:
        function = find_function(node)
        try:
            roles = {} if function is None else bind_arguments(function, node)
        except TypeError:
            function, roles = None, {}
        argument_types: dict[str, list[tuple[ast.expr, StaticType]]] = {}
        for argument, role in roles.items():
            if role == "key" and "items" in argument_types:
                item = ANY if "more" in argument_types else argument_types["items"][0][1].element_type
                argument_types[role] = [(argument, self._infer_key_function(argument, item))]
            else:
                argument_types.setdefault(role, []).append((argument, self.infer_type(argument)))
        if function is None or any(isinstance(argument, ast.Starred) for argument in node.args):
            for argument in node.args:
                self.infer_type(argument)
            return ANY
        return infer_call_type(function, argument_types, self.report_error)

    def _infer_key_function(self, node: ast.expr, item: StaticType) -> StaticType:
        match node:
            case ast.Lambda(ast.arguments(args=[parameter]), body):
                self._names = self._names.new_child({parameter.arg: item})
                result_type = self.infer_type(body)
                self._names = self._names.parents
                return result_type
            case ast.Constant(str(path)):
                source = "item"
                for name in path.split("."):
                    item, source = self.infer_field_type(item, name, node, source), f"{source}.{name}"
                return item
        if not translate_key_function(node) and self.infer_type(node) is NULL:
            return item
        return ANY


def unpack_type(value: StaticType, size: int) -> Sequence[StaticType] | None:
    """Return the item types of `value` unpacked into `size` names, or None if `value` cannot be unpacked."""
    if value.kinds <= {"array", "null"} and value.positions is not None:
        return value.positions if len(value.positions) == size else None
    return [value.element_type] * size if value.can_have_kind("array", "string") else None


def format_unpack_error(value: StaticType, size: int) -> str:
    """Return the error message for a `value` that cannot be unpacked into `size` names."""
    actual = f"a list of {len(value.positions)}" if value.positions is not None else value
    return f"there are {size} names, so each item must be a list of {size}, not {actual}"


def _merge_object_types(base: StaticType, override: StaticType) -> StaticType:
    fields = {}
    for name in {**base.fields, **override.fields}:
        base_type = NEVER if name in override.required else base.get_field_type(name) or NEVER
        fields[name] = build_union([base_type, override.get_field_type(name) or NEVER])
    additional_type = build_union(operand.others or ANY for operand in (base, override) if not operand.closed)
    return StaticType(
        frozenset({"object"}),
        fields=fields,
        required=base.required | override.required,
        closed=base.closed and override.closed,
        others=additional_type if additional_type.kinds else None,
        keys=build_union([base.key_type, override.key_type]),
    )
