"""Parse the inline tests of a workflow."""

from typing import Any

from toolplait_common.documents.tree import DocumentNode

from toolplait_workflows.language.dates import parse_iso_date
from toolplait_workflows.language.resource_limits import ExpressionError
from toolplait_workflows.model import InlineTest, MockReply
from toolplait_workflows.parsing.primitives import PrimitiveReader, get_key_node

INLINE_TEST_KEYS = ("name", "input", "mock", "replies", "answer", "now", "expect", "error", "writes")
REPLY_KEYS = ("with", "value", "text", "blocks", "error")
ERROR_CODES = (
    *("tool_error", "check_failed", "denied", "partial", "timeout", "unavailable", "rate_limited", "limit_exceeded"),
    *("invalid_arguments", "code_error", "outcome_unknown", "approval_required", "conflict", "unknown_tool"),
    *("definition_changed", "internal"),
)
_KEY_SUGGESTIONS = {"output": "expect", "with": "input", "ask": "answer", "calls": "writes", "expect_error": "error"}


def read_inline_tests(node: DocumentNode | None, reader: PrimitiveReader) -> list[InlineTest]:
    """Parse the `tests` list in `node`."""
    test_nodes = reader.read_sequence(node, "a list of tests")
    return [_read_inline_test(number, test_node, reader) for number, test_node in enumerate(test_nodes, 1)]


def _read_inline_test(number: int, node: DocumentNode, reader: PrimitiveReader) -> InlineTest:
    entries = reader.filter_keys(reader.read_mapping(node), INLINE_TEST_KEYS, _KEY_SUGGESTIONS)
    case = InlineTest(
        reader.read_string(entries.get("name")) or f"test {number}",
        node.line,
        _read_mapping_data(entries.get("input"), reader),
    )
    for tool, replies in reader.read_mapping(entries.get("replies")).items():
        case.tool_names.append(get_key_node(replies))
        case.replies[tool] = [
            _read_reply(reply_node, reader) for reply_node in reader.read_sequence(replies, "a list of replies")
        ]
    for tool, mock in reader.read_mapping(entries.get("mock")).items():
        case.tool_names.append(get_key_node(mock))
        fails = isinstance(mock.data, dict) and mock.data.keys() == {"error"} and mock.data["error"]
        case.replies.setdefault(tool, []).append(_read_reply(mock, reader) if fails else MockReply(value=mock.data))
    if (answer := entries.get("answer")) is not None:
        for name, answer_node in (
            {"*": answer} if isinstance(answer.data, bool) else reader.read_mapping(answer)
        ).items():
            if not isinstance(answer_node.data, bool | dict):
                reader.report_mismatch(answer_node, "true, false or the values of a form")
            case.answers[name] = answer_node.data
    if (now := reader.read_string(entries.get("now"))) is not None:
        try:
            case.now = parse_iso_date(now).timestamp()
        except ExpressionError:
            reader.report_mismatch(entries["now"], "a time such as 2027-01-02T15:00:00Z")
    case.expect = entries.get("expect")
    if (error := entries.get("error")) is not None:
        case.error = (
            (_read_error_code(error, reader), "") if isinstance(error.data, str) else _read_error(error, reader)
        )
        if case.expect is not None:
            reader.report.add_diagnostic(get_key_node(error), "shape", 'a test has "expect" or "error", not both')
    if "writes" in entries:
        case.writes = [
            _read_expected_write(write_node, case, reader) for write_node in reader.read_sequence(entries["writes"])
        ]
    return case


def _read_mapping_data(node: DocumentNode | None, reader: PrimitiveReader) -> dict[str, Any]:
    return {name: child.data for name, child in reader.read_mapping(node).items()}


def _read_error_code(node: DocumentNode | None, reader: PrimitiveReader) -> str | None:
    code = reader.read_string(node)
    if node is not None and code is not None and code not in ERROR_CODES:
        hint = reader.report.suggest_name(code, ERROR_CODES) or "; a part of the message goes under {message: ...}"
        reader.report.add_diagnostic(node, "shape", f'no error code "{code}"{hint}')
    return code


def _read_error(node: DocumentNode, reader: PrimitiveReader) -> tuple[str | None, str]:
    entries = reader.filter_keys(reader.read_mapping(node, "a string, or a code and a message"), ("code", "message"))
    return _read_error_code(entries.get("code"), reader), reader.read_string(entries.get("message")) or ""


def _read_reply(node: DocumentNode, reader: PrimitiveReader) -> MockReply:
    entries = reader.filter_keys(
        reader.read_mapping(node, "a reply, such as {value: 3}"), REPLY_KEYS, {"result": "value"}
    )
    error = None
    if (error_node := entries.get("error")) is not None:
        code, message = (None, error_node.data) if isinstance(error_node.data, str) else _read_error(error_node, reader)
        error = (code or "tool_error", message or "The mock failed.")
    text = reader.read_string(entries.get("text"))
    blocks = [] if text is None else [{"type": "text", "text": text}]
    for block_node in reader.read_sequence(entries.get("blocks")):
        block = _read_mapping_data(block_node, reader)
        if block.get("type") == "text" and not isinstance(block.get("text"), str):
            reader.report_mismatch(block_node, 'a block with its "text"')
        blocks.append(block)
    value = entries["value"].data if "value" in entries else text
    return MockReply(_read_mapping_data(entries.get("with"), reader), value, blocks or None, error)


def _read_expected_write(node: DocumentNode, case: InlineTest, reader: PrimitiveReader) -> tuple[str, dict[str, Any]]:
    if isinstance(node.data, str):
        case.tool_names.append(node)
        return node.data, {}
    if not isinstance(node.children, dict) or len(node.children) != 1:
        reader.report_mismatch(node, "a tool, or a tool with some of its arguments under it")
        return "", {}
    ((tool, arguments),) = node.children.items()
    case.tool_names.append(get_key_node(arguments))
    return tool, _read_mapping_data(arguments, reader)
