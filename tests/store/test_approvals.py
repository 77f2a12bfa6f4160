import asyncio

import pytest
from toolplait import Caller, CodeMode, ConfigError, Context, Engine, Workflows, tool

FLOW = """
name: settle_up
input: {cents: integer}
steps:
  noted: {call: note, with: {text: before}}
  sure: {ask: '=f"Refund {cents}?"'}
  refunded: {call: refund, with: {cents: =cents}}
output: {refunded: =refunded}
"""


@pytest.fixture
def create_engine(store, tmp_path):
    executed_writes = []

    @tool(approve=True)
    def refund(cents: int) -> int:
        executed_writes.append(cents)
        return cents

    @tool(destructive=True)
    def note(text: str) -> None:
        executed_writes.append(text)

    def build_engine(*sources, **options):
        return Engine(refund, note, Workflows(tmp_path / "flow.yaml"), *sources, store=store, **options)

    (tmp_path / "flow.yaml").write_text(FLOW)
    build_engine.executed_writes = executed_writes
    return build_engine


async def answer_pending_approvals(engine, answer=True):
    for approval in await engine.store.approvals.pending():
        await engine.answer(approval, answer)


async def test_approval_is_bound_to_caller_and_arguments_and_consumed_once(create_engine):
    async with create_engine() as engine:
        first = await engine.call("refund", {"cents": 5})
        await answer_pending_approvals(engine)
        assert (await engine.call("refund", {"cents": 6})).error.code == "approval_required"
        assert (await engine.call("refund", {"cents": 5}, caller=Caller("other"))).error.code == "approval_required"
        concurrent_results = await asyncio.gather(*(engine.call("refund", {"cents": 5}) for _ in range(4)))
        assert sum(result.ok for result in concurrent_results) == 1
        assert (await engine.resume(first.run_id)).error.code == "conflict"
    assert create_engine.executed_writes == [5]


async def test_approval_expires(create_engine, clock):
    async with create_engine(limits={"approval_expiry": "1h"}) as engine:
        await engine.call("refund", {"cents": 5})
        await engine.call("refund", {"cents": 6})
        answered, unanswered = await engine.store.approvals.pending()
        await engine.answer(answered, True)
        clock.advance(3601)
        assert (await engine.call("refund", {"cents": 5})).error.code == "approval_required"
        with pytest.raises(ConfigError, match="expired"):
            await engine.answer(unanswered, True)
    assert create_engine.executed_writes == []


async def test_suspended_workflow_survives_engine_restart_without_repeating_calls(create_engine, tmp_path):
    async with create_engine() as engine:
        result = await engine.call("settle_up", {"cents": 5})
    (tmp_path / "flow.yaml").write_text(FLOW.replace("=cents}", "999}"))
    approval_messages = []
    while not result.ok:
        assert result.error.code == "approval_required"
        async with create_engine() as engine:
            assert (await engine.store.history.get_run(result.run_id)).status == "approval_required"
            approval_messages += [approval.message for approval in await engine.store.approvals.pending()]
            await answer_pending_approvals(engine)
            result = await engine.resume(result.run_id)
    assert approval_messages == ["Refund 5?", "Allow refund?"]
    assert (result.value, create_engine.executed_writes) == ({"refunded": 5}, ["before", 5])


async def test_workflow_approval_cannot_be_consumed_by_another_run(create_engine):
    async with create_engine(approve=lambda approval: approval.tool == "ask" or None) as engine:
        await engine.call("settle_up", {"cents": 5})
        await answer_pending_approvals(engine)
        assert (await engine.call("refund", {"cents": 5})).error.code == "approval_required"
    assert create_engine.executed_writes == ["before"]


async def test_workflow_inside_program_can_be_resumed(create_engine):
    async with create_engine(CodeMode()) as engine:
        pending_result = await engine.call("run_code", {"code": "await settle_up(cents=5)"})
        assert pending_result.error.code == "approval_required"
    async with create_engine(approve=lambda _: True) as engine:
        report = await engine.resume(pending_result.run_id)
        assert (await engine.store.history.get_run(pending_result.run_id)).ended
    assert 'settle_up {"cents":5}: ok' in report.error.message
    assert create_engine.executed_writes == ["before", 5]


async def test_answer_from_another_engine_unblocks_pending_run(create_engine):
    async def wait_for_answer(approval):
        async with create_engine() as second_engine:
            await second_engine.answer(approval, True)
        await engine.store.approvals.wait_for_answer(approval.id)

    async with create_engine(approve=wait_for_answer) as engine:
        assert (await engine.call("refund", {"cents": 5})).value == 5


@pytest.mark.parametrize("answer", ["no", 1, {"cents": 5}])
async def test_truthy_non_boolean_answer_does_not_approve(create_engine, answer):
    async with create_engine(approve=lambda _: answer) as engine:
        assert (await engine.call("refund", {"cents": 5})).error.code == "invalid_arguments"
    assert create_engine.executed_writes == []


