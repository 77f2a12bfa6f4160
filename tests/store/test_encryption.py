import asyncio
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import SecretStr
from toolplait import Caller, Context, Engine, Workflows, tool
from toolplait.core.errors import StoreError
from toolplait.core.json_codec import compute_digest
from toolplait.core.limits import EngineLimits
from toolplait.store.copy import copy_store
from toolplait.store.database import TransactionMode
from toolplait.store.encryption import KEY_VARIABLE, StoreCipher, StoreKeyError, get_key_path
from toolplait.store.payloads import ENCRYPTED_COLUMNS
from toolplait.store.store import RunStore

from tests.support.waiting import wait_until

SECRET = "correct-horse-battery"
TOKEN = "token-0123456789"
# `text` is identified as a secret only when it is passed to `log_in`, after the approval request.
WORKFLOW = """
input: {text: string}
steps:
  echoed: {call: echo, with: {text: =text}}
  confirmed: {ask: '=f"Use {echoed}?"'}
  session: {call: log_in, with: {password: =echoed}}
output: =session
"""


@pytest.fixture
def create_engine(store, tmp_path):
    passwords = []

    @tool
    def echo(text: str) -> str:
        return text

    @tool(secret="token")
    def log_in(password: SecretStr) -> dict:
        passwords.append(password.get_secret_value())
        return {"token": TOKEN}

    def build_engine(*sources, location=store, **options):
        return Engine(echo, log_in, Workflows(tmp_path / "sign_in.yaml"), *sources, store=location, **options)

    (tmp_path / "sign_in.yaml").write_text(WORKFLOW)
    build_engine.passwords = passwords
    return build_engine


async def dump_rows(engine):
    tables = ENCRYPTED_COLUMNS
    return repr(
        await engine.store.history.run_query(
            lambda reader: [reader.fetch_all_rows(f"SELECT * FROM {table}") for table in tables]
        )
    )


async def execute_statement(engine, statement):
    await engine.store.database.run_operation(
        lambda transaction: transaction.execute_statement(statement), TransactionMode.WRITE
    )


async def approve_all(engine):
    for approval in await engine.store.approvals.pending():
        await engine.answer(approval, True)


async def test_value_marked_secret_later_is_never_stored_in_plaintext(create_engine, store):
    async with create_engine() as engine:
        pending_result = await engine.call("sign_in", {"text": SECRET}, key="k")
        rows = await dump_rows(engine)
        await approve_all(engine)
        assert (await engine.resume(pending_result.run_id)).value == {"token": TOKEN}
        rows += await dump_rows(engine)
        calls = await engine.store.history.list_calls(pending_result.run_id)
        if "://" not in store:
            rows += repr([path.read_bytes() for path in Path(store).parent.glob("store.db*") if path.is_file()])
    for text in (
        SECRET,
        TOKEN,
        compute_digest(["sign_in", {"text": SECRET}]),
        compute_digest({"message": f"Use {SECRET}?"}),
    ):
        assert text not in rows
    assert (calls[0].arguments, calls[0].result) == ({"text": "[redacted]"}, {"token": "[redacted]"})
    assert create_engine.passwords == [SECRET]


async def test_a_secret_form_answer_is_encrypted(store):
    form = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}

    @tool(effect="read")
    async def measure_pin(context: Context) -> int:
        return len((await context.ask("PIN?", form=form)).unwrap()["pin"])

    async with Engine(measure_pin, store=store) as engine:
        await engine.call("measure_pin")
        (approval,) = await engine.store.approvals.pending()
        await engine.answer(approval, {"pin": SECRET})
        assert SECRET not in await dump_rows(engine)
        assert (await engine.call("measure_pin")).value == len(SECRET)
        assert SECRET not in await dump_rows(engine)


async def test_a_run_that_cannot_have_secrets_creates_no_key(tmp_path):
    @tool(approve=True)
    def refund(cents: int) -> None: ...

    async with Engine(refund, store=tmp_path / "store.db") as engine:
        await engine.call("refund", {"cents": 5}, key="k")
        assert '{"cents":5}' in await dump_rows(engine)
    assert not get_key_path(tmp_path / "store.db").exists()


