"""Render a binding as the data and expressions of a workflow."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from toolplait.distill.input_inference import WorkflowInputs
from toolplait.distill.naming import NameAllocator, to_singular
from toolplait.distill.workflow_ir import (
    Binding,
    ComprehensionBinding,
    InputRef,
    ListBinding,
    LoopRef,
    ObjectBinding,
    PathOperation,
    StepResultRef,
    TemplateBinding,
    ValueRef,
    iter_binding_refs,
)
from toolplait.distill.yaml_emitter import ExpressionString, format_access


@dataclass(frozen=True, slots=True)
class ExpressionRenderer:
    """Renders bindings with the input and variable names of one workflow."""

    inputs: WorkflowInputs
    names: NameAllocator
    # For a step whose loop has ended: the name of the loop's list, and the key of the step's value in each item.
    locate_loop_result: Callable[[int], tuple[str, str | None]]
    variables: dict[StepResultRef | LoopRef, str] = field(default_factory=dict)

    def render_data(self, binding: Binding) -> Any:
        match binding:
            case ObjectBinding(entries):
                return {name: self.render_data(child_binding) for name, child_binding in entries}
            case ListBinding(items):
                return [self.render_data(item) for item in items]
            case ValueRef(InputRef() as input_ref) if input_ref in self.inputs.constants:
                return self._render_literal(self.inputs.constants[input_ref])
        return ExpressionString(f"={self.render_expression(binding)}")

    def _render_literal(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._render_literal(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self._render_literal(child) for child in value]
        # Quote a string that would be parsed as an expression, or rejected as an expression that lacks its `=`.
        if isinstance(value, str) and (
            re.match(r"=|.*[{(\[]", value, re.S) or value.split(".")[0] in self.names.allocated
        ):
            return ExpressionString(f"={json.dumps(value)}")
        return value

    def render_expression(self, binding: Binding) -> str:
        match binding:
            case ValueRef():
                return self._render_reference(binding)
            case ObjectBinding(entries):
                members = (f"{json.dumps(name)}: {self.render_expression(child)}" for name, child in entries)
                return f"{{{', '.join(members)}}}"
            case ListBinding(items):
                return f"[{', '.join(map(self.render_expression, items))}]"
            case ComprehensionBinding():
                return self._render_comprehension(binding)
            case TemplateBinding(segments):
                return self._render_template(segments)

    def _render_reference(self, ref: ValueRef) -> str:
        root, path = ref.root, list(ref.path)
        if isinstance(root, InputRef):
            code = self.inputs.names.get(root) or json.dumps(self.inputs.constants[root])
        else:
            code = self.variables[root]
        while path:
            segment = path.pop(0)
            if not isinstance(segment, PathOperation):
                code = format_access(code, [segment])
            elif segment.name == "only":
                code += "[0]"
            elif segment.name in ("keys", "values"):
                code += f".{segment.name}()"
            elif segment.name == "findall":
                first = path[:1] in ([0], [PathOperation("only")]) and path.pop(0) is not None
                code = f'{"extract" if first else "findall"}(r"{segment.pattern}", {code})'
            else:
                code = f"{segment.name}({code})"
        return code

    def _render_template(self, segments: tuple[str | ValueRef, ...]) -> str:
        fields = {
            segment: self.render_expression(ValueRef(segment.root, _strip_str_conversion(segment)))
            for segment in segments
            if isinstance(segment, ValueRef)
        }
        # Not every Python version accepts nested quotes in an f-string.
        if any('"' in code for code in fields.values()):
            return " + ".join(
                json.dumps(segment) if isinstance(segment, str) else f"str({fields[segment]})" for segment in segments
            )
        body = "".join(segment if isinstance(segment, str) else f"{{{fields[segment]}}}" for segment in segments)
        return f'f"{body}"'

    def _render_comprehension(self, comprehension: ComprehensionBinding) -> str:
        loop, refs = comprehension.loop, list(iter_binding_refs(comprehension.item))
        lists: dict[str, str] = {}
        variables = dict(self.variables)

        def get_item_variable(list_expression: str) -> str:
            if list_expression not in lists:
                hint = re.findall(r"\w+", list_expression)[-1]
                lists[list_expression] = self.names.allocate_name(
                    [to_singular(hint) if to_singular(hint) != hint else "", "item", "each"]
                )
            return lists[list_expression]

        for ref in refs:
            if ref.root == loop:
                variables[loop] = get_item_variable(self.render_expression(loop.iterable))
            elif isinstance(ref.root, StepResultRef) and ref.root.loop_stack == loop.loop_stack:
                list_name, key = self.locate_loop_result(ref.root.step)
                variables[ref.root] = format_access(get_item_variable(list_name), filter(None, [key]))
        if not lists:
            get_item_variable(self.render_expression(loop.iterable))
        item, targets = (
            replace(self, variables=variables).render_expression(comprehension.item),
            ", ".join(lists.values()),
        )
        source = f"zip({', '.join(lists)})" if len(lists) > 1 else next(iter(lists))
        self.names.allocated -= set(lists.values())
        return source if item == targets else f"[{item} for {targets} in {source}]"


def _strip_str_conversion(ref: ValueRef) -> tuple[str | int | PathOperation, ...]:
    return ref.path[:-1] if ref.path[-1:] == (PathOperation("str"),) else ref.path
