"""`limits.history_size` bounds keyed runs and unanswered approvals too."""

from toolplait import Engine, tool
from toolplait.engine.engine import get_runtime
from toolplait.store.database import TransactionMode
from toolplait.store.prune import prune_history


async def prune_store(engine):
    """Prune, and return the size of the payloads that remain."""
    engine.store.flush_records()
    await engine.store.database.run_operation(
        lambda transaction: prune_history(transaction, get_runtime(engine).limits, True), TransactionMode.WRITE
    )
    statement = "SELECT sum(length(arguments) + coalesce(length(result), 0)) FROM calls"
    return (await engine.store.history.run_query(lambda reader: reader.fetch_one_row(statement)))[0]


async def test_compacted_key_is_not_executed_again(store):
    saved = []
    save = tool(name="save")(lambda text: saved.append(text) or text)
    async with Engine(save, store=store, limits={"history_size": "200KB"}) as engine:
        for index in range(20):
            assert (await engine.call("save", {"text": "x" * 20_000}, key=str(index))).ok
        assert await prune_store(engine) <= 200_000
        oldest, newest = [await engine.call("save", {"text": "x" * 20_000}, key=key) for key in ("0", "19")]
    assert (oldest.error.code, newest.value, len(saved)) == ("conflict", "x" * 20_000, 20)


async def test_new_key_is_rejected_once_keys_alone_exceed_the_limit(store):
    saved = []
    async with Engine(tool(name="save")(lambda: saved.append(1)), store=store, limits={"history_size": 3000}) as engine:
        for index in range(10):
            result = await engine.call("save", key=str(index))
            await prune_store(engine)
        assert "history_size" in result.error.message
        saved_count = len(saved)
        await engine.call("save", key="0")
        assert len(saved) == saved_count
        assert (await engine.call("save")).ok


async def test_pending_approvals_are_bounded_and_can_still_be_answered(store):
    save = tool(name="save", approve=True)(lambda text: None)
    async with Engine(save, store=store, limits={"history_size": "400KB"}) as engine:
        results = [await engine.call("save", {"text": str(index) * 30_000}) for index in range(10)]
        assert (results[0].error.code, results[-1].error.code) == ("approval_required", "limit_exceeded")
        assert await prune_store(engine) <= 400_000
        await engine.answer((await engine.store.approvals.pending())[0], True)
        assert (await engine.call("save", {"text": "0" * 30_000})).ok
