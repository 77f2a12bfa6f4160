"""Repeated calls: list iteration, pagination and polling."""

import pytest

from tests.distill.recordings import (
    build_call,
    build_customer_call,
    build_details_call,
    build_order_ids,
    build_orders_call,
    build_refund_call,
    collect_call_steps,
    distill_recordings,
    distill_workflow,
)


def build_products_run(n, count):
    run = [build_customer_call(n), build_orders_call(n, count)]
    for order_id in build_order_ids(n, count):
        skus = [f"SKU-{order_id[4:]}{index}" for index in range(2)]
        run.append(build_details_call(order_id, lines=[{"sku": sku} for sku in skus]))
        run += [build_call("get_product", {"sku": sku, "weight": 2}, sku=sku) for sku in skus]
    return run


async def test_a_list_inside_each_result_is_a_loop_inside_the_loop():
    block = (await distill_workflow(build_products_run(1, 2), build_products_run(2, 3)))["steps"]["orders"]
    assert block["for"] == "item in order_list.orders"
    assert block["steps"]["products"] == {
        "for": "line in order.lines",
        "call": "get_product",
        "with": {"sku": "=line.sku"},
    }
    assert list(block["output"]) == ["order", "products"]


async def test_nested_lists_bind_both_the_parent_and_child_item():
    teams = [{"slug": f"team-{t}", "members": [{"login": f"dev-{t}{m}"} for m in range(2)]} for t in range(2)]
    roles = [build_call("get_role", "admin", team=t["slug"], login=m["login"]) for t in teams for m in t["members"]]
    distilled_workflow = await distill_workflow([build_call("list_teams", teams, org="acme"), *roles])
    assert collect_call_steps(distilled_workflow)["get_role"]["with"] == {
        "team": "=team.slug",
        "login": "=member.login",
    }


async def test_concurrent_calls_of_one_turn_are_a_loop_in_any_order():
    concurrent_calls = [build_details_call(item) | {"turn": 3} for item in reversed(build_order_ids(1, 3))]
    distilled_workflow = await distill_recordings([build_customer_call(1), build_orders_call(1, 3), *concurrent_calls])
    assert "for: order in order_list.orders" in distilled_workflow.text
    assert distilled_workflow.turns == 3


async def test_a_list_of_ids_that_the_details_repeat_is_not_in_the_output():
    ids = build_order_ids(1, 3)
    distilled_workflow = await distill_workflow(
        [build_call("list_orders", ids, shop="S-1"), *map(build_details_call, ids)]
    )
    assert distilled_workflow["output"] == {"orders": "=orders"}


async def test_a_read_of_some_items_iterates_all_items_and_collects_errors():
    distilled_workflow = await distill_recordings(
        [build_customer_call(1), build_orders_call(1, 4), *map(build_details_call, build_order_ids(1, 4)[1:3])]
    )
    assert "on_error: collect" in distilled_workflow.text
    assert (distilled_workflow.replayed, distilled_workflow.extra_reads) == (1, 2)


async def test_ids_with_no_source_are_a_list_input():
    def build_run(ids):
        return [item for order_id in ids for item in (build_details_call(order_id), build_refund_call(order_id))]

    distilled_workflow = await distill_workflow(build_run(build_order_ids(1, 2)), build_run(build_order_ids(2, 3)))
    assert distilled_workflow["input"] == {"order_ids": {"type": "array", "items": {"type": "string"}}}
    assert collect_call_steps(distilled_workflow)["refund_order"]["with"] == {"order_id": "=order_id"}


async def test_two_calls_of_one_tool_in_every_run_are_two_steps():
    def build_run(old_number, new_number):
        return [
            build_customer_call(old_number),
            build_customer_call(new_number),
            build_call("merge_customers", {}, old=f"CUS-{old_number}01", new=f"CUS-{new_number}01"),
        ]

    distilled_workflow = await distill_workflow(build_run(1, 2), build_run(3, 4))
    assert list(distilled_workflow["input"]) == ["email", "second_email"]
    assert collect_call_steps(distilled_workflow)["merge_customers"]["with"] == {
        "old": "=customer.id",
        "new": "=second_customer.id",
    }


async def test_a_call_with_no_arguments_after_each_item_stays_in_the_loop():
    item_calls = [
        item_call
        for order_id in build_order_ids(1, 3)
        for item_call in (build_refund_call(order_id), build_call("commit", "ok"))
    ]
    block = (await distill_workflow([build_orders_call(1, 3), *item_calls]))["steps"]["orders"]
    assert list(collect_call_steps(block)) == ["refund_order", "commit"]


