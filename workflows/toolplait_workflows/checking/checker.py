"""Propagate types through a workflow's steps, from its inputs to its output."""

from collections.abc import Mapping

from toolplait_common.json_schema import Schema

from toolplait_workflows.checking import types as t
from toolplait_workflows.checking.arguments import ArgumentChecker, ToolSignature
from toolplait_workflows.checking.inference import format_unpack_error, unpack_type
from toolplait_workflows.checking.schemas import convert_schema_to_type, convert_type_to_schema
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
from toolplait_workflows.checking.values import ValueChecker
from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.model import (
    ERROR_SLOT,
    REPLY_SLOTS,
    UNDO_REPLY_SLOTS,
    FieldSet,
    ForLoop,
    StepBlock,
    Workflow,
    WorkflowStep,
    WorkflowValue,
)
from toolplait_workflows.parsing.primitives import get_key_node, get_location_node
from toolplait_workflows.tool_metadata import EffectTraits, ToolFinder, ToolMetadata

_DURATION = build_union([STRING, NUMBER])
_ERROR = build_union([t.build_record_type({"code": STRING, "message": STRING}), NULL])
_BLOCKS = t.build_list_type(t.build_mapping_type(STRING, ANY))


class SignatureCache:
    """A cache of one `ToolSignature` for each tool."""

    def __init__(self) -> None:
        self._signatures: dict[ToolMetadata, ToolSignature] = {}

    def get_signature(self, tool: ToolMetadata) -> ToolSignature:
        return self._signatures.get(tool) or self._signatures.setdefault(tool, ToolSignature(tool))


