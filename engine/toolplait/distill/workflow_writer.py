"""Generate the workflow document for a candidate."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from toolplait_workflows.running.calls import DEFAULT_MAX_CALLS

from toolplait.core.errors import ConfigError
from toolplait.distill.binding import get_argument_name
from toolplait.distill.block_layout import LayoutNode, build_layout
from toolplait.distill.candidate import WorkflowCandidate
from toolplait.distill.descriptions import build_description, build_review_notes, generate_names
from toolplait.distill.expression_rendering import ExpressionRenderer
from toolplait.distill.input_inference import WorkflowInputs, infer_inputs
from toolplait.distill.naming import NameAllocator, ParsedToolName, to_plural, to_singular
from toolplait.distill.pagination_and_polling import PAGE_SIZE
from toolplait.distill.replay import ReplayResult
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.trace_matching import TraceMatch
from toolplait.distill.value_specificity import iter_leaves, to_text
from toolplait.distill.workflow_ir import (
    LoopRef,
    PathOperation,
    StepCondition,
    StepResultRef,
    ValueRef,
    is_nested_in,
    iter_refs_with_paths,
)
from toolplait.distill.yaml_emitter import BlockMapping, ExpressionString, FoldedString, to_yaml


@dataclass(frozen=True, slots=True)
class GenerationOptions:
    """Options for generating a workflow.

    Attributes:
        tests: Whether to add inline tests, which contain recorded user data.
        constants: Whether to embed any value that all runs share, which may be user data.
        name: The name of the workflow. By default it is derived from the tool names.
    """

    tests: bool = False
    constants: bool = False
    name: str | None = None


@dataclass(frozen=True, slots=True)
class GeneratedWorkflow:
    """A generated workflow document, with its inputs and review notes."""

    document: BlockMapping
    inputs: WorkflowInputs
    notes: list[str]

    @property
    def name(self) -> str:
        return str(self.document["name"])

    @property
    def text(self) -> str:
        return to_yaml(self.document)

    def build_arguments(self, match: TraceMatch) -> dict[str, Any]:
        return {
            name: match.inputs[input_ref] for input_ref, name in self.inputs.names.items() if input_ref in match.inputs
        }

    def add_test(self, match: TraceMatch, replay_result: ReplayResult) -> None:
        replies: dict[str, list[BlockMapping]] = defaultdict(list)
        for call in replay_result.calls:
            outcome = {"value": call.result} if call.error is None else {"error": call.error}
            replies[call.tool].append(BlockMapping({"with": call.arguments} | outcome))
        test = BlockMapping(
            input=self.build_arguments(match), replies=BlockMapping(replies), expect=replay_result.output
        )
        self.document.setdefault("tests", []).append(test)


def generate_workflow(
    candidate: WorkflowCandidate, tools: TraceToolResolver, style: GenerationOptions, used_names: Collection[str] = ()
) -> GeneratedWorkflow:
    """Return the workflow for `candidate`, with a name that is not in `used_names` or in the catalog."""
    names = NameAllocator()
    inputs = infer_inputs(candidate, tools, names, style.constants)
    steps, output = _WorkflowWriter(candidate, tools, inputs, names).build_body()
    body = BlockMapping(description=FoldedString(build_description(candidate, tools, inputs)))
    body |= {"input": BlockMapping(inputs.declarations)} if inputs.declarations else {}
    body |= {"steps": steps, "output": BlockMapping(output)}
    for name in [style.name] if style.name else generate_names(candidate, tools):
        document = BlockMapping(name=name, **body)
        if name not in used_names and not tools.is_name_in_use(name, to_yaml(document)):
            return GeneratedWorkflow(document, inputs, build_review_notes(candidate, tools, inputs))
    raise ConfigError(f'A tool named "{style.name}" already exists. Choose another name.')


class _WorkflowWriter:
    """Builds the `steps` and `output` sections of one workflow."""

    def __init__(
        self, candidate: WorkflowCandidate, tools: TraceToolResolver, inputs: WorkflowInputs, names: NameAllocator
    ) -> None:
        self._candidate, self._workflow_ir, self._names = candidate, candidate.workflow_ir, names
        self._writes = {
            step_index for step_index, step in enumerate(candidate.workflow_ir) if not tools.is_read(step.tool)
        }
        self._root = build_layout(candidate, self._writes)
        self._renderer = ExpressionRenderer(inputs, names, self._locate_loop_result)
        self._output_steps = {
            step_index for step_index in range(len(self._workflow_ir)) if self._should_output_result(step_index)
        }
        # Later steps read these from their loop's list.
        self._collected_steps = {
            ref.root.step
            for step in self._workflow_ir
            for ref in step.iter_refs()
            if isinstance(ref.root, StepResultRef) and not is_nested_in(step.loop_stack, ref.root.loop_stack)
        }

    def build_body(self) -> tuple[BlockMapping, dict[str, Any]]:
        self._assign_names(self._root)
        return self._build_steps(self._root), self._build_output(self._root, self._output_steps)

    def _should_output_result(self, step_index: int) -> bool:
        """Return whether to output the result of step `step_index`.

        Return False if later results repeat all of that result's values, as for a list of ids.
        """
        if step_index in self._candidate.intermediate_steps:
            return self._candidate.can_miss_pages(step_index)
        consumers = [later for later, step in enumerate(self._workflow_ir) if step_index in step.get_source_steps()]
        if (
            step_index in self._writes
            or not consumers
            or any(self._workflow_ir[later].conditions for later in consumers)
        ):
            return True
        if any(self._workflow_ir[later].speculative for later in consumers):
            return True
        for match in self._candidate.matches:
            later = [call_group for index in consumers for call_group in match.step_calls[index].values()]
            repeated = _collect_leaf_texts([call_group.arguments for call_group in later]) & _collect_leaf_texts(
                [call_group.value for call_group in later]
            )
            if (
                not _collect_leaf_texts([call_group.value for call_group in match.step_calls[step_index].values()])
                <= repeated
            ):
                return True
        return False

    def _assign_names(self, parent: LayoutNode) -> None:
        tools = [self._workflow_ir[node.list_steps()[0]].tool for node in parent.children]
        # Calls to the same tool are named in order. Otherwise the last call, which is the main result, is named first.
        for tool, node in sorted(zip(tools, parent.children, strict=True), key=lambda pair: -tools.index(pair[0])):
            steps = node.list_steps()
            main = next((step for step in reversed(steps) if step in self._writes), steps[0])
            preferred_names = ParsedToolName(self._workflow_ir[main].tool).suggest_step_names(
                main in self._writes, node.loop is not None
            )
            if node.loop and len(steps) > 1:
                preferred_names = [
                    ParsedToolName(self._workflow_ir[steps[0]].tool).inflect_noun(True),
                    *preferred_names,
                ]
            node.name = self._names.allocate_name(preferred_names[:1] if tools.count(tool) > 1 else preferred_names)
        for node in parent.children:
            if node.step is not None:
                self._renderer.variables[StepResultRef(node.step, self._workflow_ir[node.step].loop_stack)] = node.name
            elif not self._is_inline(node):
                self._assign_names(node)

    def _is_inline(self, node: LayoutNode) -> bool:
        return node.loop is not None and len(node.children) == 1 and node.children[0].loop is None

    def _locate_loop_result(self, step: int) -> tuple[str, str | None]:
        loop_node, leaf = next(
            (node, child) for node in self._root.iter_nodes() for child in node.children if child.step == step
        )
        return loop_node.name, leaf.name if len(
            self._filter_children(loop_node, self._output_steps | self._collected_steps)
        ) > 1 else None

    def _filter_children(self, parent: LayoutNode, included_steps: set[int]) -> list[LayoutNode]:
        return [node for node in parent.children if not included_steps.isdisjoint(node.list_steps())]

    def _build_output(self, parent: LayoutNode, included_steps: set[int]) -> dict[str, Any]:
        output = {}
        for node in self._filter_children(parent, included_steps):
            name = variable = node.name
            if node.collects_errors and node.loop:
                variable = self._names.allocate_name(["each"])
                self._names.allocated.remove(variable)
            value = f"{variable}.value if {variable}.ok else {variable}.error" if node.collects_errors else name
            output[name] = ExpressionString(f"={value}" if variable == name else f"=[{value} for {variable} in {name}]")
        return output

    def _build_steps(self, parent: LayoutNode) -> BlockMapping:
        steps = BlockMapping()
        for node in parent.children:
            steps[node.name] = self._build_step(node)
            steps |= self._build_checks(node)
        return steps

    def _build_step(self, node: LayoutNode) -> BlockMapping:
        step = BlockMapping()
        loop = node.loop
        if loop is not None and loop not in self._renderer.variables:
            self._renderer.variables[loop] = self._names.allocate_name(self._suggest_item_names(loop))
        filters = [
            condition for condition in node.conditions if loop and condition.item and loop in condition.item.loop_stack
        ]
        if guards := [condition for condition in node.conditions if condition not in filters]:
            step["if"] = ExpressionString(f"={self._render_conjunction(guards)}")
        if loop is not None:
            clause = f"{self._renderer.variables[loop]} in {self._renderer.render_expression(loop.iterable)}"
            step["for"] = ExpressionString(clause + f" if {self._render_conjunction(filters)}" * bool(filters))
        if loop is None or self._is_inline(node):
            step |= self._build_call(node.list_steps()[0])
        else:
            step["steps"], output = (
                self._build_steps(node),
                self._build_output(node, self._output_steps | self._collected_steps),
            )
            if len(output) > 1:
                step["output"] = BlockMapping(output)
            elif output and list(output.values()) != [f"={list(step['steps'])[-1]}"]:
                step["output"] = next(iter(output.values()))
        step |= {"on_error": "collect"} if node.collects_errors else {}
        step |= {"else": [] if loop else None} if guards else {}
        return step

    def _render_conjunction(self, conditions: list[StepCondition]) -> str:
        code = self._renderer.render_expression
        return " and ".join(
            f"{code(condition.selector)} in {code(ValueRef(condition.input))}"
            if condition.selector
            else code(ValueRef(condition.input))
            for condition in conditions
        )

    def _suggest_item_names(self, loop: LoopRef) -> list[str]:
        item_arguments = [
            argument_path
            for step in self._workflow_ir
            for argument_path, ref in iter_refs_with_paths(step.arguments)
            if argument_path and ref == ValueRef(loop)
        ]
        list_name = self._renderer.render_expression(loop.iterable).rpartition(".")[2]
        singular_name = (
            to_singular(list_name)
            if list_name.isidentifier() and to_plural(to_singular(list_name)) == list_name
            else ""
        )
        noun = to_singular(ParsedToolName(self._workflow_ir[loop.iterable.origin.step].tool).noun)
        return [
            *map(get_argument_name, item_arguments[:1]),
            *((noun, singular_name) if singular_name in ("item", "result") else (singular_name, noun)),
            "item",
        ]

    def _build_call(self, step_index: int) -> BlockMapping:
        step = self._workflow_ir[step_index]
        call = BlockMapping(call=step.tool)
        call |= {"with": self._renderer.render_data(step.arguments)} if step.arguments.entries else {}
        if (repeat_rule := self._candidate.matches[0].indexed_trace.repeat_rules.get(step.tool)) is None:
            return call
        size = dict(step.arguments.entries).get(repeat_rule.size_argument or "")
        condition = repeat_rule.condition.replace(PAGE_SIZE, self._renderer.render_expression(size) if size else "None")
        call["again"] = again = BlockMapping({"while": ExpressionString(f"={condition}")})
        again |= (
            {"with": {repeat_rule.argument: ExpressionString(f"={repeat_rule.next_expression}")}}
            if repeat_rule.argument
            else {"every": "2s"}
        )
        # Raise `max` if the default is less than twice the largest recorded call count.
        capacity = 2 * max(len(call_group.calls) for _, call_group in self._candidate.list_step_calls(step_index))
        again |= {"max": 10 ** len(str(capacity))} if capacity > DEFAULT_MAX_CALLS else {}
        call |= {"keep": ExpressionString(f"={repeat_rule.keep_expression}")} if repeat_rule.keep_expression else {}
        return call

    def _build_checks(self, node: LayoutNode) -> BlockMapping:
        """Return `check` steps that assert a length of 1 for the lists that always had one item, since the traces do
        not show which item to select from a longer list.
        """
        conditions_by_list: dict[ValueRef, list[StepCondition]] = {}
        for step in self._workflow_ir:
            for list_ref in (
                singleton
                for ref in step.iter_refs()
                for singleton in _iter_singleton_lists(ref)
                if singleton.origin.step == node.step
            ):
                available = [condition for condition in step.conditions if _is_evaluable_at(condition, list_ref)]
                conditions_by_list[list_ref] = [
                    condition for condition in conditions_by_list.get(list_ref, available) if condition in available
                ]
        checks = BlockMapping()
        for list_ref, conditions in conditions_by_list.items():
            size, tool = (
                f"len({self._renderer.render_expression(list_ref)})",
                self._workflow_ir[node.list_steps()[0]].tool,
            )
            count = f"{{{size}}}" if '"' not in size else "none or several"
            checks[self._names.allocate_name(["one_match"])] = check = BlockMapping()
            check |= {"if": ExpressionString(f"={self._render_conjunction(conditions)}")} if conditions else {}
            check["check"] = ExpressionString(f"={size} == 1")
            check["message"] = ExpressionString(f'=f"{tool} found {count}, and this needs just one."')
        return checks


def _iter_singleton_lists(ref: ValueRef) -> Iterator[ValueRef]:
    for index, segment in enumerate(ref.path):
        if isinstance(segment, PathOperation) and segment.name == "findall":
            return
        if segment == PathOperation("only") and isinstance(ref.root, StepResultRef):
            yield ValueRef(ref.root, ref.path[:index])


def _is_evaluable_at(condition: StepCondition, list_ref: ValueRef) -> bool:
    item = condition.item
    return item is None or (
        is_nested_in(list_ref.loop_stack, item.loop_stack) and item.origin.step <= list_ref.origin.step
    )


def _collect_leaf_texts(values: list[Any]) -> set[str]:
    return {to_text(leaf) for _, leaf in iter_leaves(values)}
