"""Parse an expression into a tree that contains only the allowed node types."""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Iterator
from itertools import repeat

from toolplait_workflows.language.resource_limits import MAX_INTEGER_BITS, ExpressionError
from toolplait_workflows.limits import DEFAULT_LIMITS

MAX_DEPTH = 100
JSON_KEYWORDS = {"true": True, "false": False, "null": None}

_ALLOWED_NODES: set[type[ast.AST]] = {
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.keyword, ast.Starred),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(
        ast.BoolOp,
        ast.And,
        ast.Or,
        ast.Compare,
        *ast.cmpop.__subclasses__(),
        ast.IfExp,
        ast.JoinedStr,
        ast.FormattedValue,
    ),
    *(ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.Lambda, ast.arguments, ast.arg),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitOr),
}
_CHILD_FIELDS: dict[type[ast.AST], list[str]] = {
    kind: [name for name in kind._fields if name not in ("id", "attr", "ctx", "arg", "conversion", "is_async")]
    for kind in _ALLOWED_NODES
} | {ast.Constant: []}
_UNSUPPORTED_NODE_MESSAGES: dict[type[ast.AST], str] = {
    ast.SetComp: "there are no sets; use unique([...])",
    ast.NamedExpr: "an expression cannot assign; move the value to a separate step",
    ast.Await: "an expression cannot call a tool; move the call to a separate step",
    ast.BitAnd: 'there is no & operator; use "and"',
    ast.BitXor: "there is no ^ operator; a power is **",
    ast.Invert: 'there is no ~ operator; use "not"',
}
_FOREIGN_SYNTAX_HINTS = [
    (re.compile(pattern), hint)
    for pattern, hint in [
        (r"\$\{|\{\{", "an expression needs no ${ } or {{ }} around names"),
        (r"&&", 'write "and" for &&'),
        (r"\|\|", 'write "or" for ||'),
        (r"[=!]==", "compare with == or !="),
        (r"\?\.", "for a key that may be missing, use .get() or dig()"),
        (r"\?.*:", "a choice is written A if CONDITION else B"),
        (r"=>", "use a comprehension, such as [o.id for o in orders]"),
        (r"!(?![=rsa])", 'write "not" for !'),
        (r"\w\.\d", "an item of a list is written [0]"),
        (r"\$\w", "a name needs no $"),
        (r"^[\w.]+ *= ", "compare with =="),
    ]
]
# Python's other keywords, such as `from`, mean nothing in an expression, so they can be names.
KEYWORDS = frozenset({"and", "or", "not", "if", "else", "for", "in", "is", "lambda", "True", "False", "None"})
# Python cannot parse `mail.from` or `from`, so an otherwise unused letter is appended to them before parsing.
_KEYWORD_NAME = re.compile(
    rf"(?:(?<=[\w\])]\.)(?:{'|'.join(KEYWORDS)})|\b(?:{'|'.join(set(keyword.kwlist) - KEYWORDS)}))\b"
)
_KEYWORD_SUFFIX = "\u01c2"


class CompileError(ExpressionError):
    """An expression is invalid for all values. `errors` holds a rule, a message and a node for each error."""

    def __init__(self, *errors: tuple[str, str, ast.AST | None]) -> None:
        super().__init__("; ".join(message for _, message, _ in errors))
        self.errors = errors


def is_expression(value: object) -> bool:
    """Return whether `value` is a string that starts with a single `=`."""
    return isinstance(value, str) and value.startswith("=") and not value.startswith("==")


