"""Generate the name, the description and the review notes of a workflow."""

from collections.abc import Iterator

from toolplait.distill.binding import get_argument_name
from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.input_inference import WorkflowInputs
from toolplait.distill.naming import ParsedToolName, format_list, generate_workflow_names
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.value_specificity import is_identifier_name
from toolplait.distill.workflow_ir import IRStep
from toolplait.search.tokenizer import split_words


def generate_names(candidate: WorkflowCandidate, tools: TraceToolResolver) -> Iterator[str]:
    """Yield workflow names for `candidate` in order of preference."""
    unconditional_steps = [
        step for step in candidate.workflow_ir if all(condition.item for condition in step.conditions)
    ] or candidate.workflow_ir
    # The subject of the last call, such as "reviewer" in get_user(id=ticket.reviewer_id).
    keys = (
        split_words(segment)
        for ref in unconditional_steps[-1].iter_refs()
        for segment in ref.path[-1:]
        if isinstance(segment, str)
    )
    hints = filter(None, ("_".join(word for word in words if not is_identifier_name(word)) for words in keys))
    return generate_workflow_names(
        [
            (ParsedToolName(condition.tool), not tools.is_read(condition.tool), bool(condition.loop_stack))
            for condition in unconditional_steps
        ],
        hints,
    )


def build_description(candidate: WorkflowCandidate, tools: TraceToolResolver, inputs: WorkflowInputs) -> str:
    """Return the tool description of `candidate`: the behavior, the replaced calls and the cases to avoid."""
    first = next((step for step in candidate.workflow_ir if not step.conditions), candidate.workflow_ir[0])
    phrases = [_describe_step(candidate, step, tools, inputs) for step in candidate.workflow_ir]
    if input_names := [
        inputs.names[input_ref]
        for input_ref in first.list_inputs()
        if input_ref in inputs.names and input_ref.kind == "value"
    ]:
        phrases[candidate.workflow_ir.index(first)] += (
            f" {'by' if tools.is_read(first.tool) else 'from'} {format_list(input_names[:3])}"
        )
    summary = format_list(list(dict.fromkeys(phrases)), "and then")
    names = format_list(list(dict.fromkeys(step.tool for step in candidate.workflow_ir)))
    writes = [step for step in candidate.workflow_ir if not tools.is_read(step.tool) and not step.conditions]
    if looped_writes := [step for step in writes if step.loop_stack]:
        limit = f"for just some of them, since it calls {looped_writes[0].tool} for every one"
    elif writes:
        limit = f"only to look, since it always calls {format_list(list(dict.fromkeys(step.tool for step in writes)))}"
    elif first.loop_stack:
        limit = f"for a single one, where {first.tool} is enough"
    else:
        limit = f"when one call to {first.tool} is enough"
    return f"{summary[0].upper()}{summary[1:]}. It replaces separate calls to {names}. Do not use it {limit}."


def _describe_step(candidate: WorkflowCandidate, step: IRStep, tools: TraceToolResolver, inputs: WorkflowInputs) -> str:
    name = ParsedToolName(step.tool)
    has_phrase = (name.verb and name.noun) or tools.is_read(step.tool)
    phrase = (
        name.build_phrase(bool(step.loop_stack))
        if has_phrase
        else f"call {step.tool}" + " for each" * bool(step.loop_stack)
    )
    if repeat_rule := candidate.matches[0].indexed_trace.repeat_rules.get(step.tool):
        phrase += " (all pages)" if repeat_rule.argument else " (once it is ready)"
    elif candidate.can_miss_pages(candidate.workflow_ir.index(step)):
        phrase += " (one page)"
    selection_inputs = [inputs.names[condition.input] for condition in step.conditions if condition.item]
    switches = [f"{inputs.names[condition.input]} is true" for condition in step.conditions if not condition.item]
    return (
        phrase
        + f" named in {format_list(selection_inputs)}" * bool(selection_inputs)
        + f" if {format_list(switches)}" * bool(switches)
    )


def build_review_notes(candidate: WorkflowCandidate, tools: TraceToolResolver, inputs: WorkflowInputs) -> list[str]:
    """Return notes on the parts of `candidate` that the traces do not determine."""
    notes = []
    for input_ref, name in inputs.names.items():
        tool = candidate.workflow_ir[input_ref.step].tool
        if input_ref.kind == "switch":
            notes.append(f"Only some runs called {tool}, so it is called only if {name} is true.")
        elif input_ref.kind == "chosen":
            hint = "If a rule selects them, replace that condition with the rule."
            notes.append(f"The runs called {tool} for only some items, so the caller names them in {name}. {hint}")
        elif any(
            call_group.is_source_of(match.inputs.get(input_ref))
            for match in candidate.matches
            for call_groups in match.step_calls[: input_ref.step]
            for call_group in call_groups.values()
        ):
            subject = (
                f"{get_argument_name(input_ref.argument)} of {tool}"
                if input_ref.argument
                else f"The arguments of {tool}"
            )
            notes.append(
                f"{subject} may come from an earlier result, but the runs do not show how: {name} is an input."
            )
    for step_index, step in enumerate(candidate.workflow_ir):
        if candidate.can_miss_pages(step_index):
            notes.append(f"{step.tool} seems paginated, but only one page is read. Add a run that reads several.")
        if step.speculative:
            notes.append(f"The runs called {step.tool} for only some items. The workflow reads them all.")
    missing_tools = [
        tool for tool in dict.fromkeys(step.tool for step in candidate.workflow_ir) if tools.is_missing(tool)
    ]
    return notes + [f"The catalog has no {format_list(missing_tools, 'or')}, so the workflow cannot run here."] * bool(
        missing_tools
    )
