import asyncio
import json
import subprocess

import anyio
import pytest
from toolplait import Caller, Context, Engine, ToolError, tool
from toolplait.core.json_codec import compute_digest

from tests.support.cli import TOOLPLAIT


def build_charge_tool(**settings):
    charges = []

    @tool(**settings)
    async def charge(cents: int, note: str = "") -> dict:
        charges.append(cents)
        await anyio.sleep(0.01)
        if cents == 13:
            raise ToolError("The card was declined.")
        return {"receipt": f"receipt-{len(charges)}"}

    return charge, charges


async def test_concurrent_calls_with_same_key_execute_once_and_return_same_result(store):
    charge, charges = build_charge_tool()
    for location in (store, None):
        charges.clear()
        async with Engine(charge, store=location) as engine:
            results = await asyncio.gather(*(engine.call("charge", {"cents": 5}, key="k") for _ in range(8)))
        assert charges == [5]
        assert {(result.text, result.run_id) for result in results} == {(results[0].text, results[0].run_id)}


def test_concurrent_processes_with_same_key_execute_once_and_return_same_result(tmp_path, store):
    (tmp_path / "toolplait.yaml").write_text(f"python: [pay.py]\nstore: {store}\n")
    (tmp_path / "pay.py").write_text(
        "import os, time\nfrom toolplait import tool\n\n@tool\ndef pay(cents: int) -> int:\n"
        "    with open('paid', 'a') as file:\n        file.write('x')\n    time.sleep(0.5)\n    return os.getpid()\n"
    )
    command = [TOOLPLAIT, "call", "pay", "cents=5", "--key", "order-1", "--json"]
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(5)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert (tmp_path / "paid").read_text() == "x"
    assert results[0]["ok"]
    assert results == [results[0]] * 5


async def test_a_key_is_bound_to_its_call_and_its_caller(store):
    charge, charges = build_charge_tool()
    async with Engine(charge, store=store) as engine:
        first = await engine.call("charge", {"cents": 5, "note": "a"}, key="k")
    async with Engine(charge, store=store) as engine:
        assert (await engine.call("charge", {"note": "a", "cents": 5}, key="k")).value == first.value
        assert (await engine.call("charge", {"cents": 6}, key="k")).error.code == "conflict"
        assert (await engine.call("charge", {"cents": 7}, key="k", caller=Caller("other"))).ok
        restricted_result = await engine.call("charge", {"cents": 5, "note": "a"}, key="k", caller=Caller(tools=()))
    assert restricted_result.error.code == "denied"
    assert charges == [5, 7]


async def test_failure_retains_key_only_if_write_was_sent(store):
    charge, charges = build_charge_tool(approve=True)
    async with Engine(charge, store=store) as engine:
        assert (await engine.call("charge", {"cents": "x"}, key="k")).error.code == "invalid_arguments"
        assert (await engine.call("charge", {"cents": 13}, key="k", approve=lambda _: False)).error.code == "denied"
        for _ in range(2):
            declined = await engine.call("charge", {"cents": 13}, key="k", approve=lambda _: True)
            assert declined.error.message == "The card was declined."
    assert charges == [13]


async def test_a_retry_with_the_key_of_an_unknown_write_does_not_repeat_it(store):
    charge, charges = build_charge_tool(timeout="1ms")
    async with Engine(charge, store=store) as engine:
        for _ in range(2):
            result = await engine.call("charge", {"cents": 5}, key="k")
            assert result.error.code == "outcome_unknown"
        await engine.store.recovery.settle_call(result.run_id, "", happened=True, result={"receipt": "found"})
        assert (await engine.call("charge", {"cents": 5}, key="k")).value == {"receipt": "found"}
    assert charges == [5]


async def test_key_is_released_when_write_is_settled_as_not_applied(store):
    charge, charges = build_charge_tool(timeout="1ms")
    async with Engine(charge, store=store) as engine:
        result = await engine.call("charge", {"cents": 5}, key="k")
        await engine.store.recovery.settle_call(result.run_id, "", happened=False)
    async with Engine(charge, store=store, tools={"charge": {"timeout": "1m"}}) as engine:
        assert (await engine.call("charge", {"cents": 5}, key="k")).ok
    assert charges == [5, 5]


