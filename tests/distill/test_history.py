"""Real runs of the loop and of programs, distilled from the store and then run on the real tools."""

from contextlib import asynccontextmanager
from typing import Literal

import pytest
from pydantic import BaseModel
from toolplait import Agent, CodeMode, Engine, ToolError, Workflows, tool
from toolplait.agent.model import Model, ToolCall, Turn
from toolplait.core.errors import ConfigError
from toolplait.distill.mining import mine_workflows
from toolplait.distill.runs import distill_runs
from toolplait.distill.stored_traces import load_recent_traces
from toolplait.distill.tool_metadata import TraceToolResolver
from toolplait.distill.traces import DistillError
from toolplait.distill.workflow_writer import GenerationOptions

from tests.distill.recordings import collect_call_steps, parse_workflow

LOANS = {"ada": ["B-11", "B-12", "B-13"], "bao": ["B-21", "B-22"], "cleo": ["B-31", "B-32", "B-33", "B-34", "B-35"]}


class Page(BaseModel):
    books: list[str]
    next: str | None


@pytest.fixture
def renewed_books():
    return []


@pytest.fixture
def open_library_engine(tmp_path, renewed_books):
    @tool(effect="read")
    async def member(login: str) -> dict:
        if login not in LOANS:
            raise ToolError("No such member.")
        return {"card": f"CARD-{login}"}

    @tool(effect="read")
    async def list_loans(
        card: str, branch: Literal["Old Town", "Harbour"] = "Harbour", cursor: str | None = None
    ) -> Page:
        books, start = LOANS[card[5:]], int((cursor or "at-0")[3:])
        return Page(books=books[start : start + 2], next=f"at-{start + 2}" if books[start + 2 :] else None)

    @tool(effect="read")
    async def get_book(book: str) -> dict:
        return {"title": f"Title {book[2:]}"}

    @tool(secret=["pin"])
    async def check_renewal(book: str, pin: str = "") -> str:
        renewed_books.append(book)
        return "renewed"

    @asynccontextmanager
    async def open_engine(*texts):
        (workflow_directory := tmp_path / "flows").mkdir(exist_ok=True)
        for text in texts:
            (workflow_directory / f"{parse_workflow(text)['name']}.yaml").write_text(text)
        tools = member, list_loans, get_book, check_renewal
        async with Engine(*tools, CodeMode(), Workflows(workflow_directory), store=tmp_path / "store.db") as engine:
            assert engine.problems == []
            yield engine

    return open_engine


class FixedTurnsModel(Model):
    """A model that emits the calls of `turns` in order, regardless of their results."""

    name = "recital"
    simulated = True

    def __init__(self, *turns):
        self._turns = iter(turns)

    async def respond(self, transcript, on_text):
        calls = [ToolCall(f"call{id(call)}", *call) for call in next(self._turns, ())]
        return Turn(text="" if calls else "Title 11, and the others.", calls=calls)


async def run_agent_loop(engine, *turns):
    run = await Agent(engine, FixedTurnsModel(*turns), mode="loop").run("What is on loan?")
    assert run.ok, run.error
    return run.run_id


def build_read_turns(login, **extra_arguments):
    card = {"card": f"CARD-{login}", **extra_arguments}
    pages = [card, *({**card, "cursor": f"at-{offset}"} for offset in range(2, len(LOANS[login]), 2))]
    books = [("get_book", {"book": book}) for book in LOANS[login]]
    return [[("member", {"login": login})], *([("list_loans", page)] for page in pages), books]


async def run_renewal_program(engine, login, condition="True"):
    code = f"""
card = (await member(login={login!r}))["card"]
page = await list_loans(card=card)
books = page["books"]
while page["next"]:
    page = await list_loans(card=card, cursor=page["next"])
    books = books + page["books"]
for book in books:
    if {condition}:
        await check_renewal(book=book, pin="8642-secret")
len(books)
"""
    result = await engine.call("run_code", {"code": code})
    assert result.ok, result.error
    return result.run_id


