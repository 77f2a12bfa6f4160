"""Lint rule definitions and findings."""

from dataclasses import dataclass
from typing import Literal

from toolplait.core.tool_settings import Effect

type FindingLevel = Literal["warning", "advice"]
"""A warning causes failed or slow calls. Advice improves a model's tool selection and arguments."""


@dataclass(frozen=True, slots=True)
class LintRule:
    """The level, summary and default hint of a lint rule."""

    level: FindingLevel
    summary: str
    fix: str


RULES = {
    "unavailable": LintRule(
        "warning",
        "A source or a tool could not be linted.",
        "Fix the reported error. `toolplait doctor` checks each source.",
    ),
    "no-description": LintRule(
        "warning",
        "A model can select the tool only by its name.",
        "State what the tool does, what it returns and when not to use it.",
    ),
    "action-tool": LintRule(
        "warning",
        "One tool performs several operations, which must share its schema, effect and approval setting.",
        "Define one tool per operation. For an upstream tool, set `hidden: true` and wrap each in a workflow.",
    ),
    "near-duplicate": LintRule(
        "warning",
        "A model cannot distinguish these tools.",
        "Keep one and set `deny: true` on the other, or state in each description when to use the tool.",
    ),
    "unannotated": LintRule(
        "warning",
        "An upstream does not declare whether the tool is read-only, so its calls are sequential and never retried.",
        "Set its `effect` under `tools:`. `toolplait lint --overrides` prints the entries.",
    ),
    "deprecated": LintRule(
        "warning",
        "A deprecated tool has no valid replacement.",
        "Specify the replacement: `deprecated: NEW_TOOL`.",
    ),
    "strict-refused": LintRule(
        "warning",
        "`strict: true` is set, but strict mode does not support the schema.",
        "Change the reported subschema, or remove `strict`.",
    ),
    "argument-description": LintRule(
        "advice",
        "An argument has no description, so a model must guess its meaning.",
        "Describe its meaning, its unit, and which tool returns such a value. In Python, use the docstring's Args.",
    ),
    "name": LintRule(
        "advice",
        "A name is not verb_noun.",
        "Name the operation in snake_case, with a verb and then its object, such as list_orders.",
    ),
    "when-not-to-use": LintRule(
        "advice",
        "A description does not state when not to use the tool.",
        'Add a sentence such as "Do not use it for X; use OTHER_TOOL."',
    ),
    "argument-example": LintRule(
        "advice",
        "A string argument with a specific format has no example.",
        'Add `examples`, a `format` or a `pattern`, or write "such as ..." in its description.',
    ),
    "unbounded": LintRule(
        "advice",
        "An argument has no bounds.",
        "Set `minimum` and `maximum`, or `maxItems` for a list. In Python: Annotated[int, Field(ge=1, le=100)].",
    ),
    "prose-output": LintRule(
        "advice",
        "The result is text, which programs and workflows have to parse.",
        "Return an object with named fields, and declare its schema. For an upstream, parse it once in a workflow.",
    ),
    "doubtful-effect": LintRule(
        "advice",
        "The name contradicts the effect. Reads are concurrent and retried; writes are sequential and not retried.",
        "Set the correct `effect`, or rename the tool.",
    ),
    "strict": LintRule(
        "advice",
        "A provider's strict mode does not support the schema.",
        "Declare every type, replace maps with lists of key-value pairs, and set `default: null` on nullable options.",
    ),
    "too-many-tools": LintRule(
        "advice",
        "A long tool list reduces selection accuracy and costs tokens in each turn.",
        "Use mode `auto` or `code`, which search instead of listing, and set `deny: true` on unused tools.",
    ),
}


@dataclass(frozen=True, slots=True)
class LintFinding:
    """One violation of a lint rule.

    Attributes:
        rule: The name of the rule.
        level: "warning" or "advice".
        tool: The name of the tool, or None for a catalog or source finding.
        message: A description of the violation.
        fix: The suggested fix.
        override: The `effect` setting inferred from the tool's name, if any.
    """

    rule: str
    level: FindingLevel
    tool: str | None
    message: str
    fix: str
    override: Effect | None = None


def build_finding(
    rule: str, tool: str | None, message: str, *, fix: str | None = None, override: Effect | None = None
) -> LintFinding:
    """Return a finding for `rule`, with the rule's level and, unless `fix` is set, its default hint."""
    return LintFinding(rule, RULES[rule].level, tool, message, fix or RULES[rule].fix, override)
