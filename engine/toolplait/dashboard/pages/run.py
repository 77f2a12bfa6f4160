"""The page of one run. `?step=` selects a call: a composite fills the page, and any other call expands in its row."""

from typing import Any

import anyio.to_thread
from starlette.responses import Response

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import encode, truncate_text
from toolplait.dashboard import graph
from toolplait.dashboard.app_state import PageRequest, TemplatePage
from toolplait.dashboard.pages.pending_actions import collect_pending_actions
from toolplait.dashboard.waterfall import build_waterfall
from toolplait.engine.engine import get_runtime
from toolplait.store.call_tree import load_call, load_call_page
from toolplait.store.conversations import load_conversation
from toolplait.store.records import CallRecord
from toolplait.store.replay import get_parent_step
from toolplait.store.step_outcomes import load_step_outcomes

_COMPOSITE_KINDS = ("agent", "workflow", "program", "relay")


async def _get_call(page_request: PageRequest, step: str) -> CallRecord | None:
    call = await load_call(page_request.state.store, page_request.get_path_parameter("id"), step)
    if call is None and step:
        raise ConfigError(f'This run has no call at step "{truncate_text(step, 80)}".')
    return call


async def show_run(page_request: PageRequest) -> TemplatePage:
    """Return the page of one run."""
    history = page_request.state.store.history
    run = await history.get_run(page_request.get_path_parameter("id"))
    selected_call = root_call = await _get_call(page_request, page_request.get_query_parameter("step"))
    within = page_request.get_query_parameter("within").removesuffix("/")
    if (
        page_request.get_query_parameter("within")
        and selected_call is not None
        and selected_call.step.startswith(f"{within}/")
    ):
        root_call = await _get_call(page_request, within)
    while root_call is not None and root_call.step and root_call.kind not in _COMPOSITE_KINDS:
        root_call = await _get_call(page_request, get_parent_step(root_call.step))
    live = run.status == "running"
    values: dict[str, Any] = {
        "run": run,
        "root_call": root_call,
        "selected_call": None if selected_call is root_call else selected_call,
        "pending_actions": await collect_pending_actions(
            page_request.state, run, force_scan=bool(page_request.get_query_parameter("settle"))
        ),
        "in_catalog": run.tool in get_runtime(page_request.state.engine).catalog.entries and run.kind != "agent",
        "only_failed": bool(page_request.get_query_parameter("failed")),
        **dict.fromkeys(("waterfall", "conversation", "graph", "program_lines")),
    }
    if root_call is None or not page_request.should_render("calls"):
        values["root_call"] = None
        return TemplatePage("run.html", values)
    page = int(page_request.get_query_number("page"))
    values["parent_step"] = get_parent_step(root_call.step)
    call_page = await load_call_page(page_request.state.store, root_call, page, only_failed=values["only_failed"])
    values["waterfall"] = build_waterfall(call_page, root_call, live)
    if root_call.kind == "agent":
        values["conversation"] = await load_conversation(
            page_request.state.store, root_call, int(page_request.get_query_number("turn"))
        )
    elif (
        root_call.kind == "program"
        and isinstance(root_call.arguments, dict)
        and isinstance(root_call.arguments.get("code"), str)
    ):
        values["program_lines"] = root_call.arguments["code"].split("\n")
    elif root_call.definition is not None:
        outcomes = await load_step_outcomes(page_request.state.store, root_call)
        effects = {
            name: entry.tool.effect for name, entry in get_runtime(page_request.state.engine).catalog.entries.items()
        }
        definition = await history.get_definition(root_call.definition)
        values["graph"] = await anyio.to_thread.run_sync(
            graph.build_run_graph, definition, root_call, outcomes, effects, live
        )
    return TemplatePage("run.html", values)


async def get_call_json(page_request: PageRequest) -> Response:
    """Return the complete record of a call as JSON, for values that the page truncates."""
    await page_request.state.store.history.get_run(page_request.get_path_parameter("id"))
    return Response(
        encode(await _get_call(page_request, page_request.get_query_parameter("step"))), media_type="application/json"
    )


async def show_distilled_workflow(page_request: PageRequest) -> TemplatePage | Response:
    """Return the workflow distilled from a run, as a page or a download. No file is written and no tool is called."""
    from toolplait.distill.runs import distill_runs

    distilled = await distill_runs(page_request.state.engine, [page_request.get_path_parameter("id")])
    if page_request.get_query_parameter("download"):
        headers = {"Content-Disposition": f'attachment; filename="{distilled.name}.yaml"'}
        return Response(distilled.text, headers=headers, media_type="application/yaml")
    return TemplatePage(
        "distilled_workflow.html", {"distilled_workflow": distilled, "run_id": page_request.get_path_parameter("id")}
    )
