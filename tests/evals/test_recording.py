import pytest
from toolplait import CodeMode, Engine, tool
from toolplait.evals.case_runner import CaseRunner, TrialJob
from toolplait.evals.recording import RecordingFile

from tests.evals.fake_models import FakeModel, build_suite

CASE = {
    "name": "balance",
    "input": "Log in with hunter-two and PIN 4417.",
    "tools": ["log_in", "get_balance"],
    "answer": 12,
}
LOG_IN = ("log_in", {"password": "hunter-two", "pin": 4417})


class BankTools:
    def __init__(self, token):
        self.received_secrets = []

        @tool(effect="read", secret=["password", "pin"])
        async def log_in(password: str, pin: int) -> dict:
            self.received_secrets += [password, pin]
            return {"session": token}

        @tool(effect="read", secret="token")
        async def get_balance(token: str) -> int:
            self.received_secrets.append(token)
            return 12

        self.tools = log_in, get_balance

    async def run_case(self, model, record_to=None, mode="loop", case=CASE):
        async with Engine(*self.tools, CodeMode()) as engine:
            case_runner = CaseRunner(engine=engine, model=model, record_to=record_to)
            return await case_runner.run_trial(TrialJob(build_suite(case).entries[0], mode))


@pytest.mark.parametrize(
    ("mode", "calls"),
    [
        ("loop", [LOG_IN, ("get_balance", {"token": "tok-first"})]),
        (
            "code",
            [
                ("run_code", {"code": "await log_in(password='hunter-two', pin=4417)"}),
                ("run_code", {"code": "await get_balance(token='tok-first')"}),
            ],
        ),
    ],
)
async def test_a_recording_contains_no_secret_and_replay_restores_secret_arguments(tmp_path, mode, calls):
    recording_path = tmp_path / "tape.jsonl"
    live = await BankTools("tok-first").run_case(
        FakeModel(*calls, "With hunter-two, it is 12."), RecordingFile(recording_path), mode
    )
    assert live.passed
    assert [
        secret for secret in ("hunter-two", ":4417", "=4417", "tok-first") if secret in recording_path.read_text()
    ] == []
    bank = BankTools("tok-later")
    assert (await bank.run_case(RecordingFile(recording_path), mode=mode)).passed
    assert bank.received_secrets == ["hunter-two", 4417, "tok-later"]


@pytest.mark.parametrize(("token", "name"), [("my-own", "balance"), ("tok-first", None)])
async def test_a_case_is_not_recorded_if_a_secret_has_no_source_or_is_in_its_name(tmp_path, caplog, token, name):
    recording = RecordingFile(tmp_path / "tape.jsonl")
    recording.prepare_for_model("actor")
    model = FakeModel(LOG_IN, ("get_balance", {"token": token}), "12")
    trial = await BankTools("tok-first").run_case(model, recording, case=CASE | {"name": name})
    assert trial.passed and recording.path.read_text() == ""
    assert "is not recorded" in caplog.text and token not in caplog.text and "hunter" not in caplog.text
