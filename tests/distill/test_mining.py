"""Mining frequent call sequences from a history of many tasks, and counting the turns that they save."""

import random

import pytest
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.turn_savings import TurnSavings, compute_total_savings, count_turns

from benchmarks.distill import measure_held_out_savings, read_tasks
from tests.distill.recordings import (
    build_call,
    build_customer_call,
    build_details_call,
    build_order_ids,
    build_orders_call,
    build_overview_run,
    build_refund_call,
    build_traces,
    collect_call_steps,
    mine_recordings,
    parse_workflow,
)
from tests.support.paths import get_shared_data_path


def build_ticket_run(n, role="author"):
    users = {"author": f"U-{n}1", "reviewer": f"U-{n}2"}
    return [
        build_call("get_ticket", users, ticket_id=f"TIC-{n}"),
        build_call("get_user", {"at": n}, user_id=users[role]),
    ]


def get_tool_sequences(proposals):
    return [[step.tool for step in proposal.candidate.workflow_ir] for proposal in proposals]


async def test_chains_are_ranked_by_the_turns_that_each_adds():
    runs = [
        *map(build_ticket_run, range(3)),
        *(build_overview_run(n, 3) for n in range(4)),
        *(build_overview_run(n, 2)[:2] for n in range(4, 9)),
    ]
    proposals = await mine_recordings(runs)
    assert get_tool_sequences(proposals) == [
        ["find_customer", "list_orders", "get_order"],
        ["find_customer", "list_orders"],
        ["get_ticket", "get_user"],
    ]
    assert [(proposal.standalone_savings.turns, proposal.marginal_savings.turns) for proposal in proposals] == [
        (16, 16),
        (9, 5),
        (3, 3),
    ]
    assert len({proposal.generated.name for proposal in proposals}) == 3
    assert len(await mine_recordings(runs, top=1)) == 1
    assert len(await mine_recordings(runs, min_runs=4)) == 2


async def test_a_chain_is_mined_among_unrelated_reads():
    def build_noisy_run(n):
        first, second = build_ticket_run(n)
        return [
            build_call("get_time", f"{n}:00"),
            first,
            build_call(f"search_{'abc'[n % 3]}", [], query=f"q{n}"),
            second,
        ]

    assert get_tool_sequences(await mine_recordings(list(map(build_noisy_run, range(6))))) == [
        ["get_ticket", "get_user"]
    ]


async def test_calls_that_share_no_value_are_no_chain():
    def build_unrelated_run(n):
        return [
            build_call("get_stock", {"left": 2}, sku=f"S-{n}", limit=5),
            build_call("get_city", {}, city=f"C-{n}", days=2, limit=5),
        ]

    assert await mine_recordings(list(map(build_unrelated_run, range(6)))) == []


async def test_a_value_from_either_of_two_locations_produces_two_workflows():
    proposals = await mine_recordings([build_ticket_run(n, ("author", "reviewer")[n % 2]) for n in range(8)])
    users = {
        collect_call_steps(parse_workflow(proposal.generated.text))["get_user"]["with"]["user_id"]
        for proposal in proposals
    }
    assert users == {"=ticket.author", "=ticket.reviewer"}


async def test_a_match_in_half_of_the_runs_is_not_a_data_flow():
    def build_run(n):
        trip_call = build_call("get_trip", {"id": f"TR-{n}0", "day": f"2027-01-1{n}"}, code=f"C-{n}")
        return [trip_call, build_call("get_seats", [], trip_id=f"TR-{n}0", day=f"2027-0{1 + n % 2}-1{n}")]

    (proposal,) = await mine_recordings(list(map(build_run, range(8))))
    assert collect_call_steps(parse_workflow(proposal.generated.text))["get_seats"]["with"] == {
        "trip_id": "=trip.id",
        "day": "=day",
    }
    # In the other runs the model may have read `day` from the trip result, so it was not available as an input.
    assert proposal.standalone_savings.turns == 4


async def test_calls_with_a_shared_argument_are_a_chain_if_90_percent_of_runs_match():
    def build_run(n):
        return [build_call("get_weather", {}, place=f"P-{n}"), build_call("list_hotels", [], place=f"P-{n or 77}")]

    (proposal,) = await mine_recordings(list(map(build_run, range(10))))
    assert (list(proposal.generated.inputs.declarations), proposal.standalone_savings.turns) == (["place"], 9)


async def test_a_small_selection_from_a_long_list_does_not_iterate_the_list():
    runs = [
        [build_customer_call(n), build_orders_call(n, 20), *map(build_details_call, build_order_ids(n, 20)[n : n + 2])]
        for n in range(1, 7)
    ]
    assert get_tool_sequences(await mine_recordings(runs)) == [["find_customer", "list_orders"]]


