"""A distilled workflow performs only the recorded writes, and omits unused calls."""

import pytest
from toolplait import Engine, Workflows, tool
from toolplait.distill.traces import DistillError

from tests.distill.recordings import (
    build_call,
    build_customer_call,
    build_details_call,
    build_order_ids,
    build_orders_call,
    build_overview_run,
    build_refund_call,
    collect_call_steps,
    distill_recordings,
    distill_workflow,
)


def build_refund_run(n, count, indexes=None):
    ids = build_order_ids(n, count)
    return [
        build_customer_call(n),
        build_orders_call(n, count),
        *(build_refund_call(ids[index]) for index in (range(count) if indexes is None else indexes)),
    ]


def build_email_call(n):
    return build_call("send_email", "sent", customer_id=f"CUS-{n}01", subject=f"About {n * 7}")


async def test_a_write_for_every_item_in_every_run_is_an_unconditional_loop():
    distilled_workflow = await distill_workflow(build_refund_run(1, 2), build_refund_run(2, 3), build_refund_run(3, 0))
    assert distilled_workflow["name"] == "refund_orders_for_customer"
    assert distilled_workflow["steps"]["refunded"] == {
        "for": "order in orders.orders",
        "call": "refund_order",
        "with": {"order_id": "=order.id"},
    }


@pytest.mark.parametrize(
    "other", [build_refund_run(2, 3, [0, 2]), build_refund_run(2, 3, [1]), build_refund_run(2, 3, [])]
)
async def test_a_write_skipped_for_some_items_is_not_applied_to_all(other):
    distilled_workflow = await distill_workflow(build_refund_run(1, 2), other)
    (input_name,) = distilled_workflow["input"].keys() - {"email"}
    assert distilled_workflow["input"][input_name]["default"] in ([], False)
    step = collect_call_steps(distilled_workflow)["refund_order"]
    assert input_name in step["for"] + step.get("if", "")


async def test_a_model_selected_write_target_is_an_input():
    distilled_workflow = await distill_workflow(build_refund_run(1, 3, [0]), build_refund_run(2, 3, [0]))
    assert collect_call_steps(distilled_workflow)["refund_order"] == {
        "call": "refund_order",
        "with": {"order_id": "=order_id"},
    }


async def test_a_write_absent_from_some_runs_is_disabled_by_default():
    distilled_workflow = await distill_workflow(
        [*build_refund_run(1, 2), build_email_call(1)],
        build_refund_run(2, 2),
        [*build_refund_run(3, 1), build_email_call(3)],
    )
    assert distilled_workflow["input"]["send_email"]["default"] is False
    assert distilled_workflow["input"]["subject"] == {"type": "string", "optional": True}
    assert collect_call_steps(distilled_workflow)["send_email"]["if"] == "=send_email"
    assert "if" not in collect_call_steps(distilled_workflow)["refund_order"]


async def test_dependents_of_a_conditional_write_share_its_condition():
    ticket_calls = [
        build_call("create_ticket", {"id": "TIC-55"}, customer_id="CUS-101"),
        build_call("close_ticket", {}, ticket_id="TIC-55"),
    ]
    steps = collect_call_steps(await distill_workflow([*build_refund_run(1, 2), *ticket_calls], build_refund_run(2, 2)))
    assert steps["create_ticket"]["if"] == steps["close_ticket"]["if"] == "=create_ticket"


async def test_a_read_for_every_item_and_writes_for_some_share_one_loop():
    run = [build_customer_call(1), build_orders_call(1, 3)]
    for index, order_id in enumerate(build_order_ids(1, 3)):
        run.append(build_details_call(order_id, payment=f"PAY-{index}3"))
        if index != 1:
            run += [
                build_refund_call(order_id, payment=f"PAY-{index}3"),
                build_call("send_receipt", {}, refund_id=f"REF-1{index:02}"),
            ]
    steps = collect_call_steps(await distill_workflow(run))
    assert "if" not in steps["get_order"]
    assert steps["refund_order"]["if"] == steps["send_receipt"]["if"] == "=item.id in order_ids"