async def test_a_retry_with_the_key_returns_a_secret_result(store):
    charge, charges = build_charge_tool(secret="receipt")
    async with Engine(charge, store=store) as engine:
        assert (await engine.call("charge", {"cents": 5}, key="k")).value == {"receipt": "receipt-1"}
        retry_result = await engine.call("charge", {"cents": 5}, key="k")
    assert retry_result.value == {"receipt": "receipt-1"}
    assert charges == [5]


async def test_key_distinguishes_secrets_without_storing_fast_hash(store):
    charge, charges = build_charge_tool(secret="note")
    arguments = {"cents": 5, "note": "hunter2"}
    async with Engine(charge, store=store) as engine:
        assert all([(await engine.call("charge", arguments, key=key)).ok for key in ("k", "k", "other")])
        assert (await engine.call("charge", arguments | {"note": "hunter3"}, key="k")).error.code == "conflict"
        stored_digests = await engine.store.history.run_query(
            lambda reader: reader.fetch_all_rows("SELECT digest FROM runs")
        )
    assert charges == [5, 5]
    assert len({*stored_digests, (compute_digest(["charge", arguments]),)}) == 3


async def test_key_stores_no_fast_hash_of_argument_marked_secret_later(store):
    charge, charges = build_charge_tool(secret="note")

    @tool
    async def relay(text: str, context: Context) -> dict:
        return (await context.call("charge", {"cents": 5, "note": text})).unwrap()

    async with Engine(charge, relay, store=store) as engine:
        assert all([(await engine.call("relay", {"text": "hunter2"}, key="k")).ok for _ in range(2)])
        assert (await engine.call("relay", {"text": "hunter3"}, key="k")).error.code == "conflict"
        ((stored_digest,),) = await engine.store.history.run_query(
            lambda reader: reader.fetch_all_rows("SELECT digest FROM runs")
        )
    assert charges == [5]
    assert stored_digest != compute_digest(["relay", {"text": "hunter2"}])


@pytest.mark.parametrize("key", ["", "x" * 256, "a\0b", 7])
async def test_invalid_key_rejects_call(store, key):
    charge, charges = build_charge_tool()
    async with Engine(charge, store=store) as engine:
        assert (await engine.call("charge", {"cents": 5}, key=key)).error.code == "invalid_arguments"
    assert charges == []


@pytest.mark.parametrize(
    ("effect", "failure"),
    [("write", ToolError("It is down.", code="unavailable", sent=False)), ("idempotent", ConnectionError())],
)
async def test_keyed_retry_after_transient_failure_executes_again(store, effect, failure):
    failures = [failure]

    @tool(effect=effect, retry=0)
    async def save() -> str:
        if failures:
            raise failures.pop()
        return "saved"

    async with Engine(save, store=store) as engine:
        assert (await engine.call("save", key="k")).error.code == "unavailable"
        assert (await engine.call("save", key="k")).value == "saved"


@pytest.mark.parametrize(
    ("effect", "code", "attempt_count"), [("write", "outcome_unknown", 1), ("idempotent", None, 2)]
)
@pytest.mark.parametrize("call", [("save", {}), ("call_tool", {"name": "save"})])
async def test_retry_after_cancellation_repeats_only_idempotent_calls(store, call, effect, code, attempt_count):
    started, attempts = anyio.Event(), []

    @tool(effect=effect, timeout="200ms")
    async def save() -> None:
        attempts.append(1)
        if not started.is_set():
            started.set()
            await anyio.sleep_forever()

    async with Engine(save, store=store) as engine:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: engine.call(*call, key="k"))
            await started.wait()
            tasks.cancel_scope.cancel()
        retry_result = await engine.call(*call, key="k")
    assert (retry_result.error and retry_result.error.code, len(attempts)) == (code, attempt_count)


async def test_key_that_would_be_ignored_raises_type_error():
    charge, charges = build_charge_tool()
    async with Engine(charge) as engine:
        with pytest.raises(TypeError, match='no option "idempotency_key"'):
            await engine.call("charge", {"cents": 5}, idempotency_key="k")
        with pytest.raises(TypeError, match="record=False"):
            await engine.call("charge", {"cents": 5}, key="k", record=False)
    assert charges == []