def parse_expression(source: str, max_length: int = DEFAULT_LIMITS.expression_length) -> ast.expr:
    """Parse `source` into a validated tree.

    Raises `CompileError` if `source` is invalid or longer than `max_length`.
    """
    if len(source) > max_length:
        raise CompileError(("limit", f"the expression is longer than {max_length:,} characters", None))
    if not source.strip():
        raise CompileError(("syntax", "the expression is empty; write == for a string that starts with =", None))
    if source.isascii() and source.isidentifier() and not keyword.iskeyword(source):
        return ast.Name(source, ast.Load(), lineno=1, col_offset=0, end_lineno=1, end_col_offset=len(source))
    try:
        tree = _parse_source_with_keyword_names(source.strip())
    except SyntaxError as error:
        code = re.sub(r"\"[^\"]*\"|'[^']*'", '""', source[:2000])
        hint = next((f"; {hint}" for pattern, hint in _FOREIGN_SYNTAX_HINTS if pattern.search(code)), "")
        reason = re.sub(r" \(detected at line \d+\)|\. Perhaps.*", "", error.msg)
        if reason.startswith("f-string"):
            hint += "; inside the braces use the other kind of quote, and no backslash"
        raise CompileError(("syntax", f"the expression cannot be parsed: {reason}{hint}", None)) from None
    except RecursionError, MemoryError:
        raise CompileError(("limit", f"the expression is nested more than {MAX_DEPTH} deep", None)) from None
    except ValueError as error:
        raise CompileError(("syntax", f"the expression cannot be parsed: {error}", None)) from None
    if errors := list(_find_syntax_errors(tree)):
        raise CompileError(*errors)
    return tree


def _parse_source_with_keyword_names(source: str) -> ast.expr:
    try:
        return _parse_python(source)
    except SyntaxError:
        if _KEYWORD_SUFFIX in source or not _KEYWORD_NAME.search(source):
            raise
    tree = _parse_python(_KEYWORD_NAME.sub(rf"\g<0>{_KEYWORD_SUFFIX}", source))
    for node in ast.walk(tree):
        for name, value in ast.iter_fields(node):
            if isinstance(value, str):
                setattr(node, name, value.replace(_KEYWORD_SUFFIX, ""))
    return tree


def _parse_python(source: str) -> ast.expr:
    if "\n" in source:
        source = f"({source}\n)"
    # Python warns about "\d" in a non-raw string and keeps the backslash, which is what a regex author intends.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, mode="eval").body


def _find_syntax_errors(tree: ast.expr) -> Iterator[tuple[str, str, ast.AST | None]]:
    stack: list[tuple[ast.AST, int]] = [(tree, 1)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            yield "limit", f"the expression is nested more than {MAX_DEPTH} deep", None
            return
        if type(node) not in _ALLOWED_NODES:
            yield (
                "syntax",
                _UNSUPPORTED_NODE_MESSAGES.get(type(node), f"{type(node).__name__} is not part of the language"),
                node,
            )
        elif type(node) is ast.Constant and not _is_json(node.value):
            yield "syntax", "this literal is not a valid JSON value", node
        elif type(node) is ast.comprehension and (node.is_async or not _is_target(node.target)):
            yield "syntax", 'write "for NAME in ..." or "for A, B in ..."', node.target
        else:
            stack += zip(_get_children(node), repeat(depth + 1))


def _get_children(node: ast.AST) -> list[ast.AST]:
    """Return the children of `node`, several times faster than `ast.iter_child_nodes`."""
    children: list[ast.AST] = []
    for name in _CHILD_FIELDS[type(node)]:
        field_value = getattr(node, name)
        if type(field_value) is list:
            children += filter(None, field_value)
        elif field_value is not None:
            children.append(field_value)
    return children


def list_nodes(tree: ast.AST) -> list[ast.AST]:
    """Return all nodes of a `tree` that `parse_expression` accepted."""
    nodes = [tree]
    for node in nodes:
        nodes += _get_children(node)
    return nodes


def _is_json(value: object) -> bool:
    if isinstance(value, str):
        return value.isascii() or not re.search("[\ud800-\udfff]", value)
    if isinstance(value, int):
        return value.bit_length() <= MAX_INTEGER_BITS
    return value is None or (isinstance(value, float) and math.isfinite(value))


def _is_target(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Tuple | ast.List) and all(map(_is_target, node.elts)))


def get_target_names(target: ast.expr) -> list[str]:
    """Return the names that the comprehension `target` binds."""
    return [node.id for node in list_nodes(target) if isinstance(node, ast.Name)]


def format_excerpt(node: ast.AST) -> str:
    """Return the source of `node`, truncated to 60 characters."""
    text = _get_dotted_name(node) or ast.unparse(node)
    return text if len(text) <= 60 else f"{text[:59]}…"


def _get_dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _get_dotted_name(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