async def test_loop_runs_distill_to_a_workflow_that_handles_unseen_input(open_library_engine):
    async with open_library_engine() as engine:
        failed_turn = [("member", {"login": "adda"})]
        ids = [
            await run_agent_loop(engine, failed_turn, *build_read_turns("ada")),
            await run_agent_loop(engine, *build_read_turns("bao")),
        ]
        distillation = await distill_runs(engine, ids)
    assert (distillation.replayed, distillation.calls, distillation.turns) == (2, 10, 8)
    assert distillation.notes == ["Omitted 1 failed call to member."]
    async with open_library_engine(distillation.text) as engine:
        result = await engine.call(distillation.name, {"login": "cleo"})
        assert [book["title"] for book in result.value["books"]] == [f"Title 3{n}" for n in range(1, 6)]
        assert engine.tools[distillation.name].effect == "read"
        assert (await distill_runs(engine, ids)).name == distillation.name


async def test_the_catalog_provides_input_schemas_and_permits_enum_constants(open_library_engine):
    async with open_library_engine() as engine:
        ids = [await run_agent_loop(engine, *build_read_turns(login, branch="Old Town")) for login in LOANS]
        single_run_workflow, three_run_workflow = (
            parse_workflow(distillation.text)
            for distillation in [await distill_runs(engine, run_ids) for run_ids in (ids[:1], ids)]
        )
    assert single_run_workflow["input"]["branch"] == {"type": "string", "enum": ["Old Town", "Harbour"]}
    assert collect_call_steps(three_run_workflow)["list_loans"]["with"]["branch"] == "Old Town"


async def test_a_program_distills_to_a_workflow_with_the_same_writes_and_no_secret(open_library_engine, renewed_books):
    async with open_library_engine() as engine:
        distillation = await distill_runs(
            engine, [await run_renewal_program(engine, "ada")], GenerationOptions(tests=True, constants=True)
        )
    assert renewed_books == LOANS["ada"]
    assert "8642" not in distillation.text
    async with open_library_engine(distillation.text) as engine:
        assert (await engine.call(distillation.name, {"login": "cleo", "pin": "1111"})).ok
    assert renewed_books == LOANS["ada"] + LOANS["cleo"]


async def test_a_program_filter_is_preserved(open_library_engine, renewed_books):
    async with open_library_engine() as engine:
        distillation = await distill_runs(engine, [await run_renewal_program(engine, "cleo", "book != 'B-33'")])
    renewed_books.clear()
    async with open_library_engine(distillation.text) as engine:
        assert (await engine.call(distillation.name, {"login": "ada"})).ok
        assert renewed_books == []
        assert (await engine.call(distillation.name, {"login": "ada", "books": ["B-12", "B-99"], "pin": "1"})).ok
        assert renewed_books == ["B-12"]


async def test_an_existing_workflow_name_is_not_reused(open_library_engine):
    async with open_library_engine() as engine:
        run_id = await run_agent_loop(engine, *build_read_turns("ada"))
        name = (await distill_runs(engine, [run_id])).name
    async with open_library_engine(f"name: {name}\noutput: 1\n") as engine:
        assert (await distill_runs(engine, [run_id])).name != name


async def test_a_single_call_failed_or_unknown_run_is_rejected(open_library_engine):
    async with open_library_engine() as engine:
        single_call = await engine.call("member", {"login": "ada"})
        failed = await engine.call("run_code", {"code": "await member(login='nobody')"})
        with pytest.raises(DistillError, match="one call to member"):
            await distill_runs(engine, [single_call.run_id])
        with pytest.raises(DistillError, match="status failed"):
            await distill_runs(engine, [failed.run_id])
        with pytest.raises(ConfigError, match="no run"):
            await distill_runs(engine, ["nothing"])


async def test_mining_includes_programs_and_client_calls_and_uses_recorded_effects(open_library_engine):
    async with open_library_engine() as engine:
        for login in ("ada", "bao"):
            await run_renewal_program(engine, login)
            for name, arguments in (entry for turn in build_read_turns(login) for entry in turn):
                await engine.call(name, arguments, via="mcp", session=login)
        traces = await load_recent_traces(engine.store.history, 100)
    proposals = await mine_workflows(traces, TraceToolResolver(traces), GenerationOptions())
    assert [[step.tool for step in entry.candidate.workflow_ir] for entry in proposals] == [
        ["member", "list_loans", "get_book"],
        ["member", "list_loans"],
    ]
    assert [entry.marginal_savings.sort_key for entry in proposals] == [(8, 0), (0, 3)]
