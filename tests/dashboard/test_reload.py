"""The dashboard resumes runs and tries tools with the project's current files."""

import pytest


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def require_approval_in_config(directory):
    edit_file(directory / "toolplait.yaml", "tools:\n", "tools:\n  pay: {approve: true}\n")


def require_approval_in_python(directory):
    edit_file(directory / "tools.py", '@tool(secret="card")', '@tool(secret="card", approve=True)')


parametrize_edits = pytest.mark.parametrize(
    "require_approval", [require_approval_in_config, require_approval_in_python]
)


@parametrize_edits
async def test_a_resumed_run_asks_for_a_newly_required_approval(dashboard_harness, require_approval):
    run_id = (await dashboard_harness.engine.call("refund")).run_id
    require_approval(dashboard_harness.directory)
    form = {"answer": "approve", "argument.cents": "7"}
    await dashboard_harness.operator.post(
        f"/approvals/{(await dashboard_harness.get_pending_approval()).id}", data=form
    )
    assert await dashboard_harness.wait_for_final_status(run_id) == "approval_required"
    assert dashboard_harness.read_payments() == ["1"]
    await dashboard_harness.operator.post(
        f"/approvals/{(await dashboard_harness.get_pending_approval()).id}", data={"answer": "approve"}
    )
    assert await dashboard_harness.wait_for_final_status(run_id) == "ok"
    assert dashboard_harness.read_payments() == ["1", "7"]


@parametrize_edits
async def test_the_try_form_asks_for_a_newly_required_approval(dashboard_harness, require_approval):
    require_approval(dashboard_harness.directory)
    await dashboard_harness.operator.post("/tools/pay", data={"argument.cents": "7"})
    assert (await dashboard_harness.get_pending_approval()).tool == "pay"
    assert dashboard_harness.read_payments() == []


async def test_a_failed_reload_rejects_calls_and_later_reloads_succeed(dashboard_harness):
    edit_file(dashboard_harness.directory / "tools.py", "print(cents,", "print(cents +,")
    assert (
        "tools.py changed" in (await dashboard_harness.operator.post("/tools/pay", data={"argument.cents": "7"})).text
    )
    for old, new in [("cents +,", "cents + 1,"), ("cents + 1,", "cents + 2,")]:
        edit_file(dashboard_harness.directory / "tools.py", old, new)
        await dashboard_harness.operator.post("/tools/pay", data={"argument.cents": "7"})
    await dashboard_harness.app_state.drain_runs()
    assert dashboard_harness.read_payments() == ["8", "9"]
