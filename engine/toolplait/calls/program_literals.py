"""Static detection of the literals that a program passes to secret parameters."""

import ast
import builtins
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from toolplait_sandbox.language.source_extraction import extract_source
from toolplait_sandbox.stubs import collect_parameters

if TYPE_CHECKING:
    from toolplait.calls.catalog_entry import CatalogEntry
    from toolplait.calls.context import Context

# The parser runs on the event loop. A longer program is only searched with a pattern.
_MAX_PARSED_LENGTH = 100_000
# A shorter literal is not redacted inside source code, and would match unrelated values.
_MIN_LITERAL_LENGTH = 4
_CALL_BY_NAME = ("call_tool", "call_tool_raw")
# The closing quote is optional, since its absence may be the syntax error.
_LITERAL = r"""[bfru]{0,2}(?:"{1,3}((?:[^"\\\n]|\\.)+)|'{1,3}((?:[^'\\\n]|\\.)+))|(\d+)"""


def register_program_literals(call: Context, catalog_fields: frozenset[str]) -> None:
    """Register the secret literals and inputs of the program `call` with the run.

    The program may fail before passing these values to a tool.
    """
    if not isinstance(call.arguments, dict) or not isinstance(code := call.arguments.get("code"), str):
        return
    inputs = call.arguments.get("inputs")
    literals = find_secret_literals(code, inputs if isinstance(inputs, dict) else {}, call.run.entries, catalog_fields)
    call.run.secrets.register_values(literals, frozenset(), is_secret=True)


def find_secret_literals(
    code: str, inputs: Mapping[str, Any], entries: Mapping[str, CatalogEntry], catalog_fields: frozenset[str]
) -> list[Any]:
    """Return the literals and `inputs` values that `code` may pass to secret parameters."""
    fields = frozenset(
        field for token in set(re.findall(r"\w+", code)) if token in entries for field in entries[token].secret_fields
    )
    if not fields and not any(field in code for field in catalog_fields):
        return []
    source = extract_source(code)
    if len(source) <= _MAX_PARSED_LENGTH:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            program = _ProgramAnalyzer(source, inputs, entries)
            # The intended tool may accept any of the catalog's secret fields.
            return list(program.find_literals(catalog_fields if program.has_unknown_tool_call() else fields))
    # A field by name, or the first positional argument of a tool that has secret fields.
    prefixes = [rf"""{re.escape(field)}["']?\s*[=:]""" for field in catalog_fields]
    prefixes += [rf"{re.escape(name)}\(" for name, entry in entries.items() if entry.secret_fields and name in code]
    matches = re.findall(rf"(?<!\w)(?:{'|'.join(prefixes)})\s*(?:{_LITERAL})", code)
    return [text for groups in matches for text in groups if len(text) >= _MIN_LITERAL_LENGTH]


class _ProgramAnalyzer:
    """A parsed program, with the assignments needed to trace literals to secret parameters."""

    def __init__(self, source: str, inputs: Mapping[str, Any], entries: Mapping[str, CatalogEntry]) -> None:
        self._source, self._inputs, self._entries = source, dict(inputs), entries
        self._nodes = list(ast.walk(ast.parse(source)))
        self._functions = {
            node.name: [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
            for node in self._nodes
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        }
        # For each variable or parameter, the expressions that are assigned to it anywhere in the program.
        self._assignments: defaultdict[str, list[ast.AST]] = defaultdict(list)
        for node in self._nodes:
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        self._add_assignment(target, value)
                case ast.AnnAssign(target, value=ast.expr() as value) | ast.NamedExpr(target, value):
                    self._add_assignment(target, value)
                case ast.For(target, value) | ast.comprehension(target, value) | ast.AugAssign(target, value=value):
                    self._add_assignment(target, value)
                case ast.Call(ast.Name(name), positional, keywords) if name in self._functions:
                    for parameter, value in zip(self._functions[name], positional, strict=False):
                        self._assignments[parameter].append(value)
                    for keyword in keywords:
                        self._assignments[keyword.arg or ""].append(keyword.value)

    def _add_assignment(self, target: ast.AST, value: ast.AST) -> None:
        if isinstance(target, ast.Name):
            self._assignments[target.id].append(value)
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for element_target, element_value in zip(target.elts, value.elts, strict=False):
                self._add_assignment(element_target, element_value)

    def has_unknown_tool_call(self) -> bool:
        for node in self._nodes:
            match node:
                case ast.Call(ast.Name(name), positional) if name in _CALL_BY_NAME:
                    first = positional[0] if positional else None
                    if not (isinstance(first, ast.Constant) and first.value in self._entries):
                        return True
                case ast.Call(ast.Name(name)):
                    if not (name in self._entries or name in self._functions or hasattr(builtins, name)):
                        return True
        return False

    def find_literals(self, fields: frozenset[str]) -> Iterator[Any]:
        pending = [value for node in self._nodes for value in self._find_secret_expressions(node, fields)]
        while pending:
            # Subscripts and the arguments of calls are not followed: they select a secret and are not part of it.
            match node := pending.pop():
                case ast.Constant(str() | int() | float() | bytes() as value):
                    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
                    if len(text) >= _MIN_LITERAL_LENGTH and not isinstance(value, bool):
                        yield text
                        if text not in self._source:
                            yield ast.get_source_segment(self._source, node)
                case ast.Name(name):
                    pending += self._assignments.pop(name, ())
                    yield self._inputs.pop(name, None)
                case ast.Call(ast.Attribute(receiver)):
                    pending.append(receiver)
                case ast.IfExp(_, body, orelse):
                    pending += (body, orelse)
                case ast.Dict(_, values):
                    pending += values
                case ast.BinOp() | ast.BoolOp() | ast.JoinedStr() | ast.FormattedValue() | ast.List() | ast.Tuple():
                    pending += ast.iter_child_nodes(node)

    def _find_secret_expressions(self, node: ast.AST, fields: frozenset[str]) -> list[ast.AST]:
        match node:
            case ast.Call(function, positional, keywords):
                named: list[tuple[str | None, ast.AST]] = [(keyword.arg, keyword.value) for keyword in keywords]
                if isinstance(function, ast.Name) and (entry := self._entries.get(function.id)) is not None:
                    fields = entry.secret_fields
                    named += zip(collect_parameters(entry.tool.input_schema)[0], positional, strict=False)
                return [value for name, value in named if name in fields]
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return [value for key, value in pairs if isinstance(key, ast.Constant) and key.value in fields]
            case ast.Assign([ast.Subscript(slice=ast.Constant(key))], value) if key in fields:
                return [value]
        return []
