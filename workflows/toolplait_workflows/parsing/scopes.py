"""Track the names that are in scope at each point of a workflow."""

import ast
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.language.function_registry import FUNCTIONS
from toolplait_workflows.language.syntax import JSON_KEYWORDS
from toolplait_workflows.model import REPLY_SLOTS, ScopeSymbol

RESERVED_NAMES = frozenset({*REPLY_SLOTS, "omit", "finally", *JSON_KEYWORDS, "True", "False", "None"})
# The prefixes that other workflow tools put before a name.
PREFIXES = frozenset({"input", "inputs", "steps", "params", "args", "vars", "outputs"})


class SymbolTable:
    """The nested scopes of a workflow and the dependencies of the steps being parsed."""

    def __init__(self, report: DiagnosticReport) -> None:
        self._report = report
        self.visible: ChainMap[str, ScopeSymbol] = ChainMap()
        # The line of each step in the open blocks, including steps that are not yet parsed.
        self._step_lines: ChainMap[str, int] = ChainMap()
        self._closed_step_lines: dict[str, int] = {}
        # Hyphenated step names, keyed by the prefix that an expression parses as the name.
        self._hyphenated_names: dict[str, str] = {}
        self._name_counts: Counter[str] = Counter()
        # For each open step, the slots that it reads and its `after` dependencies.
        self._dependency_stack: list[tuple[set[str], set[str]]] = [(set(), set())]
        self.current_step = ""
        # The loop variables of the current step, set while its keys outside the loop are parsed.
        self.pending_loop_names: Sequence[str] = ()
        self.in_message = False

    def create_symbol(self, name: str, kind: Literal["input", "step", "item"], may_omit: bool = False) -> ScopeSymbol:
        self._name_counts[name] += 1
        return ScopeSymbol(
            name, name if self._name_counts[name] == 1 else f"{name}~{self._name_counts[name]}", kind, may_omit
        )

    def define_symbol(self, symbol: ScopeSymbol) -> None:
        self.visible[symbol.name] = symbol
        if "-" in symbol.name:
            self._hyphenated_names[symbol.name.partition("-")[0]] = symbol.name

    def is_user_defined(self, name: str) -> bool:
        """Return whether `name` is defined by the workflow rather than built in."""
        return name in self.visible and self.visible[name].kind != "given"

    @contextmanager
    def enter_scope(
        self, symbols: Iterable[ScopeSymbol] = (), steps: Mapping[str, int] | None = None
    ) -> Iterator[None]:
        self.visible = self.visible.new_child({symbol.name: symbol for symbol in symbols})
        self._step_lines = self._step_lines.new_child(dict(steps or {}))
        yield
        self._closed_step_lines |= steps or {}
        self.visible, self._step_lines = self.visible.parents, self._step_lines.parents

    @contextmanager
    def collect_dependencies(self) -> Iterator[tuple[set[str], set[str]]]:
        self._dependency_stack.append((set(), set()))
        yield self._dependency_stack[-1]
        for parent_slots, child_slots in zip(self._dependency_stack[-2], self._dependency_stack.pop(), strict=True):
            parent_slots |= child_slots

    def resolve_reference(self, name: ast.Name, node: DocumentNode) -> ScopeSymbol | None:
        if (symbol := self.visible.get(name.id)) is None:
            self._report.add_diagnostic(node, *self._explain_unknown_name(name.id), name)
            return None
        symbol.used = True
        symbol.used_outside_messages |= not self.in_message
        self._dependency_stack[-1][0].add(symbol.slot)
        return symbol

    def add_order_dependency(self, name: str, node: DocumentNode) -> None:
        symbol = self.visible.get(name)
        if symbol is not None and symbol.kind == "step":
            self._dependency_stack[-1][1].add(symbol.slot)
        elif name in self._step_lines:
            self._report.add_diagnostic(node, *self._explain_unknown_name(name))
        else:
            self._report.add_diagnostic(
                node, "unknown-step", f'no step "{name}"{self._report.suggest_name(name, self._step_lines)}'
            )

    def _explain_unknown_name(self, name: str) -> tuple[str, str]:
        if name == self.current_step:
            return "order", f'the step "{name}" cannot use its own value; in keep, again and undo that is "result"'
        if name in self._step_lines:
            location = f'"{name}" is further down, on line {self._step_lines[name]}'
            return "order", f"{location}; a step can use only the inputs and the steps above it"
        if name in self.pending_loop_names:
            hint = f'; "if" applies to the entire loop, so to filter items write for: {name} in LIST if CONDITION'
        elif hyphenated_name := self._hyphenated_names.get(name):
            hint = (
                f'; an expression cannot name "{hyphenated_name}", so call that "{hyphenated_name.replace("-", "_")}"'
            )
        elif name in self._closed_step_lines:
            hint = (
                f"; the step on line {self._closed_step_lines[name]} is inside a block, so pass it out in that "
                f"block's output"
            )
        elif name == "results":
            hint = '; only a step with "again" has it'
        elif name in REPLY_SLOTS:
            hint = "; a call's reply is in scope only in its keep, again and undo"
        elif name in PREFIXES:
            hint = f"; an input or a step is named by itself, with no {name}. in front"
        else:
            hint = self._report.suggest_name(name, self.visible)
            hint = hint or (f"; the function is called as {FUNCTIONS[name].usage}" if name in FUNCTIONS else "")
        return "unknown-variable", f'no variable "{name}"{hint}'
