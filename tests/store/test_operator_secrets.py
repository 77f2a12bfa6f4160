"""Secrets in values that an operator supplies: settled results and form answers."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr
from toolplait import Engine, Workflows, tool
from toolplait.core.limits import EngineLimits
from toolplait.store.store import RunStore

from tests.store.test_encryption import SECRET, dump_rows


class Session(BaseModel):
    token: SecretStr


@tool
def create_token() -> SecretStr:
    raise TimeoutError


@tool
def create_tokens() -> list[SecretStr]:
    raise TimeoutError


@tool
def create_session() -> Session:
    raise TimeoutError


@tool(secret="token")
def create_record() -> dict:
    raise TimeoutError


@tool
def get_length(text: str) -> int:
    return len(text)


SETTLED_RESULTS = pytest.mark.parametrize(
    ("source", "value", "expression"),
    [
        (create_token, SECRET, "=first"),
        (create_tokens, [SECRET], "=first[0]"),
        (create_session, {"token": SECRET}, "=first.token"),
        (create_record, {"token": SECRET}, "=first.token"),
    ],
)


def create_workflow(directory, first_step, expression):
    steps = {"first": first_step, "length": {"call": "get_length", "with": {"text": expression}}}
    (directory / "flow.json").write_text(json.dumps({"steps": steps, "output": "=length"}))
    return Workflows(directory / "flow.json")


async def settle_without_catalog(location, run_id, step, value):
    async with RunStore(location, EngineLimits()) as store:
        await store.recovery.settle_call(run_id, step, happened=True, result=value)


async def assert_no_plaintext(engine, location, run_id):
    assert SECRET not in repr(await engine.store.history.list_calls(run_id))
    assert SECRET not in await dump_rows(engine)
    if "://" not in location:
        # Opening the main file would release this process's SQLite locks. Recent pages are in the WAL.
        assert SECRET.encode() not in Path(f"{location}-wal").read_bytes()


@SETTLED_RESULTS
async def test_secret_in_settled_step_is_never_stored_in_plaintext(store, tmp_path, source, value, expression):
    workflow = create_workflow(tmp_path, {"call": source.name}, expression)
    async with Engine(source, get_length, workflow, store=store) as engine:
        run_id = (await engine.call("flow")).run_id
        await settle_without_catalog(store, run_id, "/first", value)
        await assert_no_plaintext(engine, store, run_id)
        assert (await engine.resume(run_id)).value == len(SECRET)
        await assert_no_plaintext(engine, store, run_id)


@SETTLED_RESULTS
async def test_secret_in_settled_root_call_is_retained_for_its_caller(store, source, value, expression):
    async with Engine(source, store=store) as engine:
        run_id = (await engine.call(source.name, key="k")).run_id
        await settle_without_catalog(store, run_id, "", value)
        for _ in range(2):
            assert (await engine.call(source.name, key="k")).value == value
            await assert_no_plaintext(engine, store, run_id)


@pytest.mark.parametrize("cancel_first", [False, True])
async def test_cancelled_run_does_not_store_settled_secret(store, tmp_path, cancel_first):
    workflow = create_workflow(tmp_path, {"call": "create_token"}, "=first")
    async with Engine(create_token, get_length, workflow, store=store) as engine:
        run_id = (await engine.call("flow")).run_id
        if cancel_first:
            await engine.store.recovery.cancel_run(run_id)
        await settle_without_catalog(store, run_id, "/first", SECRET)
        if not cancel_first:
            await engine.store.recovery.cancel_run(run_id)
        await assert_no_plaintext(engine, store, run_id)


async def test_secret_form_answer_in_workflow_is_never_stored_in_plaintext(store, tmp_path):
    form = {"pin": {"type": "string", "writeOnly": True}}
    workflow = create_workflow(tmp_path, {"ask": "PIN?", "form": form}, "=first.pin")
    async with Engine(get_length, workflow, store=store) as engine:
        run_id = (await engine.call("flow")).run_id
        (approval,) = await engine.store.approvals.pending()
        await engine.answer(approval, {"pin": SECRET})
        await assert_no_plaintext(engine, store, run_id)
        assert (await engine.resume(run_id)).value == len(SECRET)
        await assert_no_plaintext(engine, store, run_id)
