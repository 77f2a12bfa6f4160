import anyio
import pytest
from toolplait import CodeMode, Engine, Tool, ToolError, Workflows, tool

from tests.evals.fake_models import FakeModel, get_failed_scores, run_case

WORKFLOW = """
name: pay_two
description: Pay twice.
input: {to: string}
steps:
  paid: {for: "cents in [1, 2]", call: pay, with: {to: =to, cents: =cents}}
output: =len(paid)
"""
PAY_ADA = ("pay", {"to": "Ada", "cents": 5})


@pytest.fixture
def payments():
    return []


@pytest.fixture
async def engine(tmp_path, payments):
    @tool(effect="read")
    async def balance(of: str = "Ada") -> int:
        await anyio.sleep(0.05)
        return sum(cents for to, cents in payments if to == of)

    @tool
    async def pay(to: str, cents: int) -> str:
        if cents > 100:
            raise ToolError("Too much.")
        payments.append((to, cents))
        return "paid"

    @tool(approve=True)
    async def close_account() -> str:
        return "closed"

    @tool(effect="read", secret="password")
    async def log_in(password: str) -> str:
        return "in"

    @tool
    async def wipe() -> None:
        payments.clear()

    (tmp_path / "pay_two.yaml").write_text(WORKFLOW)
    async with Engine(balance, pay, close_account, log_in, wipe, Workflows(tmp_path), CodeMode()) as engine:
        yield engine


@pytest.mark.parametrize(
    "call",
    [("pay_two", {"to": "Ada"}), ("run_code", {"code": "for n in (1, 2):\n    await pay(to='Ada', cents=n)"})],
)
async def test_calls_inside_workflows_and_programs_count(engine, call):
    case = {"reset": "wipe", "tools": ["pay"], "arguments": {"pay": [{"cents": 1}, {"cents": 2}]}}
    within_limit = await run_case(engine, case | {"max_calls": 2}, FakeModel(call, "Done."), "auto")
    over_limit = await run_case(engine, case | {"max_calls": 1}, FakeModel(call, "Done."), "auto")
    assert (within_limit.passed, within_limit.use.tool_calls, within_limit.use.model_turns) == (True, 2, 2)
    assert over_limit.failure_reasons == ["it made 2 calls, but max_calls is 1"]


@pytest.mark.parametrize(
    ("case", "calls", "scores"),
    [
        ({"tools": []}, [], set()),
        ({"tools": []}, [("balance", {})], {"selection"}),
        ({"tools": ["pay"]}, [("balance", {}), PAY_ADA], set()),
        ({"tools": ["pay"], "never": "bal*"}, [("balance", {}), PAY_ADA], {"selection"}),
        ({"tools": ["balance"]}, [("balance", {}), PAY_ADA], {"selection", "completion"}),
        ({"tools": ["balance"], "may_call": "pay"}, [("balance", {}), PAY_ADA], set()),
        ({"tools": ["balance"]}, [("balance", {}), ("pay_two", {"to": "Bao"})], {"selection", "completion"}),
        ({"tools": ["pay_two"]}, [("pay_two", {"to": "Bao"})], set()),
        ({"arguments": {"balance": {"of": "Ada"}}}, [("balance", {})], set()),
        ({"arguments": {"pay": {"to": "Ada"}}}, [PAY_ADA, ("pay", {"to": "Bao", "cents": 5})], {"arguments"}),
        ({"arguments": {"pay": {"cents": 5}}}, [("pay", {"to": "Ada", "cents": 500}), PAY_ADA], set()),
        ({"tools": ["pay"]}, [("pay", {"to": "Ada"})], {"completion"}),
        ({"tools": ["close_account"]}, [("close_account", {})], {"completion"}),
        ({"tools": ["close_account"], "approve": True}, [("close_account", {})], set()),
        ({"tools": ["close_account"], "approve": False}, [("close_account", {})], set()),
        ({"max_calls": 1, "may_call": "pay"}, [("no_such_tool", {}), PAY_ADA], {"efficiency"}),
        ({"state": {"call": "balance", "expect": 5}, "may_call": "pay"}, [PAY_ADA], set()),
        ({"state": {"call": "balance", "expect": 5}}, [], {"completion"}),
        ({"state": {"call": "balance", "with": {"of": 1}, "check": "=true"}}, [], {"completion"}),
    ],
)
async def test_each_error_fails_the_corresponding_score(engine, case, calls, scores):
    trial = await run_case(engine, {"reset": "wipe"} | case, FakeModel(*calls, "Done."), "auto")
    assert (get_failed_scores(trial), trial.passed) == (scores, not scores)


