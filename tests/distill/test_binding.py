"""The binding of each argument of a distilled workflow to its source."""

import json

import pytest

from tests.distill.recordings import (
    build_call,
    build_customer_call,
    build_details_call,
    build_order_ids,
    build_orders_call,
    build_overview_run,
    collect_call_steps,
    distill_recordings,
    distill_workflow,
)

OVERVIEW = """\
name: find_customer_with_orders
description: >-
  Find the customer by email, list the orders and then get each order. It replaces separate calls to
  find_customer, list_orders and get_order. Do not use it when one call to find_customer is enough.
input:
  email: string
steps:
  customer:
    call: find_customer
    with: {email: =email}
  order_list:
    call: list_orders
    with: {customer_id: =customer.id}
  orders:
    for: order in order_list.orders
    call: get_order
    with: {order_id: =order.id}
output:
  customer: =customer
  order_list: =order_list
  orders: =orders
"""


async def test_a_call_chain_distills_to_the_expected_yaml():
    distilled_workflow = await distill_recordings(
        build_overview_run(1, 3), build_overview_run(2, 1), build_overview_run(3, 0)
    )
    assert distilled_workflow.text == OVERVIEW
    assert (
        distilled_workflow.replayed,
        distilled_workflow.calls,
        distilled_workflow.extra_reads,
        distilled_workflow.turns,
    ) == (3, 10, 0, 10)


async def test_one_run_is_sufficient_if_its_values_are_specific():
    assert (await distill_recordings(build_overview_run(1, 3))).text == OVERVIEW


def build_report_run(n, result, **arguments):
    return [
        build_call("get_account", result, account_id=f"ACC-{n}00"),
        build_call("get_report", {"rows": n}, **arguments),
    ]


@pytest.mark.parametrize("value", [3, True, "open", 1000, None])
async def test_a_common_value_that_matches_a_result_is_an_input(value):
    distilled_workflow = await distill_workflow(
        build_report_run(1, {"key": "KEY-1", "level": value}, key="KEY-1", level=value)
    )
    assert collect_call_steps(distilled_workflow)["get_report"]["with"] == {"key": "=account.key", "level": "=level"}


async def test_a_small_number_is_bound_to_a_field_that_matches_in_several_runs():
    distilled_workflow = await distill_workflow(
        *(build_report_run(n, {"seats": n + 1, "age": 2}, quantity=n + 1) for n in (1, 2, 3))
    )
    assert collect_call_steps(distilled_workflow)["get_report"]["with"] == {"quantity": "=account.seats"}


async def test_a_boolean_is_never_bound_to_a_result():
    runs = (build_report_run(n, {"key": f"K-{n}", "vip": n % 2 == 0}, key=f"K-{n}", vip=n % 2 == 0) for n in range(6))
    assert (await distill_workflow(*runs))["input"] == {"account_id": "string", "vip": "boolean"}


async def test_a_proper_name_is_traced_from_one_run():
    distilled_workflow = await distill_workflow(build_report_run(1, {"location": "Paris"}, city="Paris"))
    assert collect_call_steps(distilled_workflow)["get_report"]["with"] == {"city": "=account.location"}


async def test_a_small_id_is_traced_by_its_name():
    distilled_workflow = await distill_workflow(
        [build_call("find_user", {"id": 7, "posts": 7}, login="ada"), build_call("list_posts", [], user_id=7)]
    )
    assert collect_call_steps(distilled_workflow)["list_posts"]["with"] == {"user_id": "=user.id"}


def build_address_run(n, billing, shipping, selected_address):
    return build_report_run(
        n, {"billing": billing, "shipping": shipping, "key": f"K-{n}"}, address=selected_address, key=f"K-{n}"
    )


