"""Lint rules for the schemas of a tool."""

import re
from collections.abc import Iterable, Iterator

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.traversal import collect_applicable_schemas, collect_property_schemas
from toolplait_common.json_schema.validation import compile_schema

from toolplait.agent.schemas import find_strict_incompatibility
from toolplait.core.json_codec import truncate_text
from toolplait.core.tool import Tool
from toolplait.lint.findings import LintFinding, build_finding
from toolplait.search.tokenizer import split_words
from toolplait.search.tool_verbs import is_verb, tokenize_tool_name

_SELECTORS = frozenset({"action", "operation", "op", "verb", "subcommand"})
# These select an action only if their values are verbs.
_AMBIGUOUS_SELECTORS = frozenset({"method", "command", "cmd", "task", "function"})
# The last name token of a string argument whose format a model cannot infer.
_FORMATTED_TOKENS = frozenset(
    {"code", "cql", "cron", "date", "datetime", "duration", "expression", "filter", "filters", "format", "id", "ids"}
    | {"interval", "jql", "key", "locale", "pattern", "period", "phone", "range", "ref", "selector", "since", "sku"}
    | {"time", "timestamp", "timezone", "until"}
)
_EXAMPLE = re.compile(r"e\.g\.|example|such as|for instance|\blike\b|format|['\"`]\S+['\"`]|YYYY|ISO|如", re.IGNORECASE)
# Identifiers and pagination positions have no natural bounds.
_UNBOUNDED_TOKENS = frozenset({"cursor", "id", "index", "number", "offset", "page", "pid", "seed"})


def _format_names(names: Iterable[str]) -> str:
    return truncate_text(", ".join(names), 100)


def _has_keyword(nodes: list[Schema], *keys: str) -> bool:
    return any(key in node and node[key] not in (None, "") for node in nodes for key in keys)


def _has_type(nodes: list[Schema], *types: str) -> bool:
    declared = [node.get("type") for node in nodes]
    return any(type_name in types for kind in declared for type_name in (kind if isinstance(kind, list) else [kind]))


def _collect_choices(nodes: list[Schema]) -> list[str]:
    values = [value for node in nodes for value in (*(node.get("enum") or ()), node.get("const"))]
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))


def _get_last_token(name: str) -> str:
    return next(reversed(split_words(name)), "")


def check_arguments(tool: Tool) -> Iterator[LintFinding]:
    """Yield findings for arguments of `tool` that select an action or lack a description, an example or bounds."""
    arguments = collect_property_schemas(tool.input_schema)
    undescribed, without_example, unbounded = [], [], []
    for name, nodes in arguments.items():
        description = " ".join(str(node.get("description", "")) for node in nodes).strip() or _find_docstring_entry(
            tool, name
        )
        is_enum = _has_keyword(nodes, "enum", "const")
        if not description and not is_enum:
            undescribed.append(name)
        has_example = (
            is_enum
            or _has_keyword(nodes, "examples", "example", "default", "format", "pattern")
            or _EXAMPLE.search(description)
        )
        if _has_type(nodes, "string") and _get_last_token(name) in _FORMATTED_TOKENS and not has_example:
            without_example.append(name)
        if not is_enum and (missing := _describe_missing_bounds(name, nodes)):
            unbounded.append(f"{name} ({missing})")
        if (actions := _find_selectable_actions(name, nodes)) is not None:
            yield build_finding(
                "action-tool", tool.name, f'"{name}" selects the operation: {_format_names(actions) or "any text"}'
            )
    if undescribed:
        yield build_finding("argument-description", tool.name, f"no description for {_format_names(undescribed)}")
    if without_example:
        yield build_finding("argument-example", tool.name, f"no example for {_format_names(without_example)}")
    if unbounded:
        yield build_finding("unbounded", tool.name, f"no limit on {_format_names(unbounded)}")


def _find_docstring_entry(tool: Tool, name: str) -> str:
    """Return the `name: text` line for the argument `name` in the description of `tool`, or an empty string."""
    if name not in tool.description:
        return ""
    line = re.search(rf"^[ \t*-]*(?::param )?`?{re.escape(name)}`? ?(?:\(.*?\))?[:\uff1a](.*)", tool.description, re.M)
    return line[0] if line else ""


def _describe_missing_bounds(name: str, nodes: list[Schema]) -> str:
    if _has_type(nodes, "integer", "number") and _get_last_token(name) not in _UNBOUNDED_TOKENS:
        bounds = [
            bound for bound in ("minimum", "maximum") if not _has_keyword(nodes, bound, f"exclusive{bound.title()}")
        ]
        return ", ".join(bounds)
    return (
        "maxItems"
        if _has_type(nodes, "array") and not _has_keyword(nodes, "maxItems") and not _has_fixed_items(nodes)
        else ""
    )


def _has_fixed_items(nodes: list[Schema]) -> bool:
    return any(isinstance(items := node.get("items"), dict) and "enum" in items for node in nodes)


def _find_selectable_actions(name: str, nodes: list[Schema]) -> list[str] | None:
    """Return the actions that the argument `name` selects: an empty list for free text, None for a non-selector."""
    choices = _collect_choices(nodes)
    if len(choices) == 1 or not (choices or _has_type(nodes, "string")):
        return None
    if name.lower() in _SELECTORS:
        return choices
    verb_count = sum(any(map(is_verb, split_words(choice)[:1])) for choice in choices)
    return choices if name.lower() in _AMBIGUOUS_SELECTORS and verb_count * 2 > len(choices) else None


def check_output(tool: Tool, schema: Schema | None) -> Iterator[LintFinding]:
    """Yield a finding if the declared output `schema` is a free-form string.

    JSON text is exempt, since it is decoded.
    """
    if schema is None or "json" in tool.description.lower():
        return
    try:
        compile_schema(schema)
    except ValueError:
        return
    nodes, fields = list(collect_applicable_schemas(schema)), collect_property_schemas(schema)
    if list(fields) == ["result"]:
        nodes = fields["result"]
    structured = _has_type(nodes, "object", "array") or _has_keyword(
        nodes, "enum", "const", "format", "pattern", "contentMediaType"
    )
    if (
        _has_type(nodes, "string")
        and not structured
        and not {"content", "contents", "file", "text"} & {*tokenize_tool_name(tool)}
    ):
        yield build_finding("prose-output", tool.name, "returns one string")


def check_strict_compatibility(tool: Tool) -> Iterator[LintFinding]:
    """Yield a finding if the input schema of `tool` is incompatible with strict mode."""
    if obstacle := find_strict_incompatibility(tool.input_schema):
        yield build_finding("strict-refused" if tool.settings.strict else "strict", tool.name, obstacle)
