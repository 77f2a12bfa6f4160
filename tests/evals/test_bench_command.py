import json
import shutil

import pytest

from tests.agent.endpoint import ModelEndpoint, build_call_reply
from tests.evals.in_process import run_cli

MARKUP = "<img src=x onerror=alert(1)></svg>"
MARKUP_CASE = {"family": MARKUP, "input": MARKUP, "answer": f"not {MARKUP}", "plan": {"answer": "Hello."}}


@pytest.fixture(scope="module")
def bench_result(tmp_path_factory):
    """Benchmark a new project with one extra case. Return the JSON comparison and the path of the HTML report."""
    directory = tmp_path_factory.mktemp("bench")
    assert run_cli("init", "app", cwd=directory).returncode == 0
    (directory / "app/odd.json").write_text(json.dumps(MARKUP_CASE))
    # The model is 100 times slower than the default, so that machine load cannot change the recommendation.
    latency_options = ("--first-token", "60s", "--token-rate", 0.6, "--read-rate", 100)
    process = run_cli(
        "bench", "evals.yaml", "odd.json", *latency_options, "--json", "--html", "report.html", cwd=directory / "app"
    )
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout), directory / "app/report.html"


def test_the_starter_runs_in_every_mode_with_no_key(bench_result):
    report, _ = bench_result
    modes = report["modes"]
    assert report["simulated"] is True
    assert {mode: (summary["cases"], summary["passed"]) for mode, summary in modes.items()} == {
        "loop": (7, 6),
        "code": (7, 6),
        "workflow": (7, 3),
        "auto": (7, 6),
    }
    assert modes["loop"]["tool_calls"] == modes["code"]["tool_calls"]
    assert modes["loop"]["model_turns"] > modes["code"]["model_turns"]
    assert {name: family["recommended"] for name, family in report["families"].items() if name != "no_tool"} == {
        "lookup": "loop",
        "overview": "code",
        "handover": "workflow",
        MARKUP: None,
    }


def test_sweeps_report_the_crossover_from_loop_to_code(bench_result):
    sweeps = bench_result[0]["sweeps"]
    assert list(sweeps) == ["chain_length", "fan_out", "result_size", "catalog_size"]
    assert all(usage for sweep in sweeps.values() for point in sweep["points"] for usage in point["modes"].values())
    for name in ("chain_length", "result_size", "catalog_size"):
        assert sweeps[name]["code_beats_loop_from"]["cost"] > sweeps[name]["points"][0]["value"]
    assert {point["modes"]["loop"]["model_turns"] for point in sweeps["fan_out"]["points"]} == {3}


def test_the_report_escapes_markup(bench_result):
    page = bench_result[1].read_text()
    assert MARKUP not in page and "&lt;img src=x" in page
    assert "<script" not in page and "nothing about a model's accuracy" in page


@pytest.mark.full
@pytest.mark.parametrize("width", [390, 1280])
async def test_the_report_is_self_contained_and_does_not_overflow_the_viewport(bench_result, width):
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, fetched = await browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: fetched.append(request.url))
        await page.goto(bench_result[1].as_uri())
        assert await page.locator("#families tbody th").last.inner_text() == MARKUP
        assert await page.locator("svg polyline").count() == 4 * 2 * 4
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        assert fetched == [bench_result[1].as_uri()]
        await browser.close()


def test_model_time_uses_the_configured_latency_parameters(starter_project):
    with (starter_project / "toolplait.yaml").open("a") as config:
        config.write("bench: {first_token: 10s, token_rate: 1, read_rate: 5}\n")
    process = run_cli("bench", "-k", "lookup", "--modes", "loop", "--token-rate", 2, "--json", cwd=starter_project)
    report = json.loads(process.stdout)
    loop = report["modes"]["loop"]
    uncached = loop["input_tokens"] - loop["cached_tokens"]
    assert loop["model_seconds"] == pytest.approx(2 * 10 + loop["output_tokens"] / 2 + uncached / 5)
    assert "10 s to the first token, 2 tokens/s" in report["provenance"]["Modelled"]


def test_a_real_model_is_measured_and_not_modelled(starter_project):
    with ModelEndpoint("chat") as endpoint:
        endpoint.queue_replies(build_call_reply("get_task", task_id="T-204"), "The offsite.", "I cannot say.")
        arguments = ("-k", "lookup", "--modes", "loop,code", "--model", endpoint.model, "--base-url", endpoint.url)
        process = run_cli("bench", *arguments, "--html", "report.html", cwd=starter_project)
    rows = [line.split()[:2] for line in process.stdout.splitlines()]
    assert process.returncode == 0 and ["loop", "1/1"] in rows and ["code", "0/1"] in rows
    assert "Modelled" not in process.stdout and "No real model" not in (starter_project / "report.html").read_text()


def test_a_run_stopped_by_the_cost_cap_compares_only_complete_cases(starter_project):
    process = run_cli("bench", "--max-cost", 0.008, "--json", cwd=starter_project)
    report = json.loads(process.stdout)
    (cases,) = {summary["cases"] for summary in report["modes"].values()}
    assert process.returncode == 0 and 0 < cases < 6 and "cost cap" in report["stopped"]
    assert float(report["stopped"].rpartition("$")[2].partition(":")[0]) <= 0.008


def test_bench_exits_with_0_if_any_case_was_measured(starter_project):
    options = ("bench", "--modes", "loop", "-k")
    assert run_cli(*options, "lookup", "--record", "tape", cwd=starter_project).returncode == 0
    partial_replay = run_cli(*options, "lookup", "-k", "no_tool", "--replay", "tape", cwd=starter_project)
    assert partial_replay.returncode == 0 and "no longer matches 1 run" in partial_replay.stderr
    assert run_cli(*options, "no_tool", "--replay", "tape", cwd=starter_project).returncode == 1


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "tools.py").write_text("mine")
    process = run_cli("init", cwd=tmp_path)
    assert process.returncode == 2 and "tools.py" in process.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("tools.py", "mine")]


def test_a_case_that_no_mode_completes_is_named_with_its_reason(bench_result):
    process = run_cli("bench", "odd.json", "--modes", "loop,auto", "--no-sweeps", cwd=bench_result[1].parent)
    assert "No mode completed 1 case." in process.stdout
    assert "(loop): " in process.stdout
