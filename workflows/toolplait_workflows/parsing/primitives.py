"""Read the primitive values of a workflow: mappings with fixed keys, strings, booleans, integers and durations."""

import json
from collections.abc import Collection, Mapping

from toolplait_common.documents.tree import DocumentNode
from toolplait_common.durations import parse_duration

from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.language.resource_limits import describe_type


def get_key_node(node: DocumentNode) -> DocumentNode:
    """Return the key of `node`, or `node` itself if there is no key."""
    return node.key or node


def get_location_node(node: DocumentNode) -> DocumentNode:
    """Return the node to report errors at: `node`, or its key if the value is empty or starts on a later line."""
    return node.key if node.key and (node.data is None or node.key.line != node.line) else node


def describe_node(node: DocumentNode) -> str:
    """Return a short description of the value of `node` for error messages."""
    if node.children is not None:
        return describe_type(node.data)
    return "empty" if node.data is None else json.dumps(node.data, ensure_ascii=False)[:60]


class PrimitiveReader:
    """Reads typed values from nodes. Each method reports a value of the wrong type and treats that value as absent."""

    def __init__(self, report: DiagnosticReport) -> None:
        self.report = report

    def report_mismatch(self, node: DocumentNode, expected: str) -> None:
        name = f'"{node.key.text}"' if node.key else "this"
        self.report.add_diagnostic(
            get_location_node(node), "shape", f"{name} must be {expected}, not {describe_node(node)}"
        )

    def read_mapping(self, node: DocumentNode | None, expected: str = "keys and values") -> dict[str, DocumentNode]:
        if node is not None and isinstance(node.children, dict):
            return node.children
        if node is not None and node.data is not None:
            self.report_mismatch(node, expected)
        return {}

    def read_sequence(self, node: DocumentNode | None, expected: str = "a list") -> list[DocumentNode]:
        if node is not None and isinstance(node.children, list):
            return node.children
        if node is not None and node.data is not None:
            self.report_mismatch(node, expected)
        return []

    def filter_keys(
        self, entries: Mapping[str, DocumentNode], keys: Collection[str], suggestions: Mapping[str, str] | None = None
    ) -> dict[str, DocumentNode]:
        """Return the `entries` whose key is in `keys`.

        A misspelled key is reported and corrected, to avoid cascading errors.
        """
        valid_entries = {name: node for name, node in entries.items() if name in keys}
        for name, node in entries.items():
            if name in keys:
                continue
            suggested_key = (suggestions or {}).get(name)
            hint = f'; did you mean "{suggested_key}"?' if suggested_key else self.report.suggest_name(name, keys)
            suffix = hint or f"; the keys here are {', '.join(keys)}"
            self.report.add_diagnostic(get_key_node(node), "unknown-key", f'unknown key "{name[:80]}"{suffix}')
            if hint:
                valid_entries.setdefault(hint.split('"')[1], node)
        return valid_entries

    def read_string(self, node: DocumentNode | None) -> str | None:
        if node is not None and not isinstance(node.data, str):
            self.report_mismatch(node, "a string")
            return None
        return None if node is None else str(node.data)

    def read_boolean(self, node: DocumentNode | None) -> bool:
        if node is not None and not isinstance(node.data, bool):
            self.report_mismatch(node, "a boolean")
        return node is not None and node.data is True

    def read_choice(self, node: DocumentNode | None, choices: Collection[str]) -> str | None:
        if node is not None and not (isinstance(node.data, str) and node.data in choices):
            self.report_mismatch(node, " or ".join(choices))
            return None
        return None if node is None else str(node.data)

    def read_integer(self, node: DocumentNode | None, minimum: int) -> int | None:
        if node is not None and not (type(node.data) is int and node.data >= minimum):
            self.report_mismatch(node, f"an integer of {minimum} or more")
            return None
        return None if node is None else int(node.data)

    def read_duration(self, node: DocumentNode | None, *, allow_zero: bool = False) -> float | None:
        if node is None:
            return None
        try:
            if (seconds := parse_duration(node.data)) > 0 or allow_zero:
                return seconds
        except ValueError, OverflowError:
            pass
        self.report_mismatch(node, "a duration such as 500ms, 20s or 1h30m")
        return None