async def test_a_value_at_two_locations_is_an_input_until_a_run_disambiguates_them():
    ambiguous_run = build_address_run(1, "ADR-11", "ADR-11", "ADR-11")
    distilled_workflow = await distill_recordings(ambiguous_run)
    assert "address: =address" in distilled_workflow.text
    assert any("the runs do not show how" in note for note in distilled_workflow.notes)
    assert (
        "address: =account.shipping"
        in (await distill_recordings(ambiguous_run, build_address_run(2, "ADR-21", "ADR-22", "ADR-22"))).text
    )


async def test_a_value_that_matches_in_only_some_runs_is_an_input():
    runs = [build_address_run(n, f"ADR-{n}1", f"ADR-{n}2", f"ADR-{n}2" if n < 3 else "ADR-99") for n in range(4)]
    assert "address" in (await distill_workflow(*runs))["input"]


async def test_a_value_from_the_task_is_an_input_even_if_a_result_contains_it():
    recording = {"task": "Check ADR-12.", "calls": build_address_run(1, "ADR-11", "ADR-12", "ADR-12")}
    assert "address" in (await distill_workflow(recording))["input"]


async def test_an_argument_is_not_bound_to_a_result_of_the_same_turn():
    calls = [
        build_call("get_team", {"lead": "U-77"}, turn=1, team="T-1"),
        build_call("get_user", {}, turn=1, user="U-77", team="T-1"),
    ]
    assert collect_call_steps(await distill_workflow(calls))["get_user"]["with"] == {"user": "=user", "team": "=team"}


def build_filtered_run(n, **arguments):
    return [build_customer_call(n), build_call("list_orders", [], customer_id=f"CUS-{n}01", **arguments)]


async def test_a_setting_is_an_input_then_a_default_and_then_a_constant_as_runs_agree():
    runs = [build_filtered_run(n, status="open", limit=50) for n in range(3)]
    assert (await distill_workflow(runs[0]))["input"] == {"email": "string", "status": "string", "limit": "integer"}
    assert (await distill_workflow(*runs[:2]))["input"]["status"] == {"type": "string", "default": "open"}
    distilled_workflow = await distill_workflow(*runs)
    assert distilled_workflow["input"] == {"email": "string"}
    assert collect_call_steps(distilled_workflow)["list_orders"]["with"] == {
        "customer_id": "=customer.id",
        "status": "open",
        "limit": 50,
    }


async def test_the_same_run_three_times_proves_no_constant():
    assert (await distill_workflow(*[build_filtered_run(1, status="open")] * 3))["input"] == {
        "email": "string",
        "status": "string",
    }


@pytest.mark.parametrize(
    "arguments",
    [
        *({"cc": "boss@example.com"}, {"assignee": "bob"}, {"shop": "S-4711"}, {"note": "Ask Jane"}, {"user_id": 7}),
        *({"query": "diabetes"}, {"note": "my landlord is evicting me"}, {"weight": 97}, {"tags": ["ACME"]}),
        *({"topic": "диабет"}, {"filter": {"pregnant": True}}),
    ],
)
async def test_user_data_is_a_constant_only_on_request(arguments):
    runs = [build_filtered_run(n, **arguments) for n in range(4)]
    ((name, value),) = arguments.items()
    assert str(value) not in (await distill_recordings(*runs)).text
    assert collect_call_steps(await distill_workflow(*runs, constants=True))["list_orders"]["with"][name] == value


@pytest.mark.parametrize(("callers", "is_literal"), [("aaa", False), ("aab", False), ("abc", True)])
async def test_an_uncommon_string_is_a_constant_if_three_callers_passed_it(callers, is_literal):
    runs = [{"calls": build_filtered_run(n, cabin="economy"), "caller": caller} for n, caller in enumerate(callers)]
    assert ("economy" in (await distill_recordings(*runs)).text) == is_literal


def build_note_run(n):
    return [build_customer_call(n), build_call("send_note", "sent", text=f"ask my oncologist about CUS-{n}01")]


def build_keyed_run(n):
    return build_report_run(
        n, {"rosalind": {"card": f"CARD-{n}1"}, "tobias": {"card": f"CARD-{n}2"}}, card=f"CARD-{n}1"
    )


