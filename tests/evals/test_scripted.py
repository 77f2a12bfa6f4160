import secrets

import pytest
from toolplait import Agent, CodeMode, Engine, Tool, ToolError, Workflows, tool
from toolplait.agent.model import Turn
from toolplait.evals.plans.task_pattern import TaskPattern
from toolplait.evals.scripted_model import ScriptedModel

from tests.evals.fake_models import build_suite

TEAM_PLAN = {
    "task": "Who is in {team}?",
    "steps": {
        "ids": {"call": "list_members", "with": {"team": "=team"}},
        "names": {"for": "id in ids", "call": "get_name", "with": {"id": "=id"}},
    },
    "answer": "=' '.join(names)",
}
WORKFLOW = """
name: name_members
description: Name the members of a team.
input: {team: string}
steps:
  ids: {call: list_members, with: {team: =team}}
  names: {for: id in ids, call: get_name, with: {id: =id}}
output: =names
"""


class TeamTools:
    """Test tools with random ids and names, which a model can obtain only from tool results."""

    def __init__(self):
        self.names = {secrets.token_hex(4): secrets.token_hex(4) for _ in range(3)}
        self.written_texts = []

    def create_engine(self, *extra_sources):
        @tool(effect="read")
        async def list_members(team: str) -> list[str]:
            return list(self.names)

        @tool(effect="read")
        async def get_name(id: str) -> str:
            return self.names[id]

        @tool(effect="read")
        async def count_up(start: int = 0) -> dict:
            return {"items": [start, start + 1], "next": start + 2 if start < 4 else None}

        @tool(effect="read")
        async def pad(length: int) -> list[str]:
            return ["x" * length]

        @tool
        async def write(text: str) -> int:
            if text == "bad":
                raise ToolError("Not that.")
            self.written_texts.append(text)
            return len(self.written_texts)

        return Engine(list_members, get_name, count_up, pad, write, CodeMode(), *extra_sources)


@pytest.fixture
def team_tools():
    return TeamTools()


async def run_plan(engine, plan, task, mode, *extra_plans):
    run = await Agent(engine, ScriptedModel(engine, build_suite({"plans": [plan, *extra_plans]}).plans), mode=mode).run(
        task
    )
    turns = [message for message in run.conversation.transcript.messages if isinstance(message, Turn) and message.calls]
    return run, [[call.name for call in turn.calls] for turn in turns]


@pytest.mark.parametrize(
    ("mode", "turns"),
    [
        ("loop", [["list_members"], ["get_name"] * 3]),
        ("code", [["run_code"]]),
        ("workflow", [["name_members"]]),
        ("auto", [["name_members"]]),
    ],
)
async def test_one_plan_runs_in_every_mode_using_tool_results(team_tools, tmp_path, mode, turns):
    (tmp_path / "flow.yaml").write_text(WORKFLOW)
    async with team_tools.create_engine(Workflows(tmp_path)) as engine:
        run, calls_by_turn = await run_plan(engine, TEAM_PLAN, "who is in  Sales", mode)
    assert calls_by_turn == turns
    assert all(name in run.answer for name in team_tools.names.values())


@pytest.mark.parametrize(
    "plan",
    [
        TEAM_PLAN | {"workflow": False},
        TEAM_PLAN | {"steps": TEAM_PLAN["steps"] | {"note": {"call": "write", "with": {"text": "seen"}}}},
        TEAM_PLAN
        | {
            "task": "Who is in {team:text}? Only {n:number}",
            "steps": TEAM_PLAN["steps"] | {"few": {"value": "=names[:n]"}},
        },
    ],
)
async def test_a_workflow_that_does_not_match_the_plan_is_not_selected(team_tools, tmp_path, plan):
    (tmp_path / "flow.yaml").write_text(WORKFLOW)
    async with team_tools.create_engine(Workflows(tmp_path)) as engine:
        run, calls_by_turn = await run_plan(engine, plan, "Who is in Sales? Only 2", "workflow")
    assert (run.ok, calls_by_turn) == (False, [])
    assert "No available workflow" in run.answer


@pytest.mark.parametrize(
    ("mode", "turns"),
    [
        ("auto", [["search_tools"], ["call_tool"]]),
        ("code", [["search_tools"], ["run_code"]]),
        ("loop", [["list_members"]]),
    ],
)
async def test_a_tool_that_is_not_listed_is_searched_for(team_tools, mode, turns):
    filler_tools = [Tool(name=f"other_{n}", description="Something else.", handler=print) for n in range(40)]
    plan = TEAM_PLAN | {"steps": {"ids": TEAM_PLAN["steps"]["ids"]}, "answer": "=ids[0]"}
    async with team_tools.create_engine(*filler_tools) as engine:
        run, calls_by_turn = await run_plan(engine, plan, "Who is in Sales?", mode)
    assert (run.answer, calls_by_turn) == (next(iter(team_tools.names)), turns)


PAGINATED_STEP = {"call": "count_up", "again": {"while": "=result.next != null", "with": {"start": "=result.next"}}}


