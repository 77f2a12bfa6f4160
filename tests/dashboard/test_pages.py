import json
import re
from functools import partial

import anyio
from toolplait import Engine
from toolplait.cli.alert_report import print_alerts
from toolplait.core.formatting import DASH
from toolplait.dashboard.waterfall import build_waterfall
from toolplait.engine.engine import get_runtime
from toolplait.sources.workflows.source import restore_tools
from toolplait.store import run_search
from toolplait.store.call_tree import load_call_page
from toolplait.store.run_search import RunFilter, search_runs
from toolplait.store.step_outcomes import load_step_outcomes

from tests.dashboard.seed_data import extract_text
from tests.metrics.records import execute_statements
from tests.metrics.shop import look, often


async def fetch_text_after_rollup(harness, path):
    await harness.app_state.metrics.aggregate_new_runs()
    return await harness.fetch_text(path)


async def test_the_graph_displays_the_status_of_each_step(dashboard_harness):
    page = await dashboard_harness.fetch_page(f"/runs/{(await dashboard_harness.engine.call('survey')).run_id}")
    assert dict(re.findall(r"<title>(\w+): ([\w ]+)</title>", page)) == {
        "left": "ok",
        "many": "ok",
        "never": "skipped",
        "paid": "undone",
        "sure": "check failed",
        "last": "not run",
    }
    rows = re.findall(r"translate\(\S+ (\S+)\)", page)
    assert rows[0] == rows[1] != rows[2]


async def test_a_graph_has_the_steps_of_blocks_branches_and_cleanups(dashboard_harness):
    echo_step = {"call": "echo", "with": {"text": "a"}}
    steps = {
        "each": {"for": "n in [0, 1]", "steps": {"inner": {"call": "echo", "with": {"text": "a", "fail": "=n > 0"}}}},
        "either": {"if": "=1 > 2", **echo_step, "otherwise": echo_step},
    }
    text = json.dumps({"name": "nested", "steps": dict(reversed(steps.items())), "finally": {"tidy": echo_step}})
    (workflow,) = restore_tools({"nested.json": text}, get_runtime(dashboard_harness.engine))
    page = await dashboard_harness.fetch_page(f"/runs/{(await dashboard_harness.engine.call(workflow)).run_id}")
    assert dict(re.findall(r"<title>([\w, ]+): ([\w ]+)</title>", page)) == {
        "either": "skipped",
        "either, otherwise": "ok",
        "each": "tool error",
        "inner": "tool error",
        "tidy": "ok",
    }


async def test_pagination_of_a_long_run_includes_every_call(dashboard_harness):
    run_id = (await dashboard_harness.engine.call("survey", {"times": 250})).run_id
    pages = [await dashboard_harness.fetch_page(f"/runs/{run_id}?page={number}") for number in (0, 1)]
    assert len({item for page in pages for item in re.findall(r'"step">many\[(\d+)\]', page)}) == 250
    assert "many[249]" in await dashboard_harness.fetch_text(f"/runs/{run_id}?step=/many[249]")


async def test_the_graph_aggregates_nested_loop_iterations(dashboard_harness):
    echo_step = {"call": "echo", "with": {"text": "a"}}
    nested_steps = {"say1": echo_step, "say2": {"for": "m in range(2)", **echo_step}}
    text = json.dumps({"name": "nested", "steps": {"each": {"for": "n in range(11)", "steps": nested_steps}}})
    (workflow,) = restore_tools({"nested.json": text}, get_runtime(dashboard_harness.engine))
    root_call = (
        await dashboard_harness.engine.store.history.list_calls((await dashboard_harness.engine.call(workflow)).run_id)
    )[0]
    outcomes = await load_step_outcomes(dashboard_harness.engine.store, root_call)
    assert outcomes.counts == {"each.say1": {"ok": 11}, "each.say2": {"ok": 22}}
    assert outcomes.examples["each.say1", "ok"] == "/each[0].say1"


async def test_a_refresh_reads_a_runs_calls_only_while_the_page_still_lacks_some(dashboard_harness):
    path = f"/runs/{(await dashboard_harness.engine.call('survey')).run_id}"
    pages = [
        await dashboard_harness.operator.get(path, headers={"x-live": live}) for live in ("sections calls", "sections")
    ]
    assert ["many[2]" in page.raise_for_status().text for page in pages] == [True, False]


async def test_run_page_displays_program_source_and_agent_conversation(dashboard_harness):
    run_id = (
        await dashboard_harness.engine.call("run_code", {"code": "said = await echo(text='h' + 'i')\nsaid"})
    ).run_id
    page_text = await dashboard_harness.fetch_text(f"/runs/{run_id}")
    assert "said = await echo(text='h' + 'i')" in page_text
    assert 'echo {"text":"hi"}' in page_text
    page_text = await dashboard_harness.fetch_text(f"/runs/{await dashboard_harness.run_task('Good morning')}")
    assert re.search(r"User Good morning stand-in .* echo \{.*It said", page_text)
    assert "180 in, 20 out Cost $0.50" in page_text