def build_labelled_run(n):
    return build_report_run(n, f"rosalind: 4821{n}", code=f"4821{n}")


def build_position_run(n):
    position_calls = [
        build_call("get_position", {"town": town}, device=f"DEV-{n}1") for town in ("lourdes", "lourdes", "pau")
    ]
    return [*position_calls, *build_overview_run(n, 2)]


@pytest.mark.parametrize(
    ("run", "sensitive_value"),
    [
        (build_note_run, "oncologist"),
        (build_keyed_run, "rosalind"),
        (build_labelled_run, "rosalind"),
        (build_position_run, "lourdes"),
    ],
)
async def test_user_data_is_not_emitted_as_a_literal_key_label_or_state(run, sensitive_value):
    assert sensitive_value not in (await distill_recordings(*map(run, range(1, 4)))).text


@pytest.mark.parametrize(
    ("run", "sensitive_value"),
    [(build_note_run, "oncologist"), (build_keyed_run, "rosalind"), (build_labelled_run, "rosalind")],
)
async def test_user_data_is_emitted_when_constants_are_enabled(run, sensitive_value):
    assert sensitive_value in (await distill_recordings(*map(run, range(1, 4)), constants=True)).text


def build_paginated_run(key, n):
    first = build_call("list_notes", {key: ["a"], "next": f"C-{n}001"}, query=f"Q-{n}")
    return [first, build_call("list_notes", {key: ["b"], "next": None}, query=f"Q-{n}", cursor=f"C-{n}001")]


KEYED_RUN_BUILDERS = {
    "alone": lambda key, n: build_report_run(n, {key: f"U-{n}001"}, user_id=f"U-{n}001"),
    "among fields": lambda key, n: build_report_run(n, {"id": 1, key: {"id": f"U-{n}001"}}, user_id=f"U-{n}001"),
    "a loop": lambda key, n: [
        *build_report_run(n, {key: build_order_ids(n, 3)}),
        *map(build_details_call, build_order_ids(n, 3)),
    ],
    "an argument": lambda key, n: [build_customer_call(n), build_call("send_shares", "ok", shares={key: f"CUS-{n}01"})],
    "a poll": lambda key, n: [build_call("get_votes", {key: item}, poll=f"P-{n}001") for item in (False, False, True)],
    "pages": build_paginated_run,
}


@pytest.mark.parametrize("location", KEYED_RUN_BUILDERS)
@pytest.mark.parametrize(
    ("key", "callers", "is_literal"),
    [("alice", "xx", False), ("will", "xx", False), ("alice", "xyz", True), ("teamLeads", "xx", True)],
)
async def test_a_key_is_emitted_only_if_it_belongs_to_the_tool_schema(location, key, callers, is_literal):
    runs = [
        {"calls": [*KEYED_RUN_BUILDERS[location](key, n), *build_overview_run(n + 4, 2)], "caller": caller}
        for n, caller in enumerate(callers, 1)
    ]
    assert (key in (await distill_recordings(*runs)).text) == is_literal


async def test_a_redacted_value_is_a_secret_input_even_with_constants_enabled():
    distilled_workflow = await distill_workflow(
        *(build_filtered_run(n, pass_code="[redacted]") for n in range(3)), constants=True
    )
    assert distilled_workflow["input"]["pass_code"] == {"type": "string", "secret": True}
    assert "[redacted]" not in json.dumps(distilled_workflow)


@pytest.mark.parametrize("text", ["=1 + 1", "email", "customer.id", "{{ email }}", "a: b #c", "true", "1.5", "é\n\x1b"])
async def test_a_string_constant_is_preserved(text):
    distilled_workflow = await distill_workflow(*(build_filtered_run(n, mark=text) for n in range(2)), constants=True)
    assert distilled_workflow["input"] == {"email": "string"}


