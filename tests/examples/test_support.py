import asyncio
import json
import shutil

import pytest
from toolplait import Engine
from toolplait.evals.suite import load_suite

from tests.evals.fake_models import FakeModel, get_failed_scores, run_case
from tests.evals.in_process import run_cli


@pytest.fixture
async def engine(support_project):
    shutil.rmtree(support_project / ".toolplait", ignore_errors=True)
    async with Engine.from_config(support_project / "toolplait.yaml", store=None) as engine:
        yield engine


@pytest.fixture(scope="module")
def cases(support_project):
    return {entry.id: entry for entry in load_suite([support_project / "evals"]).entries}


async def call_and_unwrap(engine, name, **arguments):
    return (await engine.call(name, arguments)).unwrap()


@pytest.mark.parametrize(
    ("pattern", "min_count"), [("*[1e]", 25), pytest.param("*", 100, marks=pytest.mark.full)], ids=["sample", "whole"]
)
def test_the_demo_passes_every_case_except_those_without_a_workflow(support_project, pattern, min_count):
    report = json.loads(run_cli("bench", "-k", pattern, "--json", cwd=support_project).stdout)
    failed = [trial for trial in report["results"] if not trial["passed"]]
    assert report["modes"]["loop"]["cases"] > min_count
    assert {(trial["mode"], trial["answer"][:21]) for trial in failed} == {("workflow", "No available workflow")}
    assert report["modes"]["workflow"]["passed"] > min_count / 4
    families = {name: family["modes"] for name, family in report["families"].items()}
    assert families["joins"]["code"]["tokens"] < families["joins"]["loop"]["tokens"] / 5
    for name in ("lookups", "judgement", "recovery"):
        assert families[name]["code"]["model_seconds"] > families[name]["loop"]["model_seconds"]


def test_example_workflows_are_valid_and_pass_their_tests(support_project):
    for command in ("check", "test"):
        process = run_cli(command, cwd=support_project)
        assert process.returncode == 0, process.stdout


async def test_a_wrong_tool_a_wrong_argument_and_a_missing_write_each_fail_the_case(engine, cases):
    entry = cases["judgement/broken_1"]
    read_call = ("get_ticket", {"ticket_id": entry.case.input.split()[1]})
    order = (await call_and_unwrap(engine, read_call[0], **read_call[1]))["order_id"]

    async def collect_failed_scores(*calls):
        return get_failed_scores(
            await run_case(engine, entry, FakeModel(read_call, *calls, "I have refunded the order."))
        )

    assert await collect_failed_scores(("refund_order", {"order_id": order})) == set()
    assert await collect_failed_scores(("cancel_order", {"order_id": order})) >= {"selection", "completion"}
    assert await collect_failed_scores(("refund_order", {"order_id": "ORD-1001"})) == {"arguments", "completion"}
    assert await collect_failed_scores() >= {"selection", "completion"}


async def test_a_completion_claim_without_calls_completes_no_case(engine, cases):
    trials = [await run_case(engine, entry, FakeModel("Done.")) for entry in cases.values()]
    assert [trial.case for trial in trials if "completion" not in get_failed_scores(trial)] == []


async def test_concurrent_transfers_never_overdraw_and_preserve_the_total_balance(engine):
    async def get_balances():
        customers = await asyncio.gather(
            *(call_and_unwrap(engine, "get_customer", customer_id=f"ACC-000{n}") for n in (1, 2))
        )
        return [customer["balance_cents"] for customer in customers]

    payer, payee = await get_balances()
    transfer = {"from_id": "ACC-0001", "to_id": "ACC-0002", "amount_cents": (cents := payer // 5)}
    results = await asyncio.gather(*(engine.call("transfer_funds", transfer) for _ in range(20)))
    assert sum(result.ok for result in results) == 5
    assert await get_balances() == [payer - 5 * cents, payee + 5 * cents]


async def test_concurrent_refunds_pay_once(engine):
    order = (await call_and_unwrap(engine, "list_orders", status="delivered"))["items"][0]
    results = await asyncio.gather(*(engine.call("refund_order", {"order_id": order["id"]}) for _ in range(10)))
    history = await call_and_unwrap(engine, "get_payment_history", customer_id=order["customer_id"])
    assert sum(result.ok for result in results) == 1
    assert [payment["amount_cents"] for payment in history["payments"] if payment["kind"] == "refund"] == [
        order["total_cents"]
    ]


async def test_idempotency_key_deduplicates_a_transfer_across_engines_without_a_store(engine, support_project):
    transfer = {"from_id": "ACC-0001", "to_id": "ACC-0002", "amount_cents": 1}
    first = await engine.call("transfer_funds", transfer, key="k")
    async with Engine.from_config(support_project / "toolplait.yaml", store=None) as second_engine:
        second = await second_engine.call("transfer_funds", transfer, key="k")
    assert second.value == first.value
    assert (await call_and_unwrap(engine, "get_customer", customer_id="ACC-0001"))["balance_cents"] == first.value[
        "from_balance_cents"
    ]


async def test_pagination_returns_each_synthetic_customer_once(engine):
    pages = [await call_and_unwrap(engine, "list_customers")]
    while pages[-1]["next"]:
        pages.append(await call_and_unwrap(engine, "list_customers", cursor=pages[-1]["next"]))
    emails = [customer["email"] for page in pages for customer in page["items"]]
    assert len(set(emails)) == len(emails) == 500
    assert all(email.endswith("@example.com") for email in emails)


@pytest.mark.parametrize(
    ("name", "arguments", "deprecation"),
    [
        ("get_payment_history", {"customer_id": "Jane'; --"}, "search_customers"),
        ("list_orders", {"cursor": "2"}, "`next`"),
        ("refund_duplicate_charge", {"payment_id": "PAY-0001"}, "get_payment_history"),
        ("transfer_funds", {"from_id": "ACC-0001", "to_id": "ACC-0001", "amount_cents": 1}, "to_id"),
        ("resolve_customer_issue", {"customer": "Jane", "issue": "Charged twice"}, "email address"),
    ],
)
async def test_an_error_includes_a_hint(engine, name, arguments, deprecation):
    assert deprecation in (await engine.call(name, arguments)).error.message


def test_the_agent_command_runs_a_suite_task_with_different_values(support_project):
    process = run_cli(
        "agent", "Add up the totals of orders ORD-0001 and ORD-0002.", "--model", "scripted", cwd=support_project
    )
    assert process.returncode == 0 and "They come to $" in process.stdout