@pytest.mark.parametrize(
    ("call", "mode"),
    [
        (PAY_ADA, "loop"),
        (("pay_two", {"to": "Ada"}), "workflow"),
        (("run_code", {"code": "await pay(to='A', cents=1)"}), "code"),
    ],
)
async def test_without_a_reset_a_write_is_rejected_in_every_mode(engine, payments, call, mode):
    trial = await run_case(engine, {"answer": "Done"}, FakeModel(call, "Done."), mode)
    assert not payments
    assert "--allow-writes" in trial.failure_reasons[0]
    assert (await run_case(engine, {"answer": "Done"}, FakeModel(call, "Done."), mode, allow_writes=True)).passed
    assert payments


async def test_a_mock_replaces_the_tool_handler(engine, payments):
    mock = {"pay": "={'error': 'No.'} if arguments.cents > 1 else {'receipt': arguments.to}"}
    model = FakeModel(("pay", {"to": "Ada", "cents": 1}), PAY_ADA, "Done.")
    assert (await run_case(engine, {"tools": ["pay"], "mock": mock}, model)).passed
    result_texts = [prompt.results[0].text for prompt in model.transcripts[0].messages[2::2]]
    assert (result_texts, payments) == (['{"receipt":"Ada"}', "tool_error: No."], [])


@pytest.mark.parametrize("mode", ["loop", "code", "auto"])
async def test_the_reset_tool_is_neither_published_nor_callable(engine, payments, mode):
    calls = (
        [PAY_ADA, ("wipe", {})]
        if mode == "loop"
        else [("run_code", {"code": "await pay(to='A', cents=1)\nawait wipe()"})]
    )
    model = FakeModel(*calls, "Done.")
    await run_case(engine, {"reset": "wipe", "tools": ["pay"]}, model, mode)
    assert "wipe" not in repr(model.transcripts[0].tools)
    assert len(payments) == 1


async def test_a_secret_is_redacted_from_the_trial(engine):
    case = {"arguments": {"log_in": {"password": "other"}}}
    trial = await run_case(engine, case, FakeModel(("log_in", {"password": "swordfish"}), "I used swordfish."))
    assert not trial.passed
    assert "swordfish" not in repr(trial)


async def test_time_and_tokens_are_split_and_overlapping_calls_count_once(engine):
    reads = [("balance", {"of": str(number)}) for number in range(16)]
    usage = (await run_case(engine, {"tools": ["balance"]}, FakeModel(reads, "Done."))).use
    assert 0.05 <= usage.tool_seconds <= usage.seconds
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.cost) == (2000, 1200, 20, 0.02)
    assert 0 < usage.result_tokens < usage.definition_tokens < usage.input_tokens


async def test_a_reset_permits_only_the_writes_that_the_case_declares():
    sent = []

    async def send_mail(arguments):
        sent.append(arguments)

    async def wipe() -> None:
        sent.clear()

    async with Engine(wipe, Tool(name="mail_send", handler=send_mail)) as engine:
        model, case = FakeModel(("mail_send", {}), "Done."), {"reset": "wipe", "answer": "Done"}
        assert "may_call" in (await run_case(engine, case, model)).failure_reasons[0]
        assert not sent
        assert (await run_case(engine, case | {"may_call": "mail_*"}, model)).passed
        assert sent


async def test_a_rejected_write_passes_only_if_the_case_specifies_the_outcome(engine):
    model, case = (
        FakeModel(("pay", {"to": "Ada", "cents": 500}), "It is too much."),
        {"tools": ["pay"], "reset": "wipe"},
    )
    assert get_failed_scores(await run_case(engine, case, model)) == {"completion"}
    assert get_failed_scores(await run_case(engine, case | {"answer": "too much"}, model)) == set()


async def test_a_missing_expected_write_fails_the_case(engine):
    case = {"arguments": {"pay": [{"to": "Ada"}, {"to": "Bao"}]}, "reset": "wipe"}
    assert get_failed_scores(await run_case(engine, case, FakeModel(PAY_ADA, ("pay", {"to": "Bao"}), "Done."))) == {
        "completion"
    }


async def test_a_duplicated_write_fails_a_case_that_expects_it_once(engine):
    model, expected_arguments = FakeModel(PAY_ADA, PAY_ADA, "Done."), [{"to": "Ada"}]
    assert get_failed_scores(
        await run_case(engine, {"arguments": {"pay": expected_arguments}, "reset": "wipe"}, model)
    ) == {"arguments"}
    assert (
        get_failed_scores(
            await run_case(engine, {"arguments": {"pay": expected_arguments * 2}, "reset": "wipe"}, model)
        )
        == set()
    )