class WorkflowChecker:
    """Type-checks the steps of one workflow."""

    def __init__(
        self, workflow: Workflow, report: DiagnosticReport, find_tool: ToolFinder, signatures: SignatureCache
    ) -> None:
        self._workflow = workflow
        self._report = report
        self._find_tool = find_tool
        self._signatures = signatures
        self._value_checker = ValueChecker(report)
        self._slots = self._value_checker.slots
        self._quoting = self._value_checker.quoting

    def check_workflow(self) -> Schema | None:
        """Report all type errors and return the output schema, or None if the output type is unknown."""
        self._slots |= _build_field_types(self._workflow.inputs)
        for name in self._workflow.inputs.optional:
            self._slots[name] = build_union([self._slots[name], NULL])
        return convert_type_to_schema(self._check_block(self._workflow.body)) or None

    def _infer_type(self, value: WorkflowValue | None) -> StaticType:
        return ANY if value is None else self._value_checker.infer_type(value.root)

    def _infer_stored_type(self, value: WorkflowValue) -> StaticType:
        """Return the type of `value` as later steps see it: an omitted value is null."""
        return build_union([self._infer_type(value), NULL if value.root.may_omit else NEVER])

    def _check_type(self, value: WorkflowValue | None, expected: StaticType, key: str) -> None:
        if value is None:
            return
        # A duration is never a valid identifier, so check the literal as a number.
        actual = self._value_checker.infer_type(value.root, NUMBER if expected is _DURATION else expected)
        already_checked = value.root.literal and expected is not STRING
        if not already_checked and (problem := t.find_mismatch(actual, expected, f'"{key}"')):
            hint = "; compare it, as in len(x) > 0 or x is not None" if expected is BOOLEAN else ""
            self._report.add_diagnostic(
                get_location_node(value.root.node), "condition" if expected is BOOLEAN else "type", problem + hint
            )

    def _check_block(self, block: StepBlock) -> StaticType:
        value_type = ANY
        for step in block.steps:
            self._slots[step.symbol.slot] = value_type = self._check_step(step)
        if block.output is not None:
            value_type = self._infer_stored_type(block.output)
        self._slots[ERROR_SLOT] = _ERROR
        for step in block.cleanup:
            self._slots[step.symbol.slot] = self._check_step(step)
        return value_type

    def _check_step(self, step: WorkflowStep) -> StaticType:
        self._check_type(step.condition, BOOLEAN, "if")
        skipped_type = NEVER if step.condition is None else NULL
        if step.fallback is not None:
            skipped_type = self._infer_stored_type(step.fallback)
        elif step.otherwise is not None:
            skipped_type = self._check_step(step.otherwise)
        if step.loop is not None:
            self._check_loop(step.loop)
        value_type = self._check_action(step)
        self._quoting.bind_step(step)
        if step.collect:
            value_type = t.build_record_type({"ok": BOOLEAN, "value": build_union([value_type, NULL]), "error": _ERROR})
        return build_union([t.build_list_type(value_type) if step.loop else value_type, skipped_type])

    def _check_loop(self, loop: ForLoop) -> None:
        items, node = self._infer_type(loop.items), loop.items.root.node
        self._quoting.bind_loop(loop)
        if not items.can_have_kind("array"):
            lists = [
                name
                for name, field_type in items.fields.items()
                if "array" in field_type.kinds and field_type is not ANY
            ]
            hint = f"; its list is .{lists[0]}" if lists else "; use its .items() or .values()"
            hint = hint if items.can_have_kind("object") else "; split it with lines()" * items.can_have_kind("string")
            self._report.add_diagnostic(
                node, "not-a-list", f'"for" needs a list, not {items}{hint}', loop.items.root.tree
            )
            items = ANY
        types = unpack_type(items.item_type, len(loop.names)) if loop.unpacks else [items.item_type]
        if types is None:
            self._report.add_diagnostic(node, "type", format_unpack_error(items.item_type, len(loop.names)))
            types = [ANY] * len(loop.names)
        self._slots |= {symbol.slot: item_type for symbol, item_type in zip(loop.names, types, strict=True)}

    def _check_action(self, step: WorkflowStep) -> StaticType:
        if step.kind not in ("call", "value"):
            self._value_checker.side_effect_slots.add(step.symbol.slot)
        if step.kind == "wait":
            self._check_type(step.operand, _DURATION, "wait")
            return NULL
        if step.kind == "check":
            self._check_type(step.operand, BOOLEAN, "check")
            self._check_type(step.message, STRING, "message")
            return BOOLEAN
        if step.kind == "ask":
            self._check_type(step.operand, STRING, "ask")
            result = value_type = (
                t.build_record_type(_build_field_types(step.form), step.form.optional) if step.form else BOOLEAN
            )
        elif step.kind == "value":
            result = value_type = self._infer_stored_type(step.operand) if step.operand else ANY
        elif step.block is not None:
            result = value_type = self._check_block(step.block)
        else:
            result = self._check_call(step)
            value_type = t.build_list_type(result) if step.again and not step.again.interval else result
        if step.keep is not None:
            self._bind_reply_types(REPLY_SLOTS, step, result)
            value_type = self._infer_stored_type(step.keep)
        if step.undo is not None:
            self._bind_reply_types(UNDO_REPLY_SLOTS, step, result)
            self._check_step(step.undo)
        return value_type

    def _bind_reply_types(self, slots: Mapping[str, str], step: WorkflowStep, result: StaticType) -> None:
        self._quoting.bind_result(slots["result"], step)
        reply = {"result": result, "results": t.build_list_type(result), "text": STRING, "blocks": _BLOCKS}
        self._slots |= {slots[name]: slot_type for name, slot_type in reply.items()}

    def _check_call(self, step: WorkflowStep) -> StaticType:
        tool = self._find_tool(step.tool) or ToolMetadata(step.tool)
        signature = self._signatures.get_signature(tool)
        if EffectTraits.CHANGES in tool.traits:
            self._value_checker.side_effect_slots.add(step.symbol.slot)
        if tool.composite and not tool.definition and step.retry:
            message = f"{tool.name} is a composite tool, so it is never retried as a unit"
            self._report.add_diagnostic(get_key_node(step.get_node("retry")), "shape", message)
        has_malformed_arguments = (
            step.arguments is None and step.get_node("with") is not step.node.key and step.get_node("with").data
        )
        if not has_malformed_arguments:
            ArgumentChecker(signature, self._value_checker).check_arguments(step.arguments, step.get_node("call"))
        if (again := step.again) is not None:
            self._bind_reply_types(REPLY_SLOTS, step, signature.result_type)
            self._check_type(again.condition, BOOLEAN, "while")
            self._check_type(again.interval, _DURATION, "every")
            self._check_type(again.max_calls, INTEGER, "max")
            ArgumentChecker(signature, self._value_checker).check_arguments(again.arguments, None)
        return signature.result_type


def _build_field_types(fields: FieldSet) -> dict[str, StaticType]:
    object_type = convert_schema_to_type(fields.schema, reading=True)
    nullable = {name for name, default in fields.defaults.items() if default is None}
    return {
        name: build_union([field_type, NULL]) if name in nullable else field_type
        for name, field_type in object_type.fields.items()
    }