@pytest.mark.parametrize("mode", ["loop", "code"])
@pytest.mark.parametrize(
    ("steps", "answer", "expected"),
    [
        ({"pages": PAGINATED_STEP}, "=flatten([page.items for page in pages])", "[0,1,2,3,4,5]"),
        (
            {
                "a": PAGINATED_STEP
                | {"for": "n in [2, 4] if n < size", "with": {"start": "=n"}, "keep": "=n * len(results)"}
            },
            "=a",
            "[4]",
        ),
        ({"a": {"if": "=size > 5", "call": "write", "with": {"text": "=word"}}}, "=[a]", "[null]"),
        ({"a": {"call": "count_up"}, "b": {"if": "=a.next > 5", "call": "count_up"}}, "=[b]", "[null]"),
        ({"write": {"call": "write", "with": {"text": "=word"}}, "sum": {"value": "=write + 1"}}, "=sum([sum])", "2"),
        (
            {"a": {"for": "t in ['bad', word]", "call": "write", "with": {"text": "=t"}, "on_error": "collect"}},
            "=[a[0].error.message, a[1].value]",
            '["Not that.",1]',
        ),
        ({"a": {"call": "count_up"}}, "=f'{{{word!s}}} {a.next:>{size}} {(0 - size) ** 2}'", '{it\'s "\\n"}   2 9'),
        ({"a": {"call": "count_up"}}, "=[word for word in zip(a.items, reversed(a.items))]", "[[0,1],[1,0]]"),
        (
            {"a": {"call": "count_up"}},
            "=[a.keys()[0], len(n for n in a.items), unique(lines('a\\na'))]",
            '["items",2,["a"]]',
        ),
    ],
)
async def test_a_plan_has_the_same_result_in_loop_and_code_mode(team_tools, mode, steps, answer, expected):
    plan = {"task": "Use {word} and {size:number}", "steps": steps, "answer": answer}
    async with team_tools.create_engine() as engine:
        run, _ = await run_plan(engine, plan, 'Use it\'s "\\n" and 3', mode)
    assert run.answer == expected


async def test_a_program_is_split_at_a_judge_step(team_tools):
    steps = TEAM_PLAN["steps"] | {
        "best": {"judge": "=max(names)"},
        "note": {"call": "write", "with": {"text": "=best"}},
    }
    async with team_tools.create_engine() as engine:
        run, calls_by_turn = await run_plan(engine, TEAM_PLAN | {"steps": steps}, "Who is in Sales?", "code")
    assert (run.ok, calls_by_turn, team_tools.written_texts) == (
        True,
        [["run_code"]] * 2,
        [max(team_tools.names.values())],
    )


async def test_in_loop_mode_a_write_never_runs_before_a_preceding_step(team_tools):
    steps = {
        "page": {"call": "count_up"},
        "first": {"call": "write", "with": {"text": "=str(page.next)"}},
        "second": {"call": "write", "with": {"text": "last"}},
    }
    async with team_tools.create_engine() as engine:
        _, calls_by_turn = await run_plan(engine, {"task": "Go", "steps": steps, "answer": "Done."}, "Go", "loop")
    assert (calls_by_turn, team_tools.written_texts) == ([["count_up"], ["write", "write"]], ["2", "last"])


@pytest.mark.parametrize(("mode", "ok"), [("loop", False), ("code", True)])
async def test_scripted_model_cannot_read_truncated_content(team_tools, mode, ok):
    plan = {"task": "Go", "steps": {"big": {"call": "pad", "with": {"length": 60_000}}}, "answer": "=len(big[0])"}
    async with team_tools.create_engine() as engine:
        run, _ = await run_plan(engine, plan, "Go", mode)
    assert (run.ok, run.answer == "60000") == (ok, ok)


async def test_a_conversation_continues_and_its_earlier_requests_are_cached(team_tools):
    async with team_tools.create_engine() as engine:
        agent = Agent(engine, ScriptedModel(engine, build_suite({"plans": [TEAM_PLAN]}).plans), mode="loop")
        first = await agent.run("Who is in Sales?")
        second = await agent.run("Who is in Legal?", conversation=first.conversation)
        unknown = await agent.run("Write a poem.", conversation=first.conversation)
    turns = [item.tokens for item in first.conversation.transcript.messages if isinstance(item, Turn)]
    assert second.answer == first.answer
    assert [item.cache_read for item in turns[1:]] == [item.input for item in turns[:-1]]
    assert "not a real model" in unknown.error.message and "--model" in unknown.error.message


@pytest.mark.parametrize(
    ("pattern", "task", "expected_variables"),
    [
        ("Pay ${n:number} (net) to {who}.", "pay $1,200.50 (NET) to Zoë Ash", {"n": 1200.5, "who": "Zoë Ash"}),
        ("Close {ids:list}", "Close A, B, and C!", {"ids": ["A", "B", "C"]}),
        ("Pay {n:number}", "Pay five", None),
        ("{a} {b} {c} {d} {e}!x", "a " * 20_000, None),
    ],
)
def test_a_task_binds_the_placeholders_of_its_pattern(pattern, task, expected_variables):
    assert TaskPattern(pattern).match_task(task) == expected_variables
