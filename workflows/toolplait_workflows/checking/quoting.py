"""Report `quote()` in SQL, and the SQL quoting functions in other query languages.

The result of a quoting function is traced through steps, loop variables and object fields to the query that uses it.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.language.compiler import find_function
from toolplait_workflows.language.syntax import get_target_names
from toolplait_workflows.model import ForLoop, ValueNode, WorkflowStep

_SQL_FUNCTIONS = ("sql_quote", "sql_identifier")
_SQL_STATEMENT = re.compile(
    r"(^|[\0;(])\s*(select\s|with\s.{1,200}?\sas\s*\(|(insert|replace|merge)\s+(or\s+\w+\s+)?into\s|delete\s+from\s"
    r"|update\s+\S+\s+set\s|(create|alter|drop)\s+(table|view|index)\s|where\s)",
    re.IGNORECASE | re.DOTALL,
)
_SEARCH_QUALIFIER = re.compile(r"(^|\s)(repo|org|label|author|assignee|is|in):[\w\0]|\s~\s*\0")
# Above this count the field paths are dropped. Otherwise their number could grow exponentially with the steps.
_MAX_PATH_COUNT = 200


class QuotingCall(NamedTuple):
    """A call of a quoting function whose result is part of a value."""

    name: str
    call: ast.Call
    value_node: ValueNode
    # The object keys that lead to the result within the value. List indexes are not tracked.
    path: tuple[str, ...] = ()


type QuotingCalls = frozenset[QuotingCall]
_NO_CALLS: QuotingCalls = frozenset()


class QuotingChecker:
    """Traces the quoting calls of one workflow. Values must be checked in dependency order."""

    def __init__(self, report: DiagnosticReport) -> None:
        self._report = report
        self._reported_calls: set[ast.Call] = set()
        self._calls_by_node: dict[ValueNode, QuotingCalls] = {}
        self._calls_by_slot: dict[str, QuotingCalls] = {}

    def bind_step(self, step: WorkflowStep) -> None:
        """Record the calls that flow into the value of `step`, which must already be checked."""
        if self._calls_by_node:
            self._calls_by_slot[step.symbol.slot] = self._collect_step_calls(step)

    def bind_loop(self, loop: ForLoop) -> None:
        """Record the calls that flow into the variable of `loop`, whose items must already be checked."""
        if not loop.unpacks:
            self._calls_by_slot |= {symbol.slot: self._collect_calls(loop.items.root) for symbol in loop.names}

    def bind_result(self, slot: str, step: WorkflowStep) -> None:
        """Record in `slot` the calls that flow into the `result` variable of `step`."""
        self._calls_by_slot[slot] = self._collect_result_calls(step)

    def check_expression(self, value_node: ValueNode) -> None:
        """Report the calls that flow into `value_node` and use the wrong quoting function for the node's query
        language.
        """
        assert value_node.tree is not None
        variables = {name: self._calls_by_slot.get(symbol.slot, _NO_CALLS) for name, symbol in value_node.names.items()}
        source = value_node.node.text
        if "quote" in source or "sql_identifier" in source or any(variables.values()):
            self._calls_by_node[value_node] = _trace_calls(value_node.tree, value_node, variables)
            key = value_node.node.key
            self._check_query(value_node.tree, key.text if key is not None else "", value_node, variables)

    def _collect_step_calls(self, step: WorkflowStep) -> QuotingCalls:
        calls = self._collect_calls(step.keep.root) if step.keep else self._collect_result_calls(step)
        if step.collect:
            calls = _nest_calls(calls, "value")
        if step.fallback is not None:
            calls |= self._collect_calls(step.fallback.root)
        if step.otherwise is not None:
            calls |= self._collect_step_calls(step.otherwise)
        return calls

    def _collect_result_calls(self, step: WorkflowStep) -> QuotingCalls:
        """Return the calls in the value of `step` before `keep`. A tool result does not derive from its arguments."""
        if step.kind == "value" and step.operand is not None:
            return self._collect_calls(step.operand.root)
        if step.block is not None and step.block.output is not None:
            return self._collect_calls(step.block.output.root)
        if step.block is not None and step.block.steps:
            return self._calls_by_slot.get(step.block.steps[-1].symbol.slot, _NO_CALLS)
        return _NO_CALLS

    def _collect_calls(self, value_node: ValueNode) -> QuotingCalls:
        if isinstance(value_node.children, dict):
            fields = value_node.children.items()
            return _merge_calls(_nest_calls(self._collect_calls(child), name) for name, child in fields)
        if value_node.children is not None:
            return _merge_calls(map(self._collect_calls, value_node.children))
        return self._calls_by_node.get(value_node, _NO_CALLS)

    def _check_query(
        self, tree: ast.expr, key: str, value_node: ValueNode, variables: Mapping[str, QuotingCalls]
    ) -> None:
        if isinstance(tree, ast.Dict):
            for field, item in zip(tree.keys, tree.values, strict=True):
                self._check_query(item, f"{key} {_get_string_literal(field) or ''}", value_node, variables)
            return
        language = _detect_query_language(tree, key)
        calls = _trace_calls(tree, value_node, variables) if language else _NO_CALLS
        for name, call, origin, _ in sorted(calls, key=lambda entry: (entry.call.lineno, entry.call.col_offset)):
            if (name == "quote") != (language == "sql") or call in self._reported_calls:
                continue
            self._reported_calls.add(call)
            message = (
                "quote() writes double quotes, which SQL reads as a column name; "
                "use sql_quote() for a value, or sql_identifier() for a name"
                if name == "quote"
                else f"{name}() is for SQL; use quote() for JQL, CQL and search queries"
            )
            if origin is not value_node:
                message += f" (the query on line {value_node.node.line} uses this result)"
            self._report.add_diagnostic(origin.node, "quoting", message, call)


def _nest_calls(calls: QuotingCalls, key: str) -> QuotingCalls:
    """Return the calls of an object whose field `key` has `calls`."""
    if len(calls) > _MAX_PATH_COUNT:
        return frozenset(entry._replace(path=()) for entry in calls)
    return frozenset(entry._replace(path=(key, *entry.path)) for entry in calls)


def _select_calls(calls: QuotingCalls, key: str) -> QuotingCalls:
    return frozenset(entry._replace(path=entry.path[1:]) for entry in calls if entry.path[:1] in ((), (key,)))


def _merge_calls(call_sets: Iterable[QuotingCalls]) -> QuotingCalls:
    return _NO_CALLS.union(*call_sets)


def _get_string_literal(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _detect_query_language(tree: ast.expr, key: str) -> str | None:
    """Return "sql", "search" or None, based on the string literals in `tree` and the expression's mapping `key`."""
    # NUL is a placeholder for each computed value between the string literals.
    template = "".join(f"{text}\0" for node in ast.walk(tree) if (text := _get_string_literal(node)) is not None)
    key_tokens = set(re.split(r"[\W_]+", key.lower()))
    if key_tokens & {"jql", "cql"}:
        return "search"
    if "sql" in key_tokens or _SQL_STATEMENT.search(template):
        return "sql"
    return "search" if key_tokens & {"q", "query"} and _SEARCH_QUALIFIER.search(template) else None


