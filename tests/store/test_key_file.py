"""Detection of a store key file that is deleted or replaced."""

import pytest
from pydantic import SecretStr
from toolplait import Engine, tool
from toolplait.core.limits import EngineLimits
from toolplait.engine.health_checks import check_store
from toolplait.store.encryption import get_key_path
from toolplait.store.health import StoreProbe
from toolplait.store.store import RunStore

ARGUMENTS = {"password": "correct-horse-battery"}


@tool
def log_in(password: SecretStr) -> None: ...


@pytest.fixture(params=["delete", "replace"])
def invalidate_key(request, store):
    """Return a function that deletes or replaces the key file, and returns the original key."""

    def invalidate_key_file():
        path = get_key_path(store)
        key = path.read_text()
        if request.param == "delete":
            path.unlink()
        else:
            path.write_text("0" * 64)
        return key

    return invalidate_key_file


async def test_new_encrypted_runs_are_rejected_until_the_key_is_restored(store, invalidate_key):
    @tool
    def save_record() -> None: ...

    async with Engine(log_in, save_record, store=store) as engine:
        probe = StoreProbe(engine.store.database)
        assert (await engine.call("log_in", ARGUMENTS)).ok
        key = invalidate_key()
        assert "deleted or replaced" in await probe.find_problem()
        for idempotency_key in (None, "k"):
            error = (await engine.call("log_in", ARGUMENTS, key=idempotency_key)).error
            assert (error.code, "deleted or replaced" in error.message) == ("unavailable", True)
        assert (await engine.call("save_record")).ok
        get_key_path(store).write_text(key)
        assert await probe.find_problem() is None
        assert (await engine.call("log_in", ARGUMENTS, key="k")).ok


async def test_write_in_flight_records_its_outcome(store, invalidate_key):
    @tool
    def invalidate_during_write(password: SecretStr) -> None:
        invalidate_key()

    async with Engine(invalidate_during_write, store=store) as engine:
        result = await engine.call("invalidate_during_write", ARGUMENTS)
        assert (await engine.store.history.get_run(result.run_id)).status == "ok"


async def test_doctor_reports_a_run_that_cannot_be_decrypted(store, invalidate_key):
    async with Engine(log_in, store=store, tools={"log_in": {"approve": True}}) as engine:
        run_id = (await engine.call("log_in", ARGUMENTS)).run_id
    assert (await check_store(RunStore(store, EngineLimits()))).ok
    invalidate_key()
    finding = await check_store(RunStore(store, EngineLimits()))
    assert (finding.ok, f"toolplait cancel {run_id}" in finding.detail) == (False, True)
    async with Engine(store=store) as engine:
        await engine.store.recovery.cancel_run(run_id)
    assert (await check_store(RunStore(store, EngineLimits()))).ok


async def test_doctor_reports_a_missing_key_that_an_ended_run_needs(store):
    async with Engine(log_in, store=store) as engine:
        await engine.call("log_in", ARGUMENTS, key="k")
    get_key_path(store).unlink()
    assert not (await check_store(RunStore(store, EngineLimits()))).ok
    assert not get_key_path(store).exists()
