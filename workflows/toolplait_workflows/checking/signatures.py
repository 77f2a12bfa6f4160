"""Infer the type of a library function call from the function's annotations."""

import ast
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, Union, get_args, get_origin

from toolplait_workflows.checking import types as t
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
from toolplait_workflows.language.function_registry import LibraryFunction
from toolplait_workflows.language.regex import compile_pattern
from toolplait_workflows.language.resource_limits import ExpressionError

TypedArguments = Mapping[str, Sequence[tuple[ast.expr, StaticType]]]
"""The argument nodes and types by parameter name. For `key`, the type is the key function's return type."""

_PRIMITIVE_TYPES = {str: STRING, int: INTEGER, float: NUMBER, bool: BOOLEAN, None: NULL, type(None): NULL}
# Python accepts booleans as numbers, as in sum(o.late for o in orders).
_NUMBER_OR_BOOLEAN = build_union([NUMBER, BOOLEAN])


def infer_call_type(
    function: LibraryFunction, arguments: TypedArguments, report_error: Callable[[ast.AST, str], StaticType]
) -> StaticType:
    """Return the result type of calling `function` with `arguments`, passing type errors to `report_error`."""
    variables: dict[Any, StaticType] = {}
    for name, parameter in function.signature.parameters.items():
        if name not in arguments and isinstance(parameter.annotation, TypeVar):
            variables.setdefault(parameter.annotation, NULL if parameter.default is None else NEVER)
        for node, value_type in () if name == "key" else arguments.get(name, ()):
            if problem := t.find_mismatch(value_type, _get_accepted_type(parameter.annotation), f'"{name}"'):
                return report_error(node, f"in {function.usage}, {problem}")
            _bind_type_variables(parameter.annotation, value_type, variables)
    if infer_special := _SPECIAL_INFERRERS.get(function.label):
        return infer_special(
            {name: build_union(value_type for _, value_type in typed_nodes) for name, typed_nodes in arguments.items()},
            arguments,
        )
    return _convert_annotation(function.signature.return_annotation, variables)


@cache
def _get_accepted_type(annotation: Any) -> StaticType:
    return _convert_annotation(annotation, None)


def _convert_annotation(annotation: Any, variables: Mapping[Any, StaticType] | None) -> StaticType:
    """Convert `annotation` to a type. If `variables` is None, return the type that a parameter accepts."""
    origin, type_arguments = (
        get_origin(annotation),
        [_convert_annotation(type_argument, variables) for type_argument in get_args(annotation)],
    )
    if origin is Union:
        return build_union(type_arguments)
    if origin is list:
        return t.build_list_type(type_arguments[0])
    if origin is dict:
        return t.build_mapping_type(*type_arguments)
    if isinstance(annotation, TypeVar):
        value_type = ANY if variables is None else variables.get(annotation, ANY)
        if annotation.__bound__ is float:
            return _NUMBER_OR_BOOLEAN if variables is None else NUMBER if "number" in value_type.kinds else INTEGER
        return value_type
    if variables is None and annotation in (int, float):
        return _NUMBER_OR_BOOLEAN
    return _PRIMITIVE_TYPES.get(annotation, ANY)


def _bind_type_variables(annotation: Any, value_type: StaticType, variables: dict[Any, StaticType]) -> None:
    origin, type_arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeVar):
        variables[annotation] = build_union([variables.get(annotation, NEVER), value_type])
    elif origin is Union and get_origin(type_arguments[0]) is list:
        _bind_type_variables(get_args(type_arguments[0])[0], value_type.element_type, variables)
    elif origin is list:
        _bind_type_variables(type_arguments[0], value_type.element_type, variables)
    elif origin is dict:
        _bind_type_variables(type_arguments[0], value_type.key_type, variables)
        _bind_type_variables(type_arguments[1], value_type.value_type, variables)


def _get_literal_argument(arguments: TypedArguments, name: str) -> Any:
    node = arguments[name][0][0]
    return node.value if isinstance(node, ast.Constant) else None


def _infer_match_type(arguments: TypedArguments) -> StaticType:
    try:
        pattern = compile_pattern(_get_literal_argument(arguments, "pattern"))
    except ExpressionError, TypeError:
        return ANY
    if pattern.groupindex:
        return t.build_record_type(dict.fromkeys(pattern.groupindex, STRING))
    return t.build_tuple_type(*[STRING] * pattern.groups) if pattern.groups > 1 else STRING


def _infer_get_type(types: Mapping[str, StaticType], arguments: TypedArguments) -> StaticType:
    """Return the type of `.get()`, which is the supported way to read a key that the schema does not declare."""
    owner, name = types["mapping"], _get_literal_argument(arguments, "name")
    value_type = (owner.get_field_type(name) or ANY) if isinstance(name, str) else owner.value_type
    return build_union([value_type, types.get("default", NULL)])


def _infer_min_max_type(types: Mapping[str, StaticType], _: TypedArguments) -> StaticType:
    value_type = build_union([types["items"], types["more"]]) if "more" in types else types["items"].element_type
    return build_union([value_type, types.get("default", NEVER)])


def _build_projection_inferrer(keep: bool) -> Callable[[Mapping[str, StaticType], TypedArguments], StaticType]:
    def infer_projection_type(types: Mapping[str, StaticType], arguments: TypedArguments) -> StaticType:
        owner, names = types["mapping"], [getattr(node, "value", None) for node, _ in arguments.get("keys", ())]
        if not all(isinstance(name, str) for name in names) or not (keep or owner.closed):
            return t.build_mapping_type(owner.key_type, ANY)
        retained_names = [str(name) for name in names] if keep else [name for name in owner.fields if name not in names]
        return t.build_record_type(
            {name: owner.get_field_type(name) or ANY for name in retained_names}, set(retained_names) - owner.required
        )

    return infer_projection_type


def _build_grouping_inferrer(
    get_value_type: Callable[[StaticType], StaticType],
) -> Callable[[Mapping[str, StaticType], TypedArguments], StaticType]:
    return lambda types, _: t.build_mapping_type(
        types.get("key", types["items"].element_type), get_value_type(types["items"].element_type)
    )


# Functions whose result type depends on the arguments in a way that an annotation cannot express.
_SPECIAL_INFERRERS: dict[str, Callable[[Mapping[str, StaticType], TypedArguments], StaticType]] = {
    ".get()": _infer_get_type,
    ".items()": lambda types, _: t.build_list_type(
        t.build_tuple_type(types["mapping"].key_type, types["mapping"].value_type)
    ),
    "enumerate()": lambda types, _: t.build_list_type(t.build_tuple_type(INTEGER, types["items"].element_type)),
    "zip()": lambda _, arguments: t.build_list_type(
        t.build_tuple_type(*(value_type.element_type for _, value_type in arguments.get("lists", ())))
    ),
    "findall()": lambda _, arguments: t.build_list_type(_infer_match_type(arguments)),
    "extract()": lambda types, arguments: build_union([_infer_match_type(arguments), types.get("default", NEVER)]),
    "round()": lambda types, _: NUMBER if "ndigits" in types else INTEGER,
    "min()": _infer_min_max_type,
    "max()": _infer_min_max_type,
    "pick()": _build_projection_inferrer(keep=True),
    "without()": _build_projection_inferrer(keep=False),
    "group_by()": _build_grouping_inferrer(t.build_list_type),
    "count_by()": _build_grouping_inferrer(lambda _: INTEGER),
    "index_by()": _build_grouping_inferrer(lambda item: item),
}