async def test_a_write_is_not_applied_to_unfetched_pages():
    def build_page_call(n, number, has_more):
        result = {"items": build_order_ids(10 * n + number, 2), "next": f"cur{n}{number + 1}" if has_more else None}
        return build_call("list_orders", result, shop=f"S-{n}", **({"cursor": f"cur{n}{number}"} if number else {}))

    complete_run = [
        build_page_call(1, 0, True),
        build_page_call(1, 1, False),
        *map(build_refund_call, build_order_ids(10, 2) + build_order_ids(11, 2)),
    ]
    distilled_workflow = await distill_recordings(
        complete_run, [build_page_call(2, 0, True), *map(build_refund_call, build_order_ids(20, 2))]
    )
    assert "if order_id in order_ids" in distilled_workflow.text
    assert (distilled_workflow.replayed, distilled_workflow.runs) == (1, 2)


async def test_a_write_over_an_ambiguous_list_iterates_an_input():
    ids = build_order_ids(1, 3)
    distilled_workflow = await distill_workflow(
        [build_call("get_shop", {"late": ids, "unpaid": ids}, shop="S-1"), *map(build_refund_call, ids)]
    )
    assert collect_call_steps(distilled_workflow)["refund_order"]["for"] == "order_id in order_ids"


async def test_writes_in_inconsistent_order_are_rejected():
    with pytest.raises(DistillError, match="no consistent order"):
        await distill_recordings(
            [*build_refund_run(1, 2), build_email_call(1)],
            [build_customer_call(2), build_orders_call(2, 2), build_email_call(2), *build_refund_run(2, 2)[2:]],
        )


async def test_a_loop_never_reorders_writes():
    first, second, third = map(build_refund_call, build_order_ids(1, 3))
    with pytest.raises(DistillError, match="no consistent order"):
        await distill_recordings(
            [build_customer_call(1), build_orders_call(1, 3), first, build_email_call(1), second, third]
        )


async def test_failed_repeated_and_unused_reads_are_omitted_and_reported():
    first, *rest = build_overview_run(1, 2)
    redundant_calls = [
        build_call("find_customer", "Error: no such customer", email="typo@example.com"),
        build_call("find_customer", [], email="other@example.com"),
        first,
        first,
        build_call("get_weather", {"sky": "clear", "station": "WX-12"}, city="Oslo"),
        build_call("get_station", {"height": 3}, station="WX-12"),
    ]
    distilled_workflow = await distill_recordings([*redundant_calls, *rest], build_overview_run(2, 3))
    assert distilled_workflow.text == (await distill_recordings(build_overview_run(2, 3))).text
    assert sorted(distilled_workflow.notes) == [
        "Omitted 1 failed call to find_customer.",
        "Omitted 1 repeated call to find_customer.",
        "Omitted 1 unused call to find_customer.",
        "Omitted 1 unused call to get_station.",
        "Omitted 1 unused call to get_weather.",
    ]


async def test_reads_used_by_the_answer_are_retained():
    def build_run(answer):
        notes = build_call("get_notes", {"text": "Prefers mornings"}, customer_id="CUS-101")
        weather = build_call("get_weather", {"sky": "overcast"}, city="Oslo")
        return {"calls": [weather, *build_overview_run(1, 2), notes], "answer": answer}

    assert list(collect_call_steps(await distill_workflow(build_run("Both go with Northline.")))) == [
        "find_customer",
        "list_orders",
        "get_order",
    ]
    assert len(collect_call_steps(await distill_workflow(build_run("Northline, on overcast mornings.")))) == 5


