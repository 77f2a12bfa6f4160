"""Workflow diagnostics, each with a source location and a rule name."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from toolplait_common.documents.tree import DocumentNode
from toolplait_common.suggestions import format_suggestion

# Each suggestion compares a name with all candidates, so the number of suggestions for a file is limited.
_MAX_SUGGESTIONS = 100
_MAX_MESSAGE_LENGTH = 600


@dataclass(frozen=True, slots=True, order=True)
class WorkflowDiagnostic:
    """An error in a workflow file, with its location and rule name."""

    file: str
    line: int
    column: int
    message: str
    rule: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message} [{self.rule}]"


class DiagnosticReport:
    """The diagnostics of one file. Duplicates caused by YAML aliases are stored once."""

    def __init__(self, file: str, lines: list[str]) -> None:
        self.file = file
        self.lines = lines
        self.diagnostics: set[WorkflowDiagnostic] = set()
        self._suggestion_count = 0

    def add_diagnostic(self, node: DocumentNode, rule: str, message: str, subexpression: ast.AST | None = None) -> None:
        """Add a diagnostic at `node`, or at `subexpression` within the expression of `node`."""
        self.add_diagnostic_at_position(
            node.line, node.column + self._get_column_offset(node, subexpression), rule, message
        )

    def add_diagnostic_at_position(self, line: int, column: int, rule: str, message: str) -> None:
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[: _MAX_MESSAGE_LENGTH // 2]}…{message[-_MAX_MESSAGE_LENGTH // 2 :]}"
        self.diagnostics.add(WorkflowDiagnostic(self.file, line, column, " ".join(message.splitlines()), rule))

    def suggest_name(self, name: str, candidates: Iterable[str]) -> str:
        self._suggestion_count += 1
        return format_suggestion(name, candidates) if self._suggestion_count <= _MAX_SUGGESTIONS else ""

    def format_corrected_line(self, node: DocumentNode, text: str) -> str:
        """Return the line of `node` with `text` substituted and quoted as YAML requires.

        For a long line, return only `text`.
        """
        line, start = self.lines[node.line - 1], node.column - 1
        source_text = f"{node.style}{node.text}{node.style}"
        if len(line) > 200 or not line.startswith(source_text, start):
            return format_yaml_scalar(text, in_brackets=True)
        before, after = line[:start], line[start + len(source_text) :]
        if node.key is not None and node.key.style == '"' and '"' not in text and "\\" not in text:
            return f'{before}"{text}"{after}'.strip()
        in_brackets = after.lstrip().startswith((",", "}", "]")) or "{" in before or "[" in before
        return f"{before}{format_yaml_scalar(text, in_brackets)}{after}".strip()

    def _get_column_offset(self, node: DocumentNode, subexpression: ast.AST | None) -> int:
        """Return the column offset of `subexpression`, or 0 if the source has escapes or line folding."""
        if not isinstance(subexpression, ast.expr) or not node.text.isascii() or "\n" in node.text:
            return 0
        if not self.lines[node.line - 1].startswith(node.style + node.text, node.column - 1):
            return 0
        skipped = len(node.text) - len(node.text.removeprefix("=").lstrip())
        expression_offset = subexpression.col_offset
        if isinstance(subexpression, ast.Attribute) and subexpression.end_col_offset:
            expression_offset = subexpression.end_col_offset - len(subexpression.attr)
        return len(node.style) + min(skipped + expression_offset, len(node.text) - 1)


def format_yaml_scalar(text: str, in_brackets: bool) -> str:
    """Return the expression `text` as a YAML scalar, quoted if necessary."""
    needs_quotes = (
        ": " in text
        or " #" in text
        or text.endswith(":")
        or (in_brackets and any(character in text for character in ",[]{}"))
    )
    return "'{}'".format(text.replace("'", "''")) if needs_quotes else text