async def test_indirect_destructive_call_requests_approval_once_per_run(create_engine):
    requested_tools = []
    code = "await note(text='a')\nawait call_tool('note', {'text': 'b'})"
    async with create_engine(
        CodeMode(), approve=lambda approval: requested_tools.append(approval.tool) or True
    ) as engine:
        assert (await engine.call("note", {"text": "seen"}, guard_indirect=True)).ok
        assert (await engine.call("run_code", {"code": code})).ok
        assert requested_tools == []
        assert (await engine.call("run_code", {"code": code}, guard_indirect=True)).ok
        assert (await engine.call("call_tool", {"name": "note", "arguments": {"text": "c"}}, guard_indirect=True)).ok
    assert requested_tools == ["note", "note"]


async def test_pending_run_redacts_secrets_and_deletes_them_on_cancel(create_engine, store):
    async with create_engine(tools={"note": {"secret": "text"}}) as engine:
        pending_result = await engine.call("settle_up", {"cents": 5})
        assert "before" not in pending_result.error.message
        assert "before" not in repr(await engine.store.history.list_calls(pending_result.run_id))
        await engine.store.recovery.cancel_run(pending_result.run_id)
        assert await engine.store.approvals.pending() == []
        rows = await engine.store.history.run_query(lambda reader: reader.fetch_all_rows("SELECT * FROM calls, runs"))
    assert "before" not in repr(rows)


async def test_elicitation_answer_applies_only_to_requesting_call(store):
    @tool
    async def delete(path: str, context: Context) -> str:
        (await context.ask("Are you sure?")).unwrap()
        return path

    async with Engine(delete, store=store) as engine:
        await engine.call("delete", {"path": "scratch"})
        await answer_pending_approvals(engine)
        assert (await engine.call("delete", {"path": "ledger"})).error.code == "approval_required"
        assert (await engine.call("delete", {"path": "scratch"})).ok


async def test_consumed_approval_is_not_stored_for_unrecorded_run(create_engine):
    async with create_engine(approve=lambda _: True) as engine:
        assert (await engine.call("refund", {"cents": 5}, record=False)).ok
        assert (
            await engine.store.history.run_query(lambda reader: reader.fetch_all_rows("SELECT * FROM approvals")) == []
        )


async def test_cancelling_pending_run_lists_writes_or_releases_key(create_engine):
    async with create_engine() as engine:
        result_with_write = await engine.call("settle_up", {"cents": 5}, key="wrote")
        result_without_write = await engine.call("refund", {"cents": 5}, key="idle")
        for pending_result in (result_with_write, result_without_write):
            await engine.store.recovery.cancel_run(pending_result.run_id)
        retry_result = await engine.call("settle_up", {"cents": 5}, key="wrote")
        assert retry_result.error.code == "partial"
        assert '- note {"text":"before"}' in retry_result.error.message
        assert (await engine.resume(result_without_write.run_id)).error.code == "denied"
        assert (await engine.call("refund", {"cents": 5}, key="idle", approve=lambda _: True)).ok


async def test_immediately_cancelled_resume_releases_run(create_engine):
    async with create_engine() as engine:
        pending_result = await engine.call("refund", {"cents": 5})
        resume_task = asyncio.create_task(engine.resume(pending_result.run_id))
        await asyncio.sleep(0)
        resume_task.cancel()
        await asyncio.wait([resume_task])
        assert (await engine.resume(pending_result.run_id, approve=lambda _: True)).ok


async def test_workflow_denied_while_pending_remains_resumable(create_engine):
    async with create_engine() as engine:
        pending_result = await engine.call("settle_up", {"cents": 5})
    async with create_engine(tools={"settle_up": {"deny": True}}, approve=lambda _: True) as engine:
        assert "is denied" in (await engine.resume(pending_result.run_id)).error.message
    async with create_engine(approve=lambda _: True) as engine:
        assert (await engine.resume(pending_result.run_id)).ok
    assert create_engine.executed_writes == ["before", 5]


async def test_misnamed_non_secret_argument_is_not_redacted_in_later_approval():
    approval_arguments = []

    @tool(approve=True, secret=["pin", "receipt"])
    async def transfer(to: str, pin: str) -> dict:
        return {"receipt": "R-1"}

    @tool
    async def try_twice(context: Context) -> None:
        for name in ("recipient", "to"):
            await context.call("transfer", {name: "ACC-77", "pin": "4821"})

    async with Engine(
        transfer, try_twice, approve=lambda approval: approval_arguments.append(approval.arguments) or True
    ) as engine:
        assert (await engine.call("try_twice")).ok
    assert approval_arguments == [{"to": "ACC-77", "pin": "[redacted]"}]
