"""Resolve unbound arguments: a constant where the traces prove one, otherwise a named, typed input."""

from dataclasses import dataclass
from typing import Any

from toolplait_workflows.model import REPLY_SLOTS
from toolplait_workflows.parsing.scopes import RESERVED_NAMES

from toolplait.core.json_codec import to_json
from toolplait.core.redaction import REDACTED
from toolplait.distill.binding import can_embed_shared_values, get_argument_name
from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.naming import NameAllocator, ParsedToolName, format_list, to_plural, to_singular
from toolplait.distill.privacy import MIN_EVIDENCE_COUNT, is_credential_name, is_public_value, is_setting_value
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_matching import MISSING, TraceMatch
from toolplait.distill.value_specificity import count_distinct_values
from toolplait.distill.workflow_ir import InputRef

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_COPIED_KEYWORDS = ("type", "description", "enum", "format", "minimum", "maximum")


@dataclass(frozen=True, slots=True)
class WorkflowInputs:
    """The named inputs and the constants of a generated workflow."""

    names: dict[InputRef, str]
    constants: dict[InputRef, Any]
    # The declarations under `input:`.
    declarations: dict[str, Any]


def infer_inputs(
    candidate: WorkflowCandidate, tools: TraceToolResolver, names: NameAllocator, allow_constants: bool
) -> WorkflowInputs:
    """Classify each unbound argument of `candidate` as a constant or a declared input."""
    inputs = WorkflowInputs({}, {}, {})
    # Identical runs count once.
    run_count = min(
        len({match.indexed_trace for match in candidate.matches}),
        count_distinct_values(list(map(_list_arguments, candidate.matches))),
    )
    for input_ref in dict.fromkeys(step_input for step in candidate.workflow_ir for step_input in step.list_inputs()):
        step = candidate.workflow_ir[input_ref.step]
        consumers = {
            step_index: consumer
            for step_index, consumer in enumerate(candidate.workflow_ir)
            if input_ref in consumer.list_inputs()
        }
        matches = [
            match for match in candidate.matches if any(match.step_calls[step_index] for step_index in consumers)
        ]
        values = [match.inputs.get(input_ref, MISSING) for match in matches]
        present = [value for value in values if value is not MISSING]
        tool_schema = tools.get_argument_schema(step.tool, input_ref.argument) if input_ref.argument else {}
        secret = REDACTED in to_json(present) or tools.is_secret(step.tool, get_argument_name(input_ref.argument))
        secret |= (
            input_ref.kind == "value"
            and is_credential_name(get_argument_name(input_ref.argument))
            and bool not in map(type, present)
        )
        is_constant = (
            input_ref.kind == "value"
            and len(present) == len(values)
            and count_distinct_values(present) == 1
            and not secret
        )
        is_embeddable = is_constant and (
            allow_constants or _can_embed_value(get_argument_name(input_ref.argument), present[0], tool_schema, matches)
        )
        has_evidence = min(run_count, len(values)) >= MIN_EVIDENCE_COUNT or (allow_constants and len(values) > 1)
        if (is_embeddable and has_evidence) or (is_constant and _is_first_page_value(candidate, input_ref, present[0])):
            inputs.constants[input_ref] = present[0]
        else:
            name = inputs.names[input_ref] = names.allocate_name(
                _suggest_input_names(candidate, tools, input_ref), RESERVED_NAMES - REPLY_SLOTS.keys()
            )
            schema = _build_input_schema(candidate, input_ref, present, tool_schema)
            is_conditional = all(consumer.conditions for consumer in consumers.values())
            if is_embeddable and min(run_count, len(values)) > 1:
                schema["default"] = present[0]
            elif input_ref.kind == "value" and (len(present) < len(values) or is_conditional):
                schema["optional"] = True
            schema |= {"secret": True} if secret else {}
            inputs.declarations[name] = schema if schema.keys() - {"type"} else schema.get("type", "any")
    return inputs


