import pytest
from toolplait import CodeMode, Engine
from toolplait.lint import duplicates
from toolplait.lint.report import format_report
from toolplait.lint.review import lint

from tests.search.catalogs import create_numbered_tools, create_tool, load_real_tools

VALID_DESCRIPTION = "List a customer's orders. Do not use it for counts."
STRING_SCHEMA = {"type": "string", "description": "What it is."}
INTEGER_SCHEMA = {"type": "integer", "description": "How many."}
MAP_SCHEMA = {"type": "object", "additionalProperties": {"type": "string"}, "description": "Labels."}


def build_tool(name="list_orders", description=VALID_DESCRIPTION, effect="read", **options):
    return create_tool(name, description, effect=effect, **options)


async def lint_tools(*tools, **settings):
    async with Engine(*tools, CodeMode(), tools=settings) as engine:
        return lint(engine)


@pytest.mark.parametrize(
    "valid_tool",
    [
        build_tool(arguments={"limit": INTEGER_SCHEMA | {"minimum": 1, "maximum": 9}, "order_id": INTEGER_SCHEMA}),
        build_tool(
            arguments={
                "since": STRING_SCHEMA | {"format": "date"},
                "sku": STRING_SCHEMA | {"description": "Such as A-1."},
            }
        ),
        build_tool(
            arguments={
                "method": STRING_SCHEMA | {"enum": ["card", "cash"]},
                "action": {"type": "string", "const": "list"},
            }
        ),
        build_tool(
            description=f"{VALID_DESCRIPTION}\n\nArgs:\n    city (str): Where.", arguments={"city": {"type": "string"}}
        ),
        build_tool("git_commit", effect="write", source="git"),
        build_tool("get_or_create_order", effect="write"),
        build_tool("check_out_book", effect="write"),
        build_tool("get_commit"),
        build_tool(output_schema={"type": "object", "properties": {"total": {"type": "number"}}}),
    ],
)
async def test_a_conforming_tool_has_no_findings(valid_tool):
    assert await lint_tools(valid_tool) == []


@pytest.mark.parametrize(
    ("invalid_tool", "rule", "expected_message"),
    [
        (build_tool(description=""), "no-description", "no description"),
        (build_tool(description="List orders."), "when-not-to-use", "when not"),
        (build_tool("orders"), "name", "list_orders"),
        (build_tool("orders_list"), "name", "list_orders"),
        (build_tool("listOrders"), "name", "list_orders"),
        (build_tool("get_data"), "name", "what to get"),
        (build_tool("manage_orders"), "name", "identify the operation"),
        (build_tool(arguments={"q": {"type": "string"}}), "argument-description", "for q"),
        (build_tool(arguments={"start_date": STRING_SCHEMA}), "argument-example", "start_date"),
        (build_tool(arguments={"limit": INTEGER_SCHEMA | {"minimum": 0}}), "unbounded", "limit (maximum)"),
        (
            build_tool(arguments={"tags": {"type": "array", "items": STRING_SCHEMA, "description": "Tags."}}),
            "unbounded",
            "maxItems",
        ),
        (build_tool(arguments={"action": STRING_SCHEMA | {"enum": ["open", "close"]}}), "action-tool", "open, close"),
        (
            build_tool(arguments={"method": STRING_SCHEMA | {"enum": ["get_one", "delete"]}}),
            "action-tool",
            "get_one, delete",
        ),
        (build_tool(arguments={"action": STRING_SCHEMA}), "action-tool", "any text"),
        (build_tool(output_schema={"type": "string"}), "prose-output", "one string"),
        (
            build_tool(output_schema={"type": "object", "properties": {"result": STRING_SCHEMA}}),
            "prose-output",
            "one string",
        ),
        (build_tool(arguments={"labels": MAP_SCHEMA}), "strict", "labels"),
        (build_tool(effect="write"), "doubtful-effect", '"list" reads'),
        (build_tool("delete_order"), "doubtful-effect", '"delete" writes'),
    ],
)
async def test_each_violation_produces_one_finding_with_a_fix(invalid_tool, rule, expected_message):
    [finding] = await lint_tools(invalid_tool)
    assert (finding.rule, finding.tool) == (rule, invalid_tool.name)
    assert finding.fix and expected_message in finding.message + finding.fix


async def test_argument_schemas_are_resolved_through_references_and_unions():
    schema = {
        "type": "object",
        "properties": {"action": {"anyOf": [{"$ref": "#/$defs/Action"}, {"type": "null"}], "default": None}},
        "$defs": {"Action": {"type": "string", "enum": ["open", "close"]}},
    }
    assert [finding.rule for finding in await lint_tools(build_tool(input_schema=schema))] == ["action-tool"]


async def test_strict_on_an_incompatible_schema_is_a_warning():
    [finding] = await lint_tools(build_tool(arguments={"labels": MAP_SCHEMA}), list_orders={"strict": True})
    assert (finding.rule, finding.level) == ("strict-refused", "warning")


@pytest.mark.parametrize(
    ("first_tool", "second_tool", "is_similar"),
    [
        (("get_customer", "Get a customer by id."), ("fetch_customer", "Fetch one customer's record."), True),
        (("list_orders", "List a customer's orders."), ("get_purchases", "List the orders of a customer."), True),
        (("get_customer", "Get a customer."), ("delete_customer", "Delete a customer."), False),
        (("turn_on_lamp", "Turn the lamp on."), ("turn_off_lamp", "Turn the lamp off."), False),
        (("get_customer", "Get a customer."), ("fetch_customer", "Get a customer. Do not use get_customer."), False),
    ],
)
async def test_near_duplicates_are_distinguished_from_related_tools(first_tool, second_tool, is_similar):
    results = [
        finding
        for finding in await lint_tools(build_tool(*first_tool), build_tool(*second_tool))
        if finding.rule == "near-duplicate"
    ]
    assert [(finding.tool, first_tool[0] in finding.message) for finding in results] == [
        (second_tool[0], True)
    ] * is_similar


@pytest.mark.parametrize(
    ("deprecation", "expected_message"),
    [(True, "no replacement"), ("list_ordrs", 'did you mean "list_orders"'), ("Use list_orders now.", None)],
)
async def test_a_deprecated_tool_must_name_an_existing_replacement(deprecation, expected_message):
    results = await lint_tools(build_tool(), build_tool("get_orders"), get_orders={"deprecated": deprecation})
    assert [expected_message in finding.message for finding in results] == [True] * bool(expected_message)


async def test_denied_and_hidden_tools_are_not_linted():
    invalid_tools = build_tool("one", ""), build_tool("two", "")
    assert await lint_tools(*invalid_tools, one={"deny": True}, two={"hidden": True}) == []


async def test_too_many_tools_is_one_finding():
    for count, expected in ((30, 0), (31, 1)):
        assert [finding.rule for finding in await lint_tools(*create_numbered_tools(count))].count(
            "too-many-tools"
        ) == expected


async def test_the_report_on_the_real_definitions_stays_short():
    results = await lint_tools(*load_real_tools())
    lines = format_report(results, 837, show_all=False).splitlines()
    assert len(results) > 1000 and len(lines) < 120
    assert ("action-tool", "github_issue_write") in {(finding.rule, finding.tool) for finding in results}


def test_each_tool_is_compared_with_a_bounded_number_of_others(monkeypatch):
    comparisons = []
    monkeypatch.setattr(duplicates, "_describe_similarity", lambda *_: comparisons.append(None))
    assert not list(duplicates.check_duplicates(create_numbered_tools(3000)))
    assert len(comparisons) < 3000 * 75