async def test_an_argument_absent_from_some_runs_is_optional():
    distilled_workflow = await distill_workflow(build_filtered_run(1, since="2027-01-02"), build_filtered_run(2))
    assert distilled_workflow["input"]["since"] == {"type": "string", "optional": True}


async def test_non_identifier_argument_names_and_keys_produce_a_valid_workflow():
    first = build_call(
        "get-rate", {"x-trace id": 1, "content-type": "Q-100", "class": "K-200"}, **{"from": "A", "omit": "B"}
    )
    distilled_workflow = await distill_workflow(
        [first, build_call("get.quote", {}, **{"the-quote": "Q-100", "in": "K-200"})]
    )
    assert list(distilled_workflow["input"]) == ["from_", "second_omit"]
    assert collect_call_steps(distilled_workflow)["get_quote"]["with"] == {
        "the-quote": '=rate["content-type"]',
        "in": '=rate["class"]',
    }


def build_search_run(n, hit_count):
    ids = [f"DOC-{n}{index}" for index in range(hit_count)]
    return [
        build_call("search_docs", [{"id": item} for item in ids], query=f"topic {n}"),
        build_call("get_doc", "…", doc_id=ids[0]),
    ]


async def test_a_single_item_list_is_indexed_after_a_length_check():
    distilled_workflow = await distill_workflow(build_search_run(1, 1))
    assert distilled_workflow["steps"]["one_match"]["check"] == "=len(docs) == 1"
    assert collect_call_steps(distilled_workflow)["get_doc"]["with"] == {"doc_id": "=docs[0].id"}


async def test_the_first_of_several_items_needs_several_runs():
    assert "doc_id" in (await distill_workflow(build_search_run(1, 3)))["input"]
    distilled_workflow = await distill_workflow(build_search_run(1, 3), build_search_run(2, 4))
    assert "one_match" not in distilled_workflow["steps"]
    assert collect_call_steps(distilled_workflow)["get_doc"]["with"] == {"doc_id": "=docs[0].id"}


async def test_ids_are_extracted_from_strings():
    def build_run(n):
        hashes = [f"{n}{index}" + "ab" * 19 for index in range(n + 1)]
        log = "".join(f"Commit: {item}\nAuthor: Jane\n\n" for item in hashes)
        commit_calls = [build_call("show_commit", f"diff {index}", revision=item) for index, item in enumerate(hashes)]
        return [
            build_call("find_branch", f"Found it, as BR-{n}7.", topic=f"t{n}"),
            build_call("list_log", log, branch=f"BR-{n}7"),
            *commit_calls,
        ]

    steps = collect_call_steps(await distill_workflow(build_run(1), build_run(2)))
    assert steps["list_log"]["with"] == {"branch": r'=extract(r"\bBR-\d+\b", branch)'}
    assert steps["show_commit"]["for"] == r'revision in findall(r"\b[0-9a-f]{40}\b", log)'


async def test_lines_are_split_into_a_list_and_a_path_is_interpolated():
    names = ["notes.txt", "plan.md", "todo"]
    read_calls = [build_call("read_file", "words", path=f"docs-7/{name}") for name in names]
    step = collect_call_steps(
        await distill_workflow([build_call("list_files", "\n".join(names), folder="docs-7"), *read_calls])
    )["read_file"]
    assert (step["for"], step["with"]) == ("file in lines(file_list)", {"path": '=f"{folder}/{file}"'})


async def test_a_string_template_requires_the_same_evidence_as_a_constant():
    def build_run(n, template="Your account is {}."):
        return [build_customer_call(n), build_call("send_note", "sent", text=template.format(f"CUS-{n}01"))]

    assert "text" in (await distill_workflow(build_run(1)))["input"]
    assert collect_call_steps(await distill_workflow(build_run(1), build_run(2)))["send_note"]["with"] == {
        "text": '=f"Your account is {customer.id}."'
    }
    assert "Jane" not in (await distill_recordings(*(build_run(n, "Tell Jane of {}.") for n in range(3)))).text


