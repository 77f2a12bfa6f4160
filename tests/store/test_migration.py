import shutil
import time

import pytest
from pydantic import SecretStr
from toolplait import Engine, tool
from toolplait.core.json_codec import compute_digest, to_json
from toolplait.core.limits import EngineLimits
from toolplait.store import schema
from toolplait.store.database import TransactionMode
from toolplait.store.replay import load_replay_state
from toolplait.store.store import RunStore

from tests.store.test_encryption import SECRET, approve_all, dump_rows
from tests.support.paths import get_shared_data_path

ARGUMENTS = {"password": SECRET}


def insert_pending_run(transaction, run_id, *, has_approval):
    transaction.execute_statement(
        "INSERT INTO runs VALUES (?, 'approval_required', 'log_in', 'tool', 'python', NULL, 'local', NULL, 'trace', ?, "
        "NULL, 'approval_required', 0, 500, NULL, ?, NULL, NULL, NULL, 0, 0, '', 0, 0)",
        *(run_id, time.time(), to_json([["password"], [SECRET]])),
    )
    transaction.execute_statement(
        "INSERT INTO calls VALUES (?, '', 'span', NULL, 'log_in', 'tool', 'write', 'approval_required', ?, 0, 0, 0, 0, "
        "NULL, NULL, NULL, NULL, NULL, NULL, 0, ?, NULL, NULL, NULL)",
        *(run_id, time.time(), to_json(ARGUMENTS)),
    )
    if has_approval:
        transaction.execute_statement(
            "INSERT INTO approvals VALUES ('a', ?, '', 'local', 'log_in', '{}', ?, 'null', ?, NULL, ?, 1, 0)",
            *(run_id, '"Allow log_in?"', time.time() + 3600, compute_digest(ARGUMENTS)),
        )


async def test_version_1_secrets_are_encrypted_and_the_run_resumes(store, monkeypatch):
    @tool(approve=True)
    def log_in(password: SecretStr) -> bool:
        return password.get_secret_value() == SECRET

    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        async with RunStore(store, EngineLimits()) as old_store:
            await old_store.database.run_operation(
                lambda t: insert_pending_run(t, "waiting", has_approval=True), TransactionMode.WRITE
            )
            await old_store.database.run_operation(
                lambda t: insert_pending_run(t, "expired", has_approval=False), TransactionMode.WRITE
            )
    async with Engine(log_in, store=store) as engine:
        rows = await dump_rows(engine)
        assert SECRET not in rows
        assert compute_digest(ARGUMENTS) not in rows
        await approve_all(engine)
        assert (await engine.resume("waiting")).value is True
        assert "approval expired" in (await engine.resume("expired")).error.message
        (call,) = await engine.store.history.list_calls("waiting")
    assert (call.arguments, call.error_details) == ({"password": "[redacted]"}, None)


@pytest.fixture
def version_1_project(tmp_path):
    directory = shutil.copytree(get_shared_data_path("store-v1"), tmp_path / "project")
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o700)
    return directory


async def test_a_released_version_1_store_behaves_as_documented(version_1_project):
    log_path = version_1_project / "writes.log"
    original_writes = log_path.read_text()
    async with Engine.from_config(version_1_project / "toolplait.yaml") as engine:
        runs = {run.id: run for run in await engine.store.history.list_runs()}
        assert runs["1a2f52684edcd856044a"].error_code == "tool_error"
        assert runs["1a2f5269f74c24e9a3c5"].kind == "program"
        replayed = await engine.call("refund_all", {"customer": "ada"}, key="finished-key")
        assert (replayed.run_id, replayed.value["balance"]) == ("1a2f5267dab4f2550921", 42)
        for run_id in ("1a2f5268bc8a8add5ffb", "1a2f52692641e407840f"):
            assert (await engine.resume(run_id)).error.code == "outcome_unknown"
            (call,) = await engine.store.recovery.list_unsettled_calls(run_id)
            await engine.store.recovery.settle_call(run_id, call.step, happened=True, result={"refund_id": "R"})
            assert (await engine.resume(run_id)).ok
        secret_run_id = "1a2f526981b821c63ba8"
        replay_state = await engine.store.history.run_query(
            lambda reader: load_replay_state(reader, runs[secret_run_id])
        )
        (secret,) = replay_state.secrets.values
        for path in version_1_project.glob("store.db*"):
            assert path.is_dir() or secret.encode() not in path.read_bytes()
        await approve_all(engine)
        assert (await engine.resume(secret_run_id)).value == "sent"
    assert log_path.read_text() == f"{original_writes}refund cleo-3\nnotify dev R-dev-1 {len(secret)}\n"