def _trace_calls(node: ast.AST, value_node: ValueNode, variables: Mapping[str, QuotingCalls]) -> QuotingCalls:
    """Return the quoting calls whose results can be part of the value of `node`."""

    def trace_children(*children: ast.AST) -> QuotingCalls:
        return _merge_calls([_trace_calls(child, value_node, variables) for child in children])

    match node:
        case ast.Name(name):
            return variables.get(name, _NO_CALLS)
        case ast.Call(ast.Name(name)) if name == "quote" or name in _SQL_FUNCTIONS:
            # The argument is escaped as data, so the calls in it do not affect the query.
            return frozenset({QuotingCall(name, node, value_node)})
        case ast.Call() if (function := find_function(node)) and function.signature.return_annotation in (
            int,
            float,
            bool,
        ):
            return _NO_CALLS
        case (
            ast.Attribute(owner, key)
            | ast.Subscript(owner, ast.Constant(str(key)))
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_])
        ):
            defaults = node.args[1:] if isinstance(node, ast.Call) else []
            return _select_calls(trace_children(owner), key) | trace_children(*defaults)
        case ast.Call(callee, arguments, keywords):
            receivers = [callee.value] if isinstance(callee, ast.Attribute) else []
            return trace_children(*receivers, *arguments, *keywords)
        case ast.Subscript(owner):
            return trace_children(owner)
        case ast.Dict(keys, values):
            return _merge_calls(
                trace_children(item) if name is None else _nest_calls(trace_children(item), name)
                for name, item in zip(map(_get_string_literal, keys), values, strict=True)
            )
        case ast.IfExp(_, body, orelse):
            return trace_children(body, orelse)
        case ast.Compare() | ast.UnaryOp():
            return _NO_CALLS
        case ast.ListComp(element, clauses) | ast.GeneratorExp(element, clauses) | ast.DictComp(_, element, clauses):
            for clause in clauses:
                names = get_target_names(clause.target)
                # An unpacked item has no tracked indexes, so attributing its calls to every name would be a guess.
                item_calls = trace_children(clause.iter) if len(names) == 1 else _NO_CALLS
                variables = {**variables, **dict.fromkeys(names, item_calls)}
            return trace_children(element)
    return trace_children(*ast.iter_child_nodes(node))
