"""Run all lint rules on the catalog of an engine."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from toolplait_common.suggestions import format_suggestion

from toolplait.core.json_codec import truncate_text
from toolplait.core.skill_tool_names import SKILL_TOOLS, is_skill_tool
from toolplait.core.tool import Tool
from toolplait.engine.engine import Engine, get_runtime
from toolplait.lint.duplicates import check_duplicates
from toolplait.lint.findings import RULES, LintFinding, build_finding
from toolplait.lint.naming_rules import check_description, check_name
from toolplait.lint.schema_rules import check_arguments, check_output, check_strict_compatibility
from toolplait.search.tool_verbs import WRITE_VERBS, find_first_verb, is_read_name, tokenize_tool_name
from toolplait.sources.mcp.source import MCP
from toolplait.sources.pins.lockfile import Definition

_DESIGN_RULES = (check_name, check_description, check_arguments, check_strict_compatibility)


def lint(engine: Engine) -> list[LintFinding]:
    """Check the design of the tools in an engine's catalog.

    The function is CPU-bound and does no I/O, so a server should run it in a thread.

    Args:
        engine: An open engine.

    Returns:
        The findings in rule order, with warnings first.
    """
    published = engine.tools
    upstream = _collect_upstream_definitions(engine)
    tools = [tool for tool in list_lintable_tools(engine) if tool.name in published]
    findings = [
        build_finding("unavailable", problem.tool, problem.message)
        for problem in engine.problems
        if problem.tool not in SKILL_TOOLS
    ]
    for tool in list_lintable_tools(engine):
        # A hidden tool is not published to models, but its effect still determines how workflows run.
        findings += _check_effect(tool, tool.name in upstream)
        if tool.name in published:
            findings += [result for check in _DESIGN_RULES for result in check(tool)]
            findings += check_output(tool, upstream.get(tool.name, {}).get("outputSchema", tool.output_schema))
            findings += _check_replacement(tool, published)
    findings += check_duplicates(tools)
    if len(tools) > (max_tools := get_runtime(engine).limits.listed_tools):
        top_sources = ", ".join(f"{name} {count:,}" for name, count in Counter(t.source for t in tools).most_common(3))
        findings.append(
            build_finding(
                "too-many-tools", None, f"{len(tools):,} tools exceed {max_tools}; most are from {top_sources}"
            )
        )
    order = list(RULES)
    return sorted(findings, key=lambda result: order.index(result.rule))


def list_lintable_tools(engine: Engine) -> list[Tool]:
    """Return the catalog tools except denied, builtin, program and skill tools."""
    tools = (entry.tool for entry in get_runtime(engine).catalog.entries.values() if not entry.settings.deny)
    return [tool for tool in tools if not tool.builtin and tool.kind != "program" and not is_skill_tool(tool)]


def _collect_upstream_definitions(engine: Engine) -> dict[str, Definition]:
    """Return the MCP tool definitions as their servers list them, since the catalog drops text-only output schemas."""
    servers = [source for source in get_runtime(engine).sources if isinstance(source, MCP)]
    return {
        server.tool_name(key): definition
        for server in servers
        for key, definition in (server.upstream_definitions or {}).items()
    }


def _check_effect(tool: Tool, upstream: bool) -> Iterator[LintFinding]:
    if tool.settings.effect is not None or tool.kind != "tool":
        return
    tokens = tokenize_tool_name(tool)
    has_read_name = is_read_name(tokens)
    hints = ("readOnlyHint", "destructiveHint", "idempotentHint")
    if upstream and tool.effect != "read" and all(tool.annotations.get(hint) is None for hint in hints):
        message = "is treated as a write" + (", but its name indicates a read" if has_read_name else "")
        yield build_finding("unannotated", tool.name, message, override="read" if has_read_name else "write")
    elif has_read_name and tool.effect != "read":
        yield build_finding(
            "doubtful-effect", tool.name, f'"{find_first_verb(tokens)}" reads, but its effect is {tool.effect}'
        )
    elif tool.effect == "read" and find_first_verb(tokens) in WRITE_VERBS:
        yield build_finding("doubtful-effect", tool.name, f'"{find_first_verb(tokens)}" writes, but its effect is read')


def _check_replacement(tool: Tool, published: Mapping[str, Tool]) -> Iterator[LintFinding]:
    deprecation = tool.settings.deprecated
    if deprecation is True:
        yield build_finding("deprecated", tool.name, "specifies no replacement")
    elif deprecation:
        tokens = re.findall(r"\w+", deprecation)
        names = [token for token in tokens if "_" in token or len(tokens) == 1]
        if names and not any(name in published and not published[name].settings.deprecated for name in names):
            hint = "" if names[0] in published else format_suggestion(names[0], published.keys() - {tool.name})
            yield build_finding("deprecated", tool.name, f'"{truncate_text(names[0], 64)}" is not a current tool{hint}')