def build_paginated_run(style, n, count):
    """Return a run that lists `count` events, two per page, and then fetches each event."""
    ids, run = [f"EV-{n}{index:02}" for index in range(count)], []
    pages = [ids[index : index + 2] for index in range(0, count + (style in ("short", "after")), 2)]
    if style == "after" and pages[-1]:
        pages.append([])
    for number, page in enumerate(pages):
        has_more, cursor, items = number + 1 < len(pages), f"c{n}x{number}", [{"id": item} for item in page]
        next_cursor = f"c{n}x{number + 1}"
        result, arguments = {
            "null": ({"items": items, "next": next_cursor if has_more else None}, {"cursor": cursor} if number else {}),
            "absent": (
                {"items": items, "meta": {"next": next_cursor} if has_more else {}},
                {"cursor": cursor if number else None},
            ),
            "flag": ({"items": items, "end": next_cursor, "has_more": has_more}, {"after": cursor} if number else {}),
            "page": ({"items": items, "pages": len(pages)}, {"page": number + 1}),
            "offset": ({"items": items, "total": count}, {"offset": 2 * number}),
            "short": (items, {"page": number + 1, "per_page": 2}),
            "after": (items, {"starting_after": ids[min(2 * number, count) - 1]} if number else {}),
        }[style]
        run.append(build_call("list_events", result, project=f"P-{n}", **arguments))
    return [*run, *(build_call("get_event", {"id": item, "at": "noon"}, event_id=item) for item in ids)]


@pytest.mark.parametrize(
    ("style", "condition", "next_arguments"),
    [
        ("null", "result.next is not None", {"cursor": "=result.next"}),
        ("absent", 'dig(result, "meta", "next") is not None', {"cursor": "=result.meta.next"}),
        ("flag", "result.has_more", {"after": "=result.end"}),
        ("page", "len(results) < result.pages", {"page": "=len(results) + 1"}),
        (
            "offset",
            "sum(len(page.items) for page in results) < result.total",
            {"offset": "=sum(len(page.items) for page in results)"},
        ),
        ("short", "len(result) == 2", {"page": "=len(results) + 1"}),
        ("after", "len(result) > 0", {"starting_after": "=result[-1].id"}),
    ],
)
async def test_pagination_distills_to_an_again_clause(style, condition, next_arguments):
    distilled_workflow = await distill_workflow(
        build_paginated_run(style, 1, 5), build_paginated_run(style, 2, 1), build_paginated_run(style, 3, 4)
    )
    steps = collect_call_steps(distilled_workflow)
    assert steps["list_events"]["again"] == {"while": f"={condition}", "with": next_arguments}
    assert steps["get_event"]["for"] == "event in event_list"
    assert distilled_workflow["input"] == {"project": "string"}


async def test_a_cursor_inside_text_is_followed():
    pages = [
        build_call("list_logs", "line\nNext cursor: k9=", app="A-1"),
        build_call("list_logs", "end", app="A-1", cursor="k9="),
    ]
    assert "extract(" in collect_call_steps(await distill_workflow(pages))["list_logs"]["again"]["with"]["cursor"]


async def test_repeated_status_reads_distill_to_polling():
    states = [build_call("get_export", {"state": item}, job="JOB-17") for item in ("queued", "running", "running")]
    ready = build_call("get_export", {"state": "done", "file": "F-901"}, job="JOB-17")
    run = [
        build_call("start_export", {"job": "JOB-17"}, table="t1"),
        *states,
        ready,
        build_call("get_file", "a,b", file="F-901"),
    ]
    steps = collect_call_steps(await distill_workflow(run))
    assert steps["get_export"]["again"] == {"while": '=result.state in ["queued", "running"]', "every": "2s"}
    assert steps["get_file"]["with"] == {"file": "=export.file"}


async def test_more_pages_than_the_default_allows_raise_the_limit():
    assert (
        collect_call_steps(await distill_workflow(build_paginated_run("null", 1, 210)))["list_events"]["again"]["max"]
        == 1000
    )


async def test_unobserved_pagination_is_reported_and_not_inferred():
    distilled_workflow = await distill_recordings(build_paginated_run("null", 1, 2))
    assert "again" not in distilled_workflow.text
    assert "(one page)" in distilled_workflow.text
    assert distilled_workflow.notes == [
        "list_events seems paginated, but only one page is read. Add a run that reads several."
    ]