async def test_an_unused_read_before_a_write_is_omitted():
    unused_call = build_call("get_policy", {"days": 30})
    assert "get_policy" not in collect_call_steps(
        await distill_workflow([unused_call, *build_refund_run(1, 2)], [unused_call, *build_refund_run(2, 2)])
    )


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        ([[build_customer_call(1)]], "one call to find_customer"),
        ([[]], "no successful call"),
        ([build_overview_run(1, 2), [build_email_call(1)]], "Run 2 shares no tool"),
        ([[build_call(f"set_part_{n}", {}) for n in range(70)]], "more than 60 steps"),
    ],
)
async def test_undistillable_runs_are_rejected_with_the_reason(runs, reason):
    with pytest.raises(DistillError, match=reason):
        await distill_recordings(*runs)


async def test_a_loop_over_a_conditional_read_is_skipped_for_unselected_items():
    def build_run(n):
        pets = [f"PET-{n}{i}71" for i in range(8)]
        calls = [build_call("list_pets", pets, owner_id=f"OWN-{n}123")]
        calls += [build_call("get_chart", {"vet_id": f"VET-{pet[4:]}"}, pet_id=pet) for pet in pets]
        for pet in (pets[n], pets[n + 2]):
            slots = [f"SLOT-{pet[4:]}{i}" for i in range(3)]
            calls.append(build_call("find_slots", {"slots": slots}, vet_id=f"VET-{pet[4:]}"))
            calls.append(build_call("book_visit", "ok", pet_id=pet, slot=slots[n % 3]))
        return calls

    (loop,) = (
        step for step in (await distill_workflow(*map(build_run, range(1, 4))))["steps"].values() if "steps" in step
    )
    assert (loop["steps"]["booked"]["for"].count(" in "), loop["steps"]["booked"]["else"]) == (2, [])


def build_removal_run(n, indexes):
    teams = [{"slug": f"team-{n}{t}", "members": [{"login": f"dev-{n}{t}{m}"} for m in range(3)]} for t in range(3)]
    removed = [build_call("remove_member", "ok", team=f"team-{n}{t}", login=f"dev-{n}{t}{m}") for t, m in indexes]
    return [build_call("list_teams", teams, org=f"ORG-{n}"), *removed]


async def test_selecting_an_item_in_one_nested_list_does_not_affect_other_lists(tmp_path):
    distilled_workflow = await distill_recordings(
        build_removal_run(1, [(0, 1), (2, 0)]), build_removal_run(2, [(0, 2), (1, 1), (1, 2)])
    )
    removed = []

    @tool(effect="read")
    async def list_teams(org: str):
        return [{"slug": slug, "members": [{"login": "ada"}, {"login": "bo"}]} for slug in ("red", "blue")]

    @tool
    async def remove_member(team: str, login: str):
        removed.append((team, login))

    (tmp_path / "flow.yaml").write_text(distilled_workflow.text)
    async with Engine(list_teams, remove_member, Workflows(tmp_path)) as engine:
        (
            await engine.call(distilled_workflow.name, {"org": "o", "members": [{"team": "blue", "login": "ada"}]})
        ).unwrap()
        assert (
            await engine.call(distilled_workflow.name, {"org": "o", "members": ["ada"]})
        ).error.code == "invalid_arguments"
    assert removed == [("blue", "ada")]


@pytest.mark.parametrize(("key", "is_selected"), [("id", True), ("note", False)])
async def test_a_write_without_a_parent_argument_filters_by_parent_id_or_iterates_an_input(key, is_selected):
    def build_run(n, indexes):
        carts = [{key: f"CART-{n}{c}", "skus": [f"SKU-{n}{c}{s}" for s in range(3)]} for c in range(4)]
        return [
            build_call("list_carts", carts, shop=f"S-{n}"),
            *(build_call("reserve_item", "ok", sku=f"SKU-{n}{index}") for index in indexes),
        ]

    distilled_workflow = await distill_recordings(build_run(1, ["11", "22"]), build_run(2, ["10", "12", "20"]))
    assert ('{"id": cart.id, "sku": sku} in items' if is_selected else "for: sku in skus") in distilled_workflow.text
