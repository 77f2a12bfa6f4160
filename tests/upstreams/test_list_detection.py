"""Tests for detecting the lists that a server sends as one text block per item."""

import json

import pytest
from toolplait.sources.mcp.decoding import ResultDecoder

SDK_DEFINITION = {"inputSchema": {"type": "object", "title": "handlerArguments"}}
HANDWRITTEN_DEFINITION = {"inputSchema": {"type": "object"}}
PAGES = [
    ("list_files", {"path": "/a", "entries": ["x"]}),
    ("search_issues", {"total": 0, "next": None}),
    ("search_users", {"name": "ada", "results": [{"id": 1}]}),
    ("list_issues", {"project_id": 1, "issues": []}),
    ("list_tables", "No tables found"),
]


def decode_blocks(decoder, items, result_type=None):
    blocks = [{"type": "text", "text": item if isinstance(item, str) else json.dumps(item)} for item in items]
    result = decoder.decode_result({"content": blocks}, result_type, {"tools": {}})
    return result.value if blocks else result


@pytest.mark.parametrize(("name", "value"), [*PAGES, ("list_tables", "users, orders"), ("list_users", {"id": 1})])
def test_single_block_is_not_wrapped_for_handwritten_schema(name, value):
    assert decode_blocks(ResultDecoder(name, HANDWRITTEN_DEFINITION), [value]) == value


@pytest.mark.parametrize(("name", "value"), [*PAGES, ("get_credentials", {"user_id": 1}), ("get_order", {"id": 1})])
def test_page_or_message_is_not_wrapped_for_python_sdk(name, value):
    assert decode_blocks(ResultDecoder(name, SDK_DEFINITION), [value]) == value


@pytest.mark.parametrize("item_count", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "item"),
    [
        ("list_companies", "Acme Inc."),
        ("list_companies", "No Limits"),
        ("list_rows", {"order_id": 1, "lines": [1]}),
        ("list_people", {"email": "a", "tags": []}),
        ("get_open_orders", {"id": 1}),
        ("search", {"id": 1}),
    ],
)
def test_python_sdk_list_is_a_list_at_any_length(name, item, item_count):
    assert decode_blocks(ResultDecoder(name, SDK_DEFINITION), [item] * item_count) == [item] * item_count


@pytest.mark.parametrize(
    ("name", "definition", "item"), [("rank", HANDWRITTEN_DEFINITION, {"score": 1}), ("get_users", SDK_DEFINITION, "a")]
)
def test_earlier_list_resolves_ambiguous_reply(name, definition, item):
    decoder = ResultDecoder(name, definition)
    assert decode_blocks(decoder, [item]) == item
    for item_count in (2, 1, 0):
        assert decode_blocks(decoder, [item] * item_count) == [item] * item_count
    assert decode_blocks(decoder, [{"total": 0}]) == {"total": 0}
    assert decode_blocks(decoder, [item], "auto") == item


@pytest.mark.parametrize("earlier_text", ["main\ndev", "[]"])
def test_earlier_complete_result_prevents_wrapping(earlier_text):
    decoder = ResultDecoder("list_branches", SDK_DEFINITION)
    decode_blocks(decoder, [earlier_text])
    assert decode_blocks(decoder, ["main"]) == "main"