async def test_all_the_pages_of_one_tool_are_a_workflow():
    def build_run(n):
        first = build_call("list_items", {"items": [n], "next": f"cur{n}"}, shop=f"S-{n}")
        return [first, build_call("list_items", {"items": [], "next": None}, shop=f"S-{n}", cursor=f"cur{n}")]

    (proposal,) = await mine_recordings(list(map(build_run, range(3))))
    assert (proposal.generated.name, proposal.standalone_savings.turns) == ("list_items_in_full", 3)


def build_refund_run(n, refund_count=3):
    return [
        build_customer_call(n),
        build_orders_call(n, 3),
        *map(build_refund_call, build_order_ids(n, 3)[:refund_count]),
    ]


async def test_writes_are_mined_only_on_request_and_only_where_they_always_followed():
    reads, runs = ["find_customer", "list_orders"], list(map(build_refund_run, range(5)))
    assert get_tool_sequences(await mine_recordings(runs)) == [reads]
    assert get_tool_sequences(await mine_recordings(runs, writes=True)) == [[*reads, "refund_order"]]
    for refunded in (0, 2):
        assert get_tool_sequences(await mine_recordings([*runs, build_refund_run(9, refunded)], writes=True)) == [reads]


async def test_a_read_is_never_reordered_before_a_write():
    def build_run(n):
        first, second = build_ticket_run(n)
        return [first, build_call("frobnicate", "done"), second]

    assert await mine_recordings(list(map(build_run, range(4)))) == []


async def test_a_turn_is_saved_only_if_all_its_calls_are():
    def build_concurrent_run(n, concurrent_calls):
        (first, second), (third, fourth) = build_ticket_run(n), concurrent_calls
        return [first | {"turn": 1}, third | {"turn": 1}, second | {"turn": 2}, fourth | {"turn": 2}]

    (proposal,) = await mine_recordings([build_concurrent_run(n, build_ticket_run(n + 10)) for n in range(3)])
    assert proposal.standalone_savings == TurnSavings(turns=3, uses=6)
    held_out_traces = build_traces(
        [
            build_concurrent_run(7, [build_call("get_time", "noon"), build_call("get_date", "today")]),
            build_ticket_run(8),
        ]
    )
    assert count_turns(held_out_traces) == 4
    assert (
        compute_total_savings([await proposal.find_uses(held_out_traces, TraceToolResolver(held_out_traces))]).turns
        == 1
    )


@pytest.mark.parametrize(
    ("calls", "read"),
    [
        ([build_call("crm_get_user", {})], True),
        ([build_call("order_status", {})], True),
        ([build_call("get_or_create_user", {})], False),
        ([build_call("get_next_job", {})], False),
        ([build_call("update_status", {})], False),
        ([build_call("frobnicate", {})], False),
        ([build_call("fetch", {}, method="POST")], False),
        ([build_call("get_ticket", {"id": 1}), build_call("get_ticket", {"id": 2})], False),
    ],
)
def test_without_a_catalog_a_tool_is_a_write_unless_all_heuristics_indicate_a_read(calls, read):
    assert TraceToolResolver(build_traces([calls])).is_read(calls[0]["name"]) is read


async def test_a_chain_from_a_string_id_through_two_lists_is_mined():
    def build_run(n, generator):
        user, ids = f"jo_lee_{n}417", [f"#W{n}00{index}" for index in range(generator.randint(1, 4))]
        calls = [
            build_call("find_user_id_by_email", user, email=f"jo{n}@example.com"),
            build_call("get_user_details", {"orders": ids}, user_id=user),
        ]
        read_ids = ids[: generator.randint(1, 4)]
        items = {order_id: [f"{n}{index}{order_id[-1]}7654" for index in range(2)] for order_id in read_ids}
        calls += [
            build_call("get_order_details", {"items": [{"product_id": p} for p in items[o]]}, order_id=o)
            for o in read_ids
        ]
        return calls + [
            build_call("get_product_details", {}, product_id=p) for p in items[read_ids[-1]][: generator.randint(0, 2)]
        ]

    generator = random.Random(1)
    runs = [build_run(n, generator) for n in range(10, 70)]
    proposals, held_out_traces = await mine_recordings(runs[:30]), build_traces(runs[30:])
    saving = compute_total_savings(
        [await proposal.find_uses(held_out_traces, TraceToolResolver(held_out_traces)) for proposal in proposals]
    )
    assert saving.turns == count_turns(held_out_traces) - len(held_out_traces)


async def test_ten_read_only_workflows_save_a_fifth_of_the_turns_in_real_runs_of_unseen_tasks():
    tasks = read_tasks(get_shared_data_path("tau-airline-traces") / "traces.jsonl")
    for seed in range(3):
        measured = await measure_held_out_savings(tasks, seed)
        assert measured.max_workflow_count <= 10
        assert all(tool.startswith(("get_", "search_")) for tool in measured.tools)
        assert measured.strict.turns >= 0.2 * measured.turns
