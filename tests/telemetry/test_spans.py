"""Spans as the host application's tracer provider receives them."""

import json

import anyio
import mcp  # noqa: F401 - it takes a tracer as it is imported, which must not be that of one test
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from toolplait import Engine, ToolError, Workflows, tool


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # A provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda name="": [span for span in exporter.get_finished_spans() if span.name.startswith(name)]


@pytest.fixture
def content_capture(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")


@tool(effect="read")
async def echo(text: str) -> str:
    with trace.get_tracer("host").start_as_current_span("own work"):
        await anyio.sleep(0)
    if text == "fail":
        raise ToolError("Jane's card was refused.")
    return text


@tool(secret="password")
async def log_in(password: str) -> str:
    return "welcome"


def create_workflow(tmp_path, **steps):
    (tmp_path / "flow.yaml").write_text(json.dumps({"name": "flow", "steps": steps}))
    return Workflows(tmp_path / "flow.yaml")


def build_echo_step(text):
    return {"call": "echo", "with": {"text": text}}


def serialize_spans(spans):
    return "".join(span.to_json() for span in spans())


async def test_call_span_is_child_of_composite_and_parent_of_tool_spans(spans, call_mode):
    async with call_mode.create_engine(echo) as engine:
        with trace.get_tracer("host").start_as_current_span("request") as request:
            await call_mode.call_batch(engine, "echo", [{"text": str(number)} for number in range(5)])
            assert trace.get_current_span() is request
    (composite_span,) = [span for span in spans() if span.parent and span.parent.span_id == request.context.span_id]
    calls = spans("execute_tool echo")
    assert [span.parent.span_id for span in calls] == [composite_span.context.span_id] * 5
    assert sorted(span.parent.span_id for span in spans("own work")) == sorted(span.context.span_id for span in calls)


async def test_sequential_runs_have_separate_traces_with_stored_ids(spans, store):
    async with Engine(echo, store=store) as engine:
        results = [await engine.call("echo", {"text": "a"}, key=key) for key in (None, "once")]
        stored = [(await engine.store.history.list_calls(result.run_id))[0] for result in results]
    exported = [(f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}") for span in spans("execute_tool")]
    assert [(call.trace_id, call.span_id) for call in stored] == exported
    assert exported[0][0] != exported[1][0]


async def test_a_failure_has_its_code_and_none_of_its_text(spans):
    async with Engine(echo) as engine:
        await engine.call("echo", {"text": "fail"})
        await engine.call("made_up_by_jane")
    failed = [(span.name, span.attributes["error.type"], span.status.is_ok) for span in spans("execute_tool")]
    assert failed == [("execute_tool echo", "tool_error", False), ("execute_tool _OTHER", "unknown_tool", False)]
    assert "jane" not in serialize_spans(spans).lower()


async def test_a_cancelled_call_ends_its_span(spans):
    @tool(effect="read")
    async def hang() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    async with Engine(hang) as engine:
        with anyio.CancelScope() as scope:
            await engine.call("hang")
    assert [span.attributes["error.type"] for span in spans()] == ["cancelled"]


async def test_content_is_redacted_for_secret_declared_later(spans, content_capture, tmp_path):
    steps = {
        "a": build_echo_step("it is hunter22"),
        "b": {"call": "log_in", "with": {"password": "hunter22"}},
        "c": build_echo_step("fail"),
    }
    async with Engine(echo, log_in, create_workflow(tmp_path, **steps)) as engine:
        await engine.call("flow")
    first, last = spans("execute_tool echo")
    assert json.loads(first.attributes["gen_ai.tool.call.arguments"]) == {"text": "it is [redacted]"}
    assert json.loads(first.attributes["gen_ai.tool.call.result"]) == "it is [redacted]"
    assert first.end_time <= last.start_time
    assert last.status.description == "Jane's card was refused."
    assert "hunter22" not in serialize_spans(spans)


async def test_large_value_is_omitted_not_truncated(spans, content_capture):
    async with Engine(echo) as engine:
        await engine.call("echo", {"text": "x" * 100_000})
    assert spans("execute_tool")[0].attributes["toolplait.content.omitted"] == "too_large"
    assert "xxxx" not in serialize_spans(spans)


async def test_a_resumed_run_stays_in_its_trace_and_repeats_no_step(spans, content_capture, store, tmp_path):
    steps = {
        "a": build_echo_step("hunter22"),
        "b": {"ask": "Go on?"},
        "c": {"call": "log_in", "with": {"password": "hunter22"}},
    }
    async with Engine(echo, log_in, create_workflow(tmp_path, **steps), store=store) as engine:
        run_id = (await engine.call("flow")).run_id
        await engine.answer((await engine.store.approvals.pending())[0], True)
        assert (await engine.resume(run_id)).ok
    before, after = spans("invoke_workflow")
    assert [span.name for span in spans("execute_tool")] == ["execute_tool echo", "execute_tool log_in"]
    assert len({span.context.trace_id for span in spans()}) == 1
    assert after.parent.span_id == before.context.span_id
    assert before.status.is_ok
    assert "hunter22" not in serialize_spans(spans)
