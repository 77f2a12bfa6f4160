import gc
import json
import weakref

import pytest
from pydantic import BaseModel, SecretStr
from toolplait import ConfigError, Context, Engine, tool
from toolplait.engine.engine import get_runtime
from toolplait.store.database import TransactionMode
from toolplait.store.prune import prune_history


@tool(effect="read")
def look(size: int = 1) -> str:
    return "x" * size


@tool(approve=True)
def guarded() -> None: ...


async def prune_and_list_run_ids(engine):
    engine.store.flush_records()
    await engine.store.database.run_operation(
        lambda transaction: prune_history(transaction, get_runtime(engine).limits, True), TransactionMode.WRITE
    )
    return [run.id for run in await engine.store.history.list_runs(100)]


async def test_only_finished_runs_are_pruned_by_age(store, clock):
    async with Engine(look, guarded, store=store, limits={"history_age": "1h"}) as engine:
        old_result, pending_result = await engine.call("look"), await engine.call("guarded")
        clock.advance(3601)
        new_result = await engine.call("look")
        assert await prune_and_list_run_ids(engine) == [new_result.run_id, pending_result.run_id]
        assert await engine.store.history.list_calls(old_result.run_id) == []


async def test_the_oldest_runs_are_pruned_by_size_but_not_a_recent_key(store):
    async with Engine(look, store=store, limits={"history_size": "350KB"}) as engine:
        keyed_result = await engine.call("look", key="k")
        results = [await engine.call("look", {"size": 100_000}) for _ in range(8)]
        assert await prune_and_list_run_ids(engine) == [result.run_id for result in [*results[:-4:-1], keyed_result]]


async def test_every_read_of_a_long_run_is_recorded(store):
    @tool(effect="read")
    async def step(n: int) -> int:
        return n

    @tool(effect="read")
    async def many(context: Context) -> None:
        for n in range(3000):
            await context.call("step", {"n": n})

    async with Engine(step, many, store=store) as engine:
        result = await engine.call("many")
    async with Engine(store=store) as engine:
        calls = await engine.store.history.list_calls(result.run_id)
        (caller,) = await engine.store.history.list_callers("step")
    assert sorted(call.result for call in calls if call.step) == list(range(3000))
    assert (caller["through"], caller["calls"]) == ("many", 3000)


async def test_schema_marked_secret_is_redacted_in_nested_calls(store):
    class Login(BaseModel):
        password: SecretStr | None = None

    @tool
    def say(text: str) -> str:
        return text

    @tool
    async def log_in(login: Login, context: Context) -> str:
        return (await context.call("say", {"text": f"using {login.password.get_secret_value()}"})).value

    async with Engine(log_in, say, store=store) as engine:
        result = await engine.call("log_in", {"login": {"password": "hunter2"}})
        calls = await engine.store.history.list_calls(result.run_id)
    assert result.value == "using hunter2"
    assert [call.result for call in calls] == ["using [redacted]"] * 2
    assert calls[0].arguments == {"login": {"password": "[redacted]"}}


@pytest.mark.parametrize(
    ("name", "arguments", "error_code"),
    [
        ("a\0\ud800", {}, "unknown_tool"),
        ("look", {"size": object()}, "invalid_arguments"),
        ("look", {"\0": 1}, "invalid_arguments"),
    ],
)
async def test_unserializable_call_does_not_block_recording(store, name, arguments, error_code):
    async with Engine(look, store=store) as engine:
        assert (await engine.call(name, arguments)).error.code == error_code
        await engine.call("look")
        assert [run.status for run in await engine.store.history.list_runs()] == ["ok", "failed"]


async def test_engines_that_share_a_store_share_its_rate_limits(store):
    settings = {"look": {"rate": "2/h"}}
    async with (
        Engine(look, store=store, tools=settings) as first_engine,
        Engine(look, store=store, tools=settings) as second_engine,
    ):
        assert [
            (await engine.call("look")).ok for engine in (first_engine, second_engine, first_engine, second_engine)
        ] == [True, True, False, False]


class Account(BaseModel):
    pin: str


type Token = SecretStr


@tool(secret="pin")
def open_account(account: Account) -> None:
    raise ValueError(f"{account.pin} is wrong")


@tool(secret="token", fail_if="=result.expired")
def renew() -> dict:
    return {"expired": True, "token": "hunter2"}


@tool
def deploy(variables: dict[str, SecretStr] | None = None, old: Token | None = None, new: Token | None = None): ...


@pytest.mark.parametrize(
    "call",
    [
        ("open_account", {"account": Account(pin="hunter2")}),
        ("renew", {}),
        ("deploy", {"variables": {"KEY": "hunter2"}}),
        ("deploy", {"new": "hunter2"}),
        ("deploy", {"nwe": "hunter2"}),
        ("deploy", '{"new": "hunter2"'),
        ("delpoy", {"new": "hunter2"}),
    ],
)
async def test_secret_is_neither_stored_nor_logged(store, caplog, call):
    async with Engine(open_account, renew, deploy, store=store) as engine:
        await engine.call(*call)
        stored_rows = repr(
            await engine.store.history.run_query(lambda reader: reader.fetch_all_rows("SELECT * FROM calls, runs"))
        )
    assert "[redacted]" in stored_rows
    assert "hunter2" not in stored_rows + caplog.text


@pytest.mark.parametrize("password", ["hun/ter2", "hun@ter2"])
def test_malformed_store_url_error_omits_password(password):
    with pytest.raises(ConfigError, match="%40") as error_info:
        Engine(store=f"postgresql://me:{password}@db.example.com/toolplait")
    assert "ter2" not in str(error_info.value)


async def test_ended_run_frees_arguments_without_garbage_collection(store):
    context_refs = []

    @tool
    async def note(context: Context) -> None:
        context_refs.append(weakref.ref(context))

    gc.disable()
    try:
        async with Engine(note, store=store) as engine:
            await engine.call("note", key="k")
        assert context_refs[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("recorded", [True, False])
async def test_context_of_ended_run_rejects_writes(store, recorded):
    contexts = []

    @tool
    async def keep(context: Context) -> None:
        contexts.append(context)

    async with Engine(keep, store=store if recorded else None) as engine:
        await engine.call("keep")
        late_result = await contexts[0].call("keep")
    assert "has ended" in late_result.error.message
    assert len(contexts) == 1


@pytest.mark.parametrize("secret", ["pä/ss=w'ord", 'two\n"lines"😀', "\\" * 40 + "x"])
@pytest.mark.parametrize(
    "quote", [str, repr, ascii, json.dumps, lambda text: json.dumps(text).replace("=", r"\u003D").replace("/", r"\/")]
)
async def test_escaped_secret_in_result_is_redacted(store, secret, quote):
    @tool(secret="password")
    def log_in(password: str) -> str:
        return f"<{quote(password)}>"

    async with Engine(log_in, store=store) as engine:
        (call,) = await engine.store.history.list_calls((await engine.call("log_in", {"password": secret})).run_id)
    assert call.result.strip("<>'\"") == "[redacted]"