async def test_concurrent_ciphers_create_one_private_key_file(tmp_path):
    path = tmp_path / "keys" / "store.key"
    texts = await asyncio.gather(*(asyncio.to_thread(StoreCipher(path).encrypt_text, "1", "run") for _ in range(8)))
    assert {StoreCipher(path).decrypt_text(text, "run") for text in texts} == {"1"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(StoreKeyError):
        StoreCipher(path).decrypt_text(texts[0], "another run")


@pytest.mark.parametrize("wrong_key", [None, "short", "0" * 64])
async def test_run_remains_resumable_after_missing_or_wrong_key(create_engine, store, monkeypatch, wrong_key):
    async with create_engine() as engine:
        pending_result = await engine.call("sign_in", {"text": SECRET}, key="k")
    key = get_key_path(store).read_text()
    get_key_path(store).unlink()
    if wrong_key:
        monkeypatch.setenv(KEY_VARIABLE, wrong_key)
    async with create_engine() as engine:
        for result in (
            await engine.resume(pending_result.run_id),
            await engine.call("sign_in", {"text": SECRET}, key="k"),
        ):
            assert result.error.code == "unavailable"
            assert KEY_VARIABLE in result.error.message
        with pytest.raises(StoreError, match=KEY_VARIABLE):
            await approve_all(engine)
        assert [run.status for run in await engine.store.history.list_runs()] == ["approval_required"]
        assert (await engine.store.history.list_calls(pending_result.run_id))[0].arguments == "[encrypted]"
    monkeypatch.setenv(KEY_VARIABLE, key)
    async with create_engine() as engine:
        await approve_all(engine)
        assert (await engine.resume(pending_result.run_id)).ok
    assert not get_key_path(store).exists()


async def test_a_run_can_be_cancelled_without_its_key(create_engine, store):
    async with create_engine() as engine:
        pending_result = await engine.call("sign_in", {"text": SECRET})
    get_key_path(store).unlink()
    async with create_engine() as engine:
        await engine.store.recovery.cancel_run(pending_result.run_id)
        assert "cancelled by a user" in (await engine.resume(pending_result.run_id)).error.message


async def test_a_moved_directory_and_a_copied_store_stay_resumable(create_engine, store, tmp_path):
    async with create_engine(location=tmp_path / "original" / "source.db") as engine:
        pending_result = await engine.call("sign_in", {"text": SECRET})
    shutil.move(tmp_path / "original", tmp_path / "moved")
    async with RunStore(store, EngineLimits()) as target:
        await copy_store(tmp_path / "moved" / "source.db", target)
    shutil.rmtree(tmp_path / "moved")
    async with create_engine() as engine:
        assert SECRET not in await dump_rows(engine)
        await approve_all(engine)
        assert (await engine.resume(pending_result.run_id)).ok
    assert create_engine.passwords == [SECRET]


async def test_secret_result_is_retained_for_original_caller_until_expiry(create_engine):
    owner = Caller("ada")
    async with create_engine() as engine:
        first = await engine.call("log_in", {"password": SECRET}, key="k", caller=owner)
        assert (await engine.call("log_in", {"password": SECRET}, key="k", caller=owner)).value == {"token": TOKEN}
        assert (await engine.resume(first.run_id, caller=owner)).value == {"token": TOKEN}
        assert (await engine.resume(first.run_id)).error.code == "conflict"
        assert (await engine.resume(first.run_id, caller=Caller("bao"))).error.code == "denied"
        await execute_statement(engine, "UPDATE retained_results SET expires = 0")
        assert "no longer retained" in (await engine.resume(first.run_id, caller=owner)).error.message
        await engine.store.apply_expiry()
        assert (
            await engine.store.history.run_query(lambda reader: reader.fetch_all_rows("SELECT * FROM retained_results"))
            == []
        )
    assert create_engine.passwords == [SECRET]


@pytest.mark.parametrize("trigger", ["runs", "run", "pending", "resume", "retry"])
async def test_expired_approval_ends_run_and_retains_key_after_write(create_engine, trigger):
    async with create_engine() as engine:
        run_id = (await engine.call("sign_in", {"text": "hello"}, key="k")).run_id
        await execute_statement(engine, "UPDATE approvals SET expires = 0")
        await {
            "runs": engine.store.history.list_runs,
            "run": lambda: engine.store.history.get_run(run_id),
            "pending": engine.store.approvals.pending,
            "resume": lambda: engine.resume(run_id),
            "retry": lambda: engine.call("sign_in", {"text": "hello"}, key="k"),
        }[trigger]()
        rows = await engine.store.history.run_query(
            lambda reader: reader.fetch_all_rows("SELECT status, secrets, key FROM runs")
        )
        assert rows == [("failed", None, "k")]
        error = (await engine.call("sign_in", {"text": "hello"}, key="k")).error
    assert error.code == "partial"
    assert "approval expired" in error.message
    assert "- echo" in error.message


async def test_an_expired_approval_releases_the_key_of_a_run_with_no_write(create_engine):
    async with create_engine(tools={"log_in": {"approve": True}}) as engine:
        first = await engine.call("log_in", {"password": SECRET}, key="k")
        await execute_statement(engine, "UPDATE approvals SET expires = 0")
        second = await engine.call("log_in", {"password": SECRET}, key="k")
        assert (second.error.code, second.run_id != first.run_id) == ("approval_required", True)
        assert (await engine.resume(first.run_id)).error.code == "denied"
        assert SECRET not in await dump_rows(engine)


async def test_an_idle_process_ends_a_run_whose_approval_expires(create_engine):
    async with create_engine(limits={"approval_expiry": "1s"}) as engine:
        await engine.call("sign_in", {"text": "hello"})
        statement = "SELECT 1 FROM runs WHERE ended IS NULL"
        await wait_until(lambda: engine.store.history.run_query(lambda reader: reader.fetch_one_row(statement) is None))


async def test_the_outcome_of_a_write_is_committed_before_the_next_call_starts(tmp_path):
    @tool
    async def write() -> None: ...

    @tool(effect="read")
    async def read_write_statuses() -> list:
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
            return [status for (status,) in connection.execute("SELECT status FROM calls WHERE tool = 'write'")]

    @tool(effect="read")
    async def write_then_read(context: Context) -> list:
        await context.call("write")
        return (await context.call("read_write_statuses")).unwrap()

    async with Engine(write, read_write_statuses, write_then_read, store=tmp_path / "store.db") as engine:
        assert (await engine.call("write_then_read")).value == ["ok"]
        await engine.call("write")
        assert (await engine.call("read_write_statuses")).value == ["ok", "ok"]
