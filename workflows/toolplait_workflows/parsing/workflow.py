"""Parse a workflow file."""

import keyword
import re
from pathlib import PurePath

from toolplait_common.documents.loader import DocumentError, decode_text, load_document
from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits
from toolplait_workflows.model import Workflow
from toolplait_workflows.parsing.fields import get_field_nodes, read_fields
from toolplait_workflows.parsing.inline_tests import read_inline_tests
from toolplait_workflows.parsing.primitives import get_key_node
from toolplait_workflows.parsing.steps import StepReader
from toolplait_workflows.parsing.yaml_truncation import (
    find_truncations_in_text,
    find_truncations_in_tree,
    repair_truncations,
)

VERSION = 1
WORKFLOW_KEYS = (
    "name",
    "description",
    "version",
    "input",
    "steps",
    "output",
    "finally",
    "timeout",
    "parallel",
    "tests",
)
_KEY_SUGGESTIONS = {"parameters": "input", "params": "input", "args": "input", "return": "output", "jobs": "steps"}
# Keys with these prefixes are ignored, so they can hold YAML anchors.
_IGNORED_KEY_PREFIXES = ("x-", ".", "$schema")
_MAX_NAME_LENGTH = 64
_SIMPLE_LAYOUT = re.compile(r"(?m)^(?:steps|output):")
_AMBIGUOUS_LAYOUT = re.compile(r"""(?m)^(?:--- +)?[<"'?&*!{]""")
_SIMPLE_NAME = re.compile(r"""(?m)^name: +(["']?)([\w-]+)\1 *+\r?$(?!\s*\n )""")


def parse_workflow(content: bytes | str, file: str, limits: WorkflowLimits = DEFAULT_LIMITS) -> Workflow:
    """Parse `content`, recording errors in `diagnostics` instead of raising. `file` is the file name for messages."""
    workflow = Workflow(_normalize_tool_name(PurePath(file).stem), file, limits)
    report = DiagnosticReport(file, [])
    try:
        workflow.text = decode_text(content, file, limits.size)
        root = _load_repaired_tree(workflow.text, report, limits)
    except DocumentError as error:
        report.add_diagnostic_at_position(error.line, error.column, error.rule, error.reason)
        # Recover the name, so that callers report an invalid workflow rather than an unknown tool.
        if name_match := re.search(r"""^(?:name|\s*"name"): *["']?([\w-]+)""", workflow.text, re.MULTILINE):
            workflow.name = _normalize_tool_name(name_match[1])
    else:
        _read_workflow(workflow, root, StepReader(report, limits))
    workflow.lines, workflow.diagnostics = report.lines, sorted(report.diagnostics)
    return workflow


def scan_workflow_name(content: bytes, file: str) -> str | None:
    """Return the workflow name, or None if determining the name requires parsing `content`."""
    text = content.decode("utf-8-sig", errors="replace")
    if not _SIMPLE_LAYOUT.search(text) or _AMBIGUOUS_LAYOUT.search(text):
        return None
    if name_match := _SIMPLE_NAME.search(text):
        return _normalize_tool_name(name_match[2])
    return None if re.search(r"(?m)^name\b", text) else _normalize_tool_name(PurePath(file).stem)


def _load_repaired_tree(text: str, report: DiagnosticReport, limits: WorkflowLimits) -> DocumentNode:
    """Parse `text` after repairing and reporting the expressions that YAML would misparse."""

    def load_tree(text: str) -> tuple[DocumentNode, list[DocumentError]]:
        duplicates: list[DocumentError] = []
        limit_options = {"max_nesting": limits.nesting, "max_expanded_size": limits.expanded_size}
        return load_document(text, report.file, on_duplicate=duplicates.append, **limit_options).root, duplicates

    is_yaml = not report.file.lower().endswith(".json")
    try:
        loaded = load_tree(text)
        truncations = list(find_truncations_in_tree(loaded[0], text)) if is_yaml else []
    except DocumentError:
        loaded, truncations = None, list(find_truncations_in_text(text)) if is_yaml else []
    text = repair_truncations(text, truncations)
    report.lines = text.split("\n")
    for truncation in truncations:
        line = report.lines[truncation.line - 1].strip()
        corrected_line = line if len(line) <= 300 else truncation.replacement.strip()
        report.add_diagnostic_at_position(
            truncation.line, truncation.column, truncation.rule, f"{truncation.reason}; write: {corrected_line}"
        )
    root, duplicates = load_tree(text) if truncations or loaded is None else loaded
    for error in duplicates:
        report.add_diagnostic_at_position(error.line, error.column, error.rule, error.reason)
    return root


def _read_workflow(workflow: Workflow, root: DocumentNode, reader: StepReader) -> None:
    report, primitive_reader = reader.report, reader.primitive_reader
    if not isinstance(root.children, dict):
        report.add_diagnostic(root, "shape", 'a workflow is keys and values: "name", "input", "steps" and "output"')
        return
    raw_entries = {key: node for key, node in root.children.items() if not key.startswith(_IGNORED_KEY_PREFIXES)}
    entries = primitive_reader.filter_keys(raw_entries, WORKFLOW_KEYS, _KEY_SUGGESTIONS)
    if (name := primitive_reader.read_string(entries.get("name"))) is not None:
        workflow.name, workflow.name_node = _normalize_tool_name(name), entries["name"]
    if not workflow.name or len(workflow.name) > _MAX_NAME_LENGTH:
        report.add_diagnostic(workflow.name_node, "name", f"a workflow's name has 1 to {_MAX_NAME_LENGTH} characters")
    if "version" in entries and entries["version"].data not in (VERSION, str(VERSION)):
        message = f'"version" is that of the language, and this toolplait reads version {VERSION} only'
        report.add_diagnostic(entries["version"], "version", message)
    if "description" in entries and entries["description"].data is not None:
        workflow.description = (primitive_reader.read_string(entries["description"]) or "").strip()
    workflow.timeout = primitive_reader.read_duration(entries.get("timeout"))
    workflow.inputs = read_fields(entries.get("input"), primitive_reader)
    for name, node in (
        get_field_nodes(entries.get("input"), primitive_reader).items() if workflow.inputs.schema["properties"] else ()
    ):
        reader.validate_name(name, get_key_node(node), "an input")
        reader.symbol_table.define_symbol(
            reader.symbol_table.create_symbol(name, "input", name in workflow.inputs.optional)
        )
    if "output" not in entries and not ("steps" in entries and entries["steps"].data):
        report.add_diagnostic(get_key_node(entries.get("steps", root)), "shape", 'a workflow needs "steps"')
    workflow.body = reader.read_block(entries, primitive_reader.read_boolean(entries.get("parallel")))
    workflow.inline_tests = read_inline_tests(entries.get("tests"), primitive_reader)
    for step in workflow.body.iterate_steps():
        if step.tool:
            workflow.calls.setdefault(step.tool, step)
    workflow.is_parsed = True


def _normalize_tool_name(name: str) -> str:
    identifier = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", name)
    return identifier + "_" * keyword.iskeyword(identifier)