async def test_a_run_is_distilled_into_a_file_that_is_not_saved(dashboard_harness):
    run_id = await dashboard_harness.run_task("Good morning")
    assert "call: echo" in await dashboard_harness.fetch_text(f"/runs/{run_id}/distill")
    assert "call: echo" in await dashboard_harness.fetch_page(f"/runs/{run_id}/distill?download=1")
    assert len(list((dashboard_harness.directory / "flows").iterdir())) == 2


async def test_no_page_discloses_a_secret_of_a_suspended_run(dashboard_harness):
    run_id = (await dashboard_harness.engine.call("refund", {"card": "4111-2222"})).run_id
    steps = [f"/runs/{run_id}{page}?step={step}" for page in ("", "/json") for step in ("", "/seen", "/held")]
    for path in ("/", "/runs", "/waiting", *steps):
        assert "4111-2222" not in await dashboard_harness.fetch_page(path)
    assert "card [redacted]" in await dashboard_harness.fetch_text(f"/runs/{run_id}")


async def test_an_answer_is_checked_against_its_form_and_resumes_the_workflow(dashboard_harness):
    run_id = (await dashboard_harness.engine.call("refund")).run_id
    post_answer = partial(
        dashboard_harness.operator.post, f"/approvals/{(await dashboard_harness.get_pending_approval()).id}"
    )
    assert "Nothing was answered" in (await post_answer(data={"answer": "approve", "argument.cents": "lots"})).text
    await post_answer(data={"answer": "approve", "argument.cents": "7"})
    assert (await dashboard_harness.wait_for_final_status(run_id), dashboard_harness.read_payments()) == (
        "ok",
        ["1", "7"],
    )
    assert (await post_answer(data={"answer": "approve", "argument.cents": "7"})).status_code == 409


async def test_an_approved_single_call_runs_on_retry_and_a_declined_call_fails(dashboard_harness):
    await dashboard_harness.engine.call("guarded_pay", {"cents": 5, "note": "a\u202eb"})
    assert "a\\u202eb" in await dashboard_harness.fetch_text("/waiting")
    await dashboard_harness.operator.post(
        f"/approvals/{(await dashboard_harness.get_pending_approval()).id}", data={"answer": "approve"}
    )
    assert dashboard_harness.read_payments() == []
    assert (await dashboard_harness.engine.call("guarded_pay", {"cents": 5, "note": "a\u202eb"})).ok
    run_id = (await dashboard_harness.engine.call("guarded_pay", {"cents": 6})).run_id
    await dashboard_harness.operator.post(
        f"/approvals/{(await dashboard_harness.get_pending_approval()).id}", data={"answer": "decline"}
    )
    assert (await dashboard_harness.wait_for_final_status(run_id), dashboard_harness.read_payments()) == (
        "failed",
        ["5"],
    )


async def test_resolving_an_unknown_outcome_resumes_the_workflow(dashboard_harness):
    run_id = (await dashboard_harness.engine.call("refund")).run_id
    (dashboard_harness.directory / "payments.log").unlink()
    await dashboard_harness.operator.post(
        f"/approvals/{(await dashboard_harness.get_pending_approval()).id}",
        data={"answer": "approve", "argument.cents": 13},
    )
    assert await dashboard_harness.wait_for_final_status(run_id) == "outcome_unknown"
    assert "Did pay take effect?" in await dashboard_harness.fetch_text("/waiting")
    post_resolution = partial(dashboard_harness.operator.post, f"/runs/{run_id}/settle")
    assert "Nothing was settled" in (await post_resolution(data={"step": "/paid", "happened": "yes"})).text
    await post_resolution(data={"step": "/paid", "happened": "yes", "result": '{"paid": 13}'})
    assert (await dashboard_harness.wait_for_final_status(run_id), dashboard_harness.read_payments()) == ("ok", [])


async def test_tool_form_converts_arguments_and_preserves_invalid_input(dashboard_harness):
    form = {"argument.text": "007", "argument.numbers": "[1, 2]", "argument.fail": "false"}
    assert '"text": "007", "sum": 3' in extract_text(
        (await dashboard_harness.operator.post("/tools/echo", data=form)).text
    )
    rejected = await dashboard_harness.operator.post("/tools/echo", data=form | {"argument.numbers": "[1,"})
    assert (rejected.status_code, ">007</textarea>" in rejected.text) == (422, True)
    assert len(await dashboard_harness.engine.store.history.list_runs()) == 1


