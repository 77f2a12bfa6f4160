"""Parse steps and blocks of steps."""

import ast
import re
from collections.abc import Mapping
from typing import Any, cast, get_args

from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.expressions import CompileError
from toolplait_workflows.language.syntax import KEYWORDS, is_expression, list_nodes, parse_expression
from toolplait_workflows.limits import WorkflowLimits
from toolplait_workflows.model import (
    ERROR_SLOT,
    REPLY_SLOTS,
    UNDO_REPLY_SLOTS,
    ForLoop,
    RepeatClause,
    ScopeSymbol,
    StepBlock,
    StepKind,
    WorkflowStep,
    WorkflowValue,
)
from toolplait_workflows.parsing.fields import read_fields
from toolplait_workflows.parsing.primitives import PrimitiveReader, get_key_node, get_location_node
from toolplait_workflows.parsing.scopes import RESERVED_NAMES, SymbolTable
from toolplait_workflows.parsing.values import ValueReader

DEFAULT_CONCURRENCY = 16
STEP_KINDS: tuple[str, ...] = get_args(StepKind)
# The keys that only some kinds of step can have.
STEP_KINDS_BY_KEY = {
    "with": ("call",),
    "again": ("call",),
    "retry": ("call", "steps"),
    "keep": ("call", "ask", "value", "steps"),
    "timeout": ("call", "value", "check", "wait", "steps"),
    "undo": ("call", "steps"),
    "message": ("check",),
    "form": ("ask",),
    "output": ("steps",),
    "finally": ("steps",),
}
STEP_KEYS = (
    *STEP_KINDS,
    *STEP_KINDS_BY_KEY,
    "if",
    "else",
    "otherwise",
    "for",
    "parallel",
    "on_error",
    "after",
    "description",
)
AGAIN_KEYS = ("while", "with", "every", "max", "on_max")
# The equivalent keys of other workflow tools.
_KEY_SUGGESTIONS = {
    **dict.fromkeys(("tool", "uses", "run", "action"), "call"),
    **dict.fromkeys(("args", "arguments", "params", "input", "inputs"), "with"),
    **dict.fromkeys(("needs", "depends_on", "dependsOn"), "after"),
    **dict.fromkeys(("when", "condition"), "if"),
    **dict.fromkeys(("for_each", "foreach", "loop"), "for"),
    "sleep": "wait",
    "assert": "check",
    "rollback": "undo",
    "compensate": "undo",
}
_FOR_SYNTAX_HINT = 'write it like "order in orders" or "order in orders if order.late"'


