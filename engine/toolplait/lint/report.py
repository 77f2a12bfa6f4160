"""Format findings as text, with a few lines per rule regardless of the number of findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from toolplait.core.json_codec import to_json
from toolplait.lint.findings import RULES, LintFinding

_MAX_FINDINGS_PER_RULE = 5
_MAX_OVERRIDES = 15


def format_report(findings: Sequence[LintFinding], tool_count: int, *, show_all: bool) -> str:
    """Format `findings` grouped by rule. Long groups are truncated unless `show_all` is set."""
    sections = []
    is_truncated = False
    for name, group in groupby(findings, lambda finding: finding.rule):
        rule_findings, rule = list(group), RULES[name]
        displayed = (
            rule_findings
            if show_all or len(rule_findings) <= _MAX_FINDINGS_PER_RULE + 1
            else rule_findings[:_MAX_FINDINGS_PER_RULE]
        )
        lines = [f"{rule.level} [{name}] ({len(rule_findings):,}): {rule.summary}", *map(_format_finding, displayed)]
        if len(displayed) < len(rule_findings):
            lines.append(f"  and {len(rule_findings) - len(displayed):,} more")
            is_truncated = True
        lines.append(f"  fix: {rule.fix}")
        if name == "unannotated" and (show_all or len(rule_findings) <= _MAX_OVERRIDES):
            lines += ["", format_overrides(rule_findings)]
        sections.append("\n".join(lines))
    levels = Counter(finding.level for finding in findings)
    total = f"Tools: {tool_count:,}. Warnings: {levels['warning']:,}. Advice: {levels['advice']:,}."
    hint = " For the rest, pass --all, --rule RULE, or a pattern of tool names." if is_truncated else ""
    return "\n\n".join([*sections, total + hint])


def _format_finding(finding: LintFinding) -> str:
    custom_hint = "" if finding.fix == RULES[finding.rule].fix else f". {finding.fix}"
    subject = f"{finding.tool}: " if finding.tool and finding.rule != "unavailable" else ""
    return f"  {subject}{' '.join(finding.message.split())}{custom_hint}"


def format_overrides(findings: Sequence[LintFinding]) -> str:
    """Return YAML for the `tools:` config section that sets the effects suggested by `findings`."""
    return "\n".join(_iter_override_lines(findings))


def _iter_override_lines(findings: Sequence[LintFinding]) -> Iterator[str]:
    comments = {
        "read": "Inferred from the tool names. Verify each: reads run concurrently and are retried after a failure.",
        "write": "These are already treated as writes. Change any that are read-only.",
    }
    yield "tools:"
    for effect, comment in comments.items():
        if names := [finding.tool for finding in findings if finding.override == effect and finding.tool]:
            yield f"  # {comment}"
            # YAML would not read a bare `null` or `true` as a name.
            yield from (f"  {name if '_' in name[1:] else to_json(name)}: {{effect: {effect}}}" for name in names)