def _list_arguments(match: TraceMatch) -> list[Any]:
    return [call_group.arguments for call_groups in match.step_calls for call_group in call_groups.values()]


def _can_embed_value(name: str, value: Any, tool_schema: dict[str, Any], matches: list[TraceMatch]) -> bool:
    """Return whether `value` may be embedded in the workflow. A value listed in `tool_schema` is not user data."""
    allowed = [*tool_schema.get("enum", ()), *(tool_schema[key] for key in ("const", "default") if key in tool_schema)]
    return (
        value in allowed
        or is_public_value(name, value)
        or (is_setting_value(name, value) and can_embed_shared_values(matches))
    )


def _is_first_page_value(candidate: WorkflowCandidate, input_ref: InputRef, value: Any) -> bool:
    repeat_rule = candidate.matches[0].indexed_trace.repeat_rules.get(candidate.workflow_ir[input_ref.step].tool)
    return repeat_rule is not None and input_ref.argument == (repeat_rule.argument,) and value in (None, "", 0, 1)


def _suggest_input_names(candidate: WorkflowCandidate, tools: TraceToolResolver, input_ref: InputRef) -> list[str]:
    tool = candidate.workflow_ir[input_ref.step].tool
    noun = to_singular(ParsedToolName(tool).noun)
    if input_ref.kind == "switch":
        conditional_tools = [step.tool for step in candidate.workflow_ir if input_ref in step.list_inputs()]
        return [
            next(
                (tool_name for tool_name in conditional_tools if not tools.is_read(tool_name)),
                f"with_{ParsedToolName(tool).noun or tool}",
            )
        ]
    name = get_argument_name(input_ref.argument) if input_ref.argument else noun or "item"
    name = name if input_ref.kind == "value" else to_plural(name)
    can_qualify = noun and noun not in name and candidate.workflow_ir[0].tool != tool
    return [name, f"{noun}_{name}"] if can_qualify else [name]


def _build_input_schema(
    candidate: WorkflowCandidate, input_ref: InputRef, values: list[Any], tool_schema: dict[str, Any]
) -> dict[str, Any]:
    if input_ref.kind == "value":
        return _infer_schema(values, tool_schema)
    tools = format_list(
        list(dict.fromkeys(step.tool for step in candidate.workflow_ir if input_ref in step.list_inputs()))
    )
    if input_ref.kind == "switch":
        return {"type": "boolean", "default": False, "description": f"Whether to call {tools}."}
    items = [item for value in values for item in value]
    schema = _infer_schema(items, tool_schema if input_ref.kind == "each" else {})
    if not input_ref.argument:
        tool = candidate.workflow_ir[input_ref.step].tool
        properties = {name: _infer_schema([item[name] for item in items], {}) for name in items[0]}
        schema |= {"properties": properties, "required": list(properties)}
        # A selected item is compared by equality, so one with an extra key would be skipped silently.
        schema |= (
            {"description": f"Arguments for {tool}."} if input_ref.kind == "each" else {"additionalProperties": False}
        )
    selection_keywords = {
        "default": [],
        "description": f"The ones to call {tools} for. Leave it out to look at them first.",
    }
    return {"type": "array", "items": schema} | (selection_keywords if input_ref.kind == "chosen" else {})


def _infer_schema(values: list[Any], tool_schema: dict[str, Any]) -> dict[str, Any]:
    type_names = list(dict.fromkeys(_JSON_TYPES.get(type(value), "null") for value in values))
    type_names = [type_name for type_name in type_names if type_name != "integer" or "number" not in type_names]
    schema: dict[str, Any] = (
        {} if type_names in ([], ["null"]) else {"type": type_names if len(type_names) > 1 else type_names[0]}
    )
    schema |= {key: tool_schema[key] for key in _COPIED_KEYWORDS if key in tool_schema}
    if schema.get("type") == "array":
        item_schema = tool_schema["items"] if isinstance(tool_schema.get("items"), dict) else {}
        if items := _infer_schema([item for value in values if type(value) is list for item in value], item_schema):
            schema["items"] = items
    return schema