class StepReader:
    """Parses the steps of one workflow and resolves their names."""

    def __init__(self, report: DiagnosticReport, limits: WorkflowLimits) -> None:
        self.report = report
        self._limits = limits
        self.primitive_reader = PrimitiveReader(report)
        self.symbol_table = SymbolTable(report)
        self._in_cleanup = False

    def validate_name(self, name: str, node: DocumentNode, subject: str) -> None:
        # A step need not be referenced, and an input or an item is in scope wherever the reply is not.
        is_step = subject == "a step"
        if name in RESERVED_NAMES and (is_step or name not in REPLY_SLOTS):
            self.report.add_diagnostic(node, "name", f'"{name}" is reserved, so it cannot be the name of {subject}')
        elif not (re.fullmatch(r"[\w-]+", name) if is_step else name.isidentifier() and name not in KEYWORDS):
            suggested_name = re.sub(r"\W|^(?=\d)", "_", name) + "_" * (name in KEYWORDS)
            hint = f'an expression could not name it; use "{suggested_name or "a_name"}"'
            self.report.add_diagnostic(node, "name", f'"{name[:80]}" cannot be the name of {subject}, since {hint}')

    def read_block(self, entries: Mapping[str, DocumentNode], parallel: bool) -> StepBlock:
        """Parse the `steps`, `output` and `finally` keys of `entries`."""
        block = StepBlock(parallel=parallel)
        step_nodes = self._get_step_nodes(entries.get("steps"))
        with self.symbol_table.enter_scope(steps={name: get_key_node(node).line for name, node in step_nodes.items()}):
            block.steps = self._read_steps(step_nodes)
            block.output = self._read_value(entries.get("output"), stored=True)
            last = block.steps[-1] if block.steps and block.output is None else None
            while last is not None:
                last.is_block_output, last = True, last.otherwise
            step_nodes = self._get_step_nodes(entries.get("finally"))
            error = [] if "error" in self.symbol_table.visible else [ScopeSymbol("error", ERROR_SLOT, "given")]
            with self.symbol_table.enter_scope(
                error, {name: get_key_node(node).line for name, node in step_nodes.items()}
            ):
                was_in_cleanup, self._in_cleanup = self._in_cleanup, True
                block.cleanup = self._read_steps(step_nodes)
                self._in_cleanup = was_in_cleanup
        for step in (*block.steps, *block.cleanup):
            self._require_else_branch(step, step.symbol.used)
        return block

    def _get_step_nodes(self, node: DocumentNode | None) -> dict[str, DocumentNode]:
        return self.primitive_reader.read_mapping(node, "names with a step under each, as in found: {call: search}")

    def _read_steps(self, step_nodes: Mapping[str, DocumentNode]) -> list[WorkflowStep]:
        steps = []
        for name, node in step_nodes.items():
            self.validate_name(name, get_key_node(node), "a step")
            step = self._read_step(name, node, self.symbol_table.create_symbol(name, "step"))
            step.symbol.may_omit = _can_omit_step_value(step)
            self.symbol_table.define_symbol(step.symbol)
            steps.append(step)
        return steps

    def _require_else_branch(self, step: WorkflowStep, used: bool) -> None:
        if not used:
            return
        if step.otherwise is not None:
            self._require_else_branch(step.otherwise, used)
        elif step.condition is not None and step.fallback is None:
            hint = 'add "else" (such as else: null) or "otherwise"'
            self.report.add_diagnostic(
                get_key_node(step.get_node("if")), "missing-else", f'the value of "{step.name}" is used, so {hint}'
            )
        if step.block is not None and step.block.output is None and step.block.steps:
            self._require_else_branch(step.block.steps[-1], used)

    def _read_step(self, name: str, node: DocumentNode, symbol: ScopeSymbol) -> WorkflowStep:
        step = WorkflowStep(name, node, symbol)
        if not isinstance(node.children, dict):
            self.primitive_reader.report_mismatch(node, "a step, such as {call: TOOL} or {value: VALUE}")
            return step
        entries = self._resolve_kind(step, node.children)
        parent_step_name, self.symbol_table.current_step = self.symbol_table.current_step, name
        with self.symbol_table.collect_dependencies() as (uses, after):
            self._read_after_clause(entries.get("after"))
            self._read_branches(step, entries)
            step.loop = self._read_loop(entries["for"]) if "for" in entries else None
            with self.symbol_table.enter_scope(step.loop.names if step.loop else ()):
                self._read_action(step, entries)
                self._read_reply_keys(step, entries)
        self.symbol_table.current_step = parent_step_name
        step.uses, step.after = frozenset(uses), frozenset(after)
        step.retry = self.primitive_reader.read_integer(entries.get("retry"), 0)
        step.timeout = self.primitive_reader.read_duration(entries.get("timeout"))
        step.collect = self.primitive_reader.read_choice(entries.get("on_error"), ("fail", "collect")) == "collect"
        self.primitive_reader.read_string(entries.get("description"))
        return step

    def _resolve_kind(self, step: WorkflowStep, raw_entries: Mapping[str, DocumentNode]) -> dict[str, DocumentNode]:
        """Set the kind of `step` and return the entries that are valid for that kind."""
        entries = self.primitive_reader.filter_keys(raw_entries, STEP_KEYS, _KEY_SUGGESTIONS)
        kinds = [key for key in entries if key in STEP_KINDS]
        if not kinds:
            self.report.add_diagnostic(
                get_key_node(step.node), "shape", f'"{step.name}" needs one of {", ".join(STEP_KINDS)}'
            )
            return {key: node for key, node in entries.items() if key not in STEP_KINDS_BY_KEY}
        step.kind = cast("StepKind", kinds[0])
        for key in kinds[1:]:
            message = f'a step has one action, and this one has "{step.kind}"; move "{key}" to a separate step'
            self.report.add_diagnostic(get_key_node(entries.pop(key)), "shape", message)
        for key in [key for key in entries if step.kind not in STEP_KINDS_BY_KEY.get(key, STEP_KINDS)]:
            message = f'"{key}" goes with {" or ".join(STEP_KINDS_BY_KEY[key])}, not with {step.kind}'
            hint = '; to reshape a reply use "keep"' if key == "output" and step.kind == "call" else ""
            self.report.add_diagnostic(get_key_node(entries.pop(key)), "shape", message + hint)
        if "parallel" in entries and "for" not in entries and step.kind != "steps":
            self.report.add_diagnostic(
                get_key_node(entries.pop("parallel")), "shape", '"parallel" goes with for or steps'
            )
        # Later stages look up the location of a misspelled key under its corrected name.
        step.node = DocumentNode(step.node.data, step.node.line, step.node.column, children=entries, key=step.node.key)
        return entries

    def _read_after_clause(self, node: DocumentNode | None) -> None:
        if node is not None:
            for name_node in (
                [node] if isinstance(node.data, str) else self.primitive_reader.read_sequence(node, "a list of steps")
            ):
                if (name := self.primitive_reader.read_string(name_node)) is not None:
                    self.symbol_table.add_order_dependency(name, name_node)

    def _read_branches(self, step: WorkflowStep, entries: Mapping[str, DocumentNode]) -> None:
        self.symbol_table.pending_loop_names = _extract_loop_names(entries["for"].text) if "for" in entries else ()
        step.condition = self._read_condition(entries.get("if"))
        self.symbol_table.pending_loop_names = ()
        for key in ("else", "otherwise"):
            if key in entries and "if" not in entries:
                self.report.add_diagnostic(get_key_node(entries[key]), "shape", f'"{key}" goes with if')
        if "else" in entries and "otherwise" in entries:
            self.report.add_diagnostic(
                get_key_node(entries["else"]), "shape", 'a step has "else" or "otherwise", not both'
            )
        step.fallback = self._read_value(entries.get("else"), stored=True)
        fallback = entries["else"].data if "else" in entries else None
        if isinstance(fallback, dict) and {"call", "steps"} & fallback.keys() and fallback.keys() <= set(STEP_KEYS):
            hint = '"else" is a value; a step to run instead goes under "otherwise"'
            self.report.add_diagnostic(get_key_node(entries["else"]), "shape", hint)
        if "otherwise" in entries:
            step.otherwise = self._read_step(step.name, entries["otherwise"], step.symbol)

    def _read_action(self, step: WorkflowStep, entries: Mapping[str, DocumentNode]) -> None:
        node = entries.get(step.kind)
        parallel = entries.get("parallel")
        if "for" in entries and parallel is not None:
            is_boolean = isinstance(parallel.data, bool)
            step.concurrency = (
                (DEFAULT_CONCURRENCY if parallel.data else 1)
                if is_boolean
                else self.primitive_reader.read_integer(parallel, 1)
            )
        if step.kind == "call":
            step.tool = self._read_tool_name(entries["call"])
            step.arguments = self._read_arguments(entries.get("with"))
        elif step.kind == "steps":
            if not entries["steps"].data:
                self.report.add_diagnostic(get_key_node(entries["steps"]), "shape", '"steps" is empty')
            step.block = self.read_block(entries, "for" not in entries and self.primitive_reader.read_boolean(parallel))
        elif step.kind == "check":
            step.operand, step.message = self._read_condition(node), self._read_message(entries.get("message"))
        elif step.kind == "wait":
            step.operand = self._read_duration(node)
        elif step.kind == "ask":
            step.operand = self._read_message(node)
            step.form = read_fields(entries["form"], self.primitive_reader) if "form" in entries else None
        else:
            step.operand = self._read_value(node, stored=True)

    def _read_tool_name(self, node: DocumentNode) -> str:
        if is_expression(node.data):
            self.report.add_diagnostic(node, "shape", 'a tool is named, not computed; choose with "if" and "otherwise"')
        elif isinstance(node.data, str) and node.data:
            return node.data
        else:
            self.primitive_reader.report_mismatch(node, "the name of a tool")
        return ""

    def _read_reply_keys(self, step: WorkflowStep, entries: Mapping[str, DocumentNode]) -> None:
        """Parse `keep`, `again` and `undo`, the keys that can reference the reply."""
        if entries.keys().isdisjoint(("keep", "again", "undo")):
            return
        names = ["result", *(["text", "blocks"] * (step.kind == "call")), *(["results"] * ("again" in entries))]
        with self.symbol_table.enter_scope(ScopeSymbol(name, REPLY_SLOTS[name], "given") for name in names):
            step.keep = self._read_value(entries.get("keep"), stored=True)
        # `again` and `undo` repeat the call's arguments, so the reply must not shadow an input or item named `text`.
        names = [
            name for name in names if name not in ("text", "blocks") or not self.symbol_table.is_user_defined(name)
        ]
        with self.symbol_table.enter_scope(ScopeSymbol(name, REPLY_SLOTS[name], "given") for name in names):
            step.again = self._read_repeat_clause(entries["again"]) if "again" in entries else None
        if "undo" in entries and self._in_cleanup:
            self.report.add_diagnostic(
                get_key_node(entries["undo"]), "shape", "a step inside undo or finally is never undone"
            )
        elif "undo" in entries:
            with self.symbol_table.enter_scope(ScopeSymbol(name, UNDO_REPLY_SLOTS[name], "given") for name in names):
                self._in_cleanup = True
                step.undo = self._read_step(step.name, entries["undo"], ScopeSymbol(step.name, "", "step"))
                self._in_cleanup = False

    def _read_repeat_clause(self, node: DocumentNode) -> RepeatClause:
        entries = self.primitive_reader.filter_keys(
            self.primitive_reader.read_mapping(node), AGAIN_KEYS, {"interval": "every", "limit": "max"}
        )
        if "while" not in entries and (node.data is None or isinstance(node.data, dict)):
            self.report.add_diagnostic(
                get_key_node(node), "shape", '"again" needs "while", such as while: =result.next is not None'
            )
        if "max" in entries and not is_expression(entries["max"].data):
            self.primitive_reader.read_integer(entries["max"], 1)
        return RepeatClause(
            condition=self._read_condition(entries.get("while")),
            arguments=self._read_arguments(entries.get("with")),
            interval=self._read_duration(entries.get("every")),
            max_calls=self._read_value(entries.get("max")),
            stops_at_max=self.primitive_reader.read_choice(entries.get("on_max"), ("fail", "stop")) == "stop",
        )

    def _read_loop(self, node: DocumentNode) -> ForLoop | None:
        if not isinstance(node.data, str):
            self.primitive_reader.report_mismatch(node, 'a string such as "order in orders"')
            return None
        # Replace the removed character with a space to preserve column offsets.
        loop_source = re.sub(r"(?<= in )=", " ", node.data.removeprefix("=").strip(), count=1)
        try:
            tree = parse_expression(f"[0 for {loop_source}]", self._limits.expression_length)
        except CompileError as error:
            reason = f"{error}; " if "in" in loop_source.split() else ""
            self.report.add_diagnostic(node, "syntax", f"{reason}{_FOR_SYNTAX_HINT}")
            return self._build_placeholder_loop(node, loop_source)
        clause = tree.generators[0] if isinstance(tree, ast.ListComp) and len(tree.generators) == 1 else None
        targets: Any = clause and getattr(clause.target, "elts", [clause.target])
        if clause is None or not targets or not all(isinstance(target, ast.Name) for target in targets):
            self.report.add_diagnostic(node, "syntax", _FOR_SYNTAX_HINT)
            return self._build_placeholder_loop(node, loop_source)
        for child in list_nodes(tree):
            if isinstance(child, ast.expr):
                child.col_offset = max(child.col_offset - len("[0 for "), 0)
                child.end_col_offset = max((child.end_col_offset or 0) - len("[0 for "), 0)
        for target in targets:
            self.validate_name(target.id, node, "an item")
        filtered = ast.copy_location(ast.ListComp(clause.target, [clause]), clause.iter)
        items = self._create_value_reader().read_tree(node, filtered if clause.ifs else clause.iter)
        symbols = tuple(self.symbol_table.create_symbol(target.id, "item") for target in targets)
        return ForLoop(symbols, not isinstance(clause.target, ast.Name), items)

    def _build_placeholder_loop(self, node: DocumentNode, loop_source: str) -> ForLoop:
        """Return an empty loop that still defines the loop variables, to avoid cascading errors."""
        names = _extract_loop_names(loop_source)
        empty_items = self._create_value_reader().read_tree(node, ast.List([], ast.Load()))
        return ForLoop(tuple(self.symbol_table.create_symbol(name, "item") for name in names), True, empty_items)

    def _create_value_reader(self) -> ValueReader:
        return ValueReader(self.symbol_table, self.report, self._limits)

    def _read_value(self, node: DocumentNode | None, *, stored: bool = False) -> WorkflowValue | None:
        return None if node is None else self._create_value_reader().read_value(node, stored=stored)

    def _read_message(self, node: DocumentNode | None) -> WorkflowValue | None:
        self.symbol_table.in_message = True
        value = self._read_value(node, stored=True)
        self.symbol_table.in_message = False
        return value

    def _read_arguments(self, node: DocumentNode | None) -> WorkflowValue | None:
        if (
            node is not None
            and not is_expression(node.data)
            and not self.primitive_reader.read_mapping(node, "names and values")
        ):
            return None
        return self._read_value(node)

    def _read_duration(self, node: DocumentNode | None) -> WorkflowValue | None:
        value = self._read_value(node)
        if value is not None and value.root.literal and value.root.tree is None:
            self.primitive_reader.read_duration(node, allow_zero=True)
        return value

    def _read_condition(self, node: DocumentNode | None) -> WorkflowValue | None:
        value = self._read_value(node)
        if node is None or value is None or not value.root.literal or isinstance(node.data, bool):
            return value
        value.root.literal, value.root.tree = False, None
        if isinstance(node.data, str) and node.data.lower() not in ("yes", "no", "on", "off", "true", "false", ""):
            hint = f"write: {self.report.format_corrected_line(node, f'={node.data}')}"
            self.report.add_diagnostic(
                get_location_node(node), "missing-equals", f"a condition is an expression; {hint}"
            )
        else:
            self.primitive_reader.report_mismatch(node, "true, false or an expression")
        return value


def _extract_loop_names(loop_source: str) -> list[str]:
    return re.findall(r"\w+", loop_source.partition(" in ")[0][:200]) if " in " in loop_source else ["item"]


def _can_omit_step_value(step: WorkflowStep) -> bool:
    """Return whether the value of `step` can be `omit`."""
    skipped = (
        step.fallback.root.may_omit
        if step.fallback
        else step.otherwise is not None and _can_omit_step_value(step.otherwise)
    )
    return skipped or (step.loop is None and can_omit_item(step))


def can_omit_item(step: WorkflowStep) -> bool:
    """Return whether one execution of the action of `step` can evaluate to `omit`."""
    if step.collect:
        return False
    value = step.keep or (step.block.output if step.block else step.operand if step.kind == "value" else None)
    if value is None and step.block is not None and step.block.steps:
        return step.block.steps[-1].symbol.may_omit
    return value is not None and value.root.may_omit
