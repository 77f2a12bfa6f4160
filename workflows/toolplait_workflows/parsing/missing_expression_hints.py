"""Detect strings that were probably intended as expressions: templates from other tools, or a missing `=`."""

import ast
import re
from collections.abc import Mapping

from toolplait_workflows.expressions import CompileError
from toolplait_workflows.language.compiler import find_function
from toolplait_workflows.language.function_registry import FUNCTIONS
from toolplait_workflows.language.syntax import get_target_names, list_nodes, parse_expression
from toolplait_workflows.model import ScopeSymbol
from toolplait_workflows.parsing.scopes import PREFIXES

_TEMPLATE = re.compile(r"\$?\{\{([^{}\n]{1,200})\}\}|\$\{([^{}\n]{1,200})\}")
_PREFIXED = re.compile(rf"^\.?(?:(?:{'|'.join(PREFIXES)})\.)?(\w+)(?:\.outputs?\b)?")
_START = re.compile(r"""(\w+)(?:$|[.\[(])|f["']|\[.* for """)
_PREFIXED_PATH = re.compile(r"(inputs?|steps)\.(\w+)[\w.\[\]]*")
_MAX_CANDIDATE_LENGTH = 500
# `report.pdf` is a file name, even if a step is named `report`.
FILE_EXTENSIONS = frozenset(
    """txt md rst json jsonl yaml yml toml ini cfg conf csv tsv xml html htm css pdf png jpg jpeg gif svg webp zip tar
    gz tgz log lock py js ts tsx jsx sh go rs rb java sql db doc docx xls xlsx ppt pptx com org net io dev""".split()  # noqa: SIM905
)


def suggest_template_expression(text: str, visible: Mapping[str, ScopeSymbol]) -> tuple[str, list[ScopeSymbol]] | None:
    """Return the expression equivalent to the templates in `text` and the symbols that it uses, or None."""
    if "{{" not in text and "${" not in text:
        return None
    segments, symbols, offset = [], [], 0
    for match in _TEMPLATE.finditer(text):
        template_body = (match[1] or match[2]).strip()
        root = re.match(r"(?:(\w+)\()?(\w*)", template_body)
        assert root is not None
        if root[2] not in visible or (root[1] and root[1] not in FUNCTIONS):
            template_body = _PREFIXED.sub(r"\1", template_body)
            name = re.split(r"\W", template_body)[0]
        else:
            name = root[2]
        # `${name}` inside a longer string is probably shell or JavaScript syntax.
        if name in visible and (match[1] or match[0] == text.strip()):
            segments += [text[offset : match.start()], template_body]
            symbols.append(visible[name])
            offset = match.end()
    if not symbols:
        return None
    segments.append(text[offset:])
    if len(segments) == 3 and not (segments[0] + segments[2]).strip():
        return f"={segments[1]}", symbols
    escapes = {ord("{"): "{{", ord("}"): "}}", ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n"}
    body = (f"{{{segment}}}" if index % 2 else segment.translate(escapes) for index, segment in enumerate(segments))
    return f'=f"{"".join(body)}"', symbols


def suggest_unprefixed_expression(
    text: str, visible: Mapping[str, ScopeSymbol]
) -> tuple[str, list[ScopeSymbol]] | None:
    """Return the expression equivalent to a prefixed path such as `inputs.customer` and its symbol, or None."""
    match = _PREFIXED_PATH.fullmatch(text)
    if match is None or match[1] in visible or text.rpartition(".")[2].lower() in FILE_EXTENSIONS:
        return None
    symbol = visible.get(match[2])
    if symbol is None or symbol.kind != match[1].removesuffix("s"):
        return None
    return "=" + _PREFIXED.sub(r"\1", text), [symbol]


def parse_literal_as_expression(
    text: str, visible: Mapping[str, ScopeSymbol]
) -> tuple[ast.expr | None, dict[str, ScopeSymbol]]:
    """Return the tree and symbols of the literal `text` as an expression, if every name resolves in `visible`."""
    start = _START.match(text) if len(text) <= _MAX_CANDIDATE_LENGTH and "\n" not in text else None
    if start is None or (start[1] and start[1] not in visible and start[1] not in FUNCTIONS):
        return None, {}
    try:
        tree = parse_expression(text)
    except CompileError:
        return None, {}
    nodes = list_nodes(tree)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    callees = {call.func for call in calls}
    local_names = {
        name for node in nodes if isinstance(node, ast.comprehension) for name in get_target_names(node.target)
    }
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in callees} - local_names
    is_candidate = isinstance(tree, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.JoinedStr | ast.ListComp)
    if is_candidate and names and all(name in visible for name in names) and all(map(find_function, calls)):
        return tree, {name: visible[name] for name in names}
    return None, {}