async def test_a_number_is_converted_for_a_string_parameter():
    distilled_workflow = await distill_workflow(
        [build_call("find_build", {"number": 48213}, branch="main"), build_call("get_log", "…", build="48213")]
    )
    assert collect_call_steps(distilled_workflow)["get_log"]["with"] == {"build": "=str(build.number)"}


async def test_lists_and_objects_are_built_from_bound_elements():
    orders_call = build_orders_call(1, 3)
    lines = [{"order": item["id"], "amount": item["total"]} for item in orders_call["result"]["orders"]]
    invoice = build_call(
        "create_invoice", {}, ids=build_order_ids(1, 3), lines=lines, to={"customer": "CUS-101", "note": "Hi"}
    )
    assert collect_call_steps(await distill_workflow([build_customer_call(1), orders_call, invoice]))["create_invoice"][
        "with"
    ] == {
        "ids": "=[order.id for order in orders.orders]",
        "lines": '=[{"order": order.id, "amount": order.total} for order in orders.orders]',
        "to": {"customer": "=customer.id", "note": "=note"},
    }


async def test_the_results_of_a_loop_are_gathered_for_a_later_call():
    shipped = [build_details_call(item, parcel=f"PAR-{index}9") for index, item in enumerate(build_order_ids(1, 2))]
    distilled_workflow = await distill_workflow(
        [
            build_customer_call(1),
            build_orders_call(1, 2),
            *shipped,
            build_call("book_courier", {}, parcels=["PAR-09", "PAR-19"]),
        ]
    )
    assert collect_call_steps(distilled_workflow)["book_courier"]["with"] == {
        "parcels": "=[item.parcel for item in orders]"
    }


async def test_data_keys_are_iterated_and_never_emitted():
    cards = {"card_4417": {"brand": "visa"}, "card_9920": {"brand": "visa"}}
    distilled_workflow = await distill_workflow(
        [
            build_call("get_wallet", {"cards": cards}, owner="W-1"),
            *(build_call("get_card", {}, card=item) for item in cards),
        ]
    )
    assert collect_call_steps(distilled_workflow)["get_card"]["for"] == "card in wallet.cards.keys()"


async def test_a_caller_selected_key_is_not_emitted():
    rates = build_call("get_rates", {"EUR": {"quote": "Q-771"}, "CHF": {"quote": "Q-772"}}, currency="EUR")
    assert "EUR" not in (await distill_recordings([rates, build_call("get_quote", {}, quote="Q-771")])).text


async def test_an_integer_matches_an_equal_float():
    distilled_workflow = await distill_workflow(build_report_run(1, {"total": 1299.0}, amount=1299))
    assert collect_call_steps(distilled_workflow)["get_report"]["with"] == {"amount": "=account.total"}


async def test_a_label_matches_only_at_a_word_boundary():
    def build_run(name, number):
        lookup_call = build_call("find_owner", f"{name} Novak (id own{number})", name=name)
        return [lookup_call, build_call("list_pets", ["Rex"], owner_id=f"own{number}")]

    steps = (await distill_workflow(build_run("David", 48213), build_run("Sigrid", 90177)))["steps"]
    assert steps["pets"]["with"] == {"owner_id": r'=extract(r"\bid (\w+)", owner)'}


@pytest.mark.parametrize("name", ["pwd", "auth", "apikey", "accessToken", "db_password"])
async def test_an_argument_with_a_credential_name_is_never_emitted(name):
    def build_run(n):
        lookup_call = build_call("find_vault", {"id": f"VLT-{n}123"}, room=f"R-{n}001")
        return [lookup_call, build_call("open_vault", "ok", vault_id=f"VLT-{n}123", **{name: "swordfish"})]

    distilled_workflow = await distill_workflow(*map(build_run, range(1, 4)), constants=True)
    assert distilled_workflow["input"][name] == {"type": "string", "secret": True} and "swordfish" not in str(
        distilled_workflow
    )
