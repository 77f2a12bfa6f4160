"""Find expressions that YAML would truncate or reject, so that the rest of the file can still be checked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.diagnostics import format_yaml_scalar

_SKIPPED = re.compile(r"""\s+|\#[^\n]*|"(?:[^"\\]++|\\.)*+"|'(?:[^']++|'')*+'|[&*!][^\s,\]}]*|[-?:](?=\s)|,""", re.S)
_PLAIN_SCALAR = re.compile(r"(?:[^\n:#]++|:(?!\s|\Z)|(?<!\s)#)++")
_FLOW_PLAIN_SCALAR = re.compile(r"(?:[^\n:#,\[\]{}]++|:(?!\s|\Z)|(?<!\s)#)++")
_EXPRESSION_TOKEN = re.compile(r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'| #|[()\[\]{},\n"']""")
_TEMPLATE = re.compile(r"\$?\{\{([^{}\n]{1,200})\}\}")
_BLANK_OR_INDENT = re.compile(r"\n( *)([^\n]*)")


@dataclass(frozen=True, slots=True)
class TruncatedExpression:
    """A source range that YAML misparses, with the reason and the corrected text."""

    start: int
    end: int
    line: int
    column: int
    rule: str
    reason: str
    replacement: str


def find_truncations_in_tree(root: DocumentNode, text: str) -> Iterator[TruncatedExpression]:
    """Yield the truncated expressions of a valid YAML file, using `root` to identify its unquoted values."""
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    end = 0
    for line, column, in_brackets, is_loop in sorted(_find_unquoted_expressions(root)):
        if (offset := line_starts[line - 1] + column - 1) >= end and text[offset] not in "&!":
            end = _find_expression_end(text, offset, in_brackets, is_loop=is_loop)
            yield from _detect_truncation(text[offset:end], offset, line, column, in_brackets)


def _find_unquoted_expressions(root: DocumentNode) -> Iterator[tuple[int, int, bool, bool]]:
    parents, seen = [root], set()
    for parent in parents:
        for node in parent.children.values() if isinstance(parent.children, dict) else parent.children or ():
            if node.children is not None:
                # An alias shares the children of its anchor.
                if id(node.children) not in seen:
                    seen.add(id(node.children))
                    parents.append(node)
            elif node.text and not node.style:
                is_loop = node.key is not None and node.key.text == "for"
                if is_loop or (node.text[0] == "=" and not node.text.startswith("==")):
                    yield node.line, node.column, node.in_brackets, is_loop


def _detect_truncation(
    source: str, offset: int, line: int, column: int, in_brackets: bool
) -> Iterator[TruncatedExpression]:
    if reason := _get_truncation_reason(source, in_brackets):
        quoted = format_yaml_scalar(re.sub(r"\s*\n\s*", " ", source), in_brackets) + "\n" * source.count("\n")
        yield TruncatedExpression(offset, offset + len(source), line, column, "yaml-trap", reason, quoted)


def find_truncations_in_text(text: str) -> Iterator[TruncatedExpression]:
    """Yield the truncated expressions of an invalid YAML file, scanning `text` like YAML but keeping expressions
    intact.
    """
    offset, depth, key = 0, 0, ""
    line, line_start, counted_offset = 1, 0, 0
    indent = 0
    while offset < len(text):
        if skipped := _SKIPPED.match(text, offset):
            offset = skipped.end()
            continue
        if newline_count := text.count("\n", counted_offset, offset):
            line, line_start = line + newline_count, text.rfind("\n", counted_offset, offset) + 1
        counted_offset, column = offset, offset - line_start + 1
        template = _TEMPLATE.match(text, offset) if text[offset] == "{" or depth else None
        if template:
            replacement = format_yaml_scalar(f"={template[1].strip()}", depth > 0)
            yield TruncatedExpression(
                offset, template.end(), line, column, "template", "there are no {{ }} templates", replacement
            )
            offset = template.end()
        elif text[offset] in "[{]}":
            depth, offset, key = max(depth + (1 if text[offset] in "[{" else -1), 0), offset + 1, ""
        elif (text[offset] == "=" and text[offset : offset + 2] != "==") or (key == "for" and text[offset] not in "|>"):
            end = _find_expression_end(text, offset, depth > 0, is_loop=key == "for")
            yield from _detect_truncation(text[offset:end], offset, line, column, depth > 0)
            offset, key = end if depth else _skip_continuation_lines(text, end, indent), ""
        else:
            scalar_match = (_FLOW_PLAIN_SCALAR if depth else _PLAIN_SCALAR).match(text, offset)
            end = scalar_match.end() if scalar_match else offset + 1
            if text.startswith(":", end):
                offset, key, indent = end, text[offset:end], indent if depth else column - 1
            else:
                offset, key = end if depth else _skip_continuation_lines(text, end, indent), ""


def _find_expression_end(text: str, start: int, in_brackets: bool, is_loop: bool) -> int:
    """Return the end offset of the expression at `start`.

    If `is_loop` is true, commas before "in" are part of the expression.
    """
    names = re.compile(r"[\w, ]{1,200}? in ").match(text, start) if is_loop else None
    depth, end, first_break = 0, len(text), None
    for token in _EXPRESSION_TOKEN.finditer(text, names.end() if names else start):
        token_text = token[0]
        if token_text == "\n":
            first_break = first_break or token.start()
        depth += (token_text in ("(", "[", "{")) - (token_text in (")", "]", "}"))
        closes = in_brackets and ((token_text == "," and depth == 0) or (depth < 0 and token_text != ")"))
        if closes or (token_text in ("\n", " #") and depth <= 0):
            end = token.start()
            break
        if first_break and (token_text in ("'", '"') or token.start() - first_break > 2000):
            break
    if first_break and depth > 0:
        end = first_break
    return start + len(text[start:end].rstrip())


def _get_truncation_reason(expression: str, in_brackets: bool) -> str | None:
    if in_brackets and (delimiter_match := re.search(r"[,\[\]{}]", expression)):
        return f'inside {{ }} or [ ], YAML ends this expression at "{delimiter_match[0]}"'
    if " #" in expression:
        return 'YAML parses " #" as the start of a comment, which truncates this expression'
    if ": " in expression or expression.endswith(":"):
        return 'YAML parses the ": " in this expression as the end of a key'
    return None


def _skip_continuation_lines(text: str, offset: int, indent: int) -> int:
    """Return the offset after the continuation lines of a block scalar or a folded plain scalar."""
    offset = text.find("\n", offset)
    if offset < 0:
        return len(text)
    while (line := _BLANK_OR_INDENT.match(text, offset)) and (len(line[1]) > indent or not line[2]):
        if line[2].startswith("- ") and text[text.rfind("\n", 0, offset) + 1 : offset].startswith(f"{line[1]}- "):
            break
        offset = line.end()
    return offset


def repair_truncations(text: str, truncations: list[TruncatedExpression]) -> str:
    """Return `text` with the replacement of each of `truncations` applied."""
    segments, offset = [], 0
    for truncation in truncations:
        segments += [text[offset : truncation.start], truncation.replacement]
        offset = truncation.end
    return "".join([*segments, text[offset:]])