async def test_the_catalog_is_searched_and_shows_lint_findings(dashboard_harness):
    assert (
        re.findall(
            r'data-row class="name" href="/tools/(\w+)', await dashboard_harness.fetch_page("/tools?q=send+money")
        )[0]
        == "pay"
    )
    with anyio.fail_after(60):
        while "being worked out" in (page_text := await dashboard_harness.fetch_text("/tools/guarded_pay")):
            pass
    assert "no-description" in page_text
    assert '"cents": {' in page_text


async def test_thresholds_set_in_the_dashboard_apply_to_the_cli(dashboard_harness):
    for fail in (False, True):
        await dashboard_harness.engine.call("echo", {"text": "a", "fail": fail})
    assert "echo succeeded in 50% of 2 calls, under 95%" in await fetch_text_after_rollup(dashboard_harness, "/")
    assert await print_alerts(dashboard_harness.engine, False) == 1
    assert (await dashboard_harness.operator.post("/alerts", data={"success": "most"})).status_code == 422
    saved = await dashboard_harness.operator.post(
        "/alerts", data={"success": "40%", "p99": "off", "min_calls": "1", "window": "24 h", "deprecated": "off"}
    )
    assert ("No alert fires" in saved.text, 'value="off"' in saved.text) == (True, True)
    assert await print_alerts(dashboard_harness.engine, False) == 0


async def test_an_unknown_cost_is_not_displayed_as_zero_and_an_unnamed_run_has_a_link(dashboard_harness):
    await dashboard_harness.run_task("Hello")
    await dashboard_harness.engine.call("")
    await execute_statements(dashboard_harness.engine, "UPDATE calls SET cost = NULL")
    page_text = await fetch_text_after_rollup(dashboard_harness, "/")
    assert (f"Cost {DASH}" in page_text, "(no name)" in page_text) == (True, True)


async def test_time_range_links_use_the_range_query_parameter(dashboard_harness):
    await dashboard_harness.engine.call("echo", {"text": "a"})
    await dashboard_harness.app_state.metrics.aggregate_new_runs()
    page = await dashboard_harness.fetch_page("/metrics?range=7d")
    assert 'href="?range=1h"' in page
    assert '/tools/echo?range=7d"' in page


async def test_invalid_urls_cause_no_server_error(dashboard_harness):
    run_id = await dashboard_harness.run_task("Hello")
    invalid_query = "page=nan&turn=-1&before=inf&range=x&sort=kind&mode=%00&status=x&tool=%27&within=/9&q=%28"
    for path in ("/", "/runs", "/metrics", "/tools", "/tools/echo", "/tools/agent", f"/runs/{run_id}"):
        await dashboard_harness.fetch_page(f"{path}?{invalid_query}")
        await dashboard_harness.fetch_page(f"{path}?page=999999999&range=30d")
    for path in ("/runs/nope", f"/runs/{run_id}?step=/nope", "/tools/nope", "/nope"):
        assert (await dashboard_harness.operator.get(path)).status_code == 404


async def test_filters_page_through_every_match_once(store, monkeypatch):
    monkeypatch.setattr(run_search, "_ROWS_PER_SLICE", 4)
    async with Engine(look, often, store=store) as engine:
        leaf_run_ids = [(await engine.call("look", {"number": n % 3 - 1}, mode="loop")).run_id for n in range(12)]
        composite_run_ids = [(await engine.call("often", {"times": 1}, via="rest")).run_id for _ in range(5)]
        for run_filter, expected in [
            (RunFilter(), leaf_run_ids + composite_run_ids),
            (RunFilter(status="failed"), leaf_run_ids[::3]),
            (RunFilter(tool="look"), leaf_run_ids + composite_run_ids),
            (RunFilter(tool="look", mode="direct", status="ok"), composite_run_ids),
            (RunFilter(via="rest", caller="local"), composite_run_ids),
            (RunFilter(status="interrupted"), []),
        ]:
            run_ids, before = [], 1e12
            while before:
                result_page = await search_runs(engine.store, run_filter, before, 3)
                run_ids, before = run_ids + [run.id for run in result_page.runs], result_page.before
            assert run_ids == expected[::-1]
        root_call = (await engine.store.history.list_calls(composite_run_ids[0]))[0]
        waterfall_data = build_waterfall(
            await load_call_page(engine.store, root_call, 0, only_failed=False), root_call, False
        )
        assert [(bar.tool, bar.depth) for bar in waterfall_data.bars] == [("often", 0), ("look", 1)]
        assert (await load_step_outcomes(engine.store, root_call)).counts == {"1": {"ok": 1}}
