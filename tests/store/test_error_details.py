"""Structured failure fields: propagation, storage, and the migration from schema version 1."""

import pytest
from pydantic import SecretStr
from toolplait import Context, Engine, ToolError, Workflows, tool
from toolplait.core.errors import ErrorDetails
from toolplait.core.json_codec import to_json
from toolplait.core.limits import EngineLimits
from toolplait.store import schema
from toolplait.store import sqlite as sqlite_dialect
from toolplait.store.database import TransactionMode
from toolplait.store.encryption import is_encrypted
from toolplait.store.store import RunStore

from tests.store.test_encryption import SECRET, dump_rows
from tests.store.test_migration import insert_pending_run

WORKFLOW = """\
name: checkout
description: Saves a record, then fails.
steps:
  save: {call: save_record}
  charge: {call: reject_request, after: save}
"""


@tool
def save_record(password: SecretStr | None = None) -> bool:
    return True


@tool
def reject_request() -> None:
    raise ToolError("Rejected.", details=ErrorDetails(http_status=405))


@tool
async def save_then_fail(context: Context) -> None:
    await context.call("save_record", {"password": SECRET})
    (await context.call("reject_request")).unwrap()


@tool
async def wrap_failure(context: Context) -> None:
    await context.call("save_record")
    result = await context.call("save_then_fail")
    raise ToolError(f"Wrapped: {result.error.message} Contact support.")


async def test_details_survive_unwrap_and_replay_without_secrets(store):
    async with Engine(save_record, reject_request, save_then_fail, store=store) as engine:
        result = await engine.call("save_then_fail", key="once")
        replayed = await engine.call("save_then_fail", key="once")
        assert SECRET not in await dump_rows(engine)
    details = result.error.details
    assert (result.error.code, details.cause_code, details.http_status) == ("partial", "tool_error", 405)
    assert result.error.message.endswith(details.write_summary)
    assert (replayed.run_id, replayed.error) == (result.run_id, result.error)


async def test_details_are_encrypted_until_the_run_ends_and_then_redacted(store):
    @tool
    def reject_text(text: str) -> None:
        raise ToolError("Rejected.", details=ErrorDetails(failed_step=text))

    async def read_details():
        statement = "SELECT error_details FROM calls WHERE tool = 'reject_text'"
        return (await engine.store.history.run_query(lambda reader: reader.fetch_one_row(statement)))[0]

    @tool
    async def reveal_secret_late(context: Context) -> bool:
        await context.call("reject_text", {"text": SECRET})
        was_encrypted = is_encrypted(await read_details())
        await context.call("save_record", {"password": SECRET})
        return was_encrypted

    async with Engine(save_record, reject_text, reveal_secret_late, store=store) as engine:
        assert (await engine.call("reveal_secret_late")).value is True
        assert await read_details() == '{"failed_step":"[redacted]"}'


async def test_a_quoted_write_summary_is_replaced_by_the_outer_one():
    async with Engine(save_record, reject_request, save_then_fail, wrap_failure) as engine:
        error = (await engine.call("wrap_failure")).error
    assert error.message.count("- save_record") == 2
    assert error.message.removesuffix(error.details.write_summary).endswith("Rejected. Contact support.")


async def test_a_workflow_stores_its_failed_step(store, tmp_path):
    path = tmp_path / "checkout.yaml"
    path.write_text(WORKFLOW)
    async with Engine(save_record, reject_request, Workflows(path), store=store) as engine:
        result = await engine.call("checkout")
        root, *_ = await engine.store.history.list_calls(result.run_id)
    assert (result.error.details.failed_step, result.error.details.cause_code) == ("charge", "tool_error")
    assert ErrorDetails.from_json(root.error_details) == result.error.details


async def test_version_1_messages_are_parsed_by_the_migration(store, monkeypatch):
    summary = "\nThese writes were made and still stand, so do not simply run it again:\n- save_record {}"
    message = f'checkout failed part of the way through (timeout): Step "charge[2]" (a.yaml:5) failed: Slow.{summary}'

    def insert_failed_call(transaction):
        insert_pending_run(transaction, "old", has_approval=True)
        transaction.execute_statement(
            "UPDATE calls SET kind = 'workflow', status = 'partial', error = ?", to_json(message)
        )

    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        async with RunStore(store, EngineLimits()) as old_store:
            await old_store.database.run_operation(insert_failed_call, TransactionMode.WRITE)
    async with Engine(store=store) as engine:
        (call,) = await engine.store.history.list_calls("old")
        # The run is unfinished and has a secret, so the new column is encrypted too.
        assert "charge[2]" not in await dump_rows(engine)
    assert call.error_details == {"failed_step": "charge[2]", "cause_code": "timeout", "write_summary": summary}


@pytest.mark.parametrize("has_wal_reset_bug", [False, True])
async def test_the_migration_leaves_no_plain_text_in_sqlite_files(tmp_path, monkeypatch, has_wal_reset_bug):
    monkeypatch.setattr(sqlite_dialect, "has_wal_reset_bug", lambda: has_wal_reset_bug)
    path = tmp_path / "store.db"
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        async with RunStore(path, EngineLimits()) as old_store:
            await old_store.database.run_operation(
                lambda transaction: insert_pending_run(transaction, "old", has_approval=True), TransactionMode.WRITE
            )
    assert SECRET.encode() in path.read_bytes()
    async with RunStore(path, EngineLimits()):
        for file in (path, tmp_path / "store.db-wal"):
            assert SECRET.encode() not in file.read_bytes()
